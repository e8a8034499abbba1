//! Ownership of trees.
//!
//! Leases are not part of a tree's history: they do not change its revision and are never copied.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Fence, Timestamp, TreeId};

/// A request to own a tree.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The tree to claim.
    pub target: ClaimTarget,
    /// The fence for the new lease. Claiming a tree that is already leased with this fence
    /// succeeds, so a claim can be retried if its reply was lost.
    pub fence: Fence,
    /// A description of the claimant, shown to a person who finds that the tree has an owner.
    /// A claim that repeats the current fence should replace the description.
    pub holder: String,
    /// How long a timed lease lasts after each claim or renewal.
    pub ttl: Duration,
    /// The condition under which the lease stays valid.
    pub tenure: Tenure,
}

impl Claim {
    /// Creates a claim with a new fence and [`Tenure::Process`].
    pub fn new(target: ClaimTarget, holder: impl Into<String>, ttl: Duration) -> Self {
        let tenure = Tenure::Process;
        Self { target, fence: Fence::random(), holder: holder.into(), ttl, tenure }
    }

    /// Creates a claim that obtains a fence without blocking other claimants.
    ///
    /// The lease is expired from the start, so nobody has to wait for it, even after a crash.
    /// Commits with its fence succeed until someone else claims the tree.
    pub(crate) fn non_blocking(tree: TreeId, holder: &str) -> Self {
        Self { tenure: Tenure::Timed, ..Self::new(ClaimTarget::Tree(tree), holder, Duration::ZERO) }
    }
}

/// The tree that a [`Claim`] asks for.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimTarget {
    /// This tree, whether or not it is runnable. The tree must exist.
    Tree(TreeId),
    /// The next tree in this project's queue, ordered by `due_at` and then by id. Only trees that
    /// have no holder and are due by the store's clock are considered.
    Queue(String),
}

/// The condition under which a lease stays valid.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tenure {
    /// The lease lasts as long as the store handle that claimed it. An embedded store can detect
    /// when a handle is gone. A store that cannot always do so treats this as
    /// [`Timed`](Self::Timed), but may end the lease early if it knows that the handle is gone.
    Process,
    /// The lease must be renewed within its `ttl`. The lease outlives the store handle, so a server
    /// can claim trees on behalf of its clients.
    Timed,
}

/// The result of a [`Claim`].
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claimed {
    /// The caller owns the tree.
    Granted(Lease),
    /// The requested tree has another owner.
    Held(Holder),
    /// The queue has no tree that can be claimed.
    Nothing,
}

/// The right to commit to a tree as its owner.
///
/// An expired timed lease can still commit and be renewed, until someone else claims the tree.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The tree.
    pub tree: TreeId,
    /// The fence to put on commits.
    pub fence: Fence,
    /// How long the lease lasts without renewal, or `None` if it needs no renewal.
    pub ttl: Option<Duration>,
}

/// A tree's live owner.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// The owner's description, from [`Claim::holder`].
    pub name: String,
    /// When a timed lease expires, by the store's clock. Each renewal moves this time forward.
    pub expires_at: Option<Timestamp>,
}
