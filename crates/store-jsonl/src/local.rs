//! The folder for what belongs to one checkout: locks, leases, indexes and safety copies.
//!
//! It is in git's directory, out of reach of `git clean`. Outside a repository it is in the store,
//! where it ignores itself. Every process must settle on the same one, so a folder that exists
//! wins over a better place, and it moves only while nobody is using it.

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
const FOLDERS: [&str; 3] = ["locks", "held", "index"];
const MOVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Local {
    dir: PathBuf,
    git_dir: Option<PathBuf>,
    /// Set while the folder is in the store: when next to look for a repository to move it to.
    move_after: Option<Instant>,
    users: File,
}

impl Local {
    /// Finds or creates the folder for the store at `root`.
    pub(crate) fn settle(root: &Path) -> Result<Self> {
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
            for folder in FOLDERS {
                fs::create_dir_all(dir.join(folder)).doing("write in", &dir)?;
            }
            let git_dir = repositories.into_iter().next().map(|it| it.git_dir);
            let wait = if git_dir.is_some() { MOVE_INTERVAL } else { Duration::ZERO };
            let move_after = (dir == in_store).then(|| Instant::now() + wait);
            return Ok(Self { dir, git_dir, move_after, users });
        }
    }

    /// Settles afresh, as the folder has been damaged or a repository has appeared.
    pub(crate) fn resettle(&mut self, root: &Path) -> Result<()> {
        self.users.unlock().doing("unlock", &self.dir)?;
        *self = Self::settle(root)?;
        Ok(())
    }

    pub(crate) fn could_move(&self, root: &Path) -> bool {
        self.move_after.is_some_and(|at| at <= Instant::now())
            && repositories(root).next().is_some()
    }

    pub(crate) fn is_intact(&self) -> bool {
        FOLDERS.iter().all(|folder| self.dir.join(folder).is_dir())
    }

    pub(crate) fn tree_lock(&self, name: &TreeName) -> PathBuf {
        self.dir.join("locks").join(name)
    }

    pub(crate) fn entries_lock(&self) -> PathBuf {
        self.dir.join("entries.lock")
    }

    /// The lock under which agents and runs get their ids.
    pub(crate) fn ids_lock(&self) -> PathBuf {
        self.dir.join("ids.lock")
    }

    /// Holds a [`Mirror`](crate::tree::Mirror) of each tree that has an owner.
    pub(crate) fn held(&self) -> PathBuf {
        self.dir.join("held")
    }

    pub(crate) fn presences(&self) -> PathBuf {
        self.dir.join("presence")
    }

    pub(crate) fn index(&self, file: &str) -> PathBuf {
        self.dir.join("index").join(file)
    }

    /// Copies `files` to a new folder of backups, and returns that.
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

    /// Changes with each checkout, pull, reset and stash.
    pub(crate) fn git_stamp(&self) -> Result<Option<FileStamp>> {
        self.git_dir.as_ref().map_or(Ok(None), |dir| FileStamp::of(&dir.join("index")))
    }

    /// Whether git has switched branches since `file` was last written.
    pub(crate) fn switched_branch_since(&self, file: &Path) -> bool {
        let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
        self.git_dir.as_ref().is_some_and(|dir| modified(&dir.join("HEAD")) > modified(file))
    }
}

/// The first of `places` that exists, or else that can be created. `None` means try again.
fn choose(places: &[PathBuf]) -> Result<Option<PathBuf>> {
    if let Some(found) = places.iter().find(|place| place.is_dir()) {
        return Ok(Some(found.clone()));
    }
    let mut created = Ok(None);
    for place in places {
        created = fs::create_dir_all(place).doing("create", place).map(|()| Some(place.clone()));
        if created.is_ok() {
            // `git init` may have sent another process elsewhere just now. If so, give way.
            let rival = places.iter().any(|other| other != place && other.is_dir());
            return if rival && fs::remove_dir(place).is_ok() { Ok(None) } else { created };
        }
    }
    created
}

struct Repository<'a> {
    work_tree: &'a Path,
    git_dir: PathBuf,
}

impl Repository<'_> {
    /// It depends on the store's path within the checkout, so that the checkout can be moved.
    fn place_for(&self, root: &Path) -> PathBuf {
        let within = root.strip_prefix(self.work_tree).unwrap_or(root);
        let hash = sha256_hex(within.as_os_str().as_encoded_bytes());
        self.git_dir.join("abide").join(format!("jsonl-{}", &hash[..16]))
    }
}

/// The repositories around `root`, the nearest first.
fn repositories(root: &Path) -> impl Iterator<Item = Repository<'_>> {
    root.ancestors().filter_map(|work_tree| {
        let mut git_dir = work_tree.join(".git");
        if fs::metadata(&git_dir).ok()?.is_file() {
            // A linked worktree or a submodule.
            let link = fs::read_to_string(&git_dir).ok()?;
            git_dir = work_tree.join(link.strip_prefix("gitdir:")?.trim());
        }
        git_dir.join("HEAD").exists().then_some(Repository { work_tree, git_dir })
    })
}
