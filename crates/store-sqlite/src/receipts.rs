//! Receipts, which let the store answer a retried commit without applying it again.
//!
//! A commit that [guards itself](TreeCommit::guards_itself) stores its id in its last event. Every
//! other commit has a row in `receipts`.

use abide_store_api::{
    CommitId, Receipt, Result, Revision, Seq, Timestamp, TreeCommit, limits::RETRY_WINDOW,
};

use crate::{db::Db, events::TreeNumber};

/// The tree number in the receipt of a commit that changes entries or deletes its tree.
pub(crate) const NO_TREE: TreeNumber = TreeNumber(0);

pub(crate) fn find(db: &Db, tree: TreeNumber, commit: CommitId) -> Result<Option<Receipt>> {
    db.row(
        "SELECT revision, last_seq FROM receipts WHERE tree = ? AND commit_id = ?",
        (tree, commit.0.cast_signed()),
        |row| Ok(Receipt { revision: Revision(row.get(0)?), last_seq: Seq(row.get(1)?) }),
    )
}

/// Finds the receipt of a commit that guards itself. The commit's `after` locates its last event.
pub(crate) fn find_guarded(
    db: &Db,
    tree: TreeNumber,
    commit: &TreeCommit,
) -> Result<Option<Receipt>> {
    let advance = commit.skip + commit.events().count() as u64;
    let last_seq = Seq(commit.after.unwrap_or_default().0.saturating_add(advance));
    let sql = "SELECT revision FROM events WHERE place = ? AND commit_id = ?";
    match db.value(sql, (tree.place(last_seq), commit.id.0.cast_signed()))? {
        Some(revision) => Ok(Some(Receipt { revision: Revision(revision), last_seq })),
        None => find(db, tree, commit.id),
    }
}

pub(crate) fn save(db: &Db, tree: TreeNumber, commit: CommitId, receipt: Receipt) -> Result<()> {
    db.execute(
        "INSERT OR IGNORE INTO receipts (tree, commit_id, revision, last_seq, at)
         VALUES (?, ?, ?, ?, ?)",
        (tree, commit.0.cast_signed(), receipt.revision.0, receipt.last_seq.0, Timestamp::now().0),
    )
}

/// Copies the latest receipt that is stored in a tree's events to `receipts`, so that the events
/// can be deleted.
pub(crate) fn preserve_latest(db: &Db, tree: TreeNumber) -> Result<()> {
    let latest = db.row(
        "SELECT commit_id, revision, place - ?1 FROM events
         WHERE place BETWEEN ?1 AND ?2 AND commit_id IS NOT NULL ORDER BY place DESC LIMIT 1",
        tree.places(),
        |row| {
            let receipt = Receipt { revision: Revision(row.get(1)?), last_seq: Seq(row.get(2)?) };
            Ok((CommitId(row.get::<_, i64>(0)?.cast_unsigned()), receipt))
        },
    )?;
    latest.map_or(Ok(()), |(commit, receipt)| save(db, tree, commit, receipt))
}

/// Deletes the receipts that are older than the retry window.
pub(crate) fn expire(db: &Db) -> Result<()> {
    db.execute("DELETE FROM receipts WHERE at < ?", [Timestamp::now().minus(RETRY_WINDOW).0])
}
