//! File operations that survive a crash, and a way to tell that a file has changed.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use abide_store_api::{CommitId, Result, StoreError};
use serde::{Deserialize, Serialize};

/// Ends the name of whatever is not in place yet, or on its way out. Git is told to ignore it.
pub(crate) const TEMP_SUFFIX: &str = ".tmp";

/// Turns an I/O error into one that names the file.
pub(crate) trait IoContext<T>: Sized {
    fn doing(self, verb: &str, path: &Path) -> Result<T>;

    /// As [`doing`](Self::doing), but it is no error that the file is not there.
    fn if_present(self, verb: &str, path: &Path) -> Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|e| StoreError::unavailable(format!("cannot {verb} {}", path.display()), e))
    }

    fn if_present(self, verb: &str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(None)
            }
            other => other.map(Some).doing(verb, path),
        }
    }
}

/// The error for a file that another program swapped while it was in use.
pub(crate) fn moved<T>(path: &Path) -> Result<T> {
    Err(io::Error::new(ErrorKind::NotFound, "another program is changing it")).doing("use", path)
}

/// The kind of I/O error beneath `error`, if that is what it is.
pub(crate) fn io_kind(error: &StoreError) -> Option<ErrorKind> {
    let StoreError::Unavailable { cause, .. } = error else { return None };
    cause.downcast_ref::<io::Error>().map(io::Error::kind)
}

/// What changes whenever a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileStamp {
    /// Inode and time of birth: a file system hands a freed inode straight to the next file.
    identity: (u64, u64),
    changed_ns: u64,
    pub(crate) size_bytes: u64,
}

impl FileStamp {
    pub(crate) fn of(path: &Path) -> Result<Option<Self>> {
        Ok(fs::metadata(path).if_present("inspect", path)?.map(|metadata| Self::from(&metadata)))
    }

    pub(crate) fn of_open(file: &File, path: &Path) -> Result<Self> {
        Ok(Self::from(&file.metadata().doing("inspect", path)?))
    }

    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl From<&Metadata> for FileStamp {
    fn from(metadata: &Metadata) -> Self {
        let nanos = |time: io::Result<SystemTime>| {
            let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            since.map_or(0, |since| since.as_nanos() as u64)
        };
        // Unlike the time of modification, the inode's own cannot be set back.
        #[cfg(unix)]
        let (inode, changed_ns) = {
            use std::os::unix::fs::MetadataExt;
            let whole_ns = metadata.ctime().wrapping_mul(1_000_000_000);
            (metadata.ino(), whole_ns.wrapping_add(metadata.ctime_nsec()) as u64)
        };
        #[cfg(not(unix))]
        let (inode, changed_ns) = (0, nanos(metadata.modified()));
        let identity = (inode, nanos(metadata.created()));
        Self { identity, changed_ns, size_bytes: metadata.len() }
    }
}

/// Makes the names in `dir` durable.
pub(crate) fn sync_dir(dir: &Path) -> Result<()> {
    if cfg!(unix) {
        File::open(dir).and_then(|dir| dir.sync_all()).doing("sync", dir)?;
    }
    Ok(())
}

/// Makes the name of `path` durable, or its absence.
pub(crate) fn sync_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), sync_dir)
}

/// Creates `dir` and its missing ancestors, durably.
pub(crate) fn ensure_dir(dir: &Path) -> Result<()> {
    let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.is_dir()).collect();
    fs::create_dir_all(dir).doing("create", dir)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// A fresh name beside `path`.
pub(crate) fn temp_beside(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{}{TEMP_SUFFIX}", CommitId::random()));
    name.into()
}

/// Gives `path` this content all at once. The content is synced, and its folder is not.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let temp = temp_beside(path);
    let written = File::create_new(&temp).and_then(|mut file| {
        file.write_all(content)?;
        file.sync_data()?;
        fs::rename(&temp, path)
    });
    if written.is_err() {
        fs::remove_file(&temp).ok();
    }
    written.doing("write", path)
}

/// Reads a file, if there is one.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    fs::read(path).if_present("read", path)
}

/// Removes a file, if there is one.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    fs::remove_file(path).if_present("remove", path).map(drop)
}

/// Removes a folder all at once, if there is one, and says whether there was.
pub(crate) fn remove_dir(dir: &Path) -> Result<bool> {
    let temp = temp_beside(dir);
    let found = fs::rename(dir, &temp).if_present("remove", dir)?.is_some();
    if found {
        fs::remove_dir_all(&temp).if_present("remove", &temp)?;
    }
    Ok(found)
}

/// The names in `dir`, sorted. A missing folder has none.
pub(crate) fn names(dir: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir).if_present("list", dir)?.into_iter().flatten() {
        names.extend(entry.doing("list", dir)?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}
