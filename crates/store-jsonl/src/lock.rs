//! A lock between processes, whose file also holds a small note for the next holder.

use std::{
    fs::{File, Metadata, TryLockError},
    io::{self, ErrorKind, Read, Seek, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use abide_store_api::Result;
use serde::{Serialize, de::DeserializeOwned};

use crate::disk::{self, IoContext};

/// How long to wait for a lock. It is held for one read or commit, so only a stopped process keeps
/// it this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Held until it is dropped, or its process ends.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    path: PathBuf,
    note: Vec<u8>,
}

impl Lock {
    /// Fails with [`ErrorKind::TimedOut`] once `patience` has run out.
    pub(crate) fn acquire(path: PathBuf, patience: Duration) -> Result<Self> {
        loop {
            let mut file = open(&path)?;
            wait_for(&file, patience).doing("lock", &path)?;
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

    /// Replaces the note. It is not synced.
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

    /// Removes the lock's file, after which it guards nothing. Those who wait make a new one.
    pub(crate) fn retire(&self) -> Result<()> {
        if cfg!(unix) { disk::remove_file(&self.path) } else { Ok(()) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that is being spawned shares the file until it execs.
        self.file.unlock().ok();
    }
}

pub(crate) fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).open(path).doing("open", path)
}

fn wait_for(file: &File, patience: Duration) -> io::Result<()> {
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() < patience => thread::sleep(pause),
            Err(TryLockError::WouldBlock) => {
                let problem = "another process keeps it locked: if that one is stopped, resume it";
                return Err(io::Error::new(ErrorKind::TimedOut, problem));
            }
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// What follows the first value is left from a longer note, by a writer that was killed.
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
