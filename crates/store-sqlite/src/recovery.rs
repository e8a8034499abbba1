//! Detects that an open store's files were deleted, moved or replaced, and saves their contents.
//!
//! SQLite keeps using the files that it opened, even when no path leads to them. A commit to such a
//! file would be lost when the process exits, so a commit is acknowledged only if the files are
//! still in place after it has been synced. The open files therefore contain every acknowledged
//! commit of every process, and a copy of them is a complete store.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use abide_store_api::{
    Result, StoreError,
    backend::{Presence, PresenceId},
};

use crate::{
    db::Db,
    location::{Location, create_folder},
    maintenance::back_up,
};

/// The suffixes of the write-ahead log and its index.
const SIDECARS: [&str; 2] = ["-wal", "-shm"];

/// The file in the locks folder that is locked during a recovery. It contains the ids of the
/// database that was last saved and of the one that took its place.
const RECOVERY: &str = "recovery";

/// The word in the name of a saved copy.
const SAVED: &str = "recovered";

/// How long other handles have, after a recovery, to create their lock files again.
const OWNER_GRACE: Duration = Duration::from_secs(5);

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

    /// Returns whether no file is at the database's path.
    pub(crate) fn is_vacant(&self) -> bool {
        matches!(file_id(self.database()), Ok(None))
    }

    /// Returns whether the handle `id` may be alive although its lock file is not locked, because
    /// the file was lost with the database.
    pub(crate) fn may_have_lost_lock(&self, id: PresenceId) -> bool {
        let locks = self.locks();
        let recovered_at = fs::metadata(locks.join(RECOVERY)).and_then(|note| note.modified());
        let is_recent = recovered_at.is_ok_and(|at| at.elapsed().is_ok_and(|it| it < OWNER_GRACE));
        (is_recent || self.verify().is_err()) && !locks.join(id.to_string()).exists()
    }

    /// Fails if a recovery left a copy next to the database. The database may then lack commits,
    /// and using it would repeat their work.
    pub(crate) fn check_no_saved_copy(&self) -> Result<()> {
        if self.saved_copy().is_none() {
            return Ok(());
        }
        // A recovery that is in progress may be about to rename the copy.
        let _lock = File::open(self.locks().join(RECOVERY)).inspect(|it| _ = it.lock_shared());
        let Some(copy) = self.saved_copy() else { return Ok(()) };
        Err(StoreError::Invalid(format!(
            "the store {self} was deleted or replaced while in use, and using it could repeat \
             work. Its earlier contents are in {copy:?}. To continue from them, stop abide, delete \
             the store's -wal and -shm files, and rename that file to the store's name. To use the \
             store as it is, move that file to another folder"
        )))
    }

    fn saved_copy(&self) -> Option<PathBuf> {
        let prefix = self.beside(&format!(".{SAVED}-"));
        let prefix = prefix.file_name()?.as_encoded_bytes();
        let mut entries = fs::read_dir(self.database().parent()?).ok()?.flatten();
        let copy = entries.find(|entry| {
            let name = entry.file_name();
            let time = name.as_encoded_bytes().strip_prefix(prefix);
            time.is_some_and(|time| time.iter().all(u8::is_ascii_digit))
        });
        copy.map(|entry| entry.path())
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
        // Another handle had the same files open, and has saved them.
        return Ok(());
    }

    let copy = back_up(db, SAVED)?;
    let found = location.files()?;
    let is_replaced = found.database.is_some() && found.database != opened.database;
    // The old log would corrupt any other database file that it was paired with.
    for ((suffix, ours), found) in SIDECARS.iter().zip(opened.sidecars).zip(found.sidecars) {
        if found.is_some() && (found == ours || !is_replaced) {
            fs::remove_file(location.beside(suffix))?;
        }
    }
    if !is_replaced {
        fs::rename(&copy, location.database())?;
        tracing::warn!(
            "the store {location} was deleted or moved while in use, and has been restored"
        );
    }
    fs::write(&note_path, note(location.files()?))?;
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
