//! Writes a checkpoint's files into the workspace.
//!
//! Git writes them to the scratch folder, and each is then renamed into place. So whenever a
//! restore is killed, every path has either its old content or its new content.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};

use crate::{
    error::{At, Error, Result, corrupt, some_of},
    names::{Change, Oid, RepoPath, path_list},
    workspace::{Workspace, disk::Found, scope::PARTIAL_FILE},
};

/// The subfolder of the scratch folder that git writes the files to.
const STAGED: &str = "staged";

/// Files that are ready to be moved into the workspace.
pub(crate) struct Staged<'s> {
    workspace: &'s Workspace,
    pub(crate) folder: PathBuf,
    pub(crate) changes: Vec<Change>,
}

impl<'s> Staged<'s> {
    /// Writes out the new side of `changes`, which is from `tree`, if nothing is in its way.
    pub(crate) fn new(workspace: &'s Workspace, tree: &Oid, changes: Vec<Change>) -> Result<Self> {
        let folder = workspace.scratch.path().join(STAGED);
        let staged = Self { workspace, folder, changes };
        staged.check_obstacles()?;

        let git = &workspace.scratch.git;
        git.call(&["read-tree", tree.as_str()]).run().map_err(corrupt)?;
        fs::create_dir_all(&staged.folder).at(&staged.folder)?;
        // With a working tree of its own, git checks for links on the way to each file.
        let git = git.clone().env("GIT_DIR", &workspace.repo.git_dir);
        let render = git.env("GIT_WORK_TREE", &staged.folder);
        let render = render.call(&["checkout-index", "-z", "--stdin"]);
        render.input(&path_list(staged.written()), workspace.scratch.path())?.run()?;
        Ok(staged)
    }

    fn written(&self) -> impl Iterator<Item = &RepoPath> {
        self.changes.iter().filter(|change| change.new.is_some()).map(|change| &change.path)
    }

    fn removed(&self) -> impl Iterator<Item = &RepoPath> {
        self.changes.iter().filter(|change| change.new.is_none()).map(|change| &change.path)
    }

    /// Fails if a folder is where a file must go, or anything else is where a folder must go.
    fn check_obstacles(&self) -> Result<()> {
        let (top, disk) = (&self.workspace.repo.top, &self.workspace.disk);
        let removed: BTreeSet<_> = self.removed().map(RepoPath::as_path).collect();
        let mut obstacles = BTreeSet::new();
        for change in self.changes.iter().filter(|change| change.new.is_some()) {
            for folder in self.folders_above(&change.path) {
                let path = RepoPath::from(folder);
                let is_fit = match disk.find(&path) {
                    Ok(Found::Folder) => !disk.exists(&path.join(b".git")),
                    found => !matches!(found, Ok(Found::File(_))),
                };
                obstacles.extend((!is_fit && !removed.contains(folder)).then_some(path));
            }
            let is_folder = matches!(disk.find(&change.path), Ok(Found::Folder));
            if is_folder && !contains_only(top, change.path.as_path(), &removed) {
                obstacles.insert(change.path.clone());
            }
        }
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(Error::Mismatch(format!("they would replace {}", some_of(obstacles))))
    }

    /// Returns the folders between the workspace and `path`, innermost first.
    fn folders_above<'p>(&self, path: &'p RepoPath) -> impl Iterator<Item = &'p Path> {
        let root = &self.workspace.scope.folder;
        path.as_path().ancestors().skip(1).take_while(move |folder| folder != root)
    }

    pub(crate) fn install(self) -> Result<()> {
        let root = self.workspace.repo.top.join(&self.workspace.scope.folder);
        let root_dir = Dir::open_ambient_dir(&root, ambient_authority()).at(&root)?;
        for path in self.removed() {
            self.remove(&root_dir, path).at(path.as_path())?;
        }
        // A sandboxed filter can write there, so no link may lead out of it.
        let scratch = Dir::open_ambient_dir(self.workspace.scratch.path(), ambient_authority());
        let staged = scratch.and_then(|it| it.open_dir(STAGED)).at(&self.folder)?;
        for path in self.written() {
            self.write(&staged, &root_dir, path).at(path.as_path())?;
        }
        // The marker is about to record that the files are there, even after a power cut.
        if !self.changes.is_empty() {
            self.sync(&root).at(&root)?;
        }
        fs::remove_dir_all(&self.folder).at(&self.folder)
    }

    /// Makes the changes durable, with one call for the whole file system where there is one.
    fn sync(&self, root: &Path) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        match rustix::fs::syncfs(fs::File::open(root)?) {
            Err(rustix::io::Errno::NOSYS) => {}
            synced => return Ok(synced?),
        }
        let paths = self.changes.iter().flat_map(|change| change.path.as_path().ancestors());
        let paths = paths.filter_map(|path| path.strip_prefix(&self.workspace.scope.folder).ok());
        BTreeSet::from_iter(paths).into_iter().try_for_each(|path| sync_path(&root.join(path)))
    }

    fn within<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.workspace.scope.folder).unwrap_or(path)
    }

    fn remove(&self, root_dir: &Dir, path: &RepoPath) -> io::Result<()> {
        root_dir.remove_file(self.within(path.as_path()))?;
        // As git does, remove the folders that this leaves empty.
        let mut folders = self.folders_above(path);
        let _ = folders.try_for_each(|folder| root_dir.remove_dir(self.within(folder)));
        Ok(())
    }

    fn write(&self, staged: &Dir, root_dir: &Dir, path: &RepoPath) -> io::Result<()> {
        let mut names = self.within(path.as_path()).iter();
        let name = names.next_back().ok_or(io::ErrorKind::InvalidInput)?;
        let mut folder = root_dir.try_clone()?;
        for name in names {
            match folder.symlink_metadata(name) {
                Ok(found) if found.is_dir() => {}
                // This fails on a link, which could lead into git's directory.
                _ => folder.create_dir(name)?,
            }
            folder = folder.open_dir(name)?;
        }

        // A killed restore may have left this file behind.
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
            // `check_obstacles` found that it contains nothing but folders.
            folder.remove_dir_all(name)?;
        }
        folder.rename(PARTIAL_FILE, &folder, name)
    }
}

/// Syncs a file or a folder. A link or a deletion becomes durable when its folder is synced.
fn sync_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_file() || found.is_dir() => fs::File::open(path)?.sync_all(),
        _ => Ok(()),
    }
}

/// Returns whether every file under `folder` is among `files`.
fn contains_only(top: &Path, folder: &Path, files: &BTreeSet<&Path>) -> bool {
    fs::read_dir(top.join(folder)).is_ok_and(|mut entries| {
        entries.all(|entry| {
            let Ok(entry) = entry else { return false };
            let path = folder.join(entry.file_name());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { contains_only(top, &path, files) } else { files.contains(&*path) }
        })
    })
}
