//! Maintenance. Postgres protects its own files, so the checks here look for damage from manual
//! edits.

use abide_store_api::{Damage, Repair, Result, limits::RETRY_WINDOW};

use crate::{
    database::Database,
    request::Request,
    schema,
    value::{Columns, counter},
};

/// The tables that autovacuum cleans promptly. Vacuuming them in [`reclaim`] too would read all of
/// their indexes, however little was deleted.
const AUTOVACUUMED_TABLES: &str = "abide.trees, abide.agents";
const OTHER_TABLES: &str = "abide.abide_store, abide.runs, abide.events, abide.blobs, \
                            abide.entries, abide.receipts, abide.repairs";

/// A table, with SQL expressions for the tree and the key of a row `x`.
struct Table {
    name: &'static str,
    tree: &'static str,
    key: &'static str,
}

const TREES: Table = Table { name: "trees", tree: "x.id", key: "'id ' || to_json(x.id)" };
const AGENTS: Table = Table { name: "agents", tree: "x.tree", ..TREES };
const RUNS: Table = Table { name: "runs", ..AGENTS };
const BLOBS: Table = Table { name: "blobs", ..AGENTS };
const EVENTS: Table = Table {
    name: "events",
    tree: "(SELECT id FROM abide.trees WHERE no = x.tree_no)",
    key: "format('tree_no %s, seq %s', x.tree_no, x.seq)",
};
const ENTRIES: Table = Table {
    name: "entries",
    tree: "NULL::text",
    key: "format('namespace %s, key %s', to_json(x.namespace), to_json(x.key))",
};

enum Remedy {
    /// The lost data cannot be reconstructed, so the damage is only reported.
    None,
    /// The row is unreachable, so it is deleted.
    Remove,
    Set(&'static str),
}

/// A table, the SQL condition that matches a damaged row `x`, a description, and the remedy.
type Rule = (Table, &'static str, &'static str, Remedy);

const NO_TREE: &str = "NOT EXISTS (SELECT FROM abide.trees WHERE id = x.tree)";

/// Rules for parent rows come first, so that one repair also removes the rows that it orphans.
const RULES: &[Rule] = &[
    (AGENTS, NO_TREE, "its tree is missing", Remedy::Remove),
    (BLOBS, NO_TREE, "its tree is missing", Remedy::Remove),
    (RUNS, NO_TREE, "its tree is missing", Remedy::Remove),
    (
        TREES,
        "NOT EXISTS (SELECT FROM abide.agents WHERE id = x.id AND tree = x.id)",
        "its root agent is missing",
        Remedy::None,
    ),
    (
        RUNS,
        "NOT EXISTS (SELECT FROM abide.agents WHERE id = x.agent AND tree = x.tree)",
        "its agent is missing",
        Remedy::None,
    ),
    (
        EVENTS,
        "NOT EXISTS (SELECT FROM abide.runs r JOIN abide.trees t ON t.id = r.tree
                     WHERE r.no = x.run_no AND t.no = x.tree_no)",
        "its run is missing",
        Remedy::Remove,
    ),
    (
        TREES,
        "x.last_seq < (SELECT max(seq) FROM abide.events WHERE tree_no = x.no)",
        "its last_seq is behind its events",
        Remedy::Set("last_seq = (SELECT max(seq) FROM abide.events WHERE tree_no = x.no)"),
    ),
    (
        EVENTS,
        "x.index > 1 AND NOT EXISTS
             (SELECT FROM abide.events WHERE run_no = x.run_no AND index = x.index - 1)",
        "the event before it in its run is missing",
        Remedy::None,
    ),
    (AGENTS, "NOT abide.is_json(x.body)", "its body is not JSON", Remedy::None),
    (RUNS, "NOT abide.is_json(x.body)", "its body is not JSON", Remedy::None),
    (EVENTS, "NOT abide.is_json(x.payload)", "its payload is not JSON", Remedy::None),
    (ENTRIES, "NOT abide.is_json(x.value)", "its value is not JSON", Remedy::None),
    // Hashing forces the server to read the data, so the query fails if the data is unreadable.
    (BLOBS, "sha256(x.data) IS NULL", "its data is missing", Remedy::None),
];

pub(crate) async fn check(db: &Database) -> Result<Vec<Damage>> {
    let work_bytes = size_bytes(db).await? as usize;
    let mut damage = Vec::new();
    for (table @ Table { name, tree, .. }, damaged, problem, _) in RULES {
        let place = table.place();
        let sql =
            format!("SELECT {tree} AS tree, {place} AS place FROM abide.{name} x WHERE {damaged}");
        for row in db.rows(Request::new(&sql).work_bytes(work_bytes)).await? {
            let (tree, place) = (row.optional_label("tree")?, row.value::<String>("place")?);
            damage.push(Damage::new(tree, place, *problem));
        }
    }
    Ok(damage)
}

pub(crate) async fn repair(db: &Database) -> Result<Vec<Repair>> {
    let work_bytes = size_bytes(db).await? as usize;
    let backup = format!("table {}.repairs", db.schema.name());
    let mut repairs = Vec::new();
    for (table @ Table { name, .. }, damaged, problem, remedy) in RULES {
        let (change, done) = match remedy {
            Remedy::None => continue,
            Remedy::Remove => (format!("DELETE FROM abide.{name} x"), "removed"),
            Remedy::Set(value) => (format!("UPDATE abide.{name} x SET {value}"), "corrected"),
        };
        // Both parts of the statement see the rows as they were before it started.
        let sql = format!(
            "WITH repaired AS ({change} WHERE {damaged})
             INSERT INTO abide.repairs (place, old_row)
             SELECT {}, to_json(x) FROM abide.{name} x WHERE {damaged} RETURNING place",
            table.place()
        );
        for row in db.rows(Request::new(&sql).work_bytes(work_bytes)).await? {
            let action = format!("{done} because {problem}");
            repairs.push(Repair::new(row.value::<String>("place")?, action, backup.clone()));
        }
    }
    Ok(repairs)
}

pub(crate) async fn reclaim(db: &Database) -> Result<()> {
    let work_bytes = size_bytes(db).await? as usize;
    let expire = Request::new("DELETE FROM abide.receipts WHERE at < now() - ? * interval '1s'");
    db.rows(expire.bind(counter(RETRY_WINDOW.as_secs())).work_bytes(work_bytes)).await?;
    schema::update_settings(db).await?;
    // VACUUM FULL would block every run until it finished.
    let vacuum = format!("VACUUM {OTHER_TABLES}");
    db.rows(Request::script(vacuum).work_bytes(work_bytes)).await.map(drop)
}

pub(crate) async fn size_bytes(db: &Database) -> Result<u64> {
    let sql = format!(
        "SELECT sum(pg_total_relation_size(name::regclass))::bigint AS size
         FROM unnest(string_to_array('{AUTOVACUUMED_TABLES}, {OTHER_TABLES}', ', ')) name"
    );
    db.row(Request::new(&sql)).await?.counter("size")
}

impl Table {
    fn place(&self) -> String {
        format!("'abide' || '.{}, ' || {}", self.name, self.key)
    }
}
