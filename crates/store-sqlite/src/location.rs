//! The paths of the store's files, and errors that mention them.

use std::{
    fmt,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock, PoisonError},
};

use abide_store_api::{Result, StoreError};
use rusqlite::ErrorCode;

use crate::{db::BUSY_TIMEOUT, recovery::OpenFiles};

/// The canonical path of a database file. Because symbolic links are resolved, every process finds
/// the same lock files.
#[derive(Debug)]
pub(crate) struct Location {
    path: PathBuf,
    /// The files that the first connection opened.
    pub(crate) opened: OnceLock<OpenFiles>,
}

impl Location {
    fn new(path: PathBuf) -> Self {
        Self { path, opened: OnceLock::new() }
    }

    /// Finds the file at `path`, or creates it as an empty file along with any missing folders.
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        let given = Self::new(path.to_owned());
        let real = find_or_create(path).map_err(|error| given.io_error(error))?;
        let metadata = fs::metadata(&real).map_err(|error| given.io_error(error))?;
        if metadata.is_dir() {
            let example = path.join("state.db");
            return Err(StoreError::Invalid(format!(
                "{given} is a folder, but a SQLite store is a file: pass a path like {example:?}"
            )));
        }
        // SQLite treats a one-byte file as empty, and would overwrite it.
        if !metadata.is_file() || metadata.len() == 1 {
            return Err(given.not_a_store("it is not a SQLite database"));
        }
        Ok(Self::new(real))
    }

    pub(crate) fn database(&self) -> &Path {
        &self.path
    }

    pub(crate) fn locks(&self) -> PathBuf {
        self.beside("-locks")
    }

    /// Returns the database's path with `suffix` appended.
    pub(crate) fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// Returns the length of the file at [`beside(suffix)`](Self::beside), or zero if it is
    /// missing.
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
            // Commits are checked before they are written, and our SQL is static. A constraint
            // violation or a generic error ("no such index") therefore means that something else
            // modified the file.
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
                "another process has held its write lock for {} s: wait for it, or stop it",
                BUSY_TIMEOUT.as_secs()
            )),
            Some(ErrorCode::CannotOpen) => StoreError::unavailable(
                format!("cannot open the store {self} (check file and folder permissions)"),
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

/// The path is quoted and escaped, so that a message always stays on one line.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.path)
    }
}

fn find_or_create(path: &Path) -> io::Result<PathBuf> {
    // Closing any descriptor of a file drops all of the process's POSIX locks on that file,
    // including SQLite's. So this code never opens an existing file, and the mutex keeps SQLite
    // from opening a new file before its creator has closed it.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);

    let mut path = std::path::absolute(path)?;
    loop {
        match fs::canonicalize(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return found,
        }
        let folder = path.parent().unwrap_or(&path);
        // Follow a symbolic link to a file that does not exist yet. A cycle of links has already
        // failed in `canonicalize`.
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

/// Creates a folder and its missing ancestors, accessible only to the owner, and syncs them.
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
