//! What is known of all trees at once: which holds an id, which are queued, and what to list.
//!
//! A listing stats every log, and so is always exact. Finding an id or a queued tree must be
//! cheaper, and rests on three signs: [notices] from other writers, a change to git's index, and,
//! for files that changed in any other way, a scan now and then.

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
/// Between those bounds, scans that nobody asked for take one part in this many of a handle's time.
const SCAN_DUTY: u32 = 50;

/// An id that is unique in the store.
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

    /// The record's tree and version, if `state` has it.
    pub(crate) fn find(&self, state: &TreeState) -> Option<(TreeId, Revision)> {
        let found = match self {
            Self::Agent(id) => state.agents.get(id).map(|it| (&it.stored.tree, it.stored.version)),
            Self::Run(id) => state.runs.get(id).map(|it| (&it.stored.tree, it.stored.version)),
        };
        found.map(|(tree, version)| (tree.clone(), version))
    }
}

/// A queued tree's project, time and id, which is the order in which they are claimed.
type Queued = (String, Timestamp, TreeId);

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    summaries: HashMap<TreeName, Arc<Summary>>,
    /// The trees that may hold each id.
    homes: HashMap<Box<str>, Vec<TreeName>>,
    queued: BTreeSet<Queued>,
    /// The trees whose queue or due time may have changed since they were summarised.
    rescheduled: HashSet<TreeName>,
    subscription: Option<Subscription>,
    /// When the next scan is due, and git's stamp at the last.
    next_scan: Option<(Instant, Option<FileStamp>)>,
    saved_count: usize,
}

impl Catalog {
    fn add_home(&mut self, id: &str, tree: &TreeName) {
        let homes = self.homes.entry(id.into()).or_insert_with(|| Vec::with_capacity(1));
        if !homes.contains(tree) {
            homes.push(tree.clone());
        }
    }

    fn insert(&mut self, summary: Arc<Summary>) {
        self.remove(&summary.name);
        summary.ids().for_each(|id| self.add_home(id, &summary.name));
        self.queued.extend(queued(&summary));
        self.summaries.insert(summary.name.clone(), summary);
    }

    fn remove(&mut self, name: &TreeName) {
        if let Some(queued) = self.summaries.remove(name).and_then(|old| queued(&old)) {
            self.queued.remove(&queued);
        }
    }

    /// Takes in the new notices. If some were lost, it starts over from the saved summaries.
    fn listen(&mut self, session: &Session<'_>) -> Result<()> {
        let local = &session.local;
        loop {
            let notices = self.subscription.as_mut().map(|it| it.poll(local)).transpose()?;
            if let Some(notices) = notices.flatten() {
                for Notice { tree, ids, schedules } in notices {
                    ids.iter().for_each(|id| self.add_home(id, &tree));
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
        let interval = (start.elapsed() * SCAN_DUTY).clamp(MIN_SCAN_INTERVAL, MAX_SCAN_INTERVAL);
        self.next_scan = Some((Instant::now() + interval, git));
        Ok(())
    }

    /// Those of `names` whose summaries are missing or out of date.
    fn changed(&self, session: &Session<'_>, names: Vec<TreeName>) -> Result<Vec<TreeName>> {
        let mut changed = Vec::new();
        for name in names {
            let now = log::stamp(&session.layout().tree(&name))?;
            let is_lost = now.is_empty() && session.local.held().join(&name).exists();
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
            summary::save_only(&session.local, self.summaries.values().map(Arc::as_ref));
            self.saved_count = self.summaries.len();
        } else if !names.is_empty() {
            summary::save(&session.local, names.iter().map(|name| &*self.summaries[name]));
        }
        Ok(())
    }

    fn follow_schedules(&mut self, session: &Session<'_>) -> Result<()> {
        let mut names: Vec<_> = self.rescheduled.iter().cloned().collect();
        // A notice comes before its commit, so wait for that. If its writer is stopped, the next
        // scan finds the commit instead.
        for lock in names.iter().map(|name| session.local.tree_lock(name)) {
            if lock.exists() {
                Lock::acquire(lock, summary::GLANCE).ok();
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

    /// Does now whatever scanning is due, so that it need not be done under a lock.
    pub(crate) fn catch_up(&self) -> Result<()> {
        self.catalog().map(drop)
    }

    /// Every tree as it is now, in no order.
    pub(crate) fn summaries(&self) -> Result<Vec<Arc<Summary>>> {
        let mut catalog = locked(&self.engine.catalog);
        catalog.listen(self)?;
        catalog.scan(self)?;
        Ok(catalog.summaries.values().cloned().collect())
    }

    /// The trees that may hold `id`. No other does.
    pub(crate) fn homes(&self, id: &str) -> Result<Vec<TreeName>> {
        Ok(self.catalog()?.homes.get(id).cloned().unwrap_or_default())
    }

    /// Those of `ids` that a tree other than `own` holds. The caller holds the lock on ids.
    pub(crate) fn taken_elsewhere(
        &self,
        ids: &[RecordId],
        own: &TreeName,
    ) -> Result<HashMap<RecordId, (TreeId, Revision)>> {
        let catalog = self.catalog()?;
        let homes = ids.iter().filter_map(|id| catalog.homes.get(id.as_str())).flatten();
        let others: BTreeSet<_> = homes.filter(|name| *name != own).cloned().collect();
        drop(catalog);
        let mut taken = HashMap::new();
        for name in others {
            // It is locked even if it has no files, as its first commit may be under way.
            self.with_tree(&name, |tree| {
                taken
                    .extend(ids.iter().filter_map(|id| Some((id.clone(), id.find(tree.state())?))));
                Ok(())
            })?;
        }
        Ok(taken)
    }

    /// Offers `take` the trees that seem to be due in a project's queue, in order, until it takes one.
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
