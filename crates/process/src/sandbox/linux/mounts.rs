//! A sandbox's file system, as a table of mounts on an empty root. Everything here blocks.
//!
//! Open up first, and close afterwards: what has to be protected or hidden depends on what is there.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use super::placeholder::{Form, Placeholder, is_beyond_reach, other_spelling};
use crate::{path::resolve_noting_links, sandbox::sidecars};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mount {
    /// The host's files, read-only.
    Readable,
    /// The host's files.
    Writable,
    /// A new, empty folder.
    Private,
    /// Nothing, read-only.
    Hidden,
    /// A folder that cannot even be entered.
    Barred,
}

/// Every path in it is real: it goes through no link.
#[derive(Default)]
pub(super) struct Mounts {
    /// In order, a folder comes before what is in it.
    table: BTreeMap<PathBuf, Mount>,
    /// The host's links that lead to mounts, and their targets.
    links: BTreeMap<PathBuf, PathBuf>,
    placeholders: Vec<Placeholder>,
    /// The folder that must stay writable.
    workspace: Option<PathBuf>,
}

impl Mounts {
    /// Puts an empty folder at `path`, unless the host's is shown there.
    pub(super) fn private(&mut self, path: &Path) {
        if let Some(real) = self.follow(path).filter(|real| real.parent().is_some())
            && !self.is_visible(&real)
        {
            self.table.insert(real, Mount::Private);
        }
    }

    /// Shows `path`, if it exists.
    pub(super) fn read(&mut self, path: &Path) {
        // Not a device or a socket, such as the `/dev/null` of `core.hooksPath`.
        if (path.is_dir() || path.is_file())
            && let Some(real) = self.follow(path).filter(|real| !self.is_visible(real))
        {
            self.table.insert(real, Mount::Readable);
        }
    }

    /// Shows the folder `path`, and lets it be changed.
    pub(super) fn write(&mut self, path: &Path) {
        if let Some(real) = self.follow(path) {
            self.table.insert(real, Mount::Writable);
        }
    }

    /// As [`write`](Self::write), for a folder that nothing may make read-only to protect a link.
    pub(super) fn work_in(&mut self, path: &Path) {
        self.write(path);
        self.workspace = path.canonicalize().ok();
    }

    /// Takes back the right to [write](Self::write) the folder `real`, but not those inside it.
    pub(super) fn freeze(&mut self, real: &Path) {
        self.table.insert(real.into(), Mount::Readable);
    }

    /// Unless something is at `path`, has a file of `text` stand there, for it to be protected.
    pub(super) fn supply(&mut self, path: &Path, text: &'static str) -> io::Result<()> {
        match Placeholder::hold(path, Form::File(text)) {
            Ok(placeholder) => self.placeholders.extend(placeholder),
            Err(error) if is_beyond_reach(&error, path) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Keeps `path` from being changed, created, or moved aside.
    pub(super) fn protect(&mut self, path: &Path) -> io::Result<()> {
        self.close(&as_spelled_on_disk(path), Mount::Readable)
    }

    /// Hides and protects `path`, and its sidecars if it is a file.
    pub(super) fn hide(&mut self, path: &Path) -> io::Result<()> {
        self.close(path, Mount::Hidden)?;
        let folder = path.canonicalize().map(|real| real.with_file_name(""));
        if !folder.is_ok_and(|folder| self.is_visible(&folder)) {
            return Ok(());
        }
        sidecars(path)?.iter().try_for_each(|sidecar| self.close(sidecar, Mount::Hidden))
    }

    /// If `real` is a hidden folder of the host's, has a look inside fail instead of finding nothing.
    pub(super) fn bar(&mut self, real: &Path) {
        let has_files = fs::read_dir(real).is_ok_and(|mut entries| entries.next().is_some());
        let is_a_way = self.table.keys().any(|path| path != real && path.starts_with(real));
        if has_files && !is_a_way && self.table.get(real) == Some(&Mount::Hidden) {
            self.table.insert(real.into(), Mount::Barred);
        }
    }

    fn close(&mut self, path: &Path, mount: Mount) -> io::Result<()> {
        let (real, links) = resolve_noting_links(path)?;
        // A link cannot be mounted over, so only its folder can keep it from being replaced.
        for (link, _) in links {
            let Some(folder) = link.parent().filter(|it| self.is_writable(it)) else { continue };
            if self.workspace.as_deref() == Some(folder) {
                let link = link.display();
                let problem = format!("the sandbox cannot protect {link}, which is a link");
                return Err(io::Error::other(format!("{problem}: put what it leads to there")));
            }
            self.close(folder, Mount::Readable)?;
        }
        if !self.is_writable(&real) {
            if mount == Mount::Hidden && self.is_visible(&real) && real.exists() {
                self.table.insert(real, mount);
            }
            return Ok(());
        }
        let mut downwards: Vec<_> = real.ancestors().filter(|it| self.is_writable(it)).collect();
        while let Some(place) = downwards.pop() {
            match self.stand_in(place) {
                Ok(true) => return Ok(()),
                Ok(false) if place == real || !place.is_dir() => {
                    self.table
                        .insert(place.into(), if place == real { mount } else { Mount::Readable });
                    return Ok(());
                }
                // A mount point cannot be renamed.
                Ok(false) => _ = self.table.insert(place.into(), Mount::Writable),
                Err(error) => {
                    let problem =
                        format!("the sandbox cannot protect {}: {error}", place.display());
                    return Err(io::Error::new(error.kind(), problem));
                }
            }
        }
        Ok(())
    }

    /// Covers `place` with a placeholder, unless something is there.
    fn stand_in(&mut self, place: &Path) -> io::Result<bool> {
        if self.table.contains_key(place) {
            return Ok(false);
        }
        match Placeholder::hold(place, Form::Folder) {
            Ok(None) => return Ok(false),
            Ok(Some(placeholder)) => {
                self.placeholders.push(placeholder);
                self.table.insert(place.into(), Mount::Hidden);
            }
            Err(error) if is_beyond_reach(&error, place) => {}
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Where `path` really is, unless a sandboxed process could have chosen that.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = resolve_noting_links(path).ok().filter(|_| path.is_absolute())?;
        if links.iter().any(|(link, _)| self.is_writable(link)) {
            return None;
        }
        self.links.extend(links);
        Some(real)
    }

    fn around(&self, real: &Path) -> Option<Mount> {
        real.ancestors().find_map(|place| self.table.get(place).copied())
    }

    fn is_visible(&self, real: &Path) -> bool {
        matches!(self.around(real), Some(Mount::Readable | Mount::Writable))
    }

    /// Whether a process could create `path` without making a folder first.
    pub(super) fn could_create(&self, path: &Path) -> bool {
        path.with_file_name("").canonicalize().is_ok_and(|folder| self.is_writable(&folder))
    }

    fn is_writable(&self, real: &Path) -> bool {
        self.around(real) == Some(Mount::Writable)
    }

    /// The options that have bubblewrap make it.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let mut arguments = Vec::new();
        let mut add = |option: &str, paths: &[&Path]| {
            arguments.push(option.into());
            arguments.extend(paths.iter().map(OsString::from));
        };
        add("--proc", &[Path::new("/proc")]);
        add("--dev", &[Path::new("/dev")]);
        let mut to_seal = vec![Path::new("/")];
        for (path, mount) in &self.table {
            match mount {
                Mount::Readable => add("--ro-bind", &[path, path]),
                Mount::Writable => add("--bind", &[path, path]),
                Mount::Private => add("--tmpfs", &[path]),
                Mount::Hidden if path.is_dir() => {
                    add("--tmpfs", &[path]);
                    to_seal.push(path);
                }
                Mount::Barred => {
                    add("--perms", &[Path::new("0000")]);
                    add("--tmpfs", &[path]);
                    to_seal.push(path);
                }
                Mount::Hidden => add("--ro-bind", &[Path::new("/dev/null"), path]),
            }
        }
        for (link, target) in self.links.iter().filter(|(link, _)| !self.is_visible(link)) {
            add("--symlink", &[target, link]);
        }
        // Last, because mounts below them need their folders made.
        to_seal.into_iter().for_each(|path| add("--remount-ro", &[path]));
        arguments
    }

    pub(super) fn into_placeholders(self) -> Vec<Placeholder> {
        self.placeholders
    }
}

/// `path` as a project's files are found: in its own letter case, or else in any.
fn as_spelled_on_disk(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |folder, name| {
        let exact = folder.join(name);
        let is_missing = exact.symlink_metadata().is_err();
        is_missing.then(|| other_spelling(&exact)).flatten().unwrap_or(exact)
    })
}
