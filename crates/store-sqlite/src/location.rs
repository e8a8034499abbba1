//! The store's files, and errors that name them.

use std::{
    fmt,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use abide_store_api::{Result, StoreError};
use rusqlite::ErrorCode;

use crate::db::PATIENCE;

/// The real path of a database file. Every process finds the same locks from it, whatever links
/// it came by.
#[derive(Debug)]
pub(crate) struct Location(PathBuf);

impl Location {
    /// Finds the file at `path`, or creates it empty, with any missing folders.
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        let given = Self(path.to_owned());
        let real = find_or_create(path).map_err(|error| given.io_error(error))?;
        let metadata = fs::metadata(&real).map_err(|error| given.io_error(error))?;
        if metadata.is_dir() {
            let example = path.join("state.db");
            return Err(StoreError::Invalid(format!(
                "{given} is a folder, and a SQLite store is a file: name one, such as {example:?}"
            )));
        }
        // SQLite takes a file of one byte for an empty one, and would write over it.
        if !metadata.is_file() || metadata.len() == 1 {
            return Err(given.not_a_store("it is not a SQLite database"));
        }
        Ok(Self(real))
    }

    pub(crate) fn database(&self) -> &Path {
        &self.0
    }

    pub(crate) fn locks(&self) -> PathBuf {
        self.beside("-locks")
    }

    /// The database's path with `suffix` added.
    pub(crate) fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.0.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// The length of the file [`beside`](Self::beside) the database, or zero if there is none.
    pub(crate) fn size_bytes(&self, suffix: &str) -> Result<u64> {
        match fs::metadata(self.beside(suffix)) {
            Ok(metadata) => Ok(metadata.len()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            Err(error) => Err(self.io_error(error)),
        }
    }

    pub(crate) fn not_a_store(&self, reason: &str) -> StoreError {
        StoreError::Invalid(format!(
            "{self} is not an abide store ({reason}): choose another path, or move the file away"
        ))
    }

    pub(crate) fn damaged(&self, problem: impl fmt::Display) -> StoreError {
        StoreError::corrupt(self, format!("{problem}: run `abide store repair`, or restore a copy"))
    }

    pub(crate) fn unavailable(
        &self,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> StoreError {
        StoreError::unavailable(format!("cannot use the store {self}"), cause)
    }

    pub(crate) fn io_error(&self, error: io::Error) -> StoreError {
        match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => self.read_only(error),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => self.full(error),
            ErrorKind::NotADirectory | ErrorKind::InvalidInput | ErrorKind::InvalidFilename => {
                StoreError::Invalid(format!("{self} cannot be a store ({error}): check the path"))
            }
            _ => self.unavailable(error),
        }
    }

    pub(crate) fn sql_error(&self, error: rusqlite::Error) -> StoreError {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error,
        };
        let unreadable = matches!(
            error,
            FromSqlConversionFailure(..)
                | IntegralValueOutOfRange(..)
                | InvalidColumnType(..)
                | Utf8Error(..)
        );
        match error.sqlite_error_code() {
            // Commits are checked before they are written and our SQL is fixed, so a broken
            // constraint or a plain error ("no such index") means that the file was changed.
            Some(
                ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation
                | ErrorCode::Unknown,
            ) => self.damaged(error),
            None if unreadable => self.damaged(format!("a value cannot be read ({error})")),
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => self.read_only(error),
            Some(ErrorCode::DiskFull) => self.full(error),
            Some(ErrorCode::DatabaseBusy) => self.unavailable(format!(
                "another process has been writing to it for {} s: let it go on, or end it",
                PATIENCE.as_secs()
            )),
            Some(ErrorCode::CannotOpen) => StoreError::unavailable(
                format!("cannot open the store {self} (check its and its folder's permissions)"),
                error,
            ),
            Some(ErrorCode::SystemIoFailure) => StoreError::unavailable(
                format!("cannot use the store {self} (check the disk and its free space)"),
                error,
            ),
            _ => self.unavailable(error),
        }
    }

    fn read_only(&self, cause: impl fmt::Display) -> StoreError {
        StoreError::Invalid(format!(
            "cannot write the store {self} ({cause}): make it and its folder writable, or choose \
             another path"
        ))
    }

    fn full(&self, cause: impl std::error::Error + Send + Sync + 'static) -> StoreError {
        StoreError::unavailable(format!("free some disk space for the store {self}"), cause)
    }
}

/// Quoted, so that no path can break a message's line.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

fn find_or_create(path: &Path) -> io::Result<PathBuf> {
    // Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's
    // included. So only SQLite opens a file that exists, and not until its creator has closed it.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);

    let mut path = std::path::absolute(path)?;
    loop {
        match fs::canonicalize(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return found,
        }
        let folder = path.parent().unwrap_or(&path);
        // A link to a file that is yet to be made. A ring of links has failed above.
        if let Ok(target) = fs::read_link(&path) {
            path = folder.join(target);
            continue;
        }
        create_folder(folder)?;
        return match create_file(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => fs::canonicalize(&path),
        };
    }
}

/// Creates an empty file that only its owner can read. SQLite gives its own files the same mode.
pub(crate) fn create_file(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map(drop)
}

/// Creates a folder and its missing ancestors, private and synced.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    if cfg!(unix) {
        for parent in path.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
    }
    Ok(())
}
