//! Copies trees and entries from one store to another, without losing or overwriting data.

mod compare;
mod entries;
mod lookups;
mod transfer;
mod writer;

use std::fmt;

use self::compare::CopyComparison;
pub use self::entries::{CopiedEntries, copy_entries};
use crate::{
    AgentRecord, Holder, LocalAgentStore, Result, Seq, StoreError, StoreExt, Stored, Subject,
    TreeId, TreeRecord,
};

/// The status of a tree's root agent while the tree is only partly copied. Such a tree is in no
/// queue, and must not be run.
pub const COPYING: &str = "copying";

/// How many times a copy is attempted when the tree keeps changing concurrently.
const ATTEMPTS: usize = 5;

/// A batch is committed when it has this many changes, or before it would exceed `BATCH_BYTES`.
const BATCH_CHANGES: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

/// The result of [`copy_tree`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Copied {
    /// The destination did not have the tree, so the tree was created.
    Created,
    /// The destination had an earlier state of the tree, or a partial copy, and was updated.
    Updated,
    /// The destination already had the same tree.
    Unchanged,
    /// The destination contains something that the copy would overwrite.
    Differs(Difference),
    /// The tree kept changing, or it has an owner at the destination. Try again later.
    #[non_exhaustive]
    InUse {
        /// The store in which the tree is in use.
        side: Side,
        /// The tree's owner in that store, if it has one.
        holder: Option<Holder>,
    },
}

/// One end of a copy.
///
/// This type is exhaustive on purpose, because a copy has exactly two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The store that is read.
    Source,
    /// The store that is written.
    Destination,
}

/// The first difference found that shows that the destination is not an earlier state of the
/// source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// The two sides have different events with this sequence number.
    Event(Seq),
    /// Both sides have used this sequence number, but one side has since deleted the event.
    DeletedEvent(Seq),
    /// The destination continues past this sequence number, which is the source's last.
    Ahead(Seq),
    /// Only the destination has this record.
    Extra(Subject),
    /// The destination has this record with different content, or in another tree.
    Record(Subject),
    /// The trees differ in their queue or their due time.
    Schedule,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(seq) => write!(f, "the histories diverge at event {seq}"),
            Self::DeletedEvent(seq) => write!(f, "only one side still has event {seq}"),
            Self::Ahead(seq) => write!(f, "the destination continues past event {seq}"),
            Self::Extra(subject) => write!(f, "only the destination has {subject}"),
            Self::Record(subject) => write!(f, "the destination has a different {subject}"),
            Self::Schedule => f.write_str("the destination has a different queue or due time"),
        }
    }
}

/// Running totals of the data that a copy has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The number of events.
    pub events: u64,
    /// The number of blobs.
    pub blobs: u64,
    /// How many of the blobs are only [pointers](crate::is_blob_pointer) to bytes in another store.
    pub pointers: u64,
    /// The total size of all bodies, payloads and blobs.
    pub bytes: u64,
}

/// Copies a consistent snapshot of `tree` from `from` to `to`, calling `on_progress` after each
/// batch.
///
/// Everything is copied except revisions and leases, which are local to a store. The source is
/// never written. Only a few pages or one blob are in memory at a time. A small tree is copied in
/// one commit. For a larger tree, the root's status is [`COPYING`] until the last commit, so the
/// copy can be interrupted at any point and finished by calling this function again.
///
/// If the destination already has the tree, it is updated only if it is an earlier state of the
/// source. Otherwise the result is [`Copied::Differs`]. An earlier state meets these conditions:
///
/// - The destination's events are a prefix of the source's events.
/// - The source has every record that the destination has.
/// - Blobs on both sides are equal, and no agent is newer at the destination.
/// - Other records, which have no history to compare, differ only if the source has later events or
///   a newer agent.
///
/// # Errors
///
/// Returns [`NotFound`](StoreError::NotFound) if the source does not have the tree, and
/// [`Invalid`](StoreError::Invalid) if the source's tree is itself an unfinished copy. Also fails
/// if either store fails.
///
/// # Examples
///
/// ```
/// use abide_store_api::copy::{Copied, copy_tree};
/// use abide_store_api::{LocalAgentStore, Result, TreeId};
///
/// async fn back_up(from: &dyn LocalAgentStore, to: &dyn LocalAgentStore) -> Result<()> {
///     let tree = TreeId::from("reviewer");
///     match copy_tree(from, to, &tree, |so_far| println!("{} bytes", so_far.bytes)).await? {
///         Copied::Created | Copied::Updated | Copied::Unchanged => println!("up to date"),
///         Copied::Differs(difference) => println!("not copied: {difference}"),
///         _ => println!("the tree is in use: try again later"),
///     }
///     Ok(())
/// }
/// ```
pub async fn copy_tree(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    tree: &TreeId,
    mut on_progress: impl FnMut(Progress) + Send,
) -> Result<Copied> {
    let mut meter = writer::ProgressMeter { total: Progress::default(), report: &mut on_progress };
    let mut busy = Side::Source;
    let existed = to.tree(tree).await?.is_some();
    for _ in 0..ATTEMPTS {
        match attempt(from, to, tree, &mut meter).await {
            // An earlier attempt may have created the tree that this attempt finished.
            Ok(Copied::Updated) if !existed => return Ok(Copied::Created),
            Ok(copied) => return Ok(copied),
            Err(AttemptError::Differs(difference)) => return Ok(Copied::Differs(difference)),
            Err(AttemptError::Failed(error)) => return Err(error),
            Err(AttemptError::Changed(side)) => busy = side,
        }
    }
    let store = if busy == Side::Source { from } else { to };
    Ok(Copied::InUse { side: busy, holder: store.tree(tree).await?.and_then(|head| head.holder) })
}

async fn attempt(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    tree: &TreeId,
    meter: &mut writer::ProgressMeter<'_>,
) -> Result<Copied, AttemptError> {
    let subject = Subject::Tree(tree.clone());
    let Some(source) = TreeSnapshot::read(from, tree, Side::Source).await? else {
        return Err(StoreError::NotFound(subject).into());
    };
    if source.is_partial() {
        let problem = format!("{subject} is itself an unfinished copy: finish or remove it");
        return Err(StoreError::Invalid(problem).into());
    }
    let Some(found) = TreeSnapshot::read(to, tree, Side::Destination).await? else {
        return transfer::transfer(&source, to, None, meter).await.map(|()| Copied::Created);
    };
    let comparison = compare::compare(&source, &found).await?;
    source.confirm().await?;
    found.confirm().await?;
    match comparison {
        CopyComparison::Same => return Ok(Copied::Unchanged),
        CopyComparison::Diverged(difference) => return Err(AttemptError::Differs(difference)),
        CopyComparison::Behind => transfer::transfer(&source, to, Some(&found), meter).await?,
        CopyComparison::Outdated => {
            writer::discard(&found).await?;
            transfer::transfer(&source, to, None, meter).await?;
        }
    }
    Ok(Copied::Updated)
}

/// The reason that an attempt did not finish.
enum AttemptError {
    /// The tree was changed or claimed on this side, so the data already read may be inconsistent.
    Changed(Side),
    Differs(Difference),
    Failed(StoreError),
}

impl From<StoreError> for AttemptError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

/// A tree's state when an attempt began. Later reads are consistent with this state if
/// [`confirm`](Self::confirm) succeeds after them.
struct TreeSnapshot<'a> {
    store: &'a dyn LocalAgentStore,
    side: Side,
    head: TreeRecord,
    root: Stored<AgentRecord>,
}

impl<'a> TreeSnapshot<'a> {
    async fn read(
        store: &'a dyn LocalAgentStore,
        tree: &TreeId,
        side: Side,
    ) -> Result<Option<Self>, AttemptError> {
        let Some(head) = store.tree(tree).await? else { return Ok(None) };
        let root = store.agent(&tree.root()).await?.ok_or(AttemptError::Changed(side))?;
        Ok(Some(Self { store, side, head, root }))
    }

    fn is_partial(&self) -> bool {
        self.root.record.status == COPYING
    }

    async fn confirm(&self) -> Result<(), AttemptError> {
        let now = self.store.tree(&self.head.id).await?.map(|it| (it.revision, it.last_seq));
        let unchanged = now == Some((self.head.revision, self.head.last_seq));
        unchanged.then_some(()).ok_or(AttemptError::Changed(self.side))
    }
}
