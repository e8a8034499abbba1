//! Applies events to the tree's state and commits them in batches.

mod commit;
mod complete;
mod rewind;
mod snapshots;
mod spans;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use abide_store_api::{
    self as store, BlobId, Bytes, Conflict, EventRange, Lease, LocalAgentStore, Receipt, RunId,
    Seq, StoreError, StoreExt, Timestamp,
};
use futures_util::TryStreamExt;
use tokio::sync::watch;

use self::snapshots::Snapshots;
use self::spans::Tracing;
use super::delays::retry_delay;
use crate::{
    Result, SuspendCause, Suspension, Update,
    checkpoint::{Checkpoint, NewCheckpoint},
    journal::{Event, EventBatch, Record, codec},
    load::{self, Loaded, root::Hints},
    output,
    records::{AgentRow, RunRow},
    retry,
    state::{Run, Step, Tree},
    trace::Span,
    update::Updates,
};

/// A batch is committed when it reaches either size. Both are well below a store's limits.
const FULL_BYTES: usize = 8 << 20;
const FULL_CHANGES: usize = 1_000;

/// A tree's state, and the staged events that are in the state but not yet in the store.
pub(crate) struct JournalWriter {
    store: Arc<dyn LocalAgentStore>,
    lease: Lease,
    updates: Updates,
    tracing: Tracing,
    pub(crate) tree: Tree,
    /// The runs whose next step may have changed.
    dirty: BTreeSet<RunId>,
    root: AgentRow,
    /// The last stored event that the state includes.
    pub(crate) seq: Seq,
    /// The tree's position when it was loaded, or after this writer's latest commit.
    pub(super) committed: watch::Sender<Receipt>,
    /// The tree's position when the calls that were running last became interrupted.
    taken_over_at: Receipt,
    /// How to replay the tree up to that position.
    hints: Hints,
    snapshots: Snapshots,
    due_at: Option<Timestamp>,
    batch: Batch,
}

#[derive(Default)]
struct Batch {
    events: EventBatch,
    /// Whether this batch is part of a history that is being copied into the tree, with more to
    /// follow. The root's record is then marked as partial, which stops the tree from running.
    is_partial: bool,
    /// If the batch contains only one event and it is a model's reply, the run of that reply.
    lone_reply: Option<RunId>,
    has_checkpoint: bool,
    /// Whether the batch queues a root run.
    has_follow_up: bool,
    /// The positions of the events that the state machine decided, rather than the driver.
    decisions: Vec<Range<usize>>,
    /// Why the batch suspends the tree, if it does.
    suspends: Option<Suspension>,
    /// The run records to rewrite. A subagent's run is paired with the subagent's own record, which
    /// is rewritten with it. A root run is paired with `None`, because the root agent's record is
    /// in `JournalWriter::root`.
    rows: BTreeMap<RunId, (RunRow, Option<AgentRow>)>,
    /// Copies of the events to send as updates, each with its position in the batch.
    records: Vec<(usize, Record)>,
    /// The spans that the events end, each with its event's position in the batch.
    spans: Vec<(usize, Span)>,
}

impl JournalWriter {
    pub(crate) async fn open(
        store: Arc<dyn LocalAgentStore>,
        lease: Lease,
        updates: Updates,
    ) -> Result<Self> {
        let loaded = load::load(&*store, &lease.tree).await?;
        Ok(Self { tracing: Tracing::of_process(), ..Self::new(store, lease, updates, loaded) })
    }

    /// Opens a new tree in order to copy a history into it.
    ///
    /// The tree must contain only `root`, marked as partial to show that the copy is incomplete. No
    /// other process can use the tree until [`sync`](Self::sync) commits the last of the history
    /// and clears that mark.
    pub(crate) async fn open_partial(
        store: Arc<dyn LocalAgentStore>,
        lease: Lease,
        root: AgentRow,
    ) -> Result<Self> {
        let record = store.tree(&lease.tree).await?.ok_or_else(|| load::no_agent(&root.id))?;
        let (tree, hints) = (Tree::new(root.id.clone()), Hints::default());
        let loaded = Loaded { record, root, tree, hints, tail_bytes: 0 };
        Ok(Self::new(store, lease, Updates::default(), loaded))
    }

    fn new(
        store: Arc<dyn LocalAgentStore>,
        lease: Lease,
        updates: Updates,
        loaded: Loaded,
    ) -> Self {
        let Loaded { record, root, mut tree, hints, tail_bytes } = loaded;
        tree.take_over();
        tree.assume_requests();
        let held: Vec<_> =
            tree.live().filter(|run| run.has_holds()).map(|run| run.id.clone()).collect();
        let position = Receipt { revision: record.revision, last_seq: record.last_seq };
        let mut writer = Self {
            store,
            lease,
            updates,
            tracing: Tracing::default(),
            dirty: BTreeSet::new(),
            tree,
            root,
            seq: record.last_seq,
            committed: watch::Sender::new(position),
            taken_over_at: position,
            hints,
            snapshots: Snapshots::new(tail_bytes),
            due_at: record.due_at,
            batch: Batch::default(),
        };
        // A process that answers a hold appends an event, but leaves the run's record to the owner.
        // Rewrite these records, in case an answer arrived while the tree had no owner.
        held.iter().for_each(|run| writer.mark_affected(run, true));
        writer
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.batch.events.len() == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.batch.events.size_bytes() >= FULL_BYTES || self.batch.events.len() >= FULL_CHANGES
    }

    pub(crate) fn has_staged_checkpoint(&self) -> bool {
        self.batch.has_checkpoint
    }

    /// Returns the run whose reply is the only staged event, if there is one.
    pub(crate) fn lone_reply(&self) -> Option<&RunId> {
        self.batch.lone_reply.as_ref()
    }

    /// Marks the run `id` as needing its next step computed again.
    pub(crate) fn mark_dirty(&mut self, id: RunId) {
        self.dirty.insert(id);
    }

    pub(crate) fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.tree.live().map(|run| run.id.clone()));
    }

    /// Returns the next dirty run, or `None` if there is none or the batch must be committed first.
    pub(crate) fn next_dirty(&mut self) -> Option<RunId> {
        if self.is_full() { None } else { self.dirty.pop_first() }
    }

    /// Stages the events of one step of the run `id`.
    pub(crate) fn stage_step(&mut self, id: RunId, events: Vec<(RunId, Event)>) {
        let first = self.batch.events.len();
        events.into_iter().for_each(|(run, event)| self.stage(&run, event));
        self.batch.decisions.push(first..self.batch.events.len());
        self.mark_dirty(id);
    }

    /// Adds `data` to the next commit as a blob, and returns its id.
    pub(crate) fn stage_blob(&mut self, data: Bytes) -> BlobId {
        self.batch.events.push_blob(data)
    }

    /// Stages a checkpoint, if one was taken, in the root run `head`.
    pub(crate) fn stage_checkpoint(&mut self, head: &RunId, checkpoint: Option<NewCheckpoint>) {
        let Some(NewCheckpoint { manifest, blobs, warnings, report, notice, .. }) = checkpoint
        else {
            return;
        };
        self.batch.has_checkpoint = true;
        let blobs = blobs.into_iter().map(|data| self.stage_blob(data)).collect();
        self.stage(head, Event::Checkpointed(Checkpoint { manifest, blobs, warnings, report }));
        let Some(text) = notice else { return };
        let runs = self.tree.live().filter(|run| run.id == *head || run.active().is_some());
        for run in runs.map(|run| run.id.clone()).collect::<BTreeSet<_>>() {
            self.stage(&run, Event::Noticed { text: text.clone() });
        }
    }

    /// Commits the events that end runs which have already answered, failed or been cancelled. This
    /// needs no settings, and starts no work.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        self.mark_all_dirty();
        while !self.dirty.is_empty() {
            while let Some(id) = self.next_dirty() {
                if let Step::Record(events) = self.tree.next(&id, None) {
                    self.stage_step(id, events);
                }
            }
            self.sync().await?;
        }
        Ok(())
    }

    /// Applies `event` to the state now, and adds it to the next commit.
    pub(crate) fn stage(&mut self, id: &RunId, event: Event) {
        self.stage_completed(id, Timestamp::now(), event);
    }

    /// Stages `event` exactly as it is given, with the time `at`.
    pub(crate) fn stage_at(&mut self, id: &RunId, at: Timestamp, mut event: Event) {
        match &mut event {
            Event::CallFinished(result) | Event::CallRan(result) => {
                output::shrink(result, &mut self.batch.events)
            }
            Event::SubagentReported(result) => output::shrink(result, &mut self.batch.events),
            Event::Suspended(suspension) => self.batch.suspends = Some(suspension.clone()),
            _ => {}
        }
        let position = self.batch.events.len();
        let is_lone_reply = position == 0 && matches!(event, Event::ModelReplied(_));
        self.batch.lone_reply = is_lone_reply.then(|| id.clone());
        self.stage_span(id, at, &event);
        self.batch.events.push(id, at, &event);
        if let Some(run) = self.tree.run(id).filter(|_| self.updates.are_wanted()) {
            let (agent, run, event) = (run.agent.clone(), id.clone(), event.clone());
            self.batch.records.push((position, Record { seq: Seq::ZERO, at, agent, run, event }));
        }
        let changes_rows = changes_rows(&event, self.tree.run(id));
        self.tree.apply(id, at, event).expect("the state machine's own events fit its state");
        self.mark_affected(id, changes_rows);
    }

    /// Marks the runs and records that an event of the run `id` has affected.
    fn mark_affected(&mut self, id: &RunId, changes_rows: bool) {
        let Some(run) = self.tree.run(id) else { return };
        self.dirty.insert(id.clone());
        if run.has_ended() {
            self.dirty.extend(run.parent.as_ref().map(|parent| parent.run.clone()));
        }
        if changes_rows {
            let agent = AgentRow::subagent(run, &self.root.project, Timestamp::now());
            self.batch.rows.insert(id.clone(), (RunRow::of(run), agent));
        }
    }

    /// Commits the staged events. Returns whether another process's events had to be applied first.
    ///
    /// Other processes can append a cancellation, an answer to a hold or a follow-up prompt at any
    /// time. The store rejects a commit if the journal has an event that this writer has not seen.
    /// The writer then applies that event and commits again. Without this check, the writer could
    /// remove the tree from the queue just after new work arrived, and no worker would claim it.
    pub(crate) async fn sync(&mut self) -> Result<bool> {
        let mut had_conflict = false;
        while !self.is_synced() {
            self.stage_snapshot_if_due().await?;
            let due_at = self.due_at(had_conflict);
            let commit = self.commit(due_at);
            let bytes = Snapshots::bytes_in(&commit);
            match retry::commit(&*self.store, commit).await {
                Ok(receipt @ Receipt { last_seq, .. }) => {
                    self.committed.send_replace(receipt);
                    self.snapshots.note_commit(bytes);
                    let first = self.seq.next();
                    (self.seq, self.due_at) = (last_seq, due_at);
                    self.tracing.report(first, mem::take(&mut self.batch.spans));
                    for (position, record) in mem::take(&mut self.batch).records {
                        let seq = Seq(first.0 + position as u64);
                        self.updates.send(|| Update::Event(Box::new(Record { seq, ..record })));
                    }
                }
                Err(StoreError::Conflict(Conflict::Behind { .. })) => {
                    self.catch_up().await?;
                    had_conflict = true;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(had_conflict)
    }

    /// Commits part of a copied history. No other process can use the tree until a later
    /// [`sync`](Self::sync).
    pub(crate) async fn sync_partial(&mut self) -> Result<()> {
        self.batch.is_partial = true;
        self.sync().await.map(drop)
    }

    /// Applies the events that other processes have committed. There must be at least one.
    pub(crate) async fn catch_up(&mut self) -> Result<()> {
        let (store, tree, before) = (self.store.clone(), self.lease.tree.clone(), self.seq);
        // Failing here would stop the tools that are running, so retry during an outage.
        let read =
            || store.all_events(tree.clone(), EventRange::After(before)).try_collect::<Vec<_>>();
        let events = retry::request(read).await?;
        // The process that wrote these events may also have raised the format in the root agent's
        // record, so read that record again, after the events. `AgentRow::read` fails if the format
        // is too new. Otherwise the fresh copy keeps this owner's next commit from restoring the
        // old format.
        let id = tree.root();
        let root = retry::request(|| store.agent(&id)).await?;
        self.root =
            AgentRow::read(&root.ok_or_else(|| StoreError::LeaseLost(tree.clone()))?.record)?;
        let mut results = Vec::new();
        for stored in events {
            let event = retry::request(|| codec::decode(&*store, &tree, &stored)).await?;
            if !event.needs_no_lease() {
                return Err(StoreError::LeaseLost(tree.clone()).into());
            }
            if self.is_overtaken_by(&stored.run, &event) {
                results.push(self.rewind().await?);
            }
            load::apply(&mut self.tree, &stored, event.clone())?;
            self.seq = stored.seq;
            self.mark_affected(
                &stored.run,
                matches!(
                    event,
                    Event::HoldAnswered { .. } | Event::CallReturned { .. } | Event::Steered(_)
                ),
            );
            if let Some(run) = self.tree.run(&stored.run) {
                let store::Event { seq, at, .. } = stored;
                let record = Record { seq, at, agent: run.agent.clone(), run: stored.run, event };
                self.updates.send(|| Update::Event(Box::new(record)));
            }
        }
        results.into_iter().for_each(|results| self.restage(results));
        if self.seq == before {
            let problem = "events were removed while it was running: resume it";
            return Err(StoreError::corrupt(format_args!("agent {tree}"), problem).into());
        }
        Ok(())
    }

    /// Returns the tree's due time, which is when a worker should next claim it if this commit
    /// turns out to be the owner's last. Returns `None` if the tree has no work left or needs a
    /// person.
    ///
    /// After a conflict, the batch's suspension is ignored, because the other process's event may
    /// have given the tree new work.
    fn due_at(&self, had_conflict: bool) -> Option<Timestamp> {
        let suspensions = self.tree.head()?.suspensions_without_progress;
        let suspension = self.batch.suspends.as_ref().filter(|_| !had_conflict);
        let due_at = match suspension.map(|it| it.cause) {
            // The tree keeps its place in the queue.
            None | Some(SuspendCause::Stopped) => {
                Some(self.due_at.unwrap_or(Timestamp(i64::MAX)).min(Timestamp::now()))
            }
            // Another worker, or this one after a restart, may have the right settings.
            Some(SuspendCause::Outage | SuspendCause::Settings | SuspendCause::Store) => {
                Some(Timestamp::now().plus(retry_delay(suspensions)))
            }
            Some(_) => None,
        };
        due_at.max(suspension.and_then(|it| it.retry_at))
    }
}

/// Returns whether `event` makes the records of `run` out of date. An ordinary turn never does.
fn changes_rows(event: &Event, run: Option<&Run>) -> bool {
    match event {
        Event::CallFinished(_) | Event::GuardsAnswered { .. } => run.is_some_and(Run::has_holds),
        Event::RunQueued(_)
        | Event::RunStarted { .. }
        | Event::RunConcluded { .. }
        | Event::RunEnded { .. }
        | Event::Claimed { .. }
        | Event::Suspended(_)
        | Event::ModelSwitched { .. }
        | Event::CallHeld(_) => true,
        _ => false,
    }
}
