//! The files that differ from the base commit, in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::names::{Entry, RepoPath};

/// The most memory that a saver lets a snapshot take. A loader allows twice as much, because it
/// also needs room for the changes that it is applying.
pub(super) const MAX_BYTES: usize = 512 << 20;

/// The content of a file or the target of a link, as git would store it.
pub(crate) type Content = Arc<Vec<u8>>;

/// One version of a file.
#[derive(Clone)]
pub(crate) struct File {
    pub(crate) entry: Entry,
    pub(crate) content: Content,
    /// Whether a file tool wrote this path. Such a file is saved even if git ignores it.
    pub(crate) is_written: bool,
}

/// The state of one path.
#[derive(Clone, Default)]
pub(crate) enum Version {
    /// The path is as it is in the base commit.
    #[default]
    Base,
    Deleted,
    File(File),
}

impl Version {
    pub(crate) fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// Returns the path's entry, or `None` if the path has no file or is as in the base.
    pub(crate) fn entry(&self) -> Option<&Entry> {
        self.file().map(|file| &file.entry)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        mem::discriminant(self) == mem::discriminant(other) && self.entry() == other.entry()
    }
}

/// One of the two states of the workspace that a snapshot records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Layer {
    /// The files as they are.
    Files,
    /// The files as they would be without the agent's work, which means the user's changes alone.
    Origin,
}

/// How the workspace differs from the base commit. The agent's work is the difference between the
/// two layers.
#[derive(Default)]
pub(crate) struct Snapshot {
    layers: [BTreeMap<RepoPath, Version>; 2],
    /// For each path that has changed since the last checkpoint, its version in that checkpoint.
    replaced: BTreeMap<(Layer, RepoPath), Version>,
    bytes: usize,
}

/// Estimates the memory that one entry for `path` takes in a collection, without any content.
pub(super) fn entry_bytes(path: &RepoPath) -> usize {
    path.0.len() + 200
}

impl Snapshot {
    /// Returns the paths of `layer` that are not as in the base.
    pub(crate) fn layer(&self, layer: Layer) -> &BTreeMap<RepoPath, Version> {
        &self.layers[layer as usize]
    }

    pub(crate) fn get(&self, layer: Layer, path: &RepoPath) -> &Version {
        self.layer(layer).get(path).unwrap_or(&Version::Base)
    }

    /// Changes a path, and remembers to include it in the next checkpoint.
    pub(crate) fn set(&mut self, layer: Layer, path: &RepoPath, version: Version) {
        let old = self.replace(layer, path, version);
        self.replaced.entry((layer, path.clone())).or_insert(old);
    }

    /// Changes a path while checkpoints are being loaded, and returns the previous version.
    pub(super) fn replace(&mut self, layer: Layer, path: &RepoPath, version: Version) -> Version {
        let bytes = |version: &Version| match version {
            Version::Base => 0,
            _ => entry_bytes(path) + version.file().map_or(0, |file| file.content.len()),
        };
        self.bytes += bytes(&version);
        let layer = &mut self.layers[layer as usize];
        let old = match version {
            Version::Base => layer.remove(path),
            version => layer.insert(path.clone(), version),
        }
        .unwrap_or_default();
        self.bytes -= bytes(&old);
        old
    }

    /// Estimates the memory that the two layers take.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns how many more bytes a saver may add.
    pub(crate) fn room(&self) -> usize {
        MAX_BYTES.saturating_sub(self.bytes)
    }

    /// Returns whether the snapshot could still be loaded if `path` had `bytes` of content.
    pub(crate) fn has_room(&self, path: &RepoPath, bytes: usize) -> bool {
        let old = self.get(Layer::Files, path).file().map_or(0, |file| file.content.len());
        bytes <= old || bytes - old + entry_bytes(path) <= self.room()
    }

    /// Removes the paths for which `is_wanted` is false from both layers, and returns them.
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&RepoPath) -> bool) -> BTreeSet<RepoPath> {
        let unwanted: BTreeSet<_> = self.paths().filter(|path| !is_wanted(path)).cloned().collect();
        for path in &unwanted {
            self.replace(Layer::Files, path, Version::Base);
            self.replace(Layer::Origin, path, Version::Base);
        }
        unwanted
    }

    /// Returns the paths that the next checkpoint must store, each with its version in the previous
    /// one. A checkpoint that starts a chain stores every path.
    pub(super) fn changes(&self, all: bool) -> BTreeMap<(Layer, RepoPath), Version> {
        let mut replaced = self.replaced.clone();
        if all {
            let paths = |layer| self.layer(layer).keys().map(move |path| (layer, path.clone()));
            let paths = paths(Layer::Files).chain(paths(Layer::Origin));
            replaced = paths.map(|key| (key, Version::Base)).collect();
        }
        let is_written = |version: &Version| version.file().is_some_and(|file| file.is_written);
        replaced.retain(|(layer, path), old| {
            let new = self.get(*layer, path);
            new != old || is_written(new) != is_written(old)
        });
        replaced
    }

    /// Records that a checkpoint contains all of the [changes](Self::changes) so far.
    pub(crate) fn mark_saved(&mut self) {
        self.replaced.clear();
    }

    /// Returns whether the agent has changed `path`.
    pub(crate) fn is_agents(&self, path: &RepoPath) -> bool {
        self.get(Layer::Files, path) != self.get(Layer::Origin, path)
    }

    /// Returns the paths that either layer mentions.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        let [files, origin] = &self.layers;
        files.keys().chain(origin.keys().filter(|path| !files.contains_key(*path)))
    }

    /// Returns the paths that the agent has changed.
    pub(crate) fn agents_paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.paths().filter(|path| self.is_agents(path))
    }

    /// Returns the current files that differ from the base.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&RepoPath, &File)> {
        self.layer(Layer::Files).iter().filter_map(|(path, it)| Some((path, it.file()?)))
    }

    /// Returns the files of both layers.
    pub(crate) fn all_files(&self) -> impl Iterator<Item = &File> {
        self.layers.iter().flat_map(BTreeMap::values).filter_map(Version::file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Oid;

    #[test]
    fn a_full_snapshot_has_room_only_for_a_file_that_does_not_grow() {
        let (mut snapshot, bytes) = (Snapshot::default(), MAX_BYTES / 16);
        let entry = Entry { mode: Entry::REGULAR, oid: Oid::of_blob(b"", false) };
        let file = File { entry, content: Arc::new(vec![0; bytes]), is_written: false };
        let path = |number: u8| RepoPath(vec![b'a' + number]);
        for number in 0..15 {
            assert!(snapshot.has_room(&path(number), bytes));
            snapshot.set(Layer::Files, &path(number), Version::File(file.clone()));
        }
        assert!(!snapshot.has_room(&path(15), bytes) && !snapshot.has_room(&path(0), 2 * bytes));
        snapshot.set(Layer::Origin, &path(0), Version::File(file));
        assert!(snapshot.has_room(&path(0), bytes) && !snapshot.has_room(&path(15), 1));
    }
}
