//! An inter-process lock. The lock file also stores a small JSON note for the next holder.

use std::{
    fs::{File, Metadata, TryLockError},
    io::{self, ErrorKind, Read, Seek, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use abide_store_api::Result;
use backon::{BlockingRetryable, ExponentialBuilder};
use serde::{Serialize, de::DeserializeOwned};

use crate::disk::{self, IoContext};

/// How long to wait for a lock. A lock is held for one read or commit, so only a stopped process
/// holds one for this long.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_micros(50))
    .with_max_delay(Duration::from_millis(2))
    .without_max_times();

/// A lock that is held until it is dropped or its process exits.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    path: PathBuf,
    note: Vec<u8>,
}

impl Lock {
    /// Acquires the lock, or fails with [`ErrorKind::TimedOut`] after `timeout`.
    pub(crate) fn acquire(path: PathBuf, timeout: Duration) -> Result<Self> {
        loop {
            let mut file = open(&path)?;
            wait_for(&file, timeout).doing("lock", &path)?;
            let metadata = file.metadata().doing("inspect", &path)?;
            if is_linked(&metadata) {
                let mut note = vec![0; metadata.len().min(1 << 16) as usize];
                file.read_exact(&mut note).doing("read", &path)?;
                return Ok(Self { file, path, note });
            }
        }
    }

    /// Reads a lock's note without waiting for the lock.
    pub(crate) fn peek<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
        Ok(disk::read(path)?.and_then(|note| parse(&note)))
    }

    pub(crate) fn note<T: DeserializeOwned>(&self) -> Option<T> {
        parse(&self.note)
    }

    /// Replaces the note, without syncing it.
    pub(crate) fn set_note(&mut self, note: Option<&impl Serialize>) -> Result<()> {
        let mut write = || {
            self.note = note.map(serde_json::to_vec).transpose()?.unwrap_or_default();
            self.file.rewind()?;
            self.file.write_all(&self.note)?;
            self.file.set_len(self.note.len() as u64)
        };
        write().doing("write", &self.path)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync_data().doing("sync", &self.path)?;
        disk::sync_parent(&self.path)
    }

    /// Removes the lock file, after which this lock excludes nobody. Waiters create a new file.
    pub(crate) fn remove(&self) -> Result<()> {
        if cfg!(unix) { disk::remove_file(&self.path) } else { Ok(()) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file is not enough: a child that is being spawned shares it until it execs.
        self.file.unlock().ok();
    }
}

pub(crate) fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).open(path).doing("open", path)
}

fn wait_for(file: &File, timeout: Duration) -> io::Result<()> {
    let start = Instant::now();
    let should_retry =
        |e: &TryLockError| matches!(e, TryLockError::WouldBlock) && start.elapsed() < timeout;
    match (|| file.try_lock()).retry(BACKOFF).sleep(thread::sleep).when(should_retry).call() {
        Err(TryLockError::WouldBlock) => {
            let problem = "another process holds the lock; if that process is stopped, resume it";
            Err(io::Error::new(ErrorKind::TimedOut, problem))
        }
        locked => Ok(locked?),
    }
}

/// Parses the first JSON value in a note.
///
/// Any bytes after it remain from a longer note, because a writer was killed before truncating.
fn parse<T: DeserializeOwned>(note: &[u8]) -> Option<T> {
    serde_json::Deserializer::from_slice(note).into_iter().next()?.ok()
}

#[cfg(unix)]
fn is_linked(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(metadata) > 0
}

#[cfg(not(unix))]
fn is_linked(_: &Metadata) -> bool {
    true
}
