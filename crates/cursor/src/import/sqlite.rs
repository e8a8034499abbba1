//! The SDK's SQLite store: an index, and a database of blobs for each agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use abide_store_api::{BlobId, Bytes};
use rusqlite::Connection;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    ImportError, Omission,
    contents::{Add, Contents},
    if_present,
};

pub(super) const INDEX: &str = "index.db";

/// The `user_version` of the index, and of an agent's blobs.
const INDEX_FORMAT: u32 = 0;
const BLOBS_FORMAT: u32 = 1;

/// Columns of `runs` that a store lacks if an earlier SDK last opened it.
const LATER_COLUMNS: [&str; 7] = [
    "request_id",
    "model_params_json",
    "model_max_mode",
    "usage_ref",
    "usage_json",
    "result",
    "result_json",
];

pub(super) fn read(dir: &Path) -> Result<Contents, ImportError> {
    let index = dir.join(INDEX);
    let mut contents = Snapshot::read(&index, INDEX_FORMAT, |db| read_index(db, &index))?;
    let folder = dir.join("agents");
    let mut files = blob_files(&folder).map_err(|error| ImportError::unreadable(&folder, error))?;
    for (id, agent) in &mut contents.agents {
        let name = format!("agent-{}", hex::encode(Sha256::digest(id.as_str())));
        agent.blob_file = files.take(&folder.join(name).join("store.db"));
    }
    let orphans = files.iter().map(|file| Omission::new(file.display(), "it has no agent"));
    contents.left_out.extend(orphans);
    Ok(contents)
}

pub(super) fn read_blobs(path: &Path) -> Result<BTreeMap<BlobId, Bytes>, ImportError> {
    Snapshot::read(path, BLOBS_FORMAT, |db| {
        let mut blobs = db.prepare("SELECT id, coalesce(data, x'') FROM blobs")?;
        let blob = |id: String, data: Vec<u8>| (BlobId::from(id), Bytes::from(data));
        blobs.query_map([], |row| Ok(blob(row.get(0)?, row.get(1)?)))?.collect()
    })
}

fn blob_files(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let file = entry?.path().join("store.db");
        // One that cannot be examined is kept, so that reading it reports why.
        if file.parent().is_some_and(Path::is_dir) && file.try_exists().unwrap_or(true) {
            files.insert(file);
        }
    }
    Ok(files)
}

fn read_index(db: &Connection, path: &Path) -> rusqlite::Result<Contents> {
    for column in LATER_COLUMNS {
        if !db.column_exists(None::<&str>, "runs", column)? {
            db.execute_batch(&format!("ALTER TABLE runs ADD COLUMN {column}"))?;
        }
    }
    let mut contents = Contents::default();
    for (table, members, add) in tables() {
        let mut rows = db.prepare(&format!("SELECT rowid FROM {table} ORDER BY rowid"))?;
        // A row at a time, since a column of broken JSON ends the statement that meets it.
        let mut document =
            db.prepare(&format!("SELECT json_object({members}) FROM {table} WHERE rowid = ?"))?;
        for row in rows.query_map([], |row| row.get::<_, i64>(0))? {
            let row = row?;
            let added = match document.query_one([row], |it| it.get::<_, String>(0)) {
                Ok(text) => add(&mut contents, text.as_bytes()).map_err(|why| why.to_string()),
                Err(error) => Err(error.to_string()),
            };
            if let Err(why) = added {
                let what = format!("{}, row {row} of {table}", path.display());
                contents.left_out.push(Omission { what, why });
            }
        }
    }
    Ok(contents)
}

/// Each table, with the SQL for the members of the document that the SDK reads from a row.
fn tables() -> [(&'static str, String, Add); 3] {
    let time = |column| format!("CAST(round(unixepoch({column}, 'subsec') * 1000) AS INTEGER)");
    let checkpoint = |column| {
        format!(
            "json(iif({column} ->> 'blobId' IS NULL, NULL,
                 json_object('schemaVersion', 1, 'rootBlobId', {column} -> 'blobId')))"
        )
    };
    let (created, updated) = (time("created_at"), time("updated_at"));
    let latest = checkpoint("latest_checkpoint_ref_json");
    let agent = format!(
        "'agentId', agent_id, 'cwd', workspace_ref, 'status', lower(status),
         'activeRunId', active_run_id, 'name', name, 'createdAt', {created}, 'updatedAt', {updated},
         'latestCheckpoint', {latest}, 'sdkMetadata', json(metadata_json)"
    );
    let run = format!(
        "'runId', run_id, 'requestId', request_id, 'agentId', agent_id, 'turnNumber', turn_number,
         'status', iif(status = 'CREATING', 'running', lower(status)),
         'model', json(iif(model IS NULL, NULL, json_patch(json_object('id', model), json_object(
             'params', json(model_params_json),
             'maxMode', json(iif(model_max_mode = 1, 'true', NULL)))))),
         'result', json(coalesce(result_json, json_quote(result))), 'error', error_code,
         'usageRef', usage_ref, 'usage', json(usage_json),
         'createdAt', {created}, 'updatedAt', {updated}, 'startedAt', {started}, 'endedAt', {ended},
         'startCheckpointRef', {start}, 'latestCheckpointRef', {latest}",
        started = time("started_at"),
        ended = time("coalesce(finished_at, cancelled_at, expired_at)"),
        start = checkpoint("start_checkpoint_ref_json"),
    );
    let event = "'runId', run_id, 'seq', seq, 'eventType', event_type,
         'payload', json(payload_json), 'payloadRef', payload_ref,
         'idempotencyKey', idempotency_key, 'createdAt', created_at";
    [
        ("agents", agent, Contents::add_agent),
        ("runs", run, Contents::add_run),
        ("run_events", event.to_owned(), Contents::add_event),
    ]
}

/// A private copy of a database and its log.
///
/// SQLite cannot read a log in place without writing a file beside it, even when opened read-only.
struct Snapshot(TempDir);

impl Snapshot {
    const SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];
    const ATTEMPTS: usize = 5;

    fn read<T>(
        path: &Path,
        supported: u32,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, ImportError> {
        let failed = |error| ImportError::unreadable(path, error);
        let snapshot = Self::take(path).map_err(|error| ImportError::unreadable(path, error))?;
        let db = Connection::open(snapshot.0.path().join("db")).map_err(failed)?;
        let found: u32 = db.query_one("PRAGMA user_version", [], |it| it.get(0)).map_err(failed)?;
        if found > supported {
            let why = format!("it has format {found}, and this abide reads up to {supported}");
            return Err(ImportError::unreadable(path, why));
        }
        read(&db).map_err(failed)
    }

    fn take(path: &Path) -> io::Result<Self> {
        let files = Self::SUFFIXES.map(|suffix| {
            let mut file = path.as_os_str().to_owned();
            file.push(suffix);
            PathBuf::from(file)
        });
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        for _ in 0..Self::ATTEMPTS {
            let dir = builder.prefix("abide-import-").tempdir()?;
            let before = stamps(&files)?;
            for (file, suffix) in files.iter().zip(Self::SUFFIXES) {
                if let Some(mut file) = if_present(File::open(file))? {
                    io::copy(
                        &mut file,
                        &mut File::create(dir.path().join(format!("db{suffix}")))?,
                    )?;
                }
            }
            if stamps(&files)? == before {
                return Ok(Self(dir));
            }
        }
        Err(io::Error::other("it keeps changing: stop the program that is writing to it"))
    }
}

/// What changes when any of `files` is written.
fn stamps(files: &[PathBuf]) -> io::Result<Vec<Option<(u64, SystemTime)>>> {
    let stamp = |file| fs::metadata(file).and_then(|it| Ok((it.len(), it.modified()?)));
    files.iter().map(|file| if_present(stamp(file))).collect()
}
