//! The `events` table, laid out so that an append usually changes only one page.
//!
//! A row's key is its *place*: one integer that combines the tree's number and the event's sequence
//! number. A tree's events are therefore stored together and in order, without a separate index.
//!
//! The index by run contains only *marked* events. An event is marked if it does not directly
//! follow its run's previous event, and every [`MARK_EVERY`]th event of a run is marked too. An
//! unmarked event is found by counting forward from the nearest mark.

use abide_store_api::{
    CommitId, Event, EventQuery, EventRange, NewEvent, Page, Result, Revision, RunId, Seq,
    StoreError, Timestamp,
};
use rusqlite::{Row, ToSql, types::Assign};

use crate::db::{Db, id, json};

/// The number of places reserved for each tree. The SQL in the schema and in `check` repeats this
/// value.
const PLACES_PER_TREE: u64 = 100_000_000_000;
const MAX_SEQ: u64 = PLACES_PER_TREE - 1;
const MAX_TREE_NUMBER: u64 = i64::MAX as u64 / PLACES_PER_TREE - 1;

pub(crate) const MARK_EVERY: u64 = 64;

/// A tree's row number in `trees`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TreeNumber(pub(crate) u64);

/// A run's row number in `runs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunNumber(pub(crate) u64);

impl TreeNumber {
    /// Returns the key of this tree's event `seq`. A larger `seq` than any event can have is
    /// clamped.
    pub(crate) fn place(self, seq: Seq) -> u64 {
        self.0.saturating_mul(PLACES_PER_TREE).saturating_add(seq.0.min(MAX_SEQ))
    }

    /// Returns the bounds of this tree's keys, for use with `BETWEEN`.
    pub(crate) fn places(self) -> (u64, u64) {
        (self.place(Seq::ZERO), self.place(Seq(MAX_SEQ)))
    }

    /// Fails if the tree's number or `last_seq` is too large to be encoded in a place.
    pub(crate) fn check_room(self, last_seq: Seq) -> Result<()> {
        for (what, size, limit) in [
            ("a sequence number in a SQLite store", last_seq.0, MAX_SEQ),
            ("the number of trees ever created in a SQLite store", self.0, MAX_TREE_NUMBER),
        ] {
            if size > limit {
                return Err(StoreError::TooLarge { what: what.to_owned(), size, limit });
            }
        }
        Ok(())
    }
}

impl ToSql for TreeNumber {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl ToSql for RunNumber {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

/// The end of a tree's journal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail {
    pub(crate) tree: TreeNumber,
    /// The last sequence number used.
    pub(crate) seq: Seq,
    /// The run and index of the event with that number, if there is one.
    pub(crate) event: Option<(RunNumber, u64)>,
}

impl Tail {
    pub(crate) fn skip(&mut self, count: u64) {
        if count > 0 {
            *self = Self { seq: Seq(self.seq.0 + count), event: None, ..*self };
        }
    }

    /// Appends `event`. If `commit` is set, the row also serves as that commit's receipt.
    pub(crate) fn append(
        &mut self,
        db: &Db,
        run: RunNumber,
        event: &NewEvent,
        revision: Revision,
        commit: Option<CommitId>,
    ) -> Result<()> {
        let (index, marked) = match self.event {
            Some((last_run, index)) if last_run == run => (index + 1, index % MARK_EVERY == 0),
            _ => (last_index(db, run)? + 1, true),
        };
        *self = Self { seq: self.seq.next(), event: Some((run, index)), ..*self };
        db.execute(
            "INSERT INTO events (place, run, idx, marked, revision, commit_id, kind, at, key, payload)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self.tree.place(self.seq),
                run,
                index,
                marked,
                revision.0,
                commit.map(|id| id.0.cast_signed()),
                &event.kind,
                event.at.0,
                &event.key,
                event.payload.as_str(),
            ),
        )
    }
}

/// Returns the index of a run's last event, or zero if the run has no events.
fn last_index(db: &Db, run: RunNumber) -> Result<u64> {
    let sql = "
        SELECT e.idx
        FROM (SELECT place FROM events WHERE run = ?1 AND marked ORDER BY idx DESC LIMIT 1) mark
        CROSS JOIN events e ON e.place >= mark.place AND e.place < mark.place + ?2
        WHERE e.run = ?1";
    db.rows(sql, (run, MARK_EVERY), |row| row.get(0), |indexes| indexes.max().unwrap_or(0))
}

/// Deletes a run's events.
pub(crate) fn delete(db: &Db, run: RunNumber) -> Result<()> {
    db.execute(
        "DELETE FROM events WHERE run = ?1 AND place IN (
             SELECT e.place FROM events mark
             CROSS JOIN events e ON e.place >= mark.place AND e.place < mark.place + ?2
             WHERE mark.run = ?1 AND mark.marked AND e.run = ?1
         )",
        (run, MARK_EVERY),
    )
}

/// Builds a query that selects the columns that [`event`] reads. The events are aliased as `e`.
macro_rules! select_events {
    ($source:literal, $condition:literal) => {
        concat!(
            "SELECT e.place, e.idx, r.id, e.kind, e.at, e.key, e.payload FROM ",
            $source,
            " LEFT JOIN runs r ON r.n = e.run WHERE ",
            $condition
        )
    };
}

pub(crate) fn list(db: &Db, query: &EventQuery) -> Result<Page<Event>> {
    let Some(tree) = db.value("SELECT n FROM trees WHERE id = ?", [query.tree.as_str()])? else {
        return Ok(Page::default());
    };
    let tree = TreeNumber(tree);
    let page = |events: &mut dyn Iterator<Item = Event>| {
        Page::take_sized(events, query.limit, |event| event.payload.as_str().len())
    };
    match &query.range {
        EventRange::After(seq) => {
            let sql = select_events!("events e", "e.place > ? AND e.place <= ? ORDER BY e.place");
            db.rows(sql, (tree.place(*seq), tree.places().1), event, page)
        }
        EventRange::Key(run, key) => {
            let sql = select_events!("events e", "e.run = ? AND e.key = ?");
            db.rows(sql, (find_run(db, tree, run)?, key), event, page)
        }
        EventRange::Run(run, after) => {
            // The events from one mark to the next are consecutive rows, so their count is the
            // difference between the two marks' indexes.
            let sql = select_events!(
                "events mark CROSS JOIN events e",
                "mark.run = ?1 AND mark.marked AND mark.idx >= (
                     SELECT max(idx) FROM events WHERE run = ?1 AND marked AND idx <= ?2
                 )
                 AND e.place >= mark.place + max(?2 - mark.idx, 0)
                 AND e.place < mark.place + ifnull((
                     SELECT min(idx) FROM events WHERE run = ?1 AND marked AND idx > mark.idx
                 ) - mark.idx, ?3)
                 AND +e.run = ?1 ORDER BY mark.idx, e.place"
            );
            let first = after.min(&MAX_SEQ) + 1;
            db.rows(sql, (find_run(db, tree, run)?, first, MARK_EVERY), event, page)
        }
    }
}

/// Returns the number of a run, if the run is in `tree`.
pub(crate) fn find_run(db: &Db, tree: TreeNumber, run: &RunId) -> Result<Option<RunNumber>> {
    let sql = "SELECT n FROM runs INDEXED BY runs_by_id WHERE id = ? AND tree = ?";
    Ok(db.value(sql, (run.as_str(), tree))?.map(RunNumber))
}

fn event(row: &Row) -> rusqlite::Result<Event> {
    Ok(Event {
        seq: Seq(row.get::<_, u64>(0)? % PLACES_PER_TREE),
        index: row.get(1)?,
        run: id(row, 2)?,
        kind: row.get(3)?,
        at: Timestamp(row.get(4)?),
        key: row.get(5)?,
        payload: json(row, 6)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_event_of_the_last_tree_has_a_place_and_no_later_one_does() {
        let (tree, seq) = (92_233_719, 99_999_999_999);
        assert!(i64::try_from(TreeNumber(tree).place(Seq(seq))).is_ok());
        for (tree, seq, fits) in [(tree, seq, true), (tree + 1, 1, false), (1, seq + 1, false)] {
            assert_eq!(TreeNumber(tree).check_room(Seq(seq)).is_ok(), fits);
        }
    }
}
