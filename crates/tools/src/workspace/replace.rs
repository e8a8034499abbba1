//! Replaces a file's contents atomically and durably.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, fchown},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use abide_runner::Secrets;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions};

use super::{FileError, Place, Workspace};

/// The right to change one file, which no other agent in this process has meanwhile.
pub(crate) struct Update<'w> {
    workspace: &'w Workspace,
    file: Place,
    before: Option<Metadata>,
    _turn: MutexGuard<'static, ()>,
}

impl Workspace {
    /// Waits for a turn at changing the file at `path`, which need not exist.
    pub(crate) fn update(&self, path: &str) -> Result<Update<'_>, FileError> {
        if path.ends_with('/') {
            return Err(FileError::Folder);
        }
        let file = self.locate_writable(path)?;
        let turn = take_turn(&self.root.join(&file.0));
        let before = match self.regular_file(&file) {
            Ok(found) if found.permissions().readonly() => return Err(FileError::ReadOnly),
            Ok(found) => Some(found),
            Err(FileError::NotFound) => None,
            Err(error) => return Err(error),
        };
        Ok(Update { workspace: self, file, before, _turn: turn })
    }
}

impl Update<'_> {
    pub(crate) fn is_new(&self) -> bool {
        self.before.is_none()
    }

    /// What the file holds now, secrets included.
    pub(crate) fn bytes(&self) -> Result<Vec<u8>, FileError> {
        self.workspace.bytes(&self.file)
    }

    /// Makes `content` the file's contents. When it returns they are on disk.
    pub(crate) fn commit(self, content: &[u8]) -> Result<(), FileError> {
        self.check_placeholders(&String::from_utf8_lossy(content))?;
        self.workspace.check_cancelled()?;

        let name = self.file.0.file_name().ok_or(FileError::Folder)?;
        let folder =
            make_folder(&self.workspace.dir, self.file.0.parent().unwrap_or(Path::new("")))?;
        let draft = format!(".abide-{:016x}.tmp", fastrand::u64(..));
        let written = write_draft(&folder, &draft, &|file| self.fill(file, content))
            .and_then(|()| folder.rename(&draft, &folder, name));
        if written.is_err() {
            let _ = folder.remove_file(&draft);
        }
        Ok(written.and_then(|()| sync(&folder))?)
    }

    fn fill(&self, mut file: &File, content: &[u8]) -> io::Result<()> {
        if let Some(before) = &self.before {
            // Only root can give a file away, and it is root that would otherwise take it.
            let _ = fchown(file, Some(before.uid()), Some(before.gid()));
            file.set_permissions(PermissionsExt::from_mode(before.mode()))?;
        }
        file.write_all(content)?;
        file.sync_all()
    }

    /// A placeholder may be written only where it is the file's own text, and hides no secret.
    fn check_placeholders(&self, after: &str) -> Result<(), FileError> {
        let mut placeholders: Vec<&str> = Secrets::placeholders(after).collect();
        if placeholders.is_empty() {
            return Ok(());
        }
        placeholders.sort_unstable();
        placeholders.dedup();
        let before = if self.is_new() { Vec::new() } else { self.bytes()? };
        let before = String::from_utf8_lossy(&before);
        let shown = self.workspace.secrets.redact(&before);
        for placeholder in placeholders {
            let [before, shown, after] =
                [&*before, &*shown, after].map(|text| text.matches(placeholder).count());
            if after > before && (before == 0 || shown > before) {
                return Err(FileError::Placeholder(placeholder.to_owned()));
            }
        }
        Ok(())
    }
}

fn take_turn(file: &Path) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
    let mut hasher = DefaultHasher::new();
    file.to_string_lossy().to_lowercase().hash(&mut hasher);
    TURNS[hasher.finish() as usize % TURNS.len()].lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens a folder, durably making whatever part of it is missing.
fn make_folder(root: &Dir, path: &Path) -> io::Result<Dir> {
    path.iter().try_fold(root.try_clone()?, |parent, name| {
        match parent.create_dir(name) {
            Ok(()) => sync(&parent)?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        parent.open_dir(name)
    })
}

fn sync(folder: &Dir) -> io::Result<()> {
    // A `Dir`'s own descriptor may be one that cannot be synced.
    folder.open(".")?.sync_all()
}

type Fill<'f> = &'f dyn Fn(&File) -> io::Result<()>;

fn write_draft(folder: &Dir, name: &str, fill: Fill<'_>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if write_unnamed_draft(folder, name, fill).is_ok() {
        return Ok(());
    }
    fill(&folder.open_with(name, OpenOptions::new().write(true).create_new(true))?.into_std())
}

/// Names the draft only when it is complete, so that a kill while it is written leaves nothing.
#[cfg(target_os = "linux")]
fn write_unnamed_draft(folder: &Dir, name: &str, fill: Fill<'_>) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, OFlags, linkat, openat};

    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, ".", flags, 0o666.into())?);
    fill(&file)?;
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, unnamed, folder, name, AtFlags::SYMLINK_FOLLOW)?)
}
