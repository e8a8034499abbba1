//! Detects that an open store's files were deleted, moved or replaced, and saves their contents.
//!
//! SQLite keeps using the files that it opened, even when no path leads to them. A commit to such a
//! file would be lost when the process exits, so a commit is acknowledged only if the files are
//! still in place after it has been synced. The open files therefore contain every acknowledged
//! commit of every process, and a copy of them is a complete store.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
};

use abide_store_api::{Result, StoreError, backend::Presence};

use crate::{
    db::Db,
    location::{Location, create_folder},
    maintenance::back_up,
};

/// The suffixes of the write-ahead log and its index.
const SIDECARS: [&str; 2] = ["-wal", "-shm"];

/// The file in the locks folder that is locked during a recovery. It contains the ids of the
/// database that was last restored and of its copy.
const RECOVERY: &str = "recovery";

/// A file's device and inode numbers, which are not reused while the file is open.
type FileId = (u64, u64);

/// The files at a store's paths at one moment. A missing file is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OpenFiles {
    database: Option<FileId>,
    sidecars: [Option<FileId>; 2],
}

/// The cause of the error for a request that reached files that are not in place.
#[derive(Debug, thiserror::Error)]
#[error("its files were deleted, moved or replaced while it was in use")]
struct Displaced;

/// Returns whether `result` is the error of [`Location::verify`].
pub(crate) fn is_displaced<T>(result: &Result<T>) -> bool {
    matches!(result, Err(StoreError::Unavailable { cause, .. }) if cause.is::<Displaced>())
}

impl Location {
    /// Records the files that `db` has open, for [`verify`](Self::verify) to compare with.
    pub(crate) fn pin(&self, db: &Db) -> Result<()> {
        // SQLite opens the write-ahead log at the first read.
        db.value::<i64>("PRAGMA schema_version", [])?;
        self.opened.set(self.files().map_err(|error| self.io_error(error))?).ok();
        Ok(())
    }

    /// Fails unless the store's paths still lead to the files that are open.
    pub(crate) fn verify(&self) -> Result<()> {
        let now = self.files().map_err(|error| self.unavailable(error))?;
        match self.opened.get() {
            Some(opened) if *opened != now => Err(self.unavailable(Displaced)),
            _ => Ok(()),
        }
    }

    fn files(&self) -> io::Result<OpenFiles> {
        let [log, index] = SIDECARS.map(|suffix| file_id(&self.beside(suffix)));
        Ok(OpenFiles { database: file_id(self.database())?, sidecars: [log?, index?] })
    }
}

/// Saves the contents of the displaced files that `db` has open.
///
/// The copy is put at the store's path, unless another database is there. That database is never
/// overwritten, and the copy is saved next to it instead.
pub(crate) fn recover(db: &Db, presence: &mut Presence) -> Result<()> {
    let location = &*db.location;
    save(db, presence).map_err(|cause| {
        let context = format!(
            "the store {location} was deleted, moved or replaced while in use, and its contents \
             cannot be saved"
        );
        StoreError::unavailable(context, cause)
    })
}

fn save(db: &Db, presence: &mut Presence) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let location = &*db.location;
    let opened = *location.opened.get().expect("only a pinned location can be displaced");
    create_folder(&location.locks())?;
    // The handle must appear alive before other processes can read its leases again.
    presence.restore()?;

    let note_path = location.locks().join(RECOVERY);
    let lock = File::options().append(true).create(true).open(&note_path)?;
    lock.lock()?;
    let note = |now: OpenFiles| format!("{:?} {:?}", opened.database, now.database);
    if fs::read(&note_path)? == note(location.files()?).as_bytes() {
        // Another handle had the same files open, and has restored them.
        return Ok(());
    }

    let copy = back_up(db, "recovered")?;
    let found = location.files()?;
    let is_replaced = found.database.is_some() && found.database != opened.database;
    // The old log would corrupt any other database file that it was paired with.
    for ((suffix, ours), found) in SIDECARS.iter().zip(opened.sidecars).zip(found.sidecars) {
        if found.is_some() && (found == ours || !is_replaced) {
            fs::remove_file(location.beside(suffix))?;
        }
    }
    if is_replaced {
        tracing::warn!(
            "the store {location} was replaced while in use, and its earlier contents are saved \
             in {copy:?}: bring them back with `abide store copy`, or their work may be repeated"
        );
    } else {
        fs::rename(&copy, location.database())?;
        fs::write(&note_path, note(location.files()?))?;
        tracing::warn!(
            "the store {location} was deleted or moved while in use, and has been restored"
        );
    }
    let folder = copy.parent().filter(|_| cfg!(unix));
    Ok(folder.map_or(Ok(()), |folder| File::open(folder)?.sync_all())?)
}

fn file_id(path: &Path) -> io::Result<Option<FileId>> {
    match fs::metadata(path) {
        #[cfg(unix)]
        Ok(metadata) => {
            use std::os::unix::fs::MetadataExt;
            Ok(Some((metadata.dev(), metadata.ino())))
        }
        // Other systems refuse to delete or replace a file that SQLite has open.
        #[cfg(not(unix))]
        Ok(_) => Ok(Some((0, 0))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
