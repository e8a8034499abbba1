//! Replays the root's events, from a [snapshot](crate::snapshot) if there is a usable one.

use std::collections::{HashMap, VecDeque};

use abide_store_api::{
    self as store, EventQuery, EventRange, LocalAgentStore, Page, Receipt, RunId, Seq, StoreError,
    TreeId, limits::MAX_PAGE_ITEMS, overlap,
};
use futures_util::{TryStreamExt, stream};
use serde::Deserialize;

use super::{apply, no_events};
use crate::{
    Error, Result,
    journal::codec,
    records::AgentRow,
    runs,
    snapshot::{self, Pointer},
    state::Tree,
};

/// How many pages of events are requested at once.
const PAGES_AHEAD: usize = 8;

/// What a root's record suggests about the quickest way to replay it. A wrong hint only costs time.
#[derive(Clone, Default)]
pub(crate) struct Hints {
    pub(crate) snapshot: Option<Pointer>,
    pub(crate) has_one_run: bool,
}

impl Hints {
    pub(crate) fn of(store: &dyn LocalAgentStore, root: &AgentRow) -> Self {
        let pointer = root.body.snapshot.as_ref().filter(|_| !store.is_editable());
        let snapshot = pointer.and_then(|it| Pointer::deserialize(it).ok());
        Self { snapshot, has_one_run: root.body.turns == 1 }
    }
}

/// The result of a replay.
pub(crate) struct Replayed {
    pub(crate) tree: Tree,
    /// The last event that was read.
    pub(crate) last: Option<store::Event>,
    /// The size of the events that a new snapshot would make it unnecessary to read.
    pub(crate) tail_bytes: usize,
    /// Whether the hints named a snapshot that could not be used.
    pub(crate) has_bad_snapshot: bool,
}

/// Returns the state at the position `at`, without applying the events of subagents.
pub(crate) async fn replay(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
    hints: &Hints,
) -> Result<Replayed> {
    let Some(pointer) = &hints.snapshot else {
        return from_start(store, id, at, hints.has_one_run, Seq::ZERO).await;
    };
    match from_snapshot(store, id, at, pointer).await {
        Ok(Some(replayed)) => return Ok(replayed),
        Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error),
        _ => tracing::debug!("the snapshot of agent {id} cannot be used"),
    }
    // Two releases that take turns must not replace each other's snapshot at every run.
    let counted_after = if pointer.is_replacement { pointer.seq } else { Seq::ZERO };
    let replayed = from_start(store, id, at, false, counted_after).await?;
    Ok(Replayed { has_bad_snapshot: true, ..replayed })
}

async fn from_snapshot(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
    pointer: &Pointer,
) -> Result<Option<Replayed>> {
    let (data, pages, mut runs) = tokio::try_join!(
        snapshot::read(store, id, pointer),
        read_ahead(store, id, Seq(pointer.seq.0.saturating_sub(1)), at.last_seq),
        list_runs(store, id, at, pointer.turn.saturating_add(1)),
    )?;
    let first = pages.front().and_then(|(_, page)| page.items.first());
    let last = first.filter(|it| it.seq == pointer.seq).cloned();
    let tree = data.zip(last.as_ref()).and_then(|(data, last)| snapshot::decode(&data, last));
    let Some(tree) = tree.filter(|it| it.root == id.root() && it.turns == pointer.turn) else {
        return Ok(None);
    };
    runs.extend(tree.live().filter(|run| run.parent.is_none()).map(|run| (run.id.clone(), false)));
    let replayed = Replayed { tree, last, tail_bytes: 0, has_bad_snapshot: false };
    let mut replay = Replay { store, id, at, runs, counted_after: Seq::ZERO, replayed };
    replay.apply_pages(pages).await?;
    replay.finish().map(Some)
}

async fn from_start(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
    has_one_run: bool,
    counted_after: Seq,
) -> Result<Replayed> {
    let (pages, runs) = tokio::try_join!(
        read_ahead(store, id, Seq::ZERO, if has_one_run { Seq::ZERO } else { at.last_seq }),
        list_runs(store, id, at, i64::MIN),
    )?;
    let only_run = runs.keys().next().filter(|_| has_one_run && runs.len() == 1).cloned();
    let tree = Tree::new(id.root());
    let replayed = Replayed { tree, last: None, tail_bytes: 0, has_bad_snapshot: false };
    let mut replay = Replay { store, id, at, runs, counted_after, replayed };
    match only_run {
        Some(run) => replay.apply_run(run).await?,
        None => replay.apply_pages(pages).await?,
    }
    replay.finish()
}

/// The root's runs whose events are needed, each with whether an event of it has yet to be found.
type Runs = HashMap<RunId, bool>;
/// Pages of a tree's events, each with the position after which it starts.
type Pages = VecDeque<(Seq, Page<store::Event>)>;

async fn list_runs(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
    turn: i64,
) -> Result<Runs> {
    let (mut listing, mut runs) = (runs::from_turn(store, id.root(), turn), Runs::new());
    while let Some(run) = listing.try_next().await? {
        runs.insert(run.record.id, run.version <= at.revision);
    }
    Ok(runs)
}

/// Reads the first pages of the events after `after` and up to `last`, all at once.
async fn read_ahead(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    after: Seq,
    last: Seq,
) -> Result<Pages> {
    let starts = (after.0..last.0).step_by(MAX_PAGE_ITEMS).take(PAGES_AHEAD).map(Seq);
    let starts: Vec<_> = starts.collect();
    let reads: Vec<_> = starts.iter().map(|start| store.events(page_after(id, *start))).collect();
    let pages = overlap::all(reads).await?;
    Ok(starts.into_iter().zip(pages).collect())
}

fn page_after(id: &TreeId, seq: Seq) -> EventQuery {
    EventQuery { tree: id.clone(), range: EventRange::After(seq), limit: None }
}

struct Replay<'a> {
    store: &'a dyn LocalAgentStore,
    id: &'a TreeId,
    at: Receipt,
    runs: Runs,
    /// Only later events add to [`Replayed::tail_bytes`].
    counted_after: Seq,
    replayed: Replayed,
}

impl Replay<'_> {
    fn position(&self) -> Seq {
        self.replayed.last.as_ref().map_or(Seq::ZERO, |last| last.seq)
    }

    /// Applies the remaining events, and reads those that `pages` lack.
    async fn apply_pages(&mut self, mut pages: Pages) -> Result<()> {
        while self.position() < self.at.last_seq {
            let position = self.position();
            let Page { items, more } = match pages.pop_front() {
                Some((start, page)) if start <= position => page,
                later => {
                    later.into_iter().for_each(|page| pages.push_front(page));
                    self.store.events(page_after(self.id, position)).await?
                }
            };
            let is_last = !more || items.last().is_none_or(|it| it.seq >= self.at.last_seq);
            self.apply(items).await?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// Applies the events of the root's only run, without reading those of subagents.
    async fn apply_run(&mut self, run: RunId) -> Result<()> {
        let mut next = Some(0);
        while let Some(index) = next {
            let (tree, range) = (self.id.clone(), EventRange::Run(run.clone(), index));
            let page = self.store.events(EventQuery { tree, range, limit: None }).await?;
            let last = page.items.last().filter(|it| page.more && it.seq < self.at.last_seq);
            next = last.map(|it| it.index);
            self.apply(page.items).await?;
        }
        Ok(())
    }

    /// Applies those of `events` that are new, and that belong to the root.
    async fn apply(&mut self, mut events: Vec<store::Event>) -> Result<()> {
        let position = self.position();
        events.retain(|it| it.seq > position && it.seq <= self.at.last_seq);
        let Some(last) = events.last() else { return Ok(()) };
        self.replayed.last = Some(last.clone());
        let mut own: Vec<store::Result<store::Event>> = Vec::new();
        for stored in events {
            if stored.seq > self.counted_after {
                self.replayed.tail_bytes += snapshot::event_bytes(&stored.payload);
            }
            if let Some(is_missing) = self.runs.get_mut(&stored.run) {
                *is_missing = false;
                own.push(Ok(stored));
            }
        }
        let mut decoded = codec::decode_each(self.store, self.id, stream::iter(own));
        while let Some((stored, event)) = decoded.try_next().await? {
            apply(&mut self.replayed.tree, &stored, event)?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Replayed> {
        match self.runs.iter().find(|(_, is_missing)| **is_missing) {
            Some((run, _)) => Err(no_events(self.id, run)),
            None => Ok(self.replayed),
        }
    }
}
