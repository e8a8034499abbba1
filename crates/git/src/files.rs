//! Writes a checkpoint's files into the workspace.
//!
//! Git renders them in the scratch folder, and each then takes its place by a rename. So whenever a
//! restore is killed, every path holds its old content or its new one.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use rustix::fs::{Mode, OFlags};

use crate::{
    error::{At, Error, Result, corrupt, some_of},
    names::{Change, Oid, RepoPath, path_list},
    scan::Scanner,
    scope::PARTIAL_FILE,
};

/// Their folder in the scratch folder.
const STAGED: &str = "staged";

/// Files that are ready to take their places.
pub(crate) struct Staged<'s> {
    scanner: &'s Scanner,
    pub(crate) folder: PathBuf,
    pub(crate) changes: Vec<Change>,
}

impl<'s> Staged<'s> {
    /// Renders the new side of `changes`, which is from `tree`, and checks that there is room.
    pub(crate) fn new(scanner: &'s Scanner, tree: &Oid, changes: Vec<Change>) -> Result<Self> {
        let folder = scanner.scratch.path().join(STAGED);
        let staged = Self { scanner, folder, changes };
        if let Some(change) = staged.changes.iter().find(|change| !change.path.is_safe()) {
            return Err(Error::Corrupt(format!("it holds the path {}", change.path)));
        }
        staged.check_room()?;

        let git = &scanner.scratch.git;
        git.call(&["read-tree", tree.as_str()]).run().map_err(corrupt)?;
        fs::create_dir_all(&staged.folder).at(&staged.folder)?;
        // With a work tree of its own, git looks out for links on the way to each file.
        let git = git.clone().env("GIT_DIR", &scanner.repo.git_dir);
        let render = git.env("GIT_WORK_TREE", &staged.folder);
        let render = render.call(&["checkout-index", "-z", "--stdin"]);
        render.input(&path_list(staged.written()), scanner.scratch.path())?.run()?;
        Ok(staged)
    }

    fn written(&self) -> impl Iterator<Item = &RepoPath> {
        self.changes.iter().filter(|change| change.new.is_some()).map(|change| &change.path)
    }

    fn removed(&self) -> impl Iterator<Item = &RepoPath> {
        self.changes.iter().filter(|change| change.new.is_none()).map(|change| &change.path)
    }

    /// Refuses to replace what the comparison did not see, such as an ignored file.
    fn check_room(&self) -> Result<()> {
        let top = &self.scanner.repo.top;
        let removed: BTreeSet<_> = self.removed().map(RepoPath::as_path).collect();
        let written: BTreeSet<_> = self.written().map(RepoPath::as_path).collect();
        let mut obstacles = BTreeSet::new();
        for change in self.changes.iter().filter(|change| change.new.is_some()) {
            for folder in self.folders_above(&change.path) {
                if written.contains(folder) {
                    return Err(Error::Corrupt(format!("{folder:?} is a file and a folder")));
                }
                let found = self.scanner.metadata(&folder.into());
                let is_fit = |found: fs::Metadata| {
                    found.is_dir() && top.join(folder).join(".git").symlink_metadata().is_err()
                };
                if !removed.contains(folder) && !found.map_or(true, is_fit) {
                    obstacles.insert(RepoPath::from(folder));
                }
            }
            let is_free = match self.scanner.metadata(&change.path) {
                Ok(found) if found.is_dir() => holds_only(top, change.path.as_path(), &removed),
                // Where case is ignored, it may be the file's old name.
                Ok(_) => {
                    let is_same = |old: &RepoPath| old.0.eq_ignore_ascii_case(&change.path.0);
                    change.old.is_some() || self.removed().any(is_same)
                }
                Err(_) => true,
            };
            if !is_free {
                obstacles.insert(change.path.clone());
            }
        }
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(Error::Mismatch(format!("in their way is {}", some_of(obstacles))))
    }

    /// The folders between the workspace and `path`, innermost first.
    fn folders_above<'p>(&self, path: &'p RepoPath) -> impl Iterator<Item = &'p Path> {
        let workspace = &self.scanner.scope.folder;
        path.as_path().ancestors().skip(1).take_while(move |folder| folder != workspace)
    }

    pub(crate) fn install(self) -> Result<()> {
        let root = self.scanner.repo.top.join(&self.scanner.scope.folder);
        let workspace = Dir::open_ambient_dir(&root, ambient_authority()).at(&root)?;
        for path in self.removed() {
            self.remove(&workspace, path).at(path.as_path())?;
        }
        // A sandboxed filter can write there, so no link may lead out of it.
        let scratch = Dir::open_ambient_dir(self.scanner.scratch.path(), ambient_authority());
        let staged = scratch.and_then(|it| it.open_dir(STAGED)).at(&self.folder)?;
        for path in self.written() {
            self.write(&staged, &workspace, path).at(path.as_path())?;
        }
        // The marker is about to say that they are there, which has to hold after a power cut.
        #[cfg(target_os = "linux")]
        if !self.changes.is_empty() {
            rustix::fs::syncfs(fs::File::open(&root).at(&root)?)
                .map_err(io::Error::from)
                .at(&root)?;
        }
        fs::remove_dir_all(&self.folder).at(&self.folder)
    }

    fn within<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.scanner.scope.folder).unwrap_or(path)
    }

    fn remove(&self, workspace: &Dir, path: &RepoPath) -> io::Result<()> {
        workspace.remove_file(self.within(path.as_path()))?;
        // As git does, take away the folders that this leaves empty.
        let mut folders = self.folders_above(path);
        let _ = folders.try_for_each(|folder| workspace.remove_dir(self.within(folder)));
        Ok(())
    }

    fn write(&self, staged: &Dir, workspace: &Dir, path: &RepoPath) -> io::Result<()> {
        let mut names = self.within(path.as_path()).iter();
        let name = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
        let mut folder = workspace.try_clone()?;
        for name in names {
            match folder.symlink_metadata(name) {
                Ok(found) if found.is_dir() => {}
                // This fails on a link, which could lead into git's directory.
                _ => folder.create_dir(name)?,
            }
            folder = folder.open_dir(name)?;
        }

        // A killed restore may have left one.
        let _ = folder.remove_file(PARTIAL_FILE);
        if let Ok(target) = staged.read_link_contents(path.as_path()) {
            folder.symlink_contents(target, PARTIAL_FILE)?;
        } else {
            let mut content = staged.open(path.as_path())?.into_std();
            let mut options = cap_std::fs::OpenOptions::new();
            let mut copy =
                folder.open_with(PARTIAL_FILE, options.write(true).create_new(true))?.into_std();
            copy.set_permissions(content.metadata()?.permissions())?;
            io::copy(&mut content, &mut copy)?;
        }
        if folder.symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
            // It has been seen to hold nothing but folders.
            folder.remove_dir_all(name)?;
        }
        folder.rename(PARTIAL_FILE, &folder, name)
    }
}

/// Whether every file under `folder` is among `files`.
fn holds_only(top: &Path, folder: &Path, files: &BTreeSet<&Path>) -> bool {
    fs::read_dir(top.join(folder)).is_ok_and(|mut entries| {
        entries.all(|entry| {
            let Ok(entry) = entry else { return false };
            let path = folder.join(entry.file_name());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { holds_only(top, &path, files) } else { files.contains(&*path) }
        })
    })
}

/// Opens the regular file at `path`. A link, a pipe or anything else counts as not found.
pub(crate) fn open_plain(path: &Path) -> io::Result<fs::File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match rustix::fs::open(path, flags, Mode::empty()).map(fs::File::from) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) | Err(rustix::io::Errno::LOOP) => Err(io::ErrorKind::NotFound.into()),
        Err(error) => Err(error.into()),
    }
}
