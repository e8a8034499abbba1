//! Names and creates the schema, and checks its format.

use abide_store_api::{Result, StoreError};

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
pub(crate) async fn ensure(database: &Database) -> Result<()> {
    let place = &database.place;
    let probe = Request::new(&format!(
        "SELECT current_setting('server_encoding') AS encoding,
                current_setting('server_version_num')::bigint / 10000 AS version, {EXISTS} AS made"
    ));
    let mut made = false;
    for row in database.first_rows(probe).await? {
        let (encoding, version): (&str, _) = (row.value("encoding")?, row.counter("version")?);
        // SQL_ASCII stores any bytes unchanged, so it works too.
        if !matches!(encoding, "UTF8" | "SQL_ASCII") {
            return Err(StoreError::Invalid(format!(
                "{place}: the encoding {encoding} cannot store all text; use a database created \
                 with ENCODING 'UTF8'"
            )));
        }
        if version < 13 {
            let problem = format!("{place}: PostgreSQL {version} is too old; use 13 or later");
            return Err(StoreError::Invalid(problem));
        }
        made = row.value("made")?;
    }
    if !made {
        database.rows(Request::script(creation())).await?;
    }

    let format = Request::new("SELECT format::bigint FROM abide.abide_store ORDER BY 1");
    match database.row(format).await?.counter("format")?.try_into().unwrap_or(u32::MAX) {
        FORMAT => Ok(()),
        0 => Err(StoreError::corrupt(place, "the abide_store table has the invalid format 0")),
        found => Err(StoreError::NewerFormat { place: place.clone(), found, supported: FORMAT }),
    }
}

/// Like [`ensure`], and also gives an existing schema the settings that a new one has.
pub(crate) async fn migrate(database: &Database) -> Result<()> {
    ensure(database).await?;
    database.rows(Request::script(VACUUM_SETTINGS.to_owned())).await.map(drop)
}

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
