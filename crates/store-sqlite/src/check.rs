//! Finds damage, first in SQLite's pages and indexes and then in the consistency of the rows.

use abide_store_api::{Damage, Result, TreeId};
use rusqlite::{ErrorCode, Row};

use crate::{
    db::{Db, json},
    events::MARK_EVERY,
    schema::INDEXES,
};

/// The maximum number of problems of one kind to report.
const MAX_FINDINGS: usize = 100;

/// A consistency rule for the rows of one table.
pub(crate) struct Rule {
    pub(crate) table: &'static str,
    /// An SQL condition that is true if the row aliased as `it` breaks the rule.
    condition: String,
    pub(crate) problem: &'static str,
    /// Whether a row that breaks the rule is an unreachable orphan, which a repair may delete.
    is_orphan: bool,
}

impl Rule {
    /// Returns the statement that deletes the rows that break the rule, if those rows are orphans.
    pub(crate) fn delete_orphans_sql(&self) -> Option<String> {
        let Self { table, condition, .. } = self;
        self.is_orphan.then(|| format!("DELETE FROM {table} AS it WHERE {condition}"))
    }
}

/// Returns all the rules. Deleting their orphans in this order creates no new orphans.
pub(crate) fn rules() -> Vec<Rule> {
    let rule = |table, is_orphan, problem, condition: &str| Rule {
        table,
        condition: condition.to_owned(),
        problem,
        is_orphan,
    };
    let missing_tree = |table| {
        let condition =
            format!("{} NOT IN (SELECT n FROM trees UNION ALL SELECT 0)", row_expressions(table).0);
        rule(table, true, "its tree is missing", &condition)
    };
    let mut rules =
        Vec::from(["agents", "runs", "events", "blobs", "leases", "receipts"].map(missing_tree));
    rules.extend([
        rule(
            "trees",
            false,
            "its root agent is missing",
            "(n, id) NOT IN (SELECT tree, id FROM agents WHERE parent IS NULL)",
        ),
        rule(
            "runs",
            false,
            "its agent is missing",
            "(tree, agent) NOT IN (SELECT tree, id FROM agents)",
        ),
        rule(
            "events",
            false,
            "its run is missing",
            "NOT EXISTS (SELECT 1 FROM runs WHERE n = it.run AND tree = it.place / 100000000000)",
        ),
        rule(
            "events",
            false,
            "the event before it in its run is missing",
            "place IN (
                 SELECT place FROM (
                     SELECT place, idx - lag(idx, 1, 0) OVER (PARTITION BY run ORDER BY place) AS step
                     FROM events
                 ) WHERE step != 1
             )",
        ),
        rule(
            "events",
            false,
            "it cannot be found by its run",
            &format!(
                "NOT marked AND ((idx - 1) % {MARK_EVERY} = 0 OR NOT EXISTS (
                     SELECT 1 FROM events WHERE place = it.place - 1 AND run = it.run
                 ))"
            ),
        ),
    ]);
    rules
}

/// Returns two SQL expressions for a row of `table` aliased as `it`: the row's tree number, and
/// text that identifies the row in a report.
fn row_expressions(table: &str) -> (&'static str, &'static str) {
    match table {
        "trees" => ("it.n", "'id ' || quote(it.id)"),
        "events" => ("it.place / 100000000000", "'place ' || it.place"),
        "entries" => ("NULL", "'key ' || quote(it.key) || ' in ' || quote(it.namespace)"),
        "leases" | "receipts" => ("it.tree", "'tree ' || it.tree"),
        _ => ("it.tree", "'id ' || quote(it.id)"),
    }
}

/// Reports all damage. Rows are checked only if the pages and indexes are intact.
pub(crate) fn all(db: &Db) -> Result<Vec<Damage>> {
    db.snapshot(|db| {
        let found = structure(db)?;
        if found.is_empty() { rows(db) } else { Ok(found) }
    })
}

/// Reports damage to pages and indexes.
pub(crate) fn structure(db: &Db) -> Result<Vec<Damage>> {
    let mut problems = Vec::new();
    let checked = db.connection.pragma(None, "integrity_check", MAX_FINDINGS as i64, |row| {
        let report: String = row.get(0)?;
        let lines = report.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
        problems.extend(lines.map(str::to_owned));
        Ok(())
    });
    match checked {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
            problems.push(error.to_string());
        }
        other => other.map_err(|error| db.location.sql_error(error))?,
    }
    let indexes = INDEXES.lines().filter_map(|line| line.split_once("INDEX ")?.1.split(' ').next());
    for index in indexes {
        if db.value::<bool>("SELECT 1 FROM sqlite_schema WHERE name = ?", [index])?.is_none() {
            problems.push(format!("index {index} is missing"));
        }
    }
    let damage = |problem: String| Damage::new(None, db.location.to_string(), problem);
    Ok(problems.into_iter().map(damage).collect())
}

fn rows(db: &Db) -> Result<Vec<Damage>> {
    let mut found = Vec::new();
    for Rule { table, condition, problem, .. } in rules() {
        found.extend(find(db, table, "NULL", &condition, |_| Some(problem.to_owned()))?);
    }
    for (table, column) in
        [("agents", "body"), ("runs", "body"), ("events", "payload"), ("entries", "value")]
    {
        let find_problem =
            |row: &Row| json(row, 2).err().map(|_| format!("its {column} is not JSON"));
        found.extend(find(db, table, column, "true", find_problem)?);
    }
    if db.value("SELECT count(*) FROM entries_head", [])? != Some(1) {
        let place = format!("{}, table entries_head", db.location);
        found.push(Damage::new(None, place, "it must have one row"));
    }
    Ok(found)
}

/// Reports the rows of `table` that meet `condition` and in which `find_problem` finds a problem.
///
/// `find_problem` receives a row whose third value is `column`.
fn find(
    db: &Db,
    table: &str,
    column: &str,
    condition: &str,
    find_problem: impl Fn(&Row) -> Option<String>,
) -> Result<Vec<Damage>> {
    let (tree, row) = row_expressions(table);
    let sql = format!(
        "SELECT (SELECT id FROM trees WHERE n = {tree}), {row}, {column}
         FROM {table} it WHERE {condition}"
    );
    let read = |row: &Row| {
        let Some(problem) = find_problem(row) else { return Ok(None) };
        let name = String::from_utf8_lossy(row.get_ref(1)?.as_bytes()?);
        Ok(Some(Damage::new(
            row.get_ref(0)?.as_str().ok().map(TreeId::from),
            format!("{}, table {table}, {}", db.location, name.replace(char::is_control, "?")),
            problem,
        )))
    };
    db.rows(&sql, [], read, |found| found.flatten().take(MAX_FINDINGS).collect())
}
