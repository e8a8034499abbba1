//! Starts a new tree from an earlier point in another tree.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use abide_store_api::{
    self as store, AgentId, Bytes, Change, EventRange, Expect, LocalAgentStore, RunId, Seq,
    StoreExt, Timestamp, TreeCommit, TreeId, overlap,
};
use futures_util::{TryStreamExt, stream::BoxStream};

use crate::{
    CallId, Error, Result, SuspendCause, Suspension,
    control::root_tree,
    driver::{JournalWriter, LeaseGuard},
    ids,
    journal::{CallResult, Event, HoldCause, codec},
    load,
    options::DEFAULT_LEASE,
    retry,
    state::Tree,
    update::Updates,
};

/// Copies a root agent's tree up to the event `at`, or all of it, and returns the new root.
///
/// The fork has the conversations and checkpoints of that point under new ids, and is independent
/// of its source. The fork is in no queue, has no key and makes no errands. A call that was running
/// at that point counts as interrupted. A call that was approved but had not started needs approval
/// again.
///
/// If the process is killed part-way, the incomplete fork can only be
/// [removed](crate::control::remove).
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the agent or the event does not exist, [`Error::Refused`] if the
/// agent is a subagent, and [`Error::Store`] if the store fails.
pub async fn fork(
    store: &Arc<dyn LocalAgentStore>,
    root: &AgentId,
    at: Option<Seq>,
) -> Result<AgentId> {
    let from = root_tree(&**store, root).await?;
    let point = ForkPoint::find(&**store, &from, at).await?;
    let to = TreeId::from(ids::random());
    let mut fork = load::agent(&**store, root).await?.1.forked(to.root());
    // The copied events are recognised by their times, even if another machine's clock is ahead.
    fork.body.created_at = fork.body.created_at.max(point.latest.plus(Duration::from_millis(1)));
    let create = Change::PutAgent(fork.record(), Expect::Absent);
    retry::commit(&**store, TreeCommit::new(to.clone()).with(create)).await?;

    let guard = LeaseGuard::acquire(store, &to, DEFAULT_LEASE, &Updates::default()).await?;
    let copied = async {
        let mut writer =
            JournalWriter::open_partial(store.clone(), guard.lease.clone(), fork).await?;
        copy(&**store, &from, &point, &mut writer).await?;
        if let Some(head) = writer.tree.head().map(|head| head.id.clone()) {
            let reason = format!("it was forked from {from} at event {}", point.last);
            writer.stage(&head, Event::Suspended(Suspension::new(SuspendCause::Stopped, reason)));
        }
        writer.sync().await
    };
    let copied = copied.await;
    if copied.is_err() {
        // Report the first error, even if cleaning up fails too.
        let undo = TreeCommit::new(to.clone()).fenced(guard.lease.fence).with(Change::DeleteTree);
        store.commit(undo.into()).await.ok();
    }
    guard.release().await;
    copied.map(|_| to.root())
}

/// The point at which a fork diverges from its source.
struct ForkPoint {
    last: Seq,
    /// The latest time of an event up to this point.
    latest: Timestamp,
    /// The events that are not copied.
    omitted: HashSet<Seq>,
}

/// Tracks the events that authorise a call that has not started yet.
///
/// These events are not copied, because an approval covers one call and not its copy in a fork.
#[derive(Default)]
struct UnusedApprovals {
    calls: HashMap<(RunId, u32), CallId>,
    events: HashMap<CallId, Vec<Seq>>,
}

impl UnusedApprovals {
    fn track(&mut self, run: &RunId, seq: Seq, event: &Event) {
        let held = |number: &u32| self.calls.get(&(run.clone(), *number)).cloned();
        match event {
            Event::CallHeld(hold) => {
                self.calls.insert((run.clone(), hold.number), hold.call.clone());
                if hold.cause == HoldCause::Client {
                    self.events.entry(hold.call.clone()).or_default().push(seq);
                }
            }
            // The reply to a question authorises nothing, so the fork keeps it.
            Event::HoldAnswered { number, answer } if answer.text.is_none() => {
                held(number)
                    .into_iter()
                    .for_each(|it| self.events.entry(it).or_default().push(seq));
            }
            Event::CallTaken { number, .. } | Event::CallReturned { number, .. } => {
                held(number).iter().for_each(|call| _ = self.events.remove(call));
            }
            Event::CallStarted { call, .. }
            | Event::CallRan(CallResult { call, .. })
            | Event::CallFinished(CallResult { call, .. }) => {
                self.events.remove(call);
            }
            _ => {}
        }
    }
}

impl ForkPoint {
    async fn find(store: &dyn LocalAgentStore, id: &TreeId, at: Option<Seq>) -> Result<Self> {
        let end = store.tree(id).await?.map_or(Seq::ZERO, |tree| tree.last_seq);
        let at = at.unwrap_or(end);
        if at == Seq::ZERO || at > end {
            return Err(Error::NotFound(format!(
                "agent {id} has no event {at}: its last is {end}"
            )));
        }
        let (mut tree, mut unused, mut last) =
            (Tree::new(id.root()), UnusedApprovals::default(), Seq::ZERO);
        let mut latest = Timestamp::default();
        let events = store.all_events(id.clone(), EventRange::After(Seq::ZERO));
        let mut events = codec::decode_each(store, id, events);
        while (last < at || is_starting_a_subagent(&tree))
            && let Some((stored, event)) = events.try_next().await?
        {
            unused.track(&stored.run, stored.seq, &event);
            load::replay_decoded(store, &mut tree, &stored, event).await?;
            (last, latest) = (stored.seq, latest.max(stored.at));
        }
        Ok(Self { last, latest, omitted: unused.events.into_values().flatten().collect() })
    }
}

/// Returns whether a subagent is half started. Its first events must share a commit with its
/// parent's `SubagentStarted`.
fn is_starting_a_subagent(tree: &Tree) -> bool {
    tree.live().any(|run| run.parent.is_some() && !run.has_started())
}

async fn copy(
    store: &dyn LocalAgentStore,
    from: &TreeId,
    point: &ForkPoint,
    writer: &mut JournalWriter,
) -> Result<()> {
    let to = writer.tree.root.clone();
    let rename = |id: &str| ids::digest(&["fork", to.as_str(), id]);
    let mut subagents = HashSet::new();
    let mut events = events_with_blobs(store, from, point.last);
    while let Some((stored, mut event, blobs)) = events.try_next().await? {
        let run = RunId::from(rename(stored.run.as_str()));
        let mut continued = None;
        match &mut event {
            _ if point.omitted.contains(&stored.seq) => continue,
            Event::RunStalled(_) => continue,
            Event::RunQueued(request) => {
                (request.request_id, request.key) = (ids::request(&run), None);
                request.origin.iter_mut().for_each(|origin| origin.errands.clear());
            }
            Event::SubagentStarted { child_agent_id, child_run_id, .. } => {
                *child_agent_id = rename(child_agent_id.as_str()).into();
                *child_run_id = rename(child_run_id.as_str()).into();
                continued = subagents.replace(child_agent_id.clone());
            }
            _ => {}
        }
        if let Some(agent) = continued {
            // The history is read from the copy, because it contains the ids of other subagents.
            writer.sync_partial().await?;
            load::recall(store, &mut writer.tree, agent, i64::MAX).await?;
        } else if writer.is_full() && !is_starting_a_subagent(&writer.tree) {
            writer.sync_partial().await?;
        }
        for blob in blobs {
            writer.stage_blob(blob);
        }
        writer.stage_at(&run, stored.at, event);
    }
    Ok(())
}

/// Streams a tree's events up to `last`, each decoded and with the blobs that it refers to.
fn events_with_blobs<'a>(
    store: &'a dyn LocalAgentStore,
    tree: &'a TreeId,
    last: Seq,
) -> BoxStream<'a, store::Result<(store::Event, Event, Vec<Bytes>)>> {
    let events = store.all_events(tree.clone(), EventRange::After(Seq::ZERO));
    let events = events.try_take_while(move |stored| ready(Ok(stored.seq <= last)));
    let weight = |(_, event): &(store::Event, Event)| 12 * event.blobs().len();
    overlap::each(
        codec::decode_each(store, tree, events),
        weight,
        move |(stored, event)| async move {
            let ids = event.blobs();
            let reads = ids.iter().map(|id| codec::get_blob(store, tree, id)).collect();
            let blobs = overlap::all(reads).await?;
            Ok((stored, event, blobs))
        },
    )
}
