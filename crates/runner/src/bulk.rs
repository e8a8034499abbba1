//! Reads many runs of one tree in few round trips.
//!
//! A store lists a whole tree a page at a time, or reads one run. Listing is quicker if most of the
//! tree is wanted, but its cost grows with the finished history. These readers therefore read a few
//! runs first, which shows where the rest are. They list that part of the tree only if it is not
//! much larger than what is wanted, and otherwise overlap the reads of single runs.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    future::ready,
};

use abide_store_api::{
    Event, EventQuery, EventRange, LocalAgentStore, Page, Result, RunId, RunQuery, RunRecord, Seq,
    StoreExt, Stored, TreeId, limits::PAGE_PAYLOAD_BYTES, overlap,
};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

/// How many reads are made before a listing is considered.
const SAMPLE: usize = 8;
/// How many times more than the wanted records or events a listing may read.
const EXCESS: usize = 4;
/// How many events a listing may read for each keyed event that is wanted.
const EVENTS_PER_KEY: u64 = 16;
/// How many events a listing may read for each round trip that single reads have already taken.
const EVENTS_PER_ROUND: u64 = 250;
/// The payloads that are read ahead take about this much memory at most.
const READ_AHEAD_BYTES: usize = 64 << 20;
/// The part of that memory that a listing may take.
const LISTING_BYTES: usize = READ_AHEAD_BYTES / 2;

/// Returns the records of the runs `ids`, which are all in `tree`. A missing run is left out.
pub(crate) async fn runs(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    ids: &[RunId],
) -> Result<HashMap<RunId, Stored<RunRecord>>> {
    let (sample, rest) = ids.split_at(ids.len().min(SAMPLE));
    let mut found = overlap::all(sample.iter().map(|id| store.run(id)).collect()).await?;
    let mut missing: HashSet<_> = rest.iter().collect();
    let first_turn = found.iter().flatten().map(|run| run.record.turn).min();
    if let Some(turn) = first_turn.filter(|_| rest.len() > SAMPLE) {
        let (after, limit) = (Some((turn, RunId::from(""))), ids.len() * EXCESS);
        let query = RunQuery { tree: Some(tree.clone()), after, ..RunQuery::default() };
        let mut listed = store.all_runs(RunQuery { limit: Some(limit), ..query }).take(limit);
        while !missing.is_empty()
            && let Some(run) = listed.try_next().await?
        {
            found.push(missing.remove(&run.record.id).then_some(run));
        }
    }
    let reads = rest.iter().filter(|id| missing.contains(id)).map(|id| store.run(id)).collect();
    found.extend(overlap::all(reads).await?);
    Ok(found.into_iter().flatten().map(|run| (run.record.id.clone(), run)).collect())
}

/// An event that has a key, and the later event of the same run that answers it.
pub(crate) struct KeyedPair {
    pub(crate) run: RunId,
    pub(crate) keys: [String; 2],
}

/// Returns the events of each of `pairs`. The oldest pairs should come first.
pub(crate) async fn keyed_pairs(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    pairs: &[KeyedPair],
) -> Result<Vec<[Option<Event>; 2]>> {
    let (sample, rest) = pairs.split_at(pairs.len().min(SAMPLE));
    let mut listed = HashMap::new();
    let mut found =
        overlap::all(sample.iter().map(|it| read_pair(store, tree, it, &mut listed)).collect())
            .await?;
    let oldest = found.iter().flatten().flatten().map(|event| event.seq).min();
    if let Some(oldest) = oldest.filter(|_| rest.len() > SAMPLE)
        && let Some(record) = store.tree(tree).await?
        && record.last_seq.0.saturating_sub(oldest.0) <= EVENTS_PER_KEY * pairs.len() as u64
    {
        let mut events = between(store, tree, oldest, record.last_seq);
        while let Some(event) = events.try_next().await? {
            if let Some(key) = event.key.clone() {
                listed.insert((event.run.clone(), key), event);
            }
        }
    }
    let reads = rest.iter().map(|it| read_pair(store, tree, it, &mut listed)).collect();
    found.extend(overlap::all(reads).await?);
    Ok(found)
}

/// Takes a pair from `listed`, which has every keyed event from some point on, or else reads it.
fn read_pair<'a>(
    store: &'a dyn LocalAgentStore,
    tree: &'a TreeId,
    pair: &'a KeyedPair,
    listed: &mut HashMap<(RunId, String), Event>,
) -> impl Future<Output = Result<[Option<Event>; 2]>> + Send + use<'a> {
    let known = pair.keys.clone().map(|key| listed.remove(&(pair.run.clone(), key)));
    async move {
        if known[0].is_some() {
            return Ok(known);
        }
        let [first, answer] =
            pair.keys.clone().map(|key| store.event(tree, EventRange::Key(pair.run.clone(), key)));
        let (first, answer) = tokio::try_join!(first, answer)?;
        Ok([first, answer])
    }
}

/// Streams a tree's events from `first` to `last`.
fn between<'a>(
    store: &'a dyn LocalAgentStore,
    tree: &TreeId,
    first: Seq,
    last: Seq,
) -> BoxStream<'a, Result<Event>> {
    let events = store.all_events(tree.clone(), EventRange::After(Seq(first.0.saturating_sub(1))));
    events.try_take_while(move |event| ready(Ok(event.seq <= last))).boxed()
}

/// Reads the events of a queue of runs, up to one position in their tree.
pub(crate) struct RunReader<'a> {
    store: &'a dyn LocalAgentStore,
    tree: &'a TreeId,
    last: Seq,
    queue: VecDeque<RunId>,
    /// The whole runs that a listing found, once one has been tried.
    listed: Option<HashMap<RunId, Vec<Event>>>,
    /// The size of the payloads that the listing read.
    listed_bytes: usize,
    seen: Seen,
}

/// What the reads of single runs have returned so far.
#[derive(Default)]
struct Seen {
    rounds: u64,
    runs: usize,
    events: usize,
    oldest: Option<Seq>,
}

/// The start of a run's events.
pub(crate) struct RunStart {
    pub(crate) run: RunId,
    page: Page<Event>,
}

impl RunStart {
    pub(crate) fn first(&self) -> Option<&Event> {
        self.page.items.first()
    }
}

impl<'a> RunReader<'a> {
    /// Creates a reader that ignores the events after `last`.
    pub(crate) fn new(store: &'a dyn LocalAgentStore, tree: &'a TreeId, last: Seq) -> Self {
        let (queue, seen) = (VecDeque::new(), Seen::default());
        Self { store, tree, last, queue, listed: None, listed_bytes: 0, seen }
    }

    /// Adds runs to the end of the queue. The oldest should come first.
    pub(crate) fn extend(&mut self, runs: impl IntoIterator<Item = RunId>) {
        self.queue.extend(runs);
    }

    /// Takes one or more runs from the front of the queue. Returns `None` if it is empty.
    pub(crate) async fn next_group(&mut self) -> Result<Option<Vec<RunStart>>> {
        if self.queue.is_empty() {
            return Ok(None);
        }
        if let Some(oldest) = self.seen.oldest.filter(|oldest| self.should_list(*oldest)) {
            let (runs, bytes) = self.list(oldest).await?;
            (self.listed, self.listed_bytes) = (Some(runs), bytes);
        }
        let size = if self.seen.runs == 0 { SAMPLE } else { overlap::CAPACITY };
        // Earlier runs do not show how large the next ones are, so any read may return a full page.
        let mut pages_left = (READ_AHEAD_BYTES - self.listed_bytes) / PAGE_PAYLOAD_BYTES;
        let (store, mut reads) = (self.store, Vec::new());
        while reads.len() < size && pages_left > 0 {
            let Some(run) = self.queue.pop_front() else { break };
            let listed = self.listed.as_mut().and_then(|listed| listed.remove(&run));
            pages_left -= usize::from(listed.is_none());
            let (tree, range) = (self.tree.clone(), EventRange::Run(run.clone(), 0));
            reads.push(async move {
                let page = match listed {
                    Some(items) => Page { items, more: false },
                    None => store.events(EventQuery { tree, range, limit: None }).await?,
                };
                Result::<RunStart>::Ok(RunStart { run, page })
            });
        }
        let mut group = overlap::all(reads).await?;
        self.seen.rounds += 1;
        for RunStart { page, .. } in &mut group {
            let count = page.items.partition_point(|event| event.seq <= self.last);
            page.more &= count == page.items.len();
            page.items.truncate(count);
            self.seen.add(&page.items);
        }
        Ok(Some(group))
    }

    /// Streams all the events of a run.
    pub(crate) fn events(&self, RunStart { run, page }: RunStart) -> BoxStream<'a, Result<Event>> {
        let index = page.items.last().filter(|_| page.more).map(|event| event.index);
        let start = stream::iter(page.items).map(Ok);
        let Some(index) = index else { return start.boxed() };
        let (store, last) = (self.store, self.last);
        let rest = store.all_events(self.tree.clone(), EventRange::Run(run, index));
        start.chain(rest.try_take_while(move |event| ready(Ok(event.seq <= last)))).boxed()
    }

    fn should_list(&self, oldest: Seq) -> bool {
        let Seen { rounds, runs, events, .. } = self.seen;
        let expected = events.saturating_mul(runs + self.queue.len()) / runs.max(1);
        // A chain of subagents is discovered one run at a time, so only the rounds show its size.
        let allowed = (expected * EXCESS) as u64 + (rounds - 1) * EVENTS_PER_ROUND;
        self.listed.is_none()
            && (self.queue.len() > SAMPLE || rounds >= SAMPLE as u64)
            && self.last.0.saturating_sub(oldest.0) <= allowed
    }

    /// Returns the runs that began at or after `oldest`, or none if they are too large to keep,
    /// and at most how many bytes they take.
    async fn list(&self, oldest: Seq) -> Result<(HashMap<RunId, Vec<Event>>, usize)> {
        let (mut runs, mut bytes) = (HashMap::<_, Vec<_>>::new(), 0);
        let mut events = between(self.store, self.tree, oldest, self.last);
        while let Some(event) = events.try_next().await? {
            bytes += event.payload.as_str().len();
            if bytes > LISTING_BYTES {
                return Ok((HashMap::new(), 0));
            }
            if event.index == 1 || runs.contains_key(&event.run) {
                runs.entry(event.run.clone()).or_default().push(event);
            }
        }
        Ok((runs, bytes))
    }
}

impl Seen {
    fn add(&mut self, events: &[Event]) {
        self.runs += 1;
        self.events += events.len();
        self.oldest = self.oldest.into_iter().chain(events.first().map(|event| event.seq)).min();
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::MemoryLocalAgentStore;

    use super::*;

    #[tokio::test]
    async fn a_group_has_room_for_full_pages_however_small_the_earlier_runs_were() {
        let (store, tree) = (MemoryLocalAgentStore::new(), TreeId::from("tree"));
        let wanted: Vec<_> = (0..200).map(|n| RunId::from(format!("run-{n}"))).collect();
        let mut reader = RunReader::new(&store, &tree, Seq(u64::MAX));
        reader.extend(wanted.clone());
        let mut read = Vec::new();
        while let Some(group) = reader.next_group().await.unwrap() {
            assert!(group.len() * PAGE_PAYLOAD_BYTES <= 64 << 20, "{} pages", group.len());
            read.extend(group.into_iter().map(|start| start.run));
        }
        assert_eq!(read, wanted);
    }
}
