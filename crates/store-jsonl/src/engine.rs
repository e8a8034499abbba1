//! The state of an open store, and the locking and retrying that surround its blocking operations.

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
use backon::BlockingRetryable;

use crate::{
    disk::{self, IoContext},
    entries::Entries,
    index::Catalog,
    layout::{Layout, TreeName},
    local::Local,
    lock::LOCK_TIMEOUT,
    tree::{Cached, Tree, log::Log},
};

/// How many trees stay cached even when idle. Trees used within `RECENT_USE` stay cached too.
const CACHED_TREES: usize = 256;
const RECENT_USE: Duration = Duration::from_secs(60);
/// The limit on cached trees, including recently used ones.
const MAX_CACHED_TREES: usize = 4096;
/// The delay before each retry of an operation during which git moved a file.
const RETRY_DELAYS_MS: [u64; 7] = [0, 1, 5, 20, 50, 200, 500];

pub(crate) type Slot = Arc<Mutex<Cached>>;

pub(crate) struct Engine {
    pub(crate) layout: Layout,
    local: RwLock<Local>,
    /// Shows other processes that this handle is alive. Created at the first claim.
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
                "a JSONL store must be a directory, and {dir:?} is not one"
            )));
        }
        disk::ensure_dir(&path::absolute(dir).doing("find", dir)?)?;
        let layout = Layout::new(fs::canonicalize(dir).doing("find", dir)?);
        layout.check_format()?;
        let local = RwLock::new(retrying(|| Local::open(&layout.root))?);
        let (presence, catalog, entries, slots) = Default::default();
        Ok(Self { layout, local, presence, catalog, entries, slots })
    }

    /// Runs `operation`, and retries it if a file disappears meanwhile. It must be safe to repeat.
    pub(crate) fn run<T>(&self, mut operation: impl FnMut(&Session<'_>) -> Result<T>) -> Result<T> {
        let root = &self.layout.root;
        let read = || self.local.read().unwrap_or_else(PoisonError::into_inner);
        let mut is_retry = false;
        retrying(|| {
            // Git may remove the directory, and owned trees are then restored from their mirrors.
            // If the mirrors are gone too, continuing would silently start an empty store.
            if !root.is_dir() && !read().is_intact() {
                return Err(StoreError::unavailable(
                    format!("cannot use the store {}", root.display()),
                    "it was deleted or moved while in use: put it back, or work may be repeated",
                ));
            }
            let needs_reopening =
                |local: &Local| local.could_move(root) || (is_retry && !local.is_intact());
            if needs_reopening(&read()) {
                let mut local = self.local.write().unwrap_or_else(PoisonError::into_inner);
                if needs_reopening(&local) {
                    if !local.is_intact() {
                        tracing::warn!(
                            "the locks of the store {} were deleted while in use, so its trees \
                             have lost their owners",
                            root.display()
                        );
                    }
                    local.reopen(root)?;
                }
            }
            is_retry = true;
            operation(&Session { engine: self, local: read() })
        })
    }

    /// Returns the tree's cache slot, if the tree is cached.
    pub(crate) fn cached_slot(&self, name: &TreeName) -> Option<Slot> {
        locked(&self.slots).by_name.get(name).map(|(slot, _)| Arc::clone(slot))
    }

    /// Returns a new slot that is not added to the cache.
    pub(crate) fn uncached_slot(&self, name: &TreeName) -> Slot {
        Arc::new(Mutex::new(Cached::new(Log::new(name.clone(), self.layout.tree(name)))))
    }

    pub(crate) fn slot(&self, name: &TreeName) -> Slot {
        let (mut slots, now) = (locked(&self.slots), Instant::now());
        if slots.by_name.len() >= slots.evict_at {
            slots.evict(now);
        }
        let entry = slots.by_name.entry(name.clone());
        let (slot, used_at) = entry.or_insert_with(|| (self.uncached_slot(name), now));
        *used_at = now;
        Arc::clone(slot)
    }
}

impl Slots {
    /// Evicts the least recently used trees. A slot is only a cache, so evicting any of them is
    /// safe.
    fn evict(&mut self, now: Instant) {
        let mut ages: Vec<_> = self.by_name.values().map(|(_, used_at)| now - *used_at).collect();
        ages.sort_unstable();
        let keep =
            ages.partition_point(|age| *age < RECENT_USE).clamp(CACHED_TREES, MAX_CACHED_TREES);
        if let Some(limit) = ages.get(keep) {
            self.by_name.retain(|_, (_, used_at)| now - *used_at < *limit);
        }
        self.evict_at = self.by_name.len() + CACHED_TREES;
    }
}

fn retrying<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let delays = RETRY_DELAYS_MS.into_iter().map(Duration::from_millis);
    let is_file_missing = |error: &StoreError| disk::io_kind(error) == Some(ErrorKind::NotFound);
    attempt.retry(delays).sleep(thread::sleep).when(is_file_missing).call()
}

/// One attempt at an operation. The local directory cannot move while this value exists.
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
        self.with_lock(&self.engine.slot(name), LOCK_TIMEOUT, |tree| {
            tree.refresh()?;
            work(tree)
        })
    }

    /// Like [`with_tree`](Self::with_tree), but returns `None` if the tree does not exist.
    ///
    /// No lock file or cache slot is created for a tree that has no directory.
    pub(crate) fn with_existing<T>(
        &self,
        name: &TreeName,
        work: impl FnOnce(&mut Tree<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if !self.layout().tree(name).exists() && !self.local.mirrors().join(name).exists() {
            return Ok(None);
        }
        self.with_tree(name, |tree| tree.state().record.is_some().then(|| work(tree)).transpose())
    }

    /// Calls `work` with the tree locked but not yet read, so this also works on a damaged tree.
    pub(crate) fn with_lock<T>(
        &self,
        slot: &Slot,
        timeout: Duration,
        work: impl FnOnce(&mut Tree<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut cached = slot.lock().unwrap_or_else(|poisoned| {
            slot.clear_poison();
            let mut cached = poisoned.into_inner();
            cached.log.forget();
            cached
        });
        work(&mut Tree::lock(self, &mut cached, timeout)?)
    }

    /// Returns the names of all trees, including those that survive only in an owner's mirror.
    pub(crate) fn tree_names(&self) -> Result<Vec<TreeName>> {
        let mut names = TreeName::all_in(&self.layout().trees)?;
        names.append(&mut TreeName::all_in(&self.local.mirrors())?);
        names.sort();
        names.dedup();
        Ok(names)
    }
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns whether `error` means that one log is corrupt or too new. Other logs are still usable.
pub(crate) fn is_unreadable(error: &StoreError) -> bool {
    matches!(error, StoreError::Corrupt { .. } | StoreError::NewerFormat { .. })
}
