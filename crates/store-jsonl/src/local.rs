//! The local directory, which contains one checkout's locks, leases, indexes and backups.
//!
//! The directory is inside git's directory, where `git clean` cannot remove it. Outside a
//! repository it is inside the store, with a `.gitignore` that covers all of it. Every process must
//! choose the same directory, so an existing one is preferred to a better location, and it is moved
//! only while no other handle has it open.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use abide_store_api::{CommitId, Result, Timestamp};

use crate::{
    disk::{self, FileStamp, IoContext},
    layout::{TreeName, sha256_hex},
    lock,
};

const IN_STORE: &str = ".abide-local";
/// Every open handle holds a shared lock on this file.
const USERS: &str = "users.lock";
const SUBDIRECTORIES: [&str; 3] = ["locks", "held", "index"];
const MOVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Local {
    dir: PathBuf,
    git_dir: Option<PathBuf>,
    /// When to next look for a repository to move the directory to. Set only while the directory is
    /// inside the store.
    move_after: Option<Instant>,
    users: File,
}

impl Local {
    /// Finds or creates the local directory for the store at `root`.
    pub(crate) fn open(root: &Path) -> Result<Self> {
        loop {
            let repositories: Vec<_> = repositories(root).collect();
            let in_store = root.join(IN_STORE);
            let mut places: Vec<_> = repositories.iter().map(|it| it.place_for(root)).collect();
            places.push(in_store.clone());
            let Some(dir) = choose(&places)? else { continue };

            let users = lock::open(&dir.join(USERS))?;
            if dir == in_store && dir != places[0] && users.try_lock().is_ok() {
                let parent = places[0].parent().map_or(Ok(()), fs::create_dir_all);
                // Git's directory may be read-only, or on another file system.
                if parent.and_then(|()| fs::rename(&dir, &places[0])).is_ok() {
                    continue;
                }
            }
            users.lock_shared().doing("lock", &dir)?;
            if !dir.join(USERS).exists() {
                continue;
            }
            if !dir.join(".gitignore").exists() {
                fs::write(dir.join(".gitignore"), "*\n").doing("write in", &dir)?;
            }
            for name in SUBDIRECTORIES {
                fs::create_dir_all(dir.join(name)).doing("write in", &dir)?;
            }
            let git_dir = repositories.into_iter().next().map(|it| it.git_dir);
            let wait = if git_dir.is_some() { MOVE_INTERVAL } else { Duration::ZERO };
            let move_after = (dir == in_store).then(|| Instant::now() + wait);
            return Ok(Self { dir, git_dir, move_after, users });
        }
    }

    /// Opens the directory again, because it was damaged or a repository has appeared.
    pub(crate) fn reopen(&mut self, root: &Path) -> Result<()> {
        self.users.unlock().doing("unlock", &self.dir)?;
        *self = Self::open(root)?;
        Ok(())
    }

    pub(crate) fn could_move(&self, root: &Path) -> bool {
        self.move_after.is_some_and(|at| at <= Instant::now())
            && repositories(root).next().is_some()
    }

    pub(crate) fn is_intact(&self) -> bool {
        SUBDIRECTORIES.iter().all(|name| self.dir.join(name).is_dir())
    }

    pub(crate) fn tree_lock(&self, name: &TreeName) -> PathBuf {
        self.dir.join("locks").join(name)
    }

    pub(crate) fn entries_lock(&self) -> PathBuf {
        self.dir.join("entries.lock")
    }

    /// Returns the path of the id lock, which is held while new agent and run ids are reserved.
    pub(crate) fn ids_lock(&self) -> PathBuf {
        self.dir.join("ids.lock")
    }

    /// Returns the directory that contains a [`Mirror`](crate::tree::Mirror) of each owned tree.
    pub(crate) fn mirrors(&self) -> PathBuf {
        self.dir.join("held")
    }

    pub(crate) fn presences(&self) -> PathBuf {
        self.dir.join("presence")
    }

    pub(crate) fn index(&self, file: &str) -> PathBuf {
        self.dir.join("index").join(file)
    }

    /// Copies `files` to a new backup directory, and returns its path.
    pub(crate) fn back_up(&self, files: impl IntoIterator<Item = PathBuf>) -> Result<PathBuf> {
        let backup = self.new_backup()?;
        for file in files {
            if let (Some(name), Some(content)) = (file.file_name(), disk::read(&file)?) {
                disk::replace(&backup.join(name), &content)?;
            }
        }
        disk::sync_dir(&backup).map(|()| backup)
    }

    pub(crate) fn new_backup(&self) -> Result<PathBuf> {
        let name = format!("{}-{}", Timestamp::now().0, CommitId::random());
        let backup = self.dir.join("backups").join(name);
        disk::ensure_dir(&backup).map(|()| backup)
    }

    /// Returns the stamp of git's index, which changes with each checkout, pull, reset and stash.
    pub(crate) fn git_stamp(&self) -> Result<Option<FileStamp>> {
        self.git_dir.as_ref().map_or(Ok(None), |dir| FileStamp::of(&dir.join("index")))
    }

    /// Returns whether git has switched branches since `file` was last written.
    pub(crate) fn switched_branch_since(&self, file: &Path) -> bool {
        let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
        self.git_dir.as_ref().is_some_and(|dir| modified(&dir.join("HEAD")) > modified(file))
    }
}

/// Returns the first of `places` that exists, or else the first that can be created.
///
/// `None` means that another process interfered, and the caller should try again.
fn choose(places: &[PathBuf]) -> Result<Option<PathBuf>> {
    if let Some(found) = places.iter().find(|place| place.is_dir()) {
        return Ok(Some(found.clone()));
    }
    let mut created = Ok(None);
    for place in places {
        created = fs::create_dir_all(place).doing("create", place).map(|()| Some(place.clone()));
        if created.is_ok() {
            // After a concurrent `git init`, another process may have just created a different
            // directory. If so, remove ours and use that one.
            let has_duplicate = places.iter().any(|other| other != place && other.is_dir());
            return if has_duplicate && fs::remove_dir(place).is_ok() { Ok(None) } else { created };
        }
    }
    created
}

struct Repository<'a> {
    work_tree: &'a Path,
    git_dir: PathBuf,
}

impl Repository<'_> {
    /// Returns the local directory's path for the store at `root`.
    ///
    /// The name depends only on the store's path within the checkout, so the checkout can be moved.
    fn place_for(&self, root: &Path) -> PathBuf {
        let within = root.strip_prefix(self.work_tree).unwrap_or(root);
        let hash = sha256_hex(within.as_os_str().as_encoded_bytes());
        self.git_dir.join("abide").join(format!("jsonl-{}", &hash[..16]))
    }
}

/// Returns the repositories that contain `root`, innermost first.
fn repositories(root: &Path) -> impl Iterator<Item = Repository<'_>> {
    root.ancestors().filter_map(|work_tree| {
        let mut git_dir = work_tree.join(".git");
        if fs::metadata(&git_dir).ok()?.is_file() {
            // In a linked worktree or a submodule, `.git` is a file that points to git's directory.
            let link = fs::read_to_string(&git_dir).ok()?;
            git_dir = work_tree.join(link.strip_prefix("gitdir:")?.trim());
        }
        git_dir.join("HEAD").exists().then_some(Repository { work_tree, git_dir })
    })
}
