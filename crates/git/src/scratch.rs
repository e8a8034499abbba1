//! A temporary index and object store, so that abide never has to change the user's.

use std::{
    collections::{BTreeSet, HashMap},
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

/// Nothing here is used after a crash, so nothing needs a sync, a checksum or compression.
const SETTINGS: [&str; 9] = [
    "core.fsync=none",
    "core.ignoreStat=false",
    "core.looseCompression=0",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.skipHash=true",
    "index.sparse=false",
];
/// With more paths than this, listing a whole tree is faster than matching each path.
const MAX_PATH_ARGUMENTS: usize = 200;

/// A temporary folder in git's directory. Git reads its objects along with the repository's.
pub(crate) struct Scratch {
    pub(crate) git: Git,
    pub(crate) is_sha256: bool,
    folder: TempDir,
    /// Stops other processes from deleting the folder as stale.
    _lock: File,
}

impl Scratch {
    pub(crate) fn new(repo: &Repo) -> Result<Self> {
        let parent = state_dir(&repo.git_dir).join("scratch");
        fs::create_dir_all(&parent).at(&parent)?;
        remove_stale(&parent, "objects");
        let folder = TempDir::with_prefix_in("", &parent).at(&parent)?;
        let lock = lock_folder(folder.path())?;
        let objects = folder.path().join("objects");
        borrow_objects(&objects, repo)?;
        let git = repo.git.clone().settings(&SETTINGS).env("GIT_OBJECT_DIRECTORY", objects);
        let git =
            git.env("GIT_INDEX_FILE", folder.path().join("index")).with_scratch(folder.path());
        Ok(Self { git, is_sha256: repo.is_sha256, folder, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a command that reads `input`.
    pub(crate) fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        Ok(self.git.call(arguments).input(input, self.path())?.run()?)
    }

    /// Returns the files that differ between two trees.
    pub(crate) fn diff(&self, old: &Oid, new: &Oid) -> Result<Vec<Change>> {
        if old == new {
            return Ok(Vec::new());
        }
        let command = ["diff-tree", "-z", "--no-renames", "--ignore-submodules=none", "-r"];
        let output = self.git.call(&command).args([old.as_str(), new.as_str()]).run()?;
        let records: Vec<_> = records(&output).collect();
        records.chunks(2).map(|pair| change(pair).ok_or_else(|| garbled("diff-tree"))).collect()
    }

    /// Returns the entries of those `paths` that are files or submodules in `tree`.
    pub(crate) fn entries(
        &self,
        tree: &Oid,
        paths: &BTreeSet<&RepoPath>,
    ) -> Result<HashMap<RepoPath, Entry>> {
        if paths.is_empty() {
            return Ok(HashMap::new());
        }
        let named = paths.iter().filter(|_| paths.len() <= MAX_PATH_ARGUMENTS);
        let list = self.git.call(&["ls-tree", "-r", "-z", "--full-tree", tree.as_str(), "--"]);
        let listed = list.args(named.map(|path| path.as_path())).run()?;
        let mut entries = parse_entries(&listed, 2).ok_or_else(|| garbled("ls-tree"))?;
        entries.retain(|path, _| paths.contains(path));
        Ok(entries)
    }

    /// Returns `tree` with each path set to its entry, or removed if it has none.
    pub(crate) fn patched<'e>(
        &self,
        tree: &Oid,
        entries: impl IntoIterator<Item = (&'e RepoPath, Option<&'e Entry>)>,
    ) -> Result<Oid> {
        let input = self.index_info(entries);
        if input.is_empty() {
            return Ok(tree.clone());
        }
        self.git.call(&["read-tree", tree.as_str()]).run()?;
        self.feed(&SET_ENTRIES, &input)?;
        oid(self.git.call(&["write-tree"]))
    }

    /// Returns the input with which [`SET_ENTRIES`] sets or removes each path.
    pub(crate) fn index_info<'e>(
        &self,
        entries: impl IntoIterator<Item = (&'e RepoPath, Option<&'e Entry>)>,
    ) -> Vec<u8> {
        let mut entries = Vec::from_iter(entries);
        // Removals come first, in case a file replaces a folder.
        entries.sort_by_key(|(_, entry)| entry.is_some());
        let no_object = "0".repeat(if self.is_sha256 { 64 } else { 40 });
        let line = |(path, entry): (&RepoPath, Option<&Entry>)| {
            let (mode, oid) = entry.map_or((0, &*no_object), |it| (it.mode, it.oid.as_str()));
            [format!("{mode:o} {oid}\t").as_bytes(), &path.0, b"\0"].concat()
        };
        entries.into_iter().flat_map(line).collect()
    }
}

/// The command that reads [`Scratch::index_info`].
pub(crate) const SET_ENTRIES: [&str; 3] = ["update-index", "-z", "--index-info"];

/// Parses the output of `ls-tree` or `ls-files -s`. The id is the field at `oid_position`.
pub(crate) fn parse_entries(
    listed: &[u8],
    oid_position: usize,
) -> Option<HashMap<RepoPath, Entry>> {
    let parse = |record: &[u8]| {
        let (fields, path) = record.split_at(memchr::memchr(b'\t', record)?);
        let fields: Vec<_> = str::from_utf8(fields).ok()?.split(' ').collect();
        let oid = Oid::parse(fields.get(oid_position)?.as_bytes())?;
        let mode = u32::from_str_radix(fields[0], 8).ok()?;
        Some((RepoPath(path[1..].to_vec()), Entry { mode, oid }))
    };
    records(listed).map(parse).collect()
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

/// Lets the object store at `objects` read the objects of `lender`.
pub(crate) fn borrow_objects(objects: &Path, lender: &Repo) -> Result<()> {
    let (info, lent) = (objects.join("info"), lender.common_dir.join("objects"));
    fs::create_dir_all(&info).at(&info)?;
    let mut lenders = fs::read(info.join("alternates")).unwrap_or_default();
    lenders.extend(lent.as_os_str().as_bytes().iter().chain(b"\n"));
    fs::write(info.join("alternates"), lenders).at(info)
}

/// Protects a temporary folder from [`remove_stale`] until the returned file is dropped.
pub(crate) fn lock_folder(folder: &Path) -> Result<File> {
    let lock = File::open(folder).at(folder)?;
    // Where folders cannot be locked, as on NFS, they are never taken for stale either.
    let _ = lock.lock();
    Ok(lock)
}

/// Removes the folders in `parent` whose owners have died.
///
/// An owner creates the entry `sign` in its folder only after locking the folder.
pub(crate) fn remove_stale(parent: &Path, sign: &str) {
    for folder in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if folder.join(sign).exists() && File::open(&folder).is_ok_and(|it| it.try_lock().is_ok()) {
            // Another process may be removing it too.
            let _ = fs::remove_dir_all(folder);
        }
    }
}
