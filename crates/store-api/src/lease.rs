//! Ownership of trees. Leases are not history: they change no revision and are never copied.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Fence, Timestamp, TreeId};

/// A request to own a tree.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Which tree.
    pub target: ClaimTarget,
    /// The fence for the lease. Claiming a tree that this fence already holds succeeds, so a claim
    /// whose reply was lost can be sent again.
    pub fence: Fence,
    /// Who is asking, in words for a person who finds the tree taken.
    pub holder: String,
    /// How long a timed lease lasts after each claim or renewal.
    pub ttl: Duration,
    /// What keeps the lease in force.
    pub tenure: Tenure,
}

impl Claim {
    /// A claim by this process, with a fresh fence.
    pub fn new(target: ClaimTarget, holder: impl Into<String>, ttl: Duration) -> Self {
        let tenure = Tenure::Process;
        Self { target, fence: Fence::random(), holder: holder.into(), ttl, tenure }
    }

    /// A claim for a fence alone. Its lease has run out from the start, so it keeps nobody waiting,
    /// even after a crash, and it commits until someone else claims the tree.
    pub(crate) fn yielding(tree: TreeId, holder: &str) -> Self {
        Self { tenure: Tenure::Timed, ..Self::new(ClaimTarget::Tree(tree), holder, Duration::ZERO) }
    }
}

/// Which tree a [`Claim`] asks for.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimTarget {
    /// This one, runnable or not. It must exist.
    Tree(TreeId),
    /// Of the trees in this project's queue that are due by the store's clock and have no holder,
    /// the first by `due_at` and then id.
    Queue(String),
}

/// What keeps a lease in force.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tenure {
    /// The life of the store handle that claimed it, if the store can observe that, as an embedded
    /// one can. Otherwise the same as [`Timed`](Self::Timed).
    Process,
    /// Renewal within its `ttl`. It outlives the handle, so a server can claim for its clients.
    Timed,
}

/// The answer to a [`Claim`].
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claimed {
    /// The tree is the caller's.
    Granted(Lease),
    /// The tree that was named has another owner.
    Held(Holder),
    /// The queue has no tree to give.
    Nothing,
}

/// The right to commit to a tree as its owner.
///
/// A timed lease that has run out still commits and renews until someone else claims the tree.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// The tree.
    pub tree: TreeId,
    /// The fence to put on commits.
    pub fence: Fence,
    /// How long it lasts without renewal, or `None` if it needs none.
    pub ttl: Option<Duration>,
}

/// A tree's live owner.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// [`Claim::holder`].
    pub name: String,
    /// When a timed lease runs out, by the store's clock. It moves with each renewal.
    pub expires_at: Option<Timestamp>,
}
