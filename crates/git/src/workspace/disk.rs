//! Reads a checkout's files without following any symbolic link.
//!
//! This code runs outside the sandbox, while tools inside it can replace any folder with a link. So
//! each component of a path is opened relative to the one before, and none may be a link.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use crate::names::{Entry, RepoPath};

const READ: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// The top folder of a checkout.
pub(crate) struct Disk(OwnedFd);

/// What a path contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    /// Nothing that git can store.
    Nothing,
    Folder,
    /// A regular file or a symbolic link.
    File(Stat),
}

/// The metadata of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) stamp: Stamp,
    /// When the inode last changed, as the time since 1970. Unlike `modified`, no tool can set it.
    pub(crate) changed: Duration,
    pub(crate) has_other_names: bool,
}

/// The metadata that changes when a file is edited or replaced, but not when it is renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// The mode that git gives the file.
    pub(crate) mode: u32,
    pub(crate) bytes: u64,
    pub(crate) inode: u64,
    modified: (i64, i64),
}

/// Returns the present time, in the terms of [`Stat::changed`].
pub(crate) fn now() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Stamp {
    /// Returns whether the file was last modified at or after `time`, which counts from 1970.
    pub(crate) fn was_modified_since(&self, time: Duration) -> bool {
        self.modified >= (time.as_secs().cast_signed(), time.subsec_nanos().into())
    }
}

impl Found {
    pub(crate) fn file(self) -> Option<Stat> {
        if let Self::File(stat) = self { Some(stat) } else { None }
    }
}

impl Disk {
    pub(super) fn open(top: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(top, READ | OFlags::DIRECTORY, Mode::empty())?))
    }

    /// Returns what is at `path`. As for git, there is nothing beyond a link.
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub(crate) fn find(&self, path: &RepoPath) -> io::Result<Found> {
        let stat = |folder: BorrowedFd<'_>, name: &[u8]| {
            Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
        };
        let Some(stat) = self.in_parent(path, stat)? else { return Ok(Found::Nothing) };
        let mode = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile if stat.st_mode & 0o100 != 0 => Entry::EXECUTABLE,
            FileType::RegularFile => Entry::REGULAR,
            FileType::Symlink => Entry::LINK,
            FileType::Directory => return Ok(Found::Folder),
            _ => return Ok(Found::Nothing),
        };
        let modified = (stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        Ok(Found::File(Stat {
            stamp: Stamp { mode, bytes: stat.st_size as u64, inode: stat.st_ino as u64, modified },
            changed: Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32),
            has_other_names: stat.st_nlink > 1,
        }))
    }

    /// Returns whether a file or a folder is known to be at `path`.
    pub(crate) fn exists(&self, path: &RepoPath) -> bool {
        self.find(path).is_ok_and(|found| found != Found::Nothing)
    }

    /// Returns the content of a file or the target of a link, or `None` if there is neither.
    ///
    /// Fails if the file is longer than `max_bytes`.
    pub(crate) fn read(&self, path: &RepoPath, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        self.in_parent(path, |folder, name| {
            if let Ok(target) = rustix::fs::readlinkat(folder, name, Vec::new()) {
                return Ok(target.into_bytes());
            }
            let (file, bytes) = open_regular(folder, name)?;
            let mut content = Vec::with_capacity(bytes.min(max_bytes) as usize + 1);
            file.take(max_bytes + 1).read_to_end(&mut content)?;
            match content.len() as u64 > max_bytes {
                true => Err(io::ErrorKind::FileTooLarge.into()),
                false => Ok(content),
            }
        })
    }

    /// Calls `act` with the folder that contains `path` and the last component of `path`.
    fn in_parent<T>(
        &self,
        path: &RepoPath,
        act: impl FnOnce(BorrowedFd<'_>, &[u8]) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let open_and_act = || {
            let mut names = path.0.split(|&byte| byte == b'/');
            let (last, mut folder) = (names.next_back().unwrap_or_default(), None);
            for name in names {
                let (parent, flags) =
                    (folder.as_ref().unwrap_or(&self.0), READ | OFlags::DIRECTORY);
                folder = Some(rustix::fs::openat(parent, name, flags, Mode::empty())?);
            }
            act(folder.as_ref().unwrap_or(&self.0).as_fd(), last)
        };
        match open_and_act() {
            Err(error) if is_absent(&error) => Ok(None),
            result => result.map(Some),
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || matches!(Errno::from_io_error(error), Some(Errno::NOTDIR | Errno::LOOP))
}

/// Opens the regular file at `path`. A link, a pipe or anything else counts as not found.
pub(crate) fn open_plain(path: &Path) -> io::Result<File> {
    open_regular(CWD, path).map(|(file, _)| file)
}

/// Returns the file and its length.
fn open_regular(folder: BorrowedFd<'_>, name: impl rustix::path::Arg) -> io::Result<(File, u64)> {
    let file = match rustix::fs::openat(folder, name, READ, Mode::empty()) {
        Err(Errno::LOOP) => return Err(io::ErrorKind::NotFound.into()),
        opened => File::from(opened?),
    };
    match file.metadata()? {
        found if found.is_file() => Ok((file, found.len())),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
