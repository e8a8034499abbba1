//! Brings in what one of the SDK's on-disk stores holds.

mod contents;
mod jsonl;
mod merge;
mod sqlite;

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use abide_store_api::{Cause, LocalAgentStore, StoreError};

use crate::{Options, adapter::Adapter};

/// What an [`import()`] added, and what it did not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// Agents added.
    pub agents: u64,
    /// Runs added.
    pub runs: u64,
    /// Events added.
    pub events: u64,
    /// Blobs added.
    pub blobs: u64,
    /// Agents that were there already, and had nothing added.
    pub unchanged_agents: u64,
    /// If this is empty, the store now has all that the source does.
    pub left_out: Vec<Omission>,
}

/// Something in the source that was not imported. Neither field quotes any value but an id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Omission {
    /// A record, or a place in a file.
    pub what: String,
    /// The reason.
    pub why: String,
}

impl Omission {
    fn new(what: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self { what: what.to_string(), why: why.to_string() }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.why)
    }
}

/// Why an [`import()`] stopped. What it had added stays, and running it again goes on from there.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The path does not name exactly one store.
    #[error(
        "{} is not one store of the Cursor SDK: name its index.db or its agents.ndjson, or a \
         folder that has one of them",
        .0.display()
    )]
    NotAStore(PathBuf),
    /// A file of the source cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        #[source]
        cause: Cause,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ImportError {
    fn unreadable(path: &Path, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unreadable { path: path.to_owned(), cause: cause.into().into() }
    }
}

/// Adds to `store` what the SDK's store at `path` has and it lacks.
///
/// `path` is the folder of a SQLite or JSONL store, or its `index.db` or `agents.ndjson`. Nothing
/// there is changed or created. Nothing in `store` is replaced, so this is safe to repeat, to stop
/// at any point, and to run twice at once. The source is held in memory, except that a SQLite
/// store's blobs are read an agent at a time.
pub async fn import(
    path: impl AsRef<Path>,
    store: Arc<dyn LocalAgentStore>,
    options: Options,
) -> Result<Imported, ImportError> {
    let path = path.as_ref();
    let contents = blocking(path, read).await?;
    let adapter = Adapter::new(store, options);
    let mut imported = Imported { left_out: contents.left_out, ..Imported::default() };
    for mut agent in contents.agents.into_values() {
        if let Some(file) = &agent.blob_file {
            match blocking(file, sqlite::read_blobs).await {
                Ok(blobs) => agent.blobs = blobs,
                Err(error) => {
                    imported.left_out.push(Omission::new(agent.subject(), error));
                    continue;
                }
            }
        }
        merge::merge(&adapter, &agent, &mut imported).await?;
    }
    Ok(imported)
}

fn read(path: &Path) -> Result<contents::Contents, ImportError> {
    let is_dir = fs::metadata(path).map_err(|error| ImportError::unreadable(path, error))?.is_dir();
    let dir = if is_dir { path } else { path.parent().unwrap_or(path) };
    let names = |file| if is_dir { dir.join(file).exists() } else { path.ends_with(file) };
    match (names(sqlite::INDEX), names(jsonl::AGENTS)) {
        (true, false) => sqlite::read(dir),
        (false, true) => jsonl::read(dir),
        _ => Err(ImportError::NotAStore(path.to_owned())),
    }
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    read: fn(&Path) -> Result<T, ImportError>,
) -> Result<T, ImportError> {
    let owned = path.to_owned();
    let reading = tokio::task::spawn_blocking(move || read(&owned));
    reading.await.map_err(|error| ImportError::unreadable(path, error))?
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
