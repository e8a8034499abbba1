//! Keeps apart the files of agents that work in one checkout at the same time.
//!
//! Each agent appends the files that its file tools write to one log in git's directory, and reads
//! what the others have appended. The log is only a hint, so errors in using it are ignored.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    path::Path,
};

use crate::{
    error::{At, Result},
    names::RepoPath,
    workspace::disk::Stamp,
};

/// A line of the log: the writer's id, and a file that it wrote unless it has only just arrived.
type Line = (u64, Option<(RepoPath, Stamp)>);

/// The other agents in the checkout.
pub(super) struct Peers {
    /// Every agent in the checkout holds a shared lock on it.
    log: File,
    id: u64,
    read_bytes: u64,
    written: HashMap<RepoPath, Stamp>,
    /// Whether another agent has worked here since this one arrived.
    pub(super) are_present: bool,
}

impl Peers {
    pub(super) fn join(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("writes");
        let log = File::options().read(true).append(true).create(true).open(&path).at(&path)?;
        let are_present = match log.try_lock() {
            Ok(()) => log.set_len(0).map(|()| false).at(&path)?,
            Err(error) => matches!(error, std::fs::TryLockError::WouldBlock),
        };
        let _ = log.lock_shared();
        let read_bytes = log.metadata().at(&path)?.len();
        let (id, written) = (fastrand::u64(..), HashMap::new());
        let peers = Self { log, id, read_bytes, written, are_present };
        peers.append(None);
        Ok(peers)
    }

    /// Tells the other agents that a file tool wrote this version of a file.
    pub(super) fn announce(&self, path: &RepoPath, stamp: Stamp) {
        self.append(Some((path.clone(), stamp)));
    }

    fn append(&self, file: Option<(RepoPath, Stamp)>) {
        let line = serde_json::to_string::<Line>(&(self.id, file)).expect("a line is plain data");
        let _ = (&self.log).write_all((line + "\n").as_bytes());
    }

    /// Reads what the other agents have announced since the last call.
    pub(super) fn refresh(&mut self) {
        let mut text = Vec::new();
        let start = self.log.seek(SeekFrom::Start(self.read_bytes));
        let _ = start.and_then(|_| self.log.read_to_end(&mut text));
        for line in text.split_inclusive(|&byte| byte == b'\n').filter(|it| it.ends_with(b"\n")) {
            self.read_bytes += line.len() as u64;
            if let Ok((id, file)) = serde_json::from_slice::<Line>(line)
                && id != self.id
            {
                self.are_present = true;
                self.written.extend(file);
            }
        }
    }

    /// Returns whether another agent wrote this version of a file.
    pub(super) fn wrote(&self, path: &RepoPath, stamp: Stamp) -> bool {
        self.written.get(path) == Some(&stamp)
    }
}

/// Closing the file is not enough, because a child process that is just starting shares it.
impl Drop for Peers {
    fn drop(&mut self) {
        let _ = self.log.unlock();
    }
}
