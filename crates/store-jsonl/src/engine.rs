//! What a handle keeps, and the frame in which its blocking operations run.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{self, Path},
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard},
    thread,
    time::{Duration, Instant},
};

use abide_store_api::{Result, StoreError, backend::Presence};

use crate::{
    disk::{self, IoContext},
    entries::Entries,
    index::Catalog,
    layout::{Layout, TreeName},
    local::Local,
    lock::PATIENCE,
    tree::{Cached, Tree, log::Log},
};

/// How many trees stay in memory, besides those that are in steady use.
const CACHED_TREES: usize = 256;
const STEADY_USE: Duration = Duration::from_secs(60);
/// How many trees stay in memory at most.
const MAX_CACHED_TREES: usize = 4096;
/// How long to wait before each new attempt, when git moves a file in the middle of an operation.
const RETRY_PAUSES_MS: [u64; 7] = [0, 1, 5, 20, 50, 200, 500];

pub(crate) type Slot = Arc<Mutex<Cached>>;

pub(crate) struct Engine {
    pub(crate) layout: Layout,
    local: RwLock<Local>,
    /// Announced at the first claim.
    pub(crate) presence: Mutex<Option<Presence>>,
    pub(crate) catalog: Mutex<Catalog>,
    pub(crate) entries: Mutex<Entries>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    by_name: HashMap<TreeName, (Slot, Instant)>,
    evict_at: usize,
}

impl Engine {
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        if dir.as_os_str().is_empty() || dir.is_file() {
            return Err(StoreError::Invalid(format!(
                "a JSONL store is a folder, and {dir:?} is not"
            )));
        }
        disk::ensure_dir(&path::absolute(dir).doing("find", dir)?)?;
        let layout = Layout::new(fs::canonicalize(dir).doing("find", dir)?);
        layout.check_format()?;
        let local = RwLock::new(retrying(|| Local::settle(&layout.root))?);
        let (presence, catalog, entries, slots) = Default::default();
        Ok(Self { layout, local, presence, catalog, entries, slots })
    }

    /// Runs `operation`, and again if a file goes from under it. So it must be safe to repeat.
    pub(crate) fn run<T>(&self, mut operation: impl FnMut(&Session<'_>) -> Result<T>) -> Result<T> {
        let root = &self.layout.root;
        let read = || self.local.read().unwrap_or_else(PoisonError::into_inner);
        let mut is_retry = false;
        retrying(|| {
            let is_unsettled =
                |local: &Local| local.could_move(root) || (is_retry && !local.is_intact());
            if is_unsettled(&read()) {
                let mut local = self.local.write().unwrap_or_else(PoisonError::into_inner);
                if is_unsettled(&local) {
                    local.resettle(root)?;
                }
            }
            is_retry = true;
            operation(&Session { engine: self, local: read() })
        })
    }

    /// The tree's place in memory, if it has one.
    pub(crate) fn cached_slot(&self, name: &TreeName) -> Option<Slot> {
        locked(&self.slots).by_name.get(name).map(|(slot, _)| Arc::clone(slot))
    }

    /// A place in memory that the handle does not keep.
    pub(crate) fn passing_slot(&self, name: &TreeName) -> Slot {
        Arc::new(Mutex::new(Cached::new(Log::new(name.clone(), self.layout.tree(name)))))
    }

    pub(crate) fn slot(&self, name: &TreeName) -> Slot {
        let (mut slots, now) = (locked(&self.slots), Instant::now());
        if slots.by_name.len() >= slots.evict_at {
            slots.evict(now);
        }
        let entry = slots.by_name.entry(name.clone());
        let (slot, used_at) = entry.or_insert_with(|| (self.passing_slot(name), now));
        *used_at = now;
        Arc::clone(slot)
    }
}

impl Slots {
    /// Forgets the trees that were used longest ago. A slot is only a cache, so any may go.
    fn evict(&mut self, now: Instant) {
        let mut ages: Vec<_> = self.by_name.values().map(|(_, used_at)| now - *used_at).collect();
        ages.sort_unstable();
        let keep =
            ages.partition_point(|age| *age < STEADY_USE).clamp(CACHED_TREES, MAX_CACHED_TREES);
        if let Some(limit) = ages.get(keep) {
            self.by_name.retain(|_, (_, used_at)| now - *used_at < *limit);
        }
        self.evict_at = self.by_name.len() + CACHED_TREES;
    }
}

fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for pause_ms in RETRY_PAUSES_MS {
        match attempt() {
            Err(error) if disk::io_kind(&error) == Some(ErrorKind::NotFound) => {
                thread::sleep(Duration::from_millis(pause_ms));
            }
            outcome => return outcome,
        }
    }
    attempt()
}

/// One attempt at an operation, during which the local folder stays where it is.
pub(crate) struct Session<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) local: RwLockReadGuard<'a, Local>,
}

impl Session<'_> {
    pub(crate) fn layout(&self) -> &Layout {
        &self.engine.layout
    }

    /// Calls `work` with the tree locked and up to date, whether or not it exists.
    pub(crate) fn with_tree<T>(
        &self,
        name: &TreeName,
        work: impl FnOnce(&mut Tree<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_lock(&self.engine.slot(name), PATIENCE, |tree| {
            tree.refresh()?;
            work(tree)
        })
    }

    /// As [`with_tree`](Self::with_tree), if the tree exists. One that does not leaves no trace.
    pub(crate) fn with_existing<T>(
        &self,
        name: &TreeName,
        work: impl FnOnce(&mut Tree<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.layout().tree(name).exists() && !self.local.held().join(name).exists() {
            return Ok(None);
        }
        self.with_tree(name, |tree| tree.state().record.is_some().then(|| work(tree)).transpose())
    }

    /// Calls `work` with the tree locked and not yet read, so that it may be damaged.
    pub(crate) fn with_lock<T>(
        &self,
        slot: &Slot,
        patience: Duration,
        work: impl FnOnce(&mut Tree<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut cached = slot.lock().unwrap_or_else(|poisoned| {
            slot.clear_poison();
            let mut cached = poisoned.into_inner();
            cached.log.forget();
            cached
        });
        work(&mut Tree::lock(self, &mut cached, patience)?)
    }

    /// The names of all trees, with those that only an owner's mirror still holds.
    pub(crate) fn tree_names(&self) -> Result<Vec<TreeName>> {
        let mut names = TreeName::all_in(&self.layout().trees)?;
        names.append(&mut TreeName::all_in(&self.local.held())?);
        names.sort();
        names.dedup();
        Ok(names)
    }
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether an error is about what one log holds, and so leaves the others usable.
pub(crate) fn is_refusal(error: &StoreError) -> bool {
    matches!(error, StoreError::Corrupt { .. } | StoreError::NewerFormat { .. })
}
