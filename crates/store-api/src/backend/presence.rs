//! Leases on one machine, which end the moment that their process does.
//!
//! A store handle locks one file for as long as it lives, and its leases name that file. Whoever
//! finds the file unlocked knows that the owner is dead. As nobody else ever competes for the lock,
//! looking cannot get in a claim's way, and a thousand leases cost one descriptor.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Claim, Fence, Holder, Lease, Tenure, Timestamp, TreeId};

/// Names a [`Presence`].
pub type PresenceId = Fence;

/// A lock that shows other processes that a store handle is alive. All its calls block.
#[derive(Debug)]
pub struct Presence {
    id: PresenceId,
    path: PathBuf,
    _lock: File,
}

impl Presence {
    /// Takes a new lock in `dir`, which is created if need be, and clears away dead handles' files.
    pub fn announce(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        for entry in fs::read_dir(dir)?.flatten() {
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if id.is_some_and(|id| matches!(Self::is_alive(dir, id), Ok(false))) {
                // Another process may be clearing it too, and a file left over does no harm.
                fs::remove_file(entry.path()).ok();
            }
        }
        let id = PresenceId::random();
        let path = dir.join(id.to_string());
        // It gets its name once it is locked, so that it is never taken for a dead handle's.
        let unnamed = path.with_extension("new");
        let lock = File::create_new(&unnamed)?;
        lock.lock()?;
        fs::rename(&unnamed, &path)?;
        Ok(Self { id, path, _lock: lock })
    }

    /// The name to store with a lease.
    pub fn id(&self) -> PresenceId {
        self.id
    }

    /// Whether the handle that announced `id` in `dir` still lives.
    pub fn is_alive(dir: &Path, id: PresenceId) -> io::Result<bool> {
        match File::open(dir.join(id.to_string())).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // If this fails, the next handle to announce itself clears the file away.
        fs::remove_file(&self.path).ok();
    }
}

/// A lease as an embedded store keeps it. Exactly one of `presence` and `expires_at` is set.
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseState {
    /// [`Claim::fence`].
    pub fence: Fence,
    /// [`Claim::holder`].
    pub holder: String,
    /// The handle whose life keeps it in force.
    pub presence: Option<PresenceId>,
    /// When it runs out.
    pub expires_at: Option<Timestamp>,
}

impl LeaseState {
    /// Grants `claim` on `tree` to the handle `presence`: what to keep, and what to answer.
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

    /// The owner, if the lease is in force. `is_alive` is asked only about a lease that is not
    /// timed.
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
