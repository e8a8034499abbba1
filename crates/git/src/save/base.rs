//! Looks up paths in the base commit.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    error::Result,
    names::{Entry, Oid, RepoPath, records},
    scratch::Scratch,
    stored::changes::BaseBlobs,
};

/// The tree of the base commit. Git is asked about each path at most once.
pub(super) struct Base {
    pub(super) tree: Oid,
    entries: HashMap<RepoPath, Option<Entry>>,
}

impl Base {
    pub(super) fn new(tree: Oid) -> Self {
        Self { tree, entries: HashMap::new() }
    }

    /// Asks git about those of `paths` that it has not been asked about yet.
    pub(super) fn look_up<'p>(
        &mut self,
        scratch: &Scratch,
        paths: impl IntoIterator<Item = &'p RepoPath>,
    ) -> Result<()> {
        let unknown = paths.into_iter().filter(|path| !self.entries.contains_key(path));
        let unknown: BTreeSet<_> = unknown.collect();
        let mut found = scratch.entries(&self.tree, &unknown)?;
        self.entries.extend(unknown.into_iter().map(|path| (path.clone(), found.remove(path))));
        Ok(())
    }

    /// Returns the entry of a path that has been looked up.
    pub(super) fn entry(&self, path: &RepoPath) -> Option<&Entry> {
        self.entries.get(path)?.as_ref()
    }

    /// Returns whether `path` has been looked up, and has exactly this entry or lack of one.
    pub(super) fn matches(&self, path: &RepoPath, entry: Option<&Entry>) -> bool {
        self.entries.get(path).is_some_and(|found| found.as_ref() == entry)
    }

    /// Reads those of `paths` that are files in the base.
    pub(super) fn read(&mut self, scratch: &Scratch, paths: Vec<&RepoPath>) -> Result<BaseBlobs> {
        self.look_up(scratch, paths.iter().copied())?;
        let files = paths.into_iter().filter_map(|path| {
            Some((path, &self.entry(path).filter(|entry| entry.mode != Entry::SUBMODULE)?.oid))
        });
        let files: Vec<_> = files.collect();
        let contents = scratch.read(files.iter().map(|(_, oid)| *oid))?;
        let blob =
            |(path, oid): (&RepoPath, &Oid)| (path.clone(), (oid.clone(), contents[oid].clone()));
        Ok(files.into_iter().map(blob).collect())
    }

    /// Lists every folder in the base.
    pub(super) fn folders(&self, scratch: &Scratch) -> Result<HashSet<RepoPath>> {
        let list = ["ls-tree", "-r", "-d", "-z", "--name-only", "--full-tree", self.tree.as_str()];
        Ok(records(&scratch.git.call(&list).run()?).map(|path| RepoPath(path.to_vec())).collect())
    }
}
