//! Copies trees and entries from one store to another, losing nothing and overwriting nothing.

mod compare;
mod entries;
mod transfer;
mod writer;

use std::fmt;

use self::compare::Standing;
pub use self::entries::{CopiedEntries, copy_entries};
use crate::{
    AgentRecord, Holder, LocalAgentStore, Result, Seq, StoreError, StoreExt, Stored, Subject,
    TreeId, TreeRecord,
};

/// The status of the root agent of a tree whose copy is not finished. Such a tree is in no queue,
/// and must not be run.
pub const COPYING: &str = "copying";

/// How many times a copy begins again because a tree changed under it.
const ATTEMPTS: usize = 5;

/// A commit is closed at this many changes, or before it would pass this many bytes.
const BATCH_CHANGES: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

/// How [`copy_tree`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Copied {
    /// The destination did not have the tree, and now does.
    Created,
    /// The destination had an earlier state of the tree, or part of a copy, and is now up to date.
    Updated,
    /// The destination already had the same tree.
    Unchanged,
    /// The destination holds something that the copy would overwrite.
    Differs(Difference),
    /// The tree kept changing, or the destination's has an owner. Try again later.
    #[non_exhaustive]
    InUse {
        /// Where it is in use.
        side: Side,
        /// Its owner there, if it has one.
        holder: Option<Holder>,
    },
}

/// One end of a copy.
///
/// Closed on purpose: a copy has two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The store that is read.
    Source,
    /// The store that is written.
    Destination,
}

/// The first place found where the destination is not an earlier state of the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// Both have used this sequence number, for different events.
    Event(Seq),
    /// Both have used this sequence number, and one has since deleted the event.
    DeletedEvent(Seq),
    /// The destination goes on after this sequence number, which is the source's last.
    Ahead(Seq),
    /// Only the destination has this record.
    Extra(Subject),
    /// The destination has this record with other content, or in another tree.
    Record(Subject),
    /// The trees differ in their queue or their due time.
    Schedule,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(seq) => write!(f, "the histories part at event {seq}"),
            Self::DeletedEvent(seq) => write!(f, "only one side still has event {seq}"),
            Self::Ahead(seq) => write!(f, "the destination goes on after event {seq}"),
            Self::Extra(subject) => write!(f, "only the destination has {subject}"),
            Self::Record(subject) => write!(f, "the destination has another {subject}"),
            Self::Schedule => f.write_str("the destination has another queue or due time"),
        }
    }
}

/// What a copy has written so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Events.
    pub events: u64,
    /// Blobs.
    pub blobs: u64,
    /// How many of the blobs only [point](crate::is_blob_pointer) to another store's.
    pub pointers: u64,
    /// The size of all bodies, payloads and blobs.
    pub bytes: u64,
}

/// Makes `to` hold `tree` as `from` had it at one moment, and calls `on_progress` after each commit.
///
/// All is kept but revisions and leases, which belong to a store. The source is only read, and
/// memory holds a few pages or one blob at a time. A small copy is one commit. A larger one keeps
/// the root's status at [`COPYING`] until its last commit, so it may be stopped at any point and
/// finished by calling this again.
///
/// A tree that is already there is brought up to date only if it is an earlier state of the
/// source: its events are the first of the source's, and the source has all its records. Blobs must
/// be equal and no agent newer. Other records have no history to go by, so they may differ only if
/// the source has later events or a newer agent.
pub async fn copy_tree(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    tree: &TreeId,
    mut on_progress: impl FnMut(Progress) + Send,
) -> Result<Copied> {
    let mut meter = writer::Meter { total: Progress::default(), report: &mut on_progress };
    let mut busy = Side::Source;
    let existed = to.tree(tree).await?.is_some();
    for _ in 0..ATTEMPTS {
        match attempt(from, to, tree, &mut meter).await {
            // An earlier attempt may have begun the tree that this one finished.
            Ok(Copied::Updated) if !existed => return Ok(Copied::Created),
            Ok(copied) => return Ok(copied),
            Err(Stop::Differs(difference)) => return Ok(Copied::Differs(difference)),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Moved(side)) => busy = side,
        }
    }
    let store = if busy == Side::Source { from } else { to };
    Ok(Copied::InUse { side: busy, holder: store.tree(tree).await?.and_then(|head| head.holder) })
}

async fn attempt(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    tree: &TreeId,
    meter: &mut writer::Meter<'_>,
) -> Result<Copied, Stop> {
    let subject = Subject::Tree(tree.clone());
    let Some(source) = Seen::read(from, tree, Side::Source).await? else {
        return Err(StoreError::NotFound(subject).into());
    };
    if source.is_partial() {
        let problem = format!("{subject} is itself an unfinished copy: finish or remove it");
        return Err(StoreError::Invalid(problem).into());
    }
    let Some(found) = Seen::read(to, tree, Side::Destination).await? else {
        return transfer::transfer(&source, to, None, meter).await.map(|()| Copied::Created);
    };
    let standing = compare::compare(&source, &found).await?;
    source.confirm().await?;
    found.confirm().await?;
    match standing {
        Standing::Same => return Ok(Copied::Unchanged),
        Standing::Apart(difference) => return Err(Stop::Differs(difference)),
        Standing::Behind => transfer::transfer(&source, to, Some(&found), meter).await?,
        Standing::Outdated => {
            writer::discard(&found).await?;
            transfer::transfer(&source, to, None, meter).await?;
        }
    }
    Ok(Copied::Updated)
}

/// Why an attempt did not finish.
enum Stop {
    /// The tree changed or was claimed on this side, so what was read may not hold together.
    Moved(Side),
    Differs(Difference),
    Failed(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

/// A tree as it stood when an attempt began. Later reads are of that state if it is then
/// [confirmed](Self::confirm).
struct Seen<'a> {
    store: &'a dyn LocalAgentStore,
    side: Side,
    head: TreeRecord,
    root: Stored<AgentRecord>,
}

impl<'a> Seen<'a> {
    async fn read(
        store: &'a dyn LocalAgentStore,
        tree: &TreeId,
        side: Side,
    ) -> Result<Option<Self>, Stop> {
        let Some(head) = store.tree(tree).await? else { return Ok(None) };
        let root = store.agent(&tree.root()).await?.ok_or(Stop::Moved(side))?;
        Ok(Some(Self { store, side, head, root }))
    }

    fn is_partial(&self) -> bool {
        self.root.record.status == COPYING
    }

    async fn confirm(&self) -> Result<(), Stop> {
        let now = self.store.tree(&self.head.id).await?.map(|it| (it.revision, it.last_seq));
        let unmoved = now == Some((self.head.revision, self.head.last_seq));
        unmoved.then_some(()).ok_or(Stop::Moved(self.side))
    }
}
