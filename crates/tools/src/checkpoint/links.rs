//! Keeps what runs outside a sandbox from following the links that a process left in one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{
    error::{At, Error, Result},
    manifest::VERSION,
    repo::Repo,
};
use crate::unblock;

/// In git's common directory, the [`Baseline`]. Without it, no sandbox has been able to write there.
const BASELINE: &str = "abide/sandboxed";
/// The folders there that git looks into, and that a sandbox can write.
const FOLDERS: [&str; 7] = ["lfs", "logs", "objects", "refs", "reftable", "rr-cache", "worktrees"];

/// Targets by path in git's directory.
type Links = BTreeMap<String, String>;

/// The links that were there before the first sandbox, and so are the user's own.
#[derive(Serialize, Deserialize)]
struct Baseline {
    version: u64,
    links: Links,
}

/// Notes the user's own links, unless a sandbox has been able to write `common_dir` already.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there is no sandbox"))]
pub(crate) fn note_own_links(common_dir: &Path) -> io::Result<()> {
    let path = common_dir.join(BASELINE);
    if path.exists() {
        return Ok(());
    }
    let file = NamedTempFile::new_in(path.with_file_name(""))?;
    serde_json::to_writer(&file, &Baseline { version: VERSION, links: links(common_dir)? })?;
    file.as_file().sync_data()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// Fails if a sandbox may have left a symbolic link in the git directory of `folder`.
///
/// It is for git that needs the user's network and credentials, and so cannot run in a sandbox. It
/// cannot know of a link that a running process makes afterwards.
pub async fn refuse_links(folder: &Path) -> Result<()> {
    let folder = folder.to_owned();
    unblock(move || refuse(&Repo::find_store(&folder)?)).await
}

pub(super) fn refuse(Repo { common_dir, .. }: &Repo) -> Result<()> {
    let baseline = common_dir.join(BASELINE);
    if !baseline.exists() {
        return Ok(());
    }
    // One that cannot be read vouches for no link.
    let own = fs::read(&baseline).ok().and_then(|it| serde_json::from_slice::<Baseline>(&it).ok());
    let own = own.filter(|it| it.version == VERSION).map(|it| it.links).unwrap_or_default();
    let mut found = links(common_dir).at(common_dir)?.into_iter();
    match found.find(|(path, target)| own.get(path) != Some(target)) {
        Some((path, _)) => Err(Error::Link { link: common_dir.join(path), baseline }),
        None => Ok(()),
    }
}

fn links(common_dir: &Path) -> io::Result<Links> {
    let (mut links, mut folders) = (Links::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let entries = match fs::read_dir(common_dir.join(&folder)) {
            // Git removes folders as it goes.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if kind.is_symlink() {
                let target = fs::read_link(entry.path())?;
                links.insert(path.to_string_lossy().into(), target.to_string_lossy().into());
            } else if kind.is_dir() && FOLDERS.iter().any(|name| path.starts_with(name)) {
                folders.push(path);
            }
        }
    }
    Ok(links)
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
