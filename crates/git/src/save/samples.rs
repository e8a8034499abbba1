//! Recognises a copy of one of the user's sensitive files by its lines, even if it was edited.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hasher},
};

use serde::{Deserialize, Serialize};

use super::{bulk, files::Files, users::Found};
use crate::{names::RepoPath, workspace::Workspace};

/// Sampling delays the start of a run, so the search and the reading are limited.
const MAX_SEARCHED_ENTRIES: usize = 4000;
const MAX_ENTRIES_PER_FOLDER: usize = 1000;
const MAX_FILES: usize = 1000;
const SAMPLE_BYTES: u64 = 8 << 10;
/// A longer line is recognised by its start, so the end of a sample can be anywhere.
const MAX_LINE_BYTES: usize = 256;

/// The hash and the length of each of the first lines of a file, with the file's name.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Samples(BTreeSet<(RepoPath, BTreeSet<(u64, usize)>)>);

impl Samples {
    /// Adds a sample of the file `name`. Returns whether the sample is new.
    pub(super) fn add(&mut self, name: RepoPath, start: &[u8]) -> bool {
        let lines = BTreeSet::from_iter(lines(start).map(|line| (hash(line), line.len())));
        !lines.is_empty() && self.0.insert((name, lines))
    }

    /// Returns each file that has more than half of its sample in `content`, with the shared lines.
    pub(super) fn sources<'c>(&self, content: &'c [u8]) -> Vec<(RepoPath, Vec<&'c [u8]>)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let found: HashMap<_, _> = lines(content).map(|line| (hash(line), line)).collect();
        let source = |(name, sample): &(RepoPath, BTreeSet<(u64, usize)>)| {
            let shared = Vec::from_iter(sample.iter().filter_map(|it| found.get(&it.0).copied()));
            let shared_bytes: usize = shared.iter().map(|line| line.len()).sum();
            let bytes: usize = sample.iter().map(|(_, bytes)| bytes).sum();
            (2 * shared_bytes > bytes).then(|| (name.clone(), shared))
        };
        self.0.iter().filter_map(source).collect()
    }
}

impl Files {
    /// Samples the files in `found`, and in its ignored folders, that are sensitive by their names.
    pub(super) fn sample(&mut self, workspace: &Workspace, found: &Found) {
        if !self.has_user {
            return;
        }
        let is_wanted = |folder: &RepoPath| !bulk::is_generated(&workspace.disk, folder);
        let mut folders = Vec::from_iter(found.folders.iter().cloned());
        folders.sort_by_key(|folder| folder.0.len());
        let ignored = workspace.walk(folders, is_wanted, MAX_ENTRIES_PER_FOLDER);
        let ignored = ignored.take(MAX_SEARCHED_ENTRIES).map(|(path, _)| path);
        let paths = found.files.iter().map(|(path, _)| path.clone()).chain(ignored);
        let is_sensitive =
            |path: &_| !self.has(path) && self.secrets.judge_name(workspace, path).is_some();
        for path in Vec::from_iter(paths.filter(is_sensitive).take(MAX_FILES)) {
            if let Ok(Some(start)) = workspace.disk.read_start(&path, SAMPLE_BYTES) {
                self.users.add_sample(path, &start);
            }
        }
    }
}

/// Returns the lines that are neither blank nor comments, which a template would have too.
fn lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
    lines.map(|line| &line[..line.len().min(MAX_LINE_BYTES)])
}

fn hash(line: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(line);
    hasher.finish()
}
