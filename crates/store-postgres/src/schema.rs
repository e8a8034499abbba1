//! Names and creates the schema, and checks its format.

use abide_store_api::{Result, StoreError};
use tokio_postgres::Row;

use crate::{database::Database, request::Request, value::Columns};

/// The default schema name. All SQL in this crate is written with this name.
pub(crate) const DEFAULT_NAME: &str = "abide";
const FORMAT: u32 = 1;
const DEFINITION: [&str; 5] = [
    include_str!("../sql/tables.sql"),
    include_str!("../sql/commit.sql"),
    include_str!("../sql/lease.sql"),
    include_str!("../sql/check.sql"),
    VACUUM_SETTINGS,
];
const VACUUM_SETTINGS: &str = include_str!("../sql/vacuum.sql");
const BEGIN_WRITE: &str = include_str!("../sql/begin_write.sql");

/// A validated schema name, which is safe inside both single and double quotes.
#[derive(Clone, Debug)]
pub(crate) struct Schema(String);

impl Schema {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let plain = name.chars().all(|char| char.is_alphanumeric() || "_-".contains(char));
        if plain && (1..=63).contains(&name.len()) && !name.starts_with("pg_") {
            return Ok(Self(name.to_owned()));
        }
        Err(StoreError::Invalid(format!(
            "{name:?} is not a valid Postgres schema name: use up to 63 bytes of letters, \
             digits, _ and -, not starting with pg_"
        )))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// Substitutes this name wherever `sql` uses the default name as a qualifier or a string.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        sql.replace("'abide'", &format!("'{}'", self.0))
            .replace("abide.", &format!("\"{}\".", self.0))
    }
}

/// Creates the schema if it does not exist, and rejects a database that this release cannot use.
///
/// Returns whether each connection has its own server session, with no pooler in between, given the
/// `application_name` that connections start with. An existing store needs one round trip.
pub(crate) async fn ensure(database: &Database, application_name: &str) -> Result<bool> {
    let place = &database.place;
    let describe = || {
        let columns = format!("{SERVER}, {IS_DIRECT} AS direct, format::bigint AS format");
        Request::new(&format!("SELECT {columns} FROM abide.abide_store ORDER BY format"))
            .bind(application_name)
    };
    let mut first = describe();
    first.allows_missing_table = true;
    let store = match database.first_rows(first).await?.pop() {
        Some(store) => store,
        None => {
            let probe = Request::new(&format!("SELECT {SERVER}, {EXISTS} AS made"));
            let server = database.row(probe).await?;
            check_server(place, &server)?;
            if !server.value::<bool>("made")? {
                database.rows(Request::script(creation())).await?;
            }
            database.row(describe()).await?
        }
    };
    check_server(place, &store)?;
    match store.counter("format")?.try_into().unwrap_or(u32::MAX) {
        FORMAT => store.value("direct"),
        0 => Err(StoreError::corrupt(place, "the abide_store table has the invalid format 0")),
        found => Err(StoreError::NewerFormat { place: place.clone(), found, supported: FORMAT }),
    }
}

/// Gives an existing schema the settings that a new one has.
pub(crate) async fn update_settings(database: &Database) -> Result<()> {
    database.rows(Request::script(VACUUM_SETTINGS.to_owned())).await.map(drop)
}

/// Rejects a server that cannot hold a store. `row` has the columns of [`SERVER`].
fn check_server(place: &str, row: &Row) -> Result<()> {
    let (encoding, version): (&str, _) = (row.value("encoding")?, row.counter("version")?);
    // SQL_ASCII stores any bytes unchanged, so it works too.
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Err(StoreError::Invalid(format!(
            "{place}: the encoding {encoding} cannot store all text; use a database created with \
             ENCODING 'UTF8'"
        )));
    }
    if version < 13 {
        let problem = format!("{place}: PostgreSQL {version} is too old; use 13 or later");
        return Err(StoreError::Invalid(problem));
    }
    Ok(())
}

const SERVER: &str = "current_setting('server_encoding') AS encoding,
    current_setting('server_version_num')::bigint / 10000 AS version";

/// A direct session starts with our startup message. A pooler starts sessions with its own, and
/// applies our parameters with `SET`, for which the server records a different source.
const IS_DIRECT: &str = "(
    SELECT count(*) = 2 FROM pg_catalog.pg_settings WHERE source = 'client'
    AND (name = 'client_encoding' OR name = 'application_name' AND setting = ?::name))";

const EXISTS: &str = "EXISTS (
    SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'abide' AND tablename = 'abide_store')";

/// Returns the script that creates the schema.
///
/// The script is one transaction, and an advisory lock makes concurrent processes run it in turn.
fn creation() -> String {
    let definition = DEFINITION.concat().replace("    -- begin_write\n", BEGIN_WRITE);
    // `CREATE SCHEMA IF NOT EXISTS` needs a privilege that the owner of an empty schema may lack.
    format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
         SET LOCAL synchronous_commit = on;
         SELECT pg_advisory_xact_lock(hashtext('abide_store'), hashtext('abide'));
         DO $create$ BEGIN
             IF {EXISTS} THEN RETURN; END IF;
             IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'abide') THEN
                 EXECUTE format('CREATE SCHEMA %I', 'abide');
             END IF;
             EXECUTE $definition${definition}$definition$;
         END $create$"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_postgres_would_truncate_is_rejected() {
        let of_63_bytes = "é".repeat(31) + "x";
        assert!(Schema::new(&of_63_bytes).is_ok() && Schema::new(&(of_63_bytes + "x")).is_err());
    }
}
