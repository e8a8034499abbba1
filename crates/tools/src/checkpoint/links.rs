//! Keeps what runs outside a sandbox from following the links that a process left in one.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::{
    error::{At, Error, Result},
    repo::Repo,
};
use crate::unblock;

/// In git's common directory, the file that says that a sandbox has been able to write it.
pub(crate) const SANDBOXED: &str = "abide/sandboxed";
/// What a sandbox cannot write there, or our git never reads.
const PASSED_OVER: [&str; 5] = ["abide", "config", "hooks", "info", "modules"];

/// Fails if a sandbox may have left a symbolic link in the git directory of `folder`.
///
/// It is for git that needs the user's network and credentials, and so cannot run in a sandbox. It
/// cannot know of a link that a running process makes afterwards.
pub async fn refuse_links(folder: &Path) -> Result<()> {
    let folder = folder.to_owned();
    unblock(move || refuse(&Repo::find_store(&folder)?)).await
}

pub(super) fn refuse(repo: &Repo) -> Result<()> {
    if !repo.common_dir.join(SANDBOXED).exists() {
        return Ok(());
    }
    let mut folders = vec![repo.common_dir.clone()];
    while let Some(folder) = folders.pop() {
        let passed_over = if folder == repo.common_dir { &PASSED_OVER[..] } else { &[] };
        match first_link(&folder, passed_over, &mut folders) {
            Ok(Some(link)) => return Err(Error::Link(link)),
            // Git removes folders as it goes.
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).at(folder),
            _ => {}
        }
    }
    Ok(())
}

/// Looks in `folder` alone, and adds the folders in it to `below`.
fn first_link(
    folder: &Path,
    passed_over: &[&str],
    below: &mut Vec<PathBuf>,
) -> io::Result<Option<PathBuf>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            _ if passed_over.iter().any(|name| entry.file_name() == *name) => {}
            kind if kind.is_symlink() => return Ok(Some(entry.path())),
            kind if kind.is_dir() => below.push(entry.path()),
            _ => {}
        }
    }
    Ok(None)
}

/// Opens the regular file at `path`. A link, a pipe or anything else counts as not found.
pub(super) fn open_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(path, flags, Mode::empty()).map(File::from) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) | Err(rustix::io::Errno::LOOP) => Err(io::ErrorKind::NotFound.into()),
        Err(error) => Err(error.into()),
    }
}
