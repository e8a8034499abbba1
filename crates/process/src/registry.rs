//! Lets a tree's next owner wait for the last one's processes.
//!
//! Each running command has two files in a folder of this user's. We lock `NAME.owner` for as long
//! as we want the command, and its watchdog locks `NAME.watchdog` until the command is gone. So if
//! only the second is locked, the command is being killed. Locks die with their holders, so nothing
//! here signals a pid, and a command inherits neither.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use abide_store_api::TreeId;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use crate::unblock;

const OWNER: &str = "owner";
const WATCHDOG: &str = "watchdog";
const PROXY: &str = "proxy";

/// How long an owner must keep its lock to count as alive. One that is dying closes its files one
/// by one, so it can let go of the tree a moment before it lets go of these.
const GRACE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);

/// The record of one command. Dropping it says that the command is no longer wanted.
pub(super) struct Entry {
    path: PathBuf,
    lock: File,
}

impl Entry {
    /// Makes an entry, and the locked file for its watchdog to hold.
    pub(super) fn create(tree: &TreeId) -> io::Result<(Self, File)> {
        let folder = folder()?;
        loop {
            let (tree, unique) = (prefix(tree), fastrand::u64(..));
            let path = folder.join(format!("{tree}{}-{unique:016x}.{OWNER}", process::id()));
            let lock = File::create_new(&path)?;
            lock.lock()?;
            // Until it was locked, it looked like litter to anyone tidying up.
            if lock.metadata()?.nlink() > 0 {
                let for_watchdog = File::create_new(path.with_extension(WATCHDOG))?;
                for_watchdog.lock()?;
                return Ok((Self { path, lock }, for_watchdog));
            }
        }
    }

    /// Its files, in the order in which to remove them.
    pub(super) fn files(&self) -> [PathBuf; 3] {
        files(&self.path)
    }

    /// Where its sandbox's proxy may listen. It is removed with the entry.
    pub(super) fn socket(&self) -> PathBuf {
        self.path.with_extension(PROXY)
    }

    /// Does the watchdog's tidying for it.
    pub(super) fn remove(self) {
        remove(&self.path);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child is between `fork` and `exec`.
        let _ = self.lock.unlock();
    }
}

/// Waits until every process of `tree` whose owner has died, or let it go, is gone.
pub(crate) async fn wait_for_orphans(tree: &TreeId) -> io::Result<()> {
    let start = Instant::now();
    loop {
        let prefix = prefix(tree);
        match unblock(move || survey(&prefix)).await? {
            State::Gone => return Ok(()),
            State::Owned if start.elapsed() >= GRACE => return Ok(()),
            State::Orphaned if start.elapsed() >= PATIENCE => {
                let problem = format!(
                    "the last owner's tools are still running after {PATIENCE:?}; \
                     look for a stopped abide-watchdog process, then try again"
                );
                return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
            }
            State::Owned | State::Orphaned => sleep(POLL).await,
        }
    }
}

/// What has become of a command. Later cases are more reason to wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Gone,
    Owned,
    Orphaned,
}

/// The worst state among one tree's commands. Tidies up after those of every tree.
fn survey(prefix: &str) -> io::Result<State> {
    // Where there can be no folder, no command can have started.
    let Ok(folder) = folder() else { return Ok(State::Gone) };
    let ours = format!("{prefix}{}-", process::id());
    let mut worst = State::Gone;
    for file in fs::read_dir(folder)? {
        let file = file?;
        if file.path().extension().is_some_and(|extension| extension == OWNER) {
            let state = inspect(&file.path())?;
            let name = file.file_name().to_string_lossy().into_owned();
            // This process needs no grace to show that it is alive.
            if name.starts_with(prefix) && !(state == State::Owned && name.starts_with(&ours)) {
                worst = worst.max(state);
            }
        }
    }
    Ok(worst)
}

fn inspect(path: &Path) -> io::Result<State> {
    let Some(owner) = open(path)? else { return Ok(State::Gone) };
    if owner.try_lock_shared().is_err() {
        return Ok(State::Owned);
    }
    if open(&path.with_extension(WATCHDOG))?.is_some_and(|file| file.try_lock_shared().is_err()) {
        return Ok(State::Orphaned);
    }
    remove(path);
    Ok(State::Gone)
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn files(path: &Path) -> [PathBuf; 3] {
    [path.with_extension(PROXY), path.with_extension(WATCHDOG), path.to_owned()]
}

fn remove(path: &Path) {
    for file in files(path) {
        // Someone else may be tidying too.
        let _ = fs::remove_file(file);
    }
}

fn prefix(tree: &TreeId) -> String {
    format!("{}-", hex::encode(&Sha256::digest(tree.as_str())[..12]))
}

/// `/tmp` comes before `TMPDIR`, which the next owner may have set differently.
pub(crate) fn folder() -> io::Result<PathBuf> {
    private_folder(Path::new("/tmp")).or_else(|_| private_folder(&env::temp_dir()))
}

fn private_folder(parent: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let path = parent.join(format!("abide-{user}"));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    let problem = match made.and_then(|()| path.symlink_metadata()) {
        Ok(found) if found.is_dir() && found.uid() == user => return Ok(path),
        Ok(_) => "it is not this user's folder".to_owned(),
        Err(error) => error.to_string(),
    };
    let path = path.display();
    Err(io::Error::other(format!("cannot keep locks in {path}: {problem}; set TMPDIR")))
}
