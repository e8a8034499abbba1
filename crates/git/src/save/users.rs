//! The untracked and ignored files that the agent did not make, and so are the user's.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    names::{Oid, RepoPath},
    workspace::{
        Workspace,
        disk::{Stamp, Stat},
        scan::Repositories,
    },
};

/// Hashing delays the start of a run, so it is limited to this many of the smallest files.
const MAX_HASHED_FILES: usize = 1000;
const MAX_HASHED_BYTES: u64 = 8 << 20;

/// A property by which a file is recognised.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum Sign {
    Path(RepoPath),
    /// This survives a rename.
    Stamp(Stamp),
    /// This survives a copy.
    Content(Oid),
}

/// What a scan found while none of the agent's tools was running.
#[derive(Default)]
pub(super) struct Found {
    pub(super) files: Vec<(RepoPath, Stamp)>,
    /// The ignored folders, whose files are too many to list.
    pub(super) folders: BTreeSet<RepoPath>,
    pub(super) repositories: Repositories,
    /// When the scan began, as the time since 1970.
    pub(super) time: Duration,
}

/// The part of [`UsersFiles`] that is left on disk for a process that takes over after a crash.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// Each file's stamp, and the hash of its content if that was read.
    files: Vec<(RepoPath, Stamp, Option<Oid>)>,
    folders: BTreeSet<RepoPath>,
    repositories: Vec<(RepoPath, Option<Oid>)>,
    /// It is `None` if the workspace could not be examined before the agent worked in it.
    time: Option<Duration>,
    /// The signs of the files that were withheld, each with the name that was the reason.
    withheld: BTreeSet<(Sign, RepoPath)>,
    /// The saved or tracked files that the user has edited since the last checkpoint.
    edits: Vec<(RepoPath, Stamp)>,
}

/// The user's files. Only their metadata and hashes are recorded, and only in the git directory.
#[derive(Default)]
pub(super) struct UsersFiles {
    record: Record,
    location: PathBuf,
    is_modified: bool,
    /// Positions in [`Record::files`].
    by_path: HashMap<RepoPath, usize>,
    names: HashMap<Sign, Vec<RepoPath>>,
}

impl UsersFiles {
    /// Creates a list that is stored at `location`, starting from the one there if `is_continued`.
    pub(super) fn open(location: PathBuf, is_continued: bool) -> Self {
        let json = is_continued.then(|| fs::read(&location).ok()).flatten();
        let record = json.and_then(|json| serde_json::from_slice(&json).ok());
        let Record { files, folders, repositories, time, withheld, edits } =
            record.unwrap_or_default();
        let record = Record { folders, repositories, time, edits, ..Record::default() };
        let mut users = Self { record, location, ..Self::default() };
        files.into_iter().for_each(|(path, stamp, oid)| users.insert(path, stamp, oid));
        withheld.into_iter().for_each(|(sign, name)| users.withhold([sign], &name));
        users
    }

    /// Replaces the list. A file that is absent stays on it, since it may be renamed or stashed.
    pub(super) fn replace(&mut self, workspace: &Workspace, found: Found) {
        let Found { files, folders, repositories, time } = found;
        let repositories = Vec::from_iter(repositories);
        let record = Record { folders, repositories, time: Some(time), ..Record::default() };
        let new = Self { record, location: self.location.clone(), ..Self::default() };
        let old = std::mem::replace(self, new).record;
        self.add(workspace, files);
        for (path, stamp, oid) in old.files {
            if oid.is_some() && !self.by_path.contains_key(&path) && !workspace.disk.exists(&path) {
                self.insert(path, stamp, oid);
            }
        }
        old.withheld.into_iter().for_each(|(sign, name)| self.withhold([sign], &name));
        self.is_modified = true;
    }

    /// Adds the files and the repositories that the user changed during a run.
    pub(super) fn extend(&mut self, workspace: &Workspace, found: Found) {
        self.add(workspace, found.files);
        for (path, state) in found.repositories {
            if !self.has_repository(&path, &state) {
                self.record.repositories.push((path, state));
                self.is_modified = true;
            }
        }
    }

    /// Adds files that are the user's in their present state.
    fn add(&mut self, workspace: &Workspace, mut files: Vec<(RepoPath, Stamp)>) {
        files.sort_by_key(|(_, stamp)| stamp.bytes);
        let mut bytes = 0;
        for (count, (path, stamp)) in files.into_iter().enumerate() {
            bytes += stamp.bytes;
            let is_hashed = count < MAX_HASHED_FILES && bytes <= MAX_HASHED_BYTES;
            let oid = is_hashed.then(|| hash(workspace, &path, stamp)).flatten();
            self.insert(path, stamp, oid);
            self.is_modified = true;
        }
    }

    fn insert(&mut self, path: RepoPath, stamp: Stamp, oid: Option<Oid>) {
        let content = oid.clone().filter(|_| stamp.bytes > 0).map(Sign::Content);
        for sign in content.into_iter().chain([Sign::Stamp(stamp)]) {
            self.names.entry(sign).or_default().push(path.clone());
        }
        self.by_path.insert(path.clone(), self.record.files.len());
        self.record.files.push((path, stamp, oid));
    }

    /// Remembers that a file with these signs came from the user's file `name`.
    pub(super) fn withhold(&mut self, signs: impl IntoIterator<Item = Sign>, name: &RepoPath) {
        for sign in signs {
            if self.record.withheld.insert((sign.clone(), name.clone())) {
                self.names.entry(sign).or_default().push(name.clone());
                self.is_modified = true;
            }
        }
    }

    /// Returns the user's edits that no checkpoint has recorded yet, in order of their paths.
    pub(super) fn edits(&self) -> &[(RepoPath, Stamp)] {
        &self.record.edits
    }

    /// Replaces the [edits](Self::edits), so that they stay the user's if the next call is killed.
    pub(super) fn set_edits(&mut self, edits: Vec<(RepoPath, Stamp)>) {
        self.is_modified |= edits != self.record.edits;
        self.record.edits = edits;
        self.flush();
    }

    /// Writes the list to disk if it has changed.
    pub(super) fn flush(&mut self) {
        if std::mem::take(&mut self.is_modified) {
            let json = serde_json::to_vec(&self.record).expect("a list of files is plain data");
            if fs::write(&self.location, json).is_err() {
                let _ = fs::remove_file(&self.location);
            }
        }
    }

    /// Returns whether `path` is on the list, and has the mode and content that the user left.
    pub(super) fn is_unchanged(&self, workspace: &Workspace, path: &RepoPath, now: Stamp) -> bool {
        let Some(&position) = self.by_path.get(path) else { return false };
        let (_, stamp, oid) = &self.record.files[position];
        let is_alike = (stamp.mode, stamp.bytes) == (now.mode, now.bytes);
        *stamp == now || is_alike && oid.is_some() && *oid == hash(workspace, path, now)
    }

    /// Returns whether a file that is not saved is the user's, and still as the user left it.
    pub(super) fn is_untouched(&self, workspace: &Workspace, path: &RepoPath, stat: Stat) -> bool {
        self.is_unchanged(workspace, path, stat.stamp) || self.had(path) && self.predates(stat)
    }

    fn predates(&self, stat: Stat) -> bool {
        self.record.time.is_some_and(|time| stat.changed < time)
    }

    /// Returns whether a file may be older than the run, even though it is not on the list.
    pub(super) fn may_predate_run(&self, stat: Stat) -> bool {
        self.record.time.is_none() || self.predates(stat)
    }

    /// Returns whether `path` is on the list.
    pub(super) fn lists(&self, path: &RepoPath) -> bool {
        self.by_path.contains_key(path)
    }

    /// Returns whether the user had a file at `path`, or an ignored folder that contains it.
    pub(super) fn had(&self, path: &RepoPath) -> bool {
        self.lists(path) || path.folders().any(|it| self.record.folders.contains(&it))
    }

    /// Returns whether the user's file at `path` is known to have had the content `oid`.
    pub(super) fn had_content(&self, path: &RepoPath, oid: &Oid) -> bool {
        self.by_path.get(path).is_some_and(|&at| self.record.files[at].2.as_ref() == Some(oid))
    }

    /// Returns the names of the user's files that have or had this sign.
    pub(super) fn names(&self, sign: &Sign) -> &[RepoPath] {
        self.names.get(sign).map_or(&[], Vec::as_slice)
    }

    /// Returns whether the user left the nested repository at `path` in this state.
    pub(super) fn has_repository(&self, path: &RepoPath, state: &Option<Oid>) -> bool {
        self.record.repositories.iter().any(|it| (&it.0, &it.1) == (path, state))
    }
}

/// Returns the id of a file's content as it is on disk, without git's conversions.
pub(super) fn hash(workspace: &Workspace, path: &RepoPath, stamp: Stamp) -> Option<Oid> {
    let content = workspace.disk.read(path, stamp.bytes).ok()??;
    Some(Oid::of_blob(&content, workspace.repo.is_sha256))
}
