//! Finds damage: first in SQLite's pages and indexes, then in what the rows say of each other.

use abide_store_api::{Damage, Result, TreeId};
use rusqlite::{ErrorCode, Row};

use crate::{
    db::{Db, json},
    events::MARK_EVERY,
    schema::INDEXES,
};

/// The most faults of one kind to report.
const MAX_FINDINGS: usize = 100;

/// Something that no row may be.
pub(crate) struct Rule {
    pub(crate) table: &'static str,
    /// What is true of a row `it` that breaks the rule.
    condition: String,
    pub(crate) problem: &'static str,
    /// Whether such a row is a leftover that nothing can reach.
    is_litter: bool,
}

impl Rule {
    /// The statement that clears away the rows which break the rule, if they are litter.
    pub(crate) fn sweep(&self) -> Option<String> {
        let Self { table, condition, .. } = self;
        self.is_litter.then(|| format!("DELETE FROM {table} AS it WHERE {condition}"))
    }
}

/// The rules. Sweeping them in this order leaves no new litter.
pub(crate) fn rules() -> Vec<Rule> {
    let rule = |table, is_litter, problem, condition: &str| Rule {
        table,
        condition: condition.to_owned(),
        problem,
        is_litter,
    };
    let treeless = |table| {
        let condition =
            format!("{} NOT IN (SELECT n FROM trees UNION ALL SELECT 0)", names(table).0);
        rule(table, true, "its tree is missing", &condition)
    };
    let mut rules =
        Vec::from(["agents", "runs", "events", "blobs", "leases", "receipts"].map(treeless));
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

/// SQL for the tree number of a row `it` of `table`, and for the words that find the row.
fn names(table: &str) -> (&'static str, &'static str) {
    match table {
        "trees" => ("it.n", "'id ' || quote(it.id)"),
        "events" => ("it.place / 100000000000", "'place ' || it.place"),
        "entries" => ("NULL", "'key ' || quote(it.key) || ' in ' || quote(it.namespace)"),
        "leases" | "receipts" => ("it.tree", "'tree ' || it.tree"),
        _ => ("it.tree", "'id ' || quote(it.id)"),
    }
}

/// Reports all damage. Rows are judged only if the pages that hold them are sound.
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
        let judge = |row: &Row| json(row, 2).err().map(|_| format!("its {column} is not JSON"));
        found.extend(find(db, table, column, "true", judge)?);
    }
    if db.value("SELECT count(*) FROM entries_head", [])? != Some(1) {
        let place = format!("{}, table entries_head", db.location);
        found.push(Damage::new(None, place, "it must have one row"));
    }
    Ok(found)
}

/// Reports the rows of `table` that meet `condition` and in which `judge` finds a problem. It is
/// given `column` as the third of the row.
fn find(
    db: &Db,
    table: &str,
    column: &str,
    condition: &str,
    judge: impl Fn(&Row) -> Option<String>,
) -> Result<Vec<Damage>> {
    let (tree, row) = names(table);
    let sql = format!(
        "SELECT (SELECT id FROM trees WHERE n = {tree}), {row}, {column}
         FROM {table} it WHERE {condition}"
    );
    let read = |row: &Row| {
        let Some(problem) = judge(row) else { return Ok(None) };
        let name = String::from_utf8_lossy(row.get_ref(1)?.as_bytes()?);
        Ok(Some(Damage::new(
            row.get_ref(0)?.as_str().ok().map(TreeId::from),
            format!("{}, table {table}, {}", db.location, name.replace(char::is_control, "?")),
            problem,
        )))
    };
    db.rows(&sql, [], read, |found| found.flatten().take(MAX_FINDINGS).collect())
}
