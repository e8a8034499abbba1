//! Leases for stores on one machine. Such a lease ends as soon as its process exits.
//!
//! A store handle locks one file for its whole life, and each of its leases refers to that file.
//! Another process that finds the file unlocked knows that the owner is dead. Nothing else ever
//! needs that exclusive lock, so checking it cannot interfere with a claim. Any number of leases
//! share one file descriptor.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Claim, Fence, Holder, Lease, Tenure, Timestamp, TreeId};

/// Identifies a [`Presence`].
pub type PresenceId = Fence;

/// A file lock that shows other processes that a store handle is alive.
///
/// All methods block the calling thread.
#[derive(Debug)]
pub struct Presence {
    id: PresenceId,
    path: PathBuf,
    _lock: File,
}

impl Presence {
    /// Creates and locks a new file in `dir`, and deletes the files of dead handles.
    ///
    /// Creates `dir` if it does not exist.
    ///
    /// # Errors
    ///
    /// Fails if `dir` cannot be created or read, or if the file cannot be created, locked or
    /// renamed.
    pub fn announce(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        for entry in fs::read_dir(dir)?.flatten() {
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if id.is_some_and(|id| matches!(Self::is_alive(dir, id), Ok(false))) {
                // Another process may be deleting the file too, and a leftover file is harmless.
                fs::remove_file(entry.path()).ok();
            }
        }
        let id = PresenceId::random();
        let path = dir.join(id.to_string());
        Ok(Self { id, _lock: create_locked(&path)?, path })
    }

    /// Creates and locks the file again, in case it was deleted or replaced. The id stays the same,
    /// so the handle's leases are valid again unless they have been claimed.
    ///
    /// # Errors
    ///
    /// Fails if the directory is missing, or if the file cannot be created, locked or renamed.
    pub fn restore(&mut self) -> io::Result<()> {
        self._lock = create_locked(&self.path)?;
        Ok(())
    }

    /// Returns the id to store with a lease.
    pub fn id(&self) -> PresenceId {
        self.id
    }

    /// Returns whether the handle that announced `id` in `dir` is still alive.
    ///
    /// # Errors
    ///
    /// Fails if the handle's file exists but cannot be opened, or its lock cannot be tested.
    pub fn is_alive(dir: &Path, id: PresenceId) -> io::Result<bool> {
        match File::open(dir.join(id.to_string())).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
        }
    }
}

fn create_locked(path: &Path) -> io::Result<File> {
    // Lock the file before giving it its final name, so that no process can mistake it for the file
    // of a dead handle.
    let unnamed = path.with_extension("new");
    let lock = File::create(&unnamed)?;
    lock.lock()?;
    fs::rename(&unnamed, path)?;
    Ok(lock)
}

impl Drop for Presence {
    fn drop(&mut self) {
        // If this fails, the next call of `announce` deletes the file.
        fs::remove_file(&self.path).ok();
    }
}

/// A lease in the form that an embedded store saves.
///
/// Exactly one of `presence` and `expires_at` is set.
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseState {
    /// [`Claim::fence`].
    pub fence: Fence,
    /// [`Claim::holder`].
    pub holder: String,
    /// The store handle that must stay alive for the lease to be valid.
    pub presence: Option<PresenceId>,
    /// When a timed lease expires.
    pub expires_at: Option<Timestamp>,
}

impl LeaseState {
    /// Grants `claim` on `tree` to the handle `presence`.
    ///
    /// Returns the state for the store to save and the lease for the claimant.
    pub fn grant(claim: &Claim, tree: TreeId, presence: PresenceId) -> (Self, Lease) {
        let ttl = (claim.tenure == Tenure::Timed).then_some(claim.ttl);
        let state = Self {
            fence: claim.fence,
            holder: claim.holder.clone(),
            presence: ttl.is_none().then_some(presence),
            expires_at: ttl.map(|ttl| Timestamp::now().plus(ttl)),
        };
        (state, Lease { tree, fence: claim.fence, ttl })
    }

    /// Returns the owner, or `None` if the lease has expired or its handle is dead.
    ///
    /// # Errors
    ///
    /// Returns the error from `is_alive`, which is called only for a lease that is not timed.
    pub fn live_holder<E>(
        &self,
        is_alive: impl FnOnce(PresenceId) -> Result<bool, E>,
    ) -> Result<Option<Holder>, E> {
        let in_force = match self.presence {
            Some(id) => is_alive(id)?,
            None => self.expires_at > Some(Timestamp::now()),
        };
        Ok(in_force.then(|| Holder { name: self.holder.clone(), expires_at: self.expires_at }))
    }
}
