//! An index and an object store of our own, so that the user's stay as they are.

use std::{
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use tempfile::TempDir;

use crate::{
    error::{At, Result, garbled},
    names::{Change, Entry, Oid, RepoPath, records},
    repo::{Git, Repo, oid, state_dir},
};

/// Nothing here outlives a crash, so nothing needs a sync or a checksum.
const SETTINGS: [&str; 8] = [
    "core.fsync=none",
    "core.ignoreStat=false",
    "core.looseCompression=1",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.skipHash=true",
    "index.sparse=false",
];

/// A temporary folder in git's directory. Its objects are read along with the repository's.
pub(crate) struct Scratch {
    pub(crate) git: Git,
    folder: TempDir,
    /// Tells others that the folder is in use.
    _lock: File,
}

impl Scratch {
    pub(crate) fn new(repo: &Repo) -> Result<Self> {
        let parent = state_dir(&repo.git_dir).join("scratch");
        fs::create_dir_all(&parent).at(&parent)?;
        sweep(&parent, "objects");
        let folder = TempDir::with_prefix_in("", &parent).at(&parent)?;
        let lock = hold(folder.path())?;
        let objects = folder.path().join("objects");
        borrow_objects(&objects, repo)?;
        let git = repo.git.clone().settings(&SETTINGS).env("GIT_OBJECT_DIRECTORY", objects);
        let git =
            git.env("GIT_INDEX_FILE", folder.path().join("index")).with_scratch(folder.path());
        Ok(Self { git, folder, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a command that reads `input`.
    pub(crate) fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        Ok(self.git.call(arguments).input(input, self.path())?.run()?)
    }

    /// The files that differ between two trees.
    pub(crate) fn diff(&self, old: &Oid, new: &Oid) -> Result<Vec<Change>> {
        self.diff_tree("-r", old, new)
    }

    /// The files and the folders that differ between two trees.
    pub(crate) fn diff_with_folders(&self, old: &Oid, new: &Oid) -> Result<Vec<Change>> {
        self.diff_tree("-t", old, new)
    }

    fn diff_tree(&self, depth: &str, old: &Oid, new: &Oid) -> Result<Vec<Change>> {
        if old == new {
            return Ok(Vec::new());
        }
        let command = ["diff-tree", "-z", "--no-renames", "--ignore-submodules=none", depth];
        let output = self.git.call(&command).args([old.as_str(), new.as_str()]).run()?;
        let records: Vec<_> = records(&output).collect();
        records.chunks(2).map(|pair| change(pair).ok_or_else(|| garbled("diff-tree"))).collect()
    }

    /// `tree` with the new side of each change put in.
    pub(crate) fn patched(&self, tree: &Oid, changes: &[Change]) -> Result<Oid> {
        if changes.is_empty() {
            return Ok(tree.clone());
        }
        let git = self.git.clone().env("GIT_INDEX_FILE", self.path().join("patched"));
        git.call(&["read-tree", tree.as_str()]).run()?;
        git.call(&SET_ENTRIES).input(&index_info(changes), self.path())?.run()?;
        oid(git.call(&["write-tree"]))
    }
}

/// The command that reads [`index_info`].
pub(crate) const SET_ENTRIES: [&str; 3] = ["update-index", "-z", "--index-info"];

/// What gives an index the new side of each change.
pub(crate) fn index_info(changes: &[Change]) -> Vec<u8> {
    let removed = changes.iter().filter(|change| change.new.is_none());
    let removed = removed.filter_map(|change| Some((0, &change.old.as_ref()?.oid, &change.path)));
    let set =
        changes.iter().filter_map(|c| c.new.as_ref().map(|new| (new.mode, &new.oid, &c.path)));
    let line = |(mode, oid, path): (u32, &Oid, &RepoPath)| {
        [format!("{mode:o} {oid}\t").as_bytes(), &path.0, b"\0"].concat()
    };
    removed.chain(set).flat_map(line).collect()
}

fn change(pair: &[&[u8]]) -> Option<Change> {
    let [fields, path] = pair else { return None };
    let fields: Vec<_> = str::from_utf8(fields).ok()?.strip_prefix(':')?.split(' ').collect();
    let [old_mode, new_mode, old, new, _] = fields[..] else { return None };
    let entry = |mode, oid: &str| {
        let (mode, oid) = (u32::from_str_radix(mode, 8).ok()?, Oid::parse(oid.as_bytes())?);
        Some((mode != 0).then_some(Entry { mode, oid }))
    };
    let path = RepoPath(path.to_vec());
    Some(Change { path, old: entry(old_mode, old)?, new: entry(new_mode, new)? })
}

/// Lets the object store at `objects` read those of `lender`.
pub(crate) fn borrow_objects(objects: &Path, lender: &Repo) -> Result<()> {
    let (info, lent) = (objects.join("info"), lender.common_dir.join("objects"));
    fs::create_dir_all(&info).at(&info)?;
    fs::write(info.join("alternates"), [lent.as_os_str().as_bytes(), b"\n"].concat()).at(info)
}

/// Keeps a temporary folder from being [swept](sweep), until the file is dropped.
pub(crate) fn hold(folder: &Path) -> Result<File> {
    let lock = File::open(folder).at(folder)?;
    // Where folders cannot be locked, as on NFS, they cannot be swept either.
    let _ = lock.lock();
    Ok(lock)
}

/// Removes the folders in `parent` whose makers died. A maker adds `sign` once it holds its own.
pub(crate) fn sweep(parent: &Path, sign: &str) {
    for folder in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if folder.join(sign).exists() && File::open(&folder).is_ok_and(|it| it.try_lock().is_ok()) {
            // Someone else may be sweeping too.
            let _ = fs::remove_dir_all(folder);
        }
    }
}
