//! Ends the leases of processes that died on this machine, without waiting for them to expire.
//!
//! A store handle locks a file for as long as it lives, and adds that file's mark to the holder of
//! each lease. Only a file that exists and is unlocked proves that its handle is dead. A frozen
//! process keeps its lock, and a missing file proves nothing. The mark is derived from the file's
//! identity, so a copy of the file, such as one in a container image, matches no lease.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use abide_store_api::{Claim, Fence, Result};
use sha2::{Digest, Sha256};
use tokio::{task::spawn_blocking, time::Instant};

use crate::{database::Database, lease};

/// The minimum interval between two searches for dead handles.
const SEARCH_INTERVAL: Duration = Duration::from_millis(200);
const MARK_PREFIX: &str = " (handle ";
const DIGEST_BYTES: usize = 8;

/// This store handle, and this user's other handles of the same store on this machine.
///
/// No lock is held while waiting, because a caller may stop polling a `watch`.
#[derive(Debug)]
pub(crate) struct Handles {
    database: Arc<Database>,
    /// Created on first use. It is `None` if that failed, and leases then only expire.
    own: Arc<OnceLock<Option<LockFile>>>,
    /// The fences of the leases that may have this handle's mark.
    fences: Mutex<HashSet<Fence>>,
    next_search: Mutex<Instant>,
}

impl Handles {
    pub(crate) fn new(database: Arc<Database>) -> Self {
        let (own, fences) = Default::default();
        Self { database, own, fences, next_search: Mutex::new(Instant::now()) }
    }

    /// Returns the holder of `claim`, with this handle's mark.
    pub(crate) async fn mark(&self, claim: &Claim) -> String {
        let mark = self.own().await.map_or("", |own| &own.mark);
        locked(&self.fences).insert(claim.fence);
        format!("{}{mark}", claim.holder)
    }

    /// Records that no lease has `fence`.
    pub(crate) fn forget(&self, fence: Fence) {
        locked(&self.fences).remove(&fence);
    }

    /// Releases the leases of every handle that has been dropped, or whose process has died.
    pub(crate) async fn release_dead(&self) -> Result<()> {
        let Some(own) = self.own().await else { return Ok(()) };
        if Instant::now() < *locked(&self.next_search) {
            return Ok(());
        }
        *locked(&self.next_search) = Instant::now() + SEARCH_INTERVAL;
        let folder = own.folder.clone();
        let dead = spawn_blocking(move || find_dead(&folder)).await.unwrap_or_default();
        if !dead.is_empty() {
            let marks = dead.iter().map(|(_, mark)| mark.as_str()).collect();
            lease::release_marked(&self.database, marks).await?;
            let remove = move || dead.iter().for_each(|(path, _)| _ = fs::remove_file(path));
            spawn_blocking(remove).await.ok();
        }
        Ok(())
    }

    async fn own(&self) -> Option<&LockFile> {
        if self.own.get().is_none() {
            let (own, place) = (self.own.clone(), self.database.place.clone());
            let create = move || {
                let created = LockFile::create(&place);
                created.inspect_err(|error| tracing::debug!("cannot lock a file: {error}")).ok()
            };
            spawn_blocking(move || _ = own.get_or_init(create)).await.ok();
        }
        self.own.get()?.as_ref()
    }
}

impl Drop for Handles {
    /// Deletes the file, unless the next owner needs it to release a lease.
    fn drop(&mut self) {
        if let Some(Some(own)) = self.own.get()
            && locked(&self.fences).is_empty()
        {
            fs::remove_file(&own.path).ok();
        }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns a stored holder without its mark.
pub(crate) fn unmarked(mut holder: String) -> String {
    if let Some((name, rest)) = holder.rsplit_once(MARK_PREFIX)
        && rest.strip_suffix(')').is_some_and(|digest| digest.len() == 2 * DIGEST_BYTES)
    {
        holder.truncate(name.len());
    }
    holder
}

#[derive(Debug)]
struct LockFile {
    folder: PathBuf,
    path: PathBuf,
    mark: String,
    _lock: File,
}

impl LockFile {
    fn create(place: &str) -> io::Result<Self> {
        let folder = private_folder()?.join(digest(place));
        fs::create_dir_all(&folder)?;
        // Lock the file before giving it its final name, so that it never looks dead.
        let path = folder.join(Fence::random().to_string());
        let unnamed = path.with_extension("new");
        let lock = File::create_new(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, &path)?;
        Ok(Self { mark: mark(&path, &lock)?, folder, path, _lock: lock })
    }
}

/// Returns the paths and marks of the unlocked files in `folder`.
fn find_dead(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let dead = paths.filter(|path| path.extension().is_none()).filter_map(|path| {
        let file = File::open(&path).ok()?;
        file.try_lock_shared().ok()?;
        let mark = mark(&path, &file).ok()?;
        Some((path, mark))
    });
    dead.collect()
}

/// Returns the mark of a lock file. The boot id tells apart machines that share a folder.
#[cfg(unix)]
fn mark(path: &Path, file: &File) -> io::Result<String> {
    use std::os::unix::fs::MetadataExt;

    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let metadata = file.metadata()?;
    let identity = format!("{boot} {} {} {}", metadata.dev(), metadata.ino(), path.display());
    Ok(format!("{MARK_PREFIX}{})", digest(&identity)))
}

/// Returns a folder that belongs to this user. `TMPDIR` is ignored, because it may have another
/// value for the next owner.
#[cfg(unix)]
fn private_folder() -> io::Result<PathBuf> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    let user = rustix::process::geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/abide-{user}-postgres"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let metadata = fs::symlink_metadata(&folder)?;
    let is_own = metadata.is_dir() && metadata.uid() == user;
    is_own.then_some(folder).ok_or(io::ErrorKind::PermissionDenied.into())
}

#[cfg(not(unix))]
fn mark(_: &Path, _: &File) -> io::Result<String> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(unix))]
fn private_folder() -> io::Result<PathBuf> {
    Err(io::ErrorKind::Unsupported.into())
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..DIGEST_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unlocked_original_of_a_lock_file_has_its_mark() {
        let own = LockFile::create(&Fence::random().to_string()).unwrap();
        let dead_marks = || find_dead(&own.folder).into_iter().map(|it| it.1).collect::<Vec<_>>();
        assert_eq!(unmarked(format!("a (handle b){}", own.mark)), "a (handle b)");
        assert!(dead_marks().is_empty());

        let original = own.path.with_extension("moved");
        fs::rename(&own.path, &original).unwrap();
        fs::copy(&original, &own.path).unwrap();
        assert!(matches!(&dead_marks()[..], [copy] if *copy != own.mark));

        fs::rename(original, &own.path).unwrap();
        own._lock.unlock().unwrap();
        assert_eq!(dead_marks(), [own.mark.as_str()]);
        fs::remove_dir_all(&own.folder).unwrap();
    }
}
