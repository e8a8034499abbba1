//! Imports the contents of one of the SDK's on-disk stores.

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

/// A summary of what [`import()`] added and what it left out.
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
    /// Agents that were already in the store, and to which nothing was added.
    pub unchanged_agents: u64,
    /// The data that was not imported. If this is empty, the store has everything that the source
    /// has.
    pub left_out: Vec<Omission>,
}

/// Part of the source that was not imported. The fields may quote ids, but no other values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Omission {
    /// The record, or its location in a file.
    pub what: String,
    /// The reason that the record was left out.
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

/// The reason that [`import()`] stopped.
///
/// Data that was already imported stays in the store, and running the import again resumes from
/// there.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The path does not identify exactly one store.
    #[error(
        "{} does not identify a Cursor SDK store: pass the store's index.db or agents.ndjson, or \
         a folder that contains exactly one of them",
        .0.display()
    )]
    NotAStore(PathBuf),
    /// A file of the source cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// The underlying error.
        #[source]
        cause: Cause,
    },
    /// The destination store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ImportError {
    fn unreadable(path: &Path, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unreadable { path: path.to_owned(), cause: cause.into().into() }
    }
}

/// Imports the SDK's store at `path` into `store`, adding only the data that `store` lacks.
///
/// `path` is the folder of a SQLite or JSONL store, or the `index.db` or `agents.ndjson` in that
/// folder. The source is never modified, and nothing in `store` is replaced. An import can
/// therefore safely be repeated, interrupted or run concurrently with another.
///
/// The whole source is loaded into memory, except that a SQLite store's blobs are read one agent at
/// a time.
///
/// # Errors
///
/// - [`ImportError::NotAStore`] if `path` does not identify exactly one store.
/// - [`ImportError::Unreadable`] if the source cannot be read, or has a newer format.
/// - [`ImportError::Store`] if `store` fails.
///
/// A record that is damaged, or that differs from the one in `store`, is not an error. It is
/// reported in [`Imported::left_out`].
///
/// # Examples
///
/// ```no_run
/// use std::sync::Arc;
///
/// use abide_cursor::{ImportError, Options, import};
/// use abide_store_api::MemoryLocalAgentStore;
///
/// # async fn example() -> Result<(), ImportError> {
/// let store = Arc::new(MemoryLocalAgentStore::new());
/// let imported = import("cursor-state/index.db", store, Options::default()).await?;
/// println!("imported {} agents", imported.agents);
/// for omission in &imported.left_out {
///     eprintln!("left out {omission}");
/// }
/// # Ok(())
/// # }
/// ```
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
