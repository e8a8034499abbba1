//! What can go wrong at a commit, and the taps that bring it about.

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

/// The lease that a process believes it has, in a history where one stalls.
const SHORT_LEASE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The process dies, and the commit is never made.
    CrashBefore,
    /// The commit is made, and the process dies before it hears so.
    CrashAfter,
    /// The commit is made, and the process is told that the store is unavailable.
    LostReply,
    /// The commit is delayed until the lease has run out and another process has the tree.
    StallBefore,
    /// Its reply is.
    StallAfter,
    /// The process is told to suspend its run, and a follow-up overtakes it as it does.
    Stop,
    /// Just ahead of the commit, a person answers every held call.
    Answer,
    /// Just ahead of it, someone sends the next prompt.
    FollowUp,
    /// Just ahead of it, someone cancels the agent of the unfinished run that this number picks.
    Cancel(usize),
}

/// Faults, by how many commits the history's processes have attempted before.
#[derive(Clone, Debug, Default)]
pub(crate) struct Faults {
    at: BTreeMap<usize, Fault>,
    /// What happens just ahead of the next commit that would suspend the tree.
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
        faults.at_suspension = rng.choice([Answer, Answer, FollowUp, FollowUp, cancel]);
        for _ in 0..rng.usize(2..12) {
            commit += rng.usize(1..7);
            let deaths =
                [CrashBefore, CrashAfter, CrashBefore, CrashAfter, StallBefore, StallAfter];
            let upsets = [LostReply, Stop, Stop, Answer, Answer, FollowUp];
            let kinds = Vec::from_iter(deaths.into_iter().chain(upsets).chain([cancel]));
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
    /// Another process's, for those who act from outside.
    pub(crate) elsewhere: Arc<dyn LocalAgentStore>,
    /// Whether it dies once a commit is made, whatever the history's faults.
    pub(crate) is_fleeting: bool,
    pub(crate) died: Notify,
    pub(crate) told_to_stop: Notify,
    /// Whether its renewals go unanswered.
    is_cut_off: AtomicBool,
    /// Whether another process has taken its tree.
    pub(crate) is_stale: AtomicBool,
    lease: Mutex<Option<Lease>>,
}

impl Process {
    pub(crate) fn new(world: &Arc<World>, elsewhere: &Arc<dyn LocalAgentStore>) -> Self {
        Self {
            world: world.clone(),
            elsewhere: elsewhere.clone(),
            is_fleeting: false,
            died: Notify::new(),
            told_to_stop: Notify::new(),
            is_cut_off: AtomicBool::new(false),
            is_stale: AtomicBool::new(false),
            lease: Mutex::default(),
        }
    }

    async fn die<T>(&self) -> T {
        self.died.notify_one();
        future::pending().await
    }

    /// Lets this process's lease run out, and has another take the tree.
    async fn lose_tree(&self) -> Result<()> {
        let Some(lease) = self.lease.lock().unwrap().clone() else { return Ok(()) };
        self.is_cut_off.store(true, Relaxed);
        sleep(SHORT_LEASE + Duration::from_millis(2)).await;
        self.elsewhere.release(&lease).await?;
        let claim =
            Claim::new(ClaimTarget::Tree(lease.tree), "a successor", Duration::from_secs(600));
        if let Claimed::Granted(lease) = self.elsewhere.claim(claim).await? {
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
        let fault =
            if self.is_fleeting { Some(Fault::CrashAfter) } else { self.world.fault(suspends) };
        // Judged by what it holds, since its fence is among the things being tested.
        let is_owners = changes.events().any(|event| event.kind != "runQueued");
        self.world.dawdle().await;
        match fault {
            Some(Fault::CrashBefore) => self.die().await,
            Some(Fault::StallBefore) if is_owners => self.lose_tree().await?,
            Some(Fault::Stop) => self.told_to_stop.notify_one(),
            Some(fault @ (Fault::Answer | Fault::FollowUp | Fault::Cancel(_))) => {
                self.world.intrude(fault, &self.elsewhere).await;
            }
            _ => {}
        }
        let receipt = store.commit(commit).await?;
        self.world.oracle().committed(&changes, self.is_stale.load(Relaxed));
        match fault {
            Some(Fault::CrashAfter) => self.die().await,
            Some(Fault::StallAfter) if is_owners => self.lose_tree().await?,
            Some(Fault::LostReply) => return Err(StoreError::unavailable("a commit", "no reply")),
            _ => {}
        }
        Ok(receipt)
    }

    // The store's clock cannot be paused, so its leases are long and the simulation ends them.
    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> Result<Claimed> {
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
        if self.is_cut_off.load(Relaxed) { future::pending().await } else { Ok(()) }
    }
}
