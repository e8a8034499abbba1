//! The faults that can occur at a commit, and the tap that injects them.

use std::{
    collections::BTreeMap,
    future,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use abide_store_api::{
    Claim, ClaimTarget, Claimed, Commit, Lease, LocalAgentStore, Receipt, Result, StoreError,
    async_trait,
};
use fastrand::Rng;
use tokio::{sync::Notify, time::sleep};

use crate::{Tap, history::World};

/// The duration of the lease that a process is told it has, in a history that includes a stall.
const SHORT_LEASE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The process dies, and the commit is never made.
    CrashBefore,
    /// The commit is made, and the process dies before it gets the reply.
    CrashAfter,
    /// The commit is made, and the process is told that the store is unavailable.
    LostReply,
    /// The commit is delayed until the lease has expired and another process owns the tree.
    StallBefore,
    /// The commit is made, and its reply is delayed in the same way.
    StallAfter,
    /// The process is told to suspend its run, and a follow-up is committed just before it does.
    Stop,
    /// Just before the commit, a person answers every pending approval.
    Answer,
    /// Just before the commit, someone sends the next prompt.
    FollowUp,
    /// Just before the commit, someone cancels the agent of the unfinished run that this number
    /// selects.
    Cancel(usize),
    /// Just before the commit, someone steers the agent of the unfinished run that `pick` selects.
    Steer { pick: usize, now: bool },
}

/// The faults of one history, keyed by the number of commits attempted before each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Faults {
    at: BTreeMap<usize, Fault>,
    /// The fault to inject just before the next commit that would suspend the tree.
    at_suspension: Option<Fault>,
}

impl Faults {
    pub(crate) fn one(commit: usize, fault: Fault) -> Self {
        Self { at: [(commit, fault)].into(), at_suspension: None }
    }

    pub(crate) fn random(rng: &mut Rng) -> Self {
        use Fault::*;
        let (mut faults, mut commit) = (Self::default(), 0);
        let cancel = Cancel(rng.usize(..64));
        let steer = |rng: &mut Rng| Steer { pick: rng.usize(..64), now: rng.bool() };
        let at_suspension = [Answer, Answer, FollowUp, FollowUp, cancel, steer(rng)];
        faults.at_suspension = rng.choice(at_suspension);
        for _ in 0..rng.usize(2..12) {
            commit += rng.usize(1..7);
            let crashes =
                [CrashBefore, CrashAfter, CrashBefore, CrashAfter, StallBefore, StallAfter];
            let disruptions =
                [LostReply, Stop, Stop, Answer, Answer, FollowUp, steer(rng), steer(rng)];
            let kinds = Vec::from_iter(crashes.into_iter().chain(disruptions).chain([cancel]));
            faults.at.insert(commit, kinds[rng.usize(..kinds.len())]);
        }
        faults
    }

    pub(crate) fn len(&self) -> usize {
        self.at.len()
    }

    pub(crate) fn has_stall(&self) -> bool {
        self.at.values().any(|fault| matches!(fault, Fault::StallBefore | Fault::StallAfter))
    }

    pub(crate) fn take(&mut self, number: usize, suspends: bool) -> Option<Fault> {
        let fault = self.at.remove(&number).or_else(|| self.at_suspension.take_if(|_| suspends));
        if fault == Some(Fault::Stop) {
            self.at_suspension = Some(Fault::FollowUp);
        }
        fault
    }
}

/// One process's connection to the store.
pub(crate) struct Process {
    pub(crate) world: Arc<World>,
    /// A connection that bypasses this tap, for actions by other processes.
    pub(crate) direct_store: Arc<dyn LocalAgentStore>,
    /// Whether the process dies after its first commit, regardless of the history's faults.
    pub(crate) dies_after_commit: bool,
    pub(crate) died: Notify,
    pub(crate) told_to_stop: Notify,
    /// Whether the process's lease renewals never return.
    is_partitioned: AtomicBool,
    /// Whether another process has taken over the tree.
    pub(crate) is_stale: AtomicBool,
    lease: Mutex<Option<Lease>>,
}

impl Process {
    pub(crate) fn new(world: &Arc<World>, direct_store: &Arc<dyn LocalAgentStore>) -> Self {
        Self {
            world: world.clone(),
            direct_store: direct_store.clone(),
            dies_after_commit: false,
            died: Notify::new(),
            told_to_stop: Notify::new(),
            is_partitioned: AtomicBool::new(false),
            is_stale: AtomicBool::new(false),
            lease: Mutex::default(),
        }
    }

    async fn die<T>(&self) -> T {
        self.died.notify_one();
        future::pending().await
    }

    /// Expires this process's lease, and makes another process acquire the tree.
    async fn lose_tree(&self) -> Result<()> {
        let Some(lease) = self.lease.lock().unwrap().clone() else { return Ok(()) };
        self.is_partitioned.store(true, Relaxed);
        sleep(SHORT_LEASE + Duration::from_millis(2)).await;
        self.direct_store.release(&lease).await?;
        let claim =
            Claim::new(ClaimTarget::Tree(lease.tree), "a successor", Duration::from_secs(600));
        if let Claimed::Granted(lease) = self.direct_store.claim(claim).await? {
            self.world.leases.lock().unwrap().push(lease);
        }
        self.is_stale.store(true, Relaxed);
        Ok(())
    }
}

#[async_trait]
impl Tap for Process {
    async fn commit(&self, store: &dyn LocalAgentStore, commit: Commit) -> Result<Receipt> {
        let Commit::Tree(changes) = commit.clone() else { return store.commit(commit).await };
        let suspends = changes.events().any(|event| event.kind == "suspended");
        let fault = if self.dies_after_commit {
            Some(Fault::CrashAfter)
        } else {
            self.world.fault(suspends)
        };
        // Identify an owner's commit by its events, because its fence is one of the things under
        // test.
        let is_owners = changes.events().any(|event| event.kind != "runQueued");
        self.world.random_delay().await;
        match fault {
            Some(Fault::CrashBefore) => self.die().await,
            Some(Fault::StallBefore) if is_owners => self.lose_tree().await?,
            Some(Fault::Stop) => self.told_to_stop.notify_one(),
            Some(
                fault @ (Fault::Answer | Fault::FollowUp | Fault::Cancel(_) | Fault::Steer { .. }),
            ) => {
                self.world.commit_from_outside(fault, &self.direct_store).await;
            }
            _ => {}
        }
        let receipt = store.commit(commit).await?;
        self.world.oracle().check_commit(&changes, self.is_stale.load(Relaxed));
        match fault {
            Some(Fault::CrashAfter) => self.die().await,
            Some(Fault::StallAfter) if is_owners => self.lose_tree().await?,
            Some(Fault::LostReply) => return Err(StoreError::unavailable("a commit", "no reply")),
            _ => {}
        }
        Ok(receipt)
    }

    // The store's clock cannot be paused, so leases are long and the simulation ends them itself.
    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> Result<Claimed> {
        let _in_flight = self.world.claims.begin().await;
        let mut claimed = store.claim(Claim { ttl: Duration::from_secs(600), ..claim }).await?;
        if let Claimed::Granted(lease) = &mut claimed {
            self.world.leases.lock().unwrap().push(lease.clone());
            *self.lease.lock().unwrap() = Some(lease.clone());
            if self.world.has_stall {
                lease.ttl = Some(SHORT_LEASE);
            }
        }
        Ok(claimed)
    }

    async fn renew(&self, _: &dyn LocalAgentStore, _: &Lease) -> Result<()> {
        if self.is_partitioned.load(Relaxed) { future::pending().await } else { Ok(()) }
    }
}

/// The claims that are in flight.
///
/// The simulation expires the leases that it has seen granted, so a process must not end between
/// sending a claim and receiving its answer.
#[derive(Default)]
pub(crate) struct Claims(tokio::sync::RwLock<()>);

impl Claims {
    /// Returns a guard to keep until the claim has been answered.
    pub(crate) async fn begin(&self) -> impl Send {
        self.0.read().await
    }

    /// Runs a process's `work`, and then waits for its claims.
    pub(crate) async fn outlast<T>(&self, work: impl Future<Output = T>) -> T {
        let result = work.await;
        drop(self.0.write().await);
        result
    }
}
