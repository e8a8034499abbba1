//! Prevents unsandboxed git commands from following symbolic links that a sandboxed process
//! created.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Error, Repo, Result, at};

/// The format version of the [`Baseline`].
const VERSION: u64 = 1;
/// The path of the [`Baseline`] in git's common directory. If the file does not exist, no sandbox
/// has had write access to that directory.
const BASELINE: &str = "abide/sandboxed";
/// The folders in the common directory that git accesses and that a sandbox can write to.
const FOLDERS: [&str; 7] = ["lfs", "logs", "objects", "refs", "reftable", "rr-cache", "worktrees"];

/// Maps the path of each link in git's directory to its target.
type Links = BTreeMap<String, String>;

/// The links that existed before the first sandbox ran, and which therefore belong to the user.
#[derive(Serialize, Deserialize)]
struct Baseline {
    version: u64,
    links: Links,
}

/// Records the user's own links, unless a sandbox has already had write access to `common_dir`.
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

impl Repo {
    /// Checks that no sandbox has left a symbolic link in git's directory. This function blocks.
    ///
    /// Call this before a git command that needs the user's network and credentials, and so cannot
    /// run in a sandbox. The check cannot detect a link that a running process creates afterwards.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Link`] for the first such link, or [`Error::Io`] if the directory cannot be
    /// read.
    pub fn refuse_links(&self) -> Result<()> {
        let common_dir = &self.common_dir;
        let baseline = common_dir.join(BASELINE);
        if !baseline.exists() {
            return Ok(());
        }
        // If the baseline cannot be read, no link is trusted.
        let own =
            fs::read(&baseline).ok().and_then(|it| serde_json::from_slice::<Baseline>(&it).ok());
        let own = own.filter(|it| it.version == VERSION).map(|it| it.links).unwrap_or_default();
        let mut found = links(common_dir).map_err(at(common_dir))?.into_iter();
        match found.find(|(path, target)| own.get(path) != Some(target)) {
            Some((path, _)) => Err(Error::Link { link: common_dir.join(path), baseline }),
            None => Ok(()),
        }
    }
}

fn links(common_dir: &Path) -> io::Result<Links> {
    let (mut links, mut folders) = (Links::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let entries = match fs::read_dir(common_dir.join(&folder)) {
            // Git may remove a folder during this scan.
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
