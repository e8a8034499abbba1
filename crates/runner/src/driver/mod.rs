//! Does the I/O that the state machine asks for. Starting a run and resuming one are both this:
//! take the tree, load it, and work until the run ends or cannot go on.

mod flights;
mod jobs;
mod kit;
mod ledger;
mod saver;
mod shift;
mod stop;
mod summary;
mod tenancy;

use std::{sync::Arc, time::Duration};

use abide_store_api::{
    Change, LocalAgentStore, Revision, RunId, Seq, StoreError, StoreExt, Timestamp, TreeCommit,
    TreeId, Watch,
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

pub(crate) use ledger::Ledger;
pub(crate) use stop::Stop;
pub(crate) use tenancy::{Tenancy, holder_name};

use self::{kit::Kit, saver::Saver, shift::Post};
use crate::{
    AgentOptions, Error, Outcome, Result, Status, SuspendCause, Suspension, checkpoint::History,
    journal::Event, records::RunRow, state::Run, update::Updates,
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
    pub(crate) stop: Stop,
    pub(crate) updates: Updates,
}

/// How a driver comes by its tree.
pub(crate) enum Start {
    /// It takes it.
    Take,
    /// It takes it, and moves the run under way to today's models.
    SwitchModel,
    /// It was claimed from a queue, where it must not stay due if this process cannot work on it.
    Assigned(Tenancy),
}

impl Driver {
    pub(crate) async fn drive(self, start: Start) -> Result<Outcome> {
        if !self.target.status.is_unfinished() {
            return Outcome::stored(&*self.options.store, &self.tree, self.target).await;
        }
        let overdue = async {
            loop {
                self.stop.requested().await;
                sleep(STOP_LIMIT).await;
                // A time limit may have been lifted meanwhile.
                if let Some(suspension) = self.stop.reason() {
                    break suspension;
                }
            }
        };
        let suspension = tokio::select! {
            suspension = overdue => suspension,
            result = self.take_and_work(start) => match result {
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

    async fn take_and_work(&self, start: Start) -> Result<Outcome> {
        let AgentOptions { store, lease, .. } = &*self.options;
        let switch_model = matches!(start, Start::SwitchModel);
        let (tenancy, is_assigned) = match start {
            Start::Assigned(tenancy) => (tenancy, true),
            Start::Take | Start::SwitchModel => tokio::select! {
                tenancy = Tenancy::take(store, &self.tree, *lease, &self.updates) => (tenancy?, false),
                stop = self.stop.requested() => return Ok(Outcome::suspended(self.target.clone(), stop)),
            },
        };
        let outcome = self.work(&tenancy, switch_model).await;
        match &outcome {
            Err(Error::Store(StoreError::LeaseLost(_) | StoreError::Unavailable { .. })) => {
                tenancy.release().await;
            }
            Err(error) if is_assigned => put_off(store, tenancy, error.to_string()).await?,
            // Left as queued, it would pass for a run that another process is about to start.
            Err(error @ Error::Settings(_)) if self.target.status == Status::Queued => {
                put_off(store, tenancy, error.to_string()).await?;
            }
            _ => tenancy.release().await,
        }
        outcome
    }

    async fn work(&self, tenancy: &Tenancy, switch_model: bool) -> Result<Outcome> {
        let store = &self.options.store;
        let ledger =
            Ledger::open(store.clone(), tenancy.lease.clone(), self.updates.clone()).await?;
        let (seen, last_seq) = watch::channel(ledger.seq);
        let mut watcher = JoinSet::new();
        watcher.spawn(watch_tree(
            store.clone(),
            self.tree.clone(),
            ledger.revision.subscribe(),
            seen,
        ));
        let mut post = Post { tenancy, ledger, saver: None, last_seq };

        let mut opened: Option<Kit> = None;
        // A run that is only to be cancelled needs no settings, so they are read after this.
        while let Some(head) = self.next_head(&mut post.ledger).await? {
            self.require_errands(&post.ledger)?;
            self.stop.follow(&post.ledger.tree);
            let bare;
            let kit = match &mut opened {
                _ if post.ledger.tree.head().is_some_and(Run::has_only_errands) => {
                    bare = Kit::bare(&self.options, &self.tree);
                    &bare
                }
                Some(kit) => {
                    kit.equip(&post.ledger.tree, false)?;
                    kit
                }
                None => tokio::select! {
                    kit = self.prepare(&mut post, switch_model) => opened.insert(kit?),
                    stop = self.stop.requested() => {
                        if self.target.status == Status::Queued {
                            post.ledger.stage(&head, Event::Suspended(stop.clone()));
                            post.ledger.sync().await?;
                        }
                        return Ok(self.suspended(&post.ledger, stop));
                    }
                },
            };
            let suspension = match check_in(&mut post.ledger) {
                Some(crash_loop) => Some(crash_loop),
                None => shift::work(self, kit, &mut post, &head).await?,
            };
            if let Some(suspension) = suspension {
                // Should this owner go on, a call that it has just cut short is in doubt too.
                post.ledger.tree.take_over();
                match post.ledger.tree.run(&head) {
                    // Its time ran out just as it concluded.
                    Some(run)
                        if run.conclusion.is_some() && suspension.cause == SuspendCause::Limit =>
                    {
                        continue;
                    }
                    Some(run) if run.must_stall_for(&suspension) => {
                        post.ledger.stage(&head, Event::RunStalled(suspension));
                        continue;
                    }
                    _ => post.ledger.stage(&head, Event::Suspended(suspension.clone())),
                }
                // What arrives at the last moment may be the answer, or a cancel.
                let was_overtaken = post.ledger.sync().await?;
                if !was_overtaken || suspension.cause == SuspendCause::CrashLoop {
                    return Ok(self.suspended(&post.ledger, suspension));
                }
            }
        }
        self.ended(&post.ledger).await
    }

    fn require_errands(&self, ledger: &Ledger) -> Result<()> {
        match ledger.tree.head().and_then(|head| head.origin_to_tell()) {
            Some(origin) if self.options.errands.is_none() => Err(Error::Settings(format!(
                "this agent has a run from {origin}: leave it to one of the project's workers"
            ))),
            _ => Ok(()),
        }
    }

    /// The root run to work on next, unless the target has ended.
    async fn next_head(&self, ledger: &mut Ledger) -> Result<Option<RunId>> {
        ledger.settle().await?;
        let is_left = ledger.tree.run(&self.target.id).is_some_and(|run| run.ending.is_none());
        Ok(ledger.tree.head().filter(|_| is_left).map(|run| run.id.clone()))
    }

    /// Readies tools, models and files, in the order that lets a mistake change nothing.
    async fn prepare(&self, post: &mut Post<'_>, switch_model: bool) -> Result<Kit> {
        let mut kit = Kit::open(&self.options, &self.tree).await?;
        let tree = &post.ledger.tree;
        kit.equip(tree, switch_model)?;
        if let Some(checkpoints) = &self.options.checkpoints {
            let store = self.options.store.clone();
            let history = History::new(store, self.tree.clone(), tree.checkpoints.clone());
            let attached = checkpoints.attach(&kit.session, &history).await;
            post.saver =
                attached.map_err(|error| kit::refusal(&self.options, error))?.map(Saver::new);
        }
        if switch_model {
            kit.switches(tree).into_iter().for_each(|(run, event)| post.ledger.stage(&run, event));
        }
        Ok(kit)
    }

    async fn ended(&self, ledger: &Ledger) -> Result<Outcome> {
        let store = &*self.options.store;
        match ledger.tree.run(&self.target.id) {
            Some(run) => Ok(Outcome::of(RunRow::of(run), run.final_answer().to_owned())),
            None => {
                Outcome::stored(store, &self.tree, read_run(store, &self.target.id).await?).await
            }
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

/// Stages this process's claim to the head run, or returns why not if it keeps killing its owners.
fn check_in(ledger: &mut Ledger) -> Option<Suspension> {
    let (head, spent) = (ledger.tree.head()?, ledger.tree.spent());
    let progress = spent.steps.saturating_add(spent.calls);
    let strikes = head
        .claim
        .filter(|(at, _)| *at == progress)
        .map_or(0, |(_, strikes)| strikes.saturating_add(1));
    if strikes >= MAX_STRIKES {
        let reason = format!("its process died {strikes} times in a row without making progress");
        return Some(Suspension::new(SuspendCause::CrashLoop, reason));
    }
    ledger.stage(&head.id.clone(), Event::Claimed { holder: holder_name(), progress, strikes });
    ledger.stir_all();
    None
}

/// Takes a tree only to commit its endings and cancels, which needs no settings.
pub(crate) async fn settle(store: &Arc<dyn LocalAgentStore>, tenancy: Tenancy) -> Result<()> {
    let ledger = Ledger::open(store.clone(), tenancy.lease.clone(), Updates::default());
    let settled = async {
        let mut ledger = ledger.await?;
        ledger.settle().await?;
        if let Some(head) = ledger.tree.head()
            && let Some(((status, _), origin)) = head.conclusion.as_ref().zip(head.origin_to_tell())
        {
            let reason = format!("it ends as {status} once a worker has told {origin}");
            let suspension = Suspension::new(SuspendCause::Stopped, reason);
            ledger.stage(&head.id.clone(), Event::Suspended(suspension));
        }
        ledger.sync().await.map(drop)
    };
    let settled = settled.await;
    tenancy.release().await;
    settled
}

/// Lets go of a claimed tree that this process cannot work on, so that workers leave it for a time.
pub(crate) async fn put_off(
    store: &Arc<dyn LocalAgentStore>,
    tenancy: Tenancy,
    reason: String,
) -> Result<()> {
    let lease = &tenancy.lease;
    let recorded = async {
        let mut ledger = Ledger::open(store.clone(), lease.clone(), Updates::default()).await?;
        ledger.settle().await?;
        if let Some(head) = ledger.tree.head().map(|head| head.id.clone()) {
            ledger.stage(&head, Event::Suspended(Suspension::new(SuspendCause::Settings, reason)));
        }
        ledger.sync().await.map(drop)
    };
    let mut result = recorded.await;
    let is_passing = |error: &Error| {
        matches!(error, Error::Store(StoreError::LeaseLost(_) | StoreError::Unavailable { .. }))
    };
    if result.as_ref().is_err_and(|error| !is_passing(error)) {
        // Its journal cannot be read, so nothing can be added to that.
        let later = Change::SetDue(Some(Timestamp::now().plus(ledger::LONGEST_REST)));
        let commit = TreeCommit::new(lease.tree.clone()).fenced(lease.fence).with(later);
        result = store.commit(commit.into()).await.map(drop).map_err(Error::from);
    }
    tenancy.release().await;
    result
}

pub(crate) async fn read_run(store: &dyn LocalAgentStore, id: &RunId) -> Result<RunRow> {
    let stored = store.run(id).await?;
    RunRow::read(&stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?.record)
}

/// Publishes the tree's last sequence number as others move it. An outage only delays the news, and
/// the owner's next commit would bring it anyway.
///
/// The owner's `own` commits cause no read. It would come just as a tool starts, and have a store in
/// the workspace put back the very files that the tool's git is removing.
async fn watch_tree(
    store: Arc<dyn LocalAgentStore>,
    id: TreeId,
    own: watch::Receiver<Revision>,
    seen: watch::Sender<Seq>,
) {
    let mut known = *own.borrow();
    // Watching may take connections of its own, and opening them would delay the first step.
    sleep(WATCH_REST).await;
    loop {
        store.watch(Watch::Tree(id.clone(), known)).await.ok();
        sleep(WATCH_REST).await;
        let committed = *own.borrow();
        if committed > known {
            known = committed;
        } else if let Ok(Some(tree)) = store.tree(&id).await {
            seen.send_replace(tree.last_seq);
            known = tree.revision;
        }
    }
}
