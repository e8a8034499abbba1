//! The index over all trees: which tree contains an id, which trees are queued, and what to list.
//!
//! A listing stats every log, so it is always exact. Looking up an id or a queued tree has to be
//! cheaper, so it detects changes in three ways: [notices] from other writers, a change to git's
//! index, and a periodic scan for files that changed in any other way.

mod notices;
mod summary;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Bound,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use abide_store_api::{AgentId, Change, Result, Revision, RunId, Timestamp, TreeId};

use self::notices::Subscription;
use crate::{
    disk::FileStamp,
    engine::{Session, locked},
    layout::TreeName,
    lock::Lock,
    tree::{log, state::TreeState},
};
pub(crate) use {notices::Notice, summary::Summary};

const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(10);
/// Within those bounds, the interval between periodic scans is this multiple of a scan's duration.
const SCAN_INTERVAL_FACTOR: u32 = 50;

/// An agent id or run id, which must be unique across the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RecordId {
    Agent(AgentId),
    Run(RunId),
}

impl RecordId {
    pub(crate) fn put_by(change: &Change) -> Option<Self> {
        match change {
            Change::PutAgent(agent, _) => Some(Self::Agent(agent.id.clone())),
            Change::PutRun(run, _) => Some(Self::Run(run.id.clone())),
            _ => None,
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Agent(id) => id.as_str(),
            Self::Run(id) => id.as_str(),
        }
    }

    /// Returns the record's tree and version, if `state` contains the record.
    pub(crate) fn find(&self, state: &TreeState) -> Option<(TreeId, Revision)> {
        let found = match self {
            Self::Agent(id) => state.agents.get(id).map(|it| (&it.stored.tree, it.stored.version)),
            Self::Run(id) => state.runs.get(id).map(|it| (&it.stored.tree, it.stored.version)),
        };
        found.map(|(tree, version)| (tree.clone(), version))
    }
}

/// A queued tree's project, due time and id. Trees are claimed in this order.
type Queued = (String, Timestamp, TreeId);

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    summaries: HashMap<TreeName, Arc<Summary>>,
    /// The trees that may contain each id.
    trees_by_id: HashMap<Box<str>, Vec<TreeName>>,
    queued: BTreeSet<Queued>,
    /// The trees whose queue or due time may have changed since they were summarised.
    rescheduled: HashSet<TreeName>,
    subscription: Option<Subscription>,
    /// When the next scan is due, and the stamp of git's index at the last scan.
    next_scan: Option<(Instant, Option<FileStamp>)>,
    saved_count: usize,
}

impl Catalog {
    fn index_id(&mut self, id: &str, tree: &TreeName) {
        let trees = self.trees_by_id.entry(id.into()).or_insert_with(|| Vec::with_capacity(1));
        if !trees.contains(tree) {
            trees.push(tree.clone());
        }
    }

    fn insert(&mut self, summary: Arc<Summary>) {
        self.remove(&summary.name);
        summary.ids().for_each(|id| self.index_id(id, &summary.name));
        self.queued.extend(queued(&summary));
        self.summaries.insert(summary.name.clone(), summary);
    }

    fn remove(&mut self, name: &TreeName) {
        if let Some(queued) = self.summaries.remove(name).and_then(|old| queued(&old)) {
            self.queued.remove(&queued);
        }
    }

    /// Applies new notices. If some were lost, rebuilds the catalog from the saved summaries.
    fn listen(&mut self, session: &Session<'_>) -> Result<()> {
        let local = &session.local;
        loop {
            let notices = self.subscription.as_mut().map(|it| it.poll(local)).transpose()?;
            if let Some(notices) = notices.flatten() {
                for Notice { tree, ids, schedules } in notices {
                    ids.iter().for_each(|id| self.index_id(id, &tree));
                    self.rescheduled.extend(schedules.then_some(tree));
                }
                return Ok(());
            }
            *self = Self { subscription: Some(Subscription::start(local)?), ..Self::default() };
            for summary in summary::load(local) {
                self.saved_count += 1;
                self.insert(Arc::new(summary));
            }
        }
    }

    fn catch_up(&mut self, session: &Session<'_>) -> Result<()> {
        self.listen(session)?;
        let git = session.local.git_stamp()?;
        match self.next_scan {
            Some((due, scanned_git)) if Instant::now() < due && scanned_git == git => Ok(()),
            _ => self.scan(session),
        }
    }

    fn scan(&mut self, session: &Session<'_>) -> Result<()> {
        session.layout().check_format()?;
        let (start, git) = (Instant::now(), session.local.git_stamp()?);
        let names = session.tree_names()?;
        let gone = self.summaries.keys().filter(|name| names.binary_search(name).is_err());
        gone.cloned().collect::<Vec<_>>().iter().for_each(|name| self.remove(name));
        self.summarise(session, &self.changed(session, names)?)?;
        let interval =
            (start.elapsed() * SCAN_INTERVAL_FACTOR).clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL);
        self.next_scan = Some((Instant::now() + interval, git));
        Ok(())
    }

    /// Returns the trees in `names` whose summaries are missing or out of date.
    fn changed(&self, session: &Session<'_>, names: Vec<TreeName>) -> Result<Vec<TreeName>> {
        let mut changed = Vec::new();
        for name in names {
            let now = log::stamp(&session.layout().tree(&name))?;
            let is_lost = now.is_empty() && session.local.mirrors().join(&name).exists();
            if is_lost || self.summaries.get(&name).is_none_or(|known| known.stamp != now) {
                changed.push(name);
            }
        }
        Ok(changed)
    }

    fn summarise(&mut self, session: &Session<'_>, names: &[TreeName]) -> Result<()> {
        for name in names {
            self.insert(Arc::new(Summary::read(session, name)?));
        }
        self.saved_count += names.len();
        if self.saved_count > self.summaries.len() * 3 / 2 + 100 {
            summary::replace_saved(&session.local, self.summaries.values().map(Arc::as_ref));
            self.saved_count = self.summaries.len();
        } else if !names.is_empty() {
            summary::save(&session.local, names.iter().map(|name| &*self.summaries[name]));
        }
        Ok(())
    }

    fn follow_schedules(&mut self, session: &Session<'_>) -> Result<()> {
        let mut names: Vec<_> = self.rescheduled.iter().cloned().collect();
        // A notice is posted before its commit, so wait for the writer to release the tree's lock.
        // If the writer is stopped, a later scan finds the commit instead.
        for lock in names.iter().map(|name| session.local.tree_lock(name)) {
            if lock.exists() {
                Lock::acquire(lock, summary::SCAN_LOCK_TIMEOUT).ok();
            }
        }
        names.retain(|name| session.layout().tree(name).exists());
        self.summarise(session, &self.changed(session, names)?)?;
        self.rescheduled.clear();
        Ok(())
    }
}

fn queued(summary: &Summary) -> Option<Queued> {
    let record = summary.record.as_ref()?;
    Some((record.queue.clone()?, record.due_at?, record.id.clone()))
}

impl Session<'_> {
    fn catalog(&self) -> Result<MutexGuard<'_, Catalog>> {
        let mut catalog = locked(&self.engine.catalog);
        catalog.catch_up(self).map(|()| catalog)
    }

    /// Runs any scan that is due, so that the scan does not run later while a lock is held.
    pub(crate) fn catch_up(&self) -> Result<()> {
        self.catalog().map(drop)
    }

    /// Returns an up-to-date summary of every tree, in no particular order.
    pub(crate) fn summaries(&self) -> Result<Vec<Arc<Summary>>> {
        let mut catalog = locked(&self.engine.catalog);
        catalog.listen(self)?;
        catalog.scan(self)?;
        Ok(catalog.summaries.values().cloned().collect())
    }

    /// Returns the trees that may contain `id`. No other tree contains it.
    pub(crate) fn trees_with_id(&self, id: &str) -> Result<Vec<TreeName>> {
        Ok(self.catalog()?.trees_by_id.get(id).cloned().unwrap_or_default())
    }

    /// Returns the `ids` that exist in a tree other than `own`. The caller must hold the id lock.
    pub(crate) fn taken_elsewhere(
        &self,
        ids: &[RecordId],
        own: &TreeName,
    ) -> Result<HashMap<RecordId, (TreeId, Revision)>> {
        let catalog = self.catalog()?;
        let trees = ids.iter().filter_map(|id| catalog.trees_by_id.get(id.as_str())).flatten();
        let others: BTreeSet<_> = trees.filter(|name| *name != own).cloned().collect();
        drop(catalog);
        let mut taken = HashMap::new();
        for name in others {
            // Lock the tree even if it has no files, because its first commit may be in progress.
            self.with_tree(&name, |tree| {
                taken
                    .extend(ids.iter().filter_map(|id| Some((id.clone(), id.find(tree.state())?))));
                Ok(())
            })?;
        }
        Ok(taken)
    }

    /// Calls `take` with each tree that appears to be due in a project's queue, in order, until
    /// `take` returns `Some`.
    pub(crate) fn find_due<T>(
        &self,
        project: &str,
        mut take: impl FnMut(&TreeName) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        self.catalog()?.follow_schedules(self)?;
        let mut from = Bound::Included((project.to_owned(), Timestamp(i64::MIN), TreeId::from("")));
        loop {
            let next =
                locked(&self.engine.catalog).queued.range((from, Bound::Unbounded)).next().cloned();
            let is_due =
                |(queue, due_at, _): &Queued| queue == project && *due_at <= Timestamp::now();
            let Some(next) = next.filter(is_due) else { return Ok(None) };
            if let Some(taken) = take(&TreeName::of(&next.2))? {
                return Ok(Some(taken));
            }
            from = Bound::Excluded(next);
        }
    }
}
