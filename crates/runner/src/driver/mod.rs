//! Does the I/O that the state machine asks for. Starting a run and resuming one are both this:
//! take the tree, load it, and work until the run ends or cannot go on.

mod jobs;
mod kit;
mod ledger;
mod shift;
mod stop;
mod summary;
mod tenancy;

use std::{sync::Arc, time::Duration};

use abide_store_api::{LocalAgentStore, RunId, Seq, StoreError, StoreExt, TreeId, Watch};
use tokio::{sync::watch, task::JoinSet, time::sleep};

pub(crate) use stop::Stop;
pub(crate) use tenancy::{Tenancy, holder_name};

use self::{kit::Kit, ledger::Ledger, shift::Shift};
use crate::{
    AgentOptions, Error, Outcome, Result, SuspendCause, Suspension,
    journal::Event,
    records::RunRow,
    update::Updates,
};

/// After this many owners in a row have died with nothing to show, the run is suspended.
const MAX_STRIKES: u32 = 5;
/// A run that is told to stop returns within this, whatever its tools and its store are doing.
const STOP_LIMIT: Duration = Duration::from_millis(4_500);
/// Every commit wakes the watcher, the owner's own too, so it rests between looks.
const WATCH_REST: Duration = Duration::from_millis(50);

/// One process's attempt to finish a root run, and the runs queued before it.
pub(crate) struct Driver {
    pub(crate) options: Arc<AgentOptions>,
    pub(crate) tree: TreeId,
    /// The run, as it was last read.
    pub(crate) target: RunRow,
    pub(crate) switch_model: bool,
    pub(crate) stop: Stop,
    pub(crate) updates: Updates,
}

impl Driver {
    pub(crate) async fn drive(self) -> Result<Outcome> {
        if !self.target.status.is_unfinished() {
            return Outcome::stored(&*self.options.store, &self.tree, self.target).await;
        }
        let overdue = async {
            let suspension = self.stop.requested().await;
            sleep(STOP_LIMIT).await;
            suspension
        };
        let suspension = tokio::select! {
            suspension = overdue => suspension,
            result = self.take_and_work() => match result {
                Err(error @ (Error::Owned { .. } | Error::Store(StoreError::LeaseLost(_)))) => {
                    Suspension::new(SuspendCause::Owned, error.to_string())
                }
                Err(error @ Error::Store(StoreError::Unavailable { .. })) => {
                    Suspension::new(SuspendCause::Store, error.to_string())
                }
                result => return result,
            },
        };
        Ok(Outcome::suspended(self.target, suspension))
    }

    async fn take_and_work(&self) -> Result<Outcome> {
        let AgentOptions { store, lease, .. } = &*self.options;
        let tenancy = tokio::select! {
            tenancy = Tenancy::take(store, &self.tree, *lease, &self.updates) => tenancy?,
            stop = self.stop.requested() => return Ok(Outcome::suspended(self.target.clone(), stop)),
        };
        let outcome = self.work(&tenancy).await;
        tenancy.release().await;
        outcome
    }

    async fn work(&self, tenancy: &Tenancy) -> Result<Outcome> {
        let store = &self.options.store;
        let mut ledger = Ledger::open(store.clone(), tenancy.lease.clone(), self.updates.clone()).await?;
        let (seen, mut last_seq) = watch::channel(ledger.seq);
        let mut watcher = JoinSet::new();
        watcher.spawn(watch_tree(store.clone(), self.tree.clone(), seen));

        let mut kit = None;
        let mut switch_model = self.switch_model;
        loop {
            ledger.settle().await?;
            let is_left = ledger.tree.run(&self.target.id).is_some_and(|run| run.ending.is_none());
            let Some(head) = ledger.tree.head().filter(|_| is_left).map(|run| run.id.clone()) else {
                return self.ended(&ledger).await;
            };
            let kit = match &mut kit {
                Some(kit) => kit,
                None => kit.insert(tokio::select! {
                    kit = Kit::open(&self.options, &self.tree) => kit?,
                    stop = self.stop.requested() => return Ok(self.suspended(&ledger, stop)),
                }),
            };
            let suspension = match check_in(&mut ledger, kit, std::mem::take(&mut switch_model))? {
                Some(crash_loop) => Some(crash_loop),
                None => {
                    let (stop, updates, flights) = (&self.stop, &self.updates, Default::default());
                    let (ledger, last_seq) = (&mut ledger, &mut last_seq);
                    Shift { ledger, tenancy, kit, stop, updates, last_seq, flights }.work(&head).await?
                }
            };
            let Some(suspension) = suspension else { continue };
            ledger.stage(&head, Event::Suspended(suspension.clone()));
            // What arrived just now may be the answer, or a cancel.
            let was_overtaken = ledger.sync().await?;
            if !was_overtaken || suspension.cause == SuspendCause::CrashLoop {
                return Ok(self.suspended(&ledger, suspension));
            }
        }
    }

    async fn ended(&self, ledger: &Ledger) -> Result<Outcome> {
        let store = &*self.options.store;
        match ledger.tree.run(&self.target.id) {
            Some(run) => Ok(Outcome::of(RunRow::of(run), run.final_answer().to_owned())),
            None => Outcome::stored(store, &self.tree, read_run(store, &self.target.id).await?).await,
        }
    }

    fn suspended(&self, ledger: &Ledger, suspension: Suspension) -> Outcome {
        let tree = &ledger.tree;
        let mut row = tree.run(&self.target.id).map_or_else(|| self.target.clone(), RunRow::of);
        if tree.is_head(&row.id) {
            row.body.total = tree.spent();
        }
        Outcome::suspended(row, suspension)
    }
}

/// Checks that the head run has all it needs, and stages this process's claim to it. Returns why
/// not to work on it instead, if it keeps killing its owners.
fn check_in(ledger: &mut Ledger, kit: &mut Kit, switch_model: bool) -> Result<Option<Suspension>> {
    let Some(head) = ledger.tree.head() else { return Ok(None) };
    let switches = if switch_model { kit.switches(&ledger.tree, head) } else { Vec::new() };
    kit.equip(&ledger.tree, head, &switches)?;

    let spent = ledger.tree.spent();
    let progress = spent.steps + spent.calls;
    let strikes = head.claim.filter(|(at, _)| *at == progress).map_or(0, |(_, strikes)| strikes + 1);
    if strikes >= MAX_STRIKES && switches.is_empty() {
        let reason = format!("its process died {strikes} times in a row without making progress");
        return Ok(Some(Suspension::new(SuspendCause::CrashLoop, reason)));
    }
    let id = head.id.clone();
    ledger.stage(&id, Event::Claimed { holder: holder_name(), progress, strikes });
    ledger.stage_step(id, switches);
    ledger.stir_all();
    Ok(None)
}

/// Takes a tree only to commit its endings and cancels, which needs no settings.
pub(crate) async fn settle(store: &Arc<dyn LocalAgentStore>, tenancy: Tenancy) -> Result<()> {
    let ledger = Ledger::open(store.clone(), tenancy.lease.clone(), Updates::default());
    let settled = async { ledger.await?.settle().await }.await;
    tenancy.release().await;
    settled
}

pub(crate) async fn read_run(store: &dyn LocalAgentStore, id: &RunId) -> Result<RunRow> {
    let stored = store.run(id).await?;
    RunRow::read(&stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?.record)
}

/// Publishes the tree's last sequence number as it moves. An outage only delays the news, and the
/// owner's next commit would bring it anyway.
async fn watch_tree(store: Arc<dyn LocalAgentStore>, id: TreeId, seen: watch::Sender<Seq>) {
    loop {
        sleep(WATCH_REST).await;
        if let Ok(Some(tree)) = store.tree(&id).await {
            seen.send_replace(tree.last_seq);
            store.watch(Watch::Tree(id.clone(), tree.revision)).await.ok();
        }
    }
}
