//! Rebuilds a tree's snapshot from its stored checkpoints.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use abide_process::unblock;
use abide_runner::checkpoint::{Checkpoint, History};
use abide_store_api::{Bytes, overlap};

use super::{
    changes::{Changes, SIGNATURE},
    format_1,
    manifest::{Manifest, Manifests},
    snapshot::{self, Content, Layer, Snapshot, entry_bytes},
};
use crate::{
    error::{Error, Result, corrupt},
    names::{Entry, Oid, RepoPath},
    pack,
    repo::Queries,
    scratch::Scratch,
};

/// The most memory that a loaded chain may take. A small forged blob can describe far more.
const MAX_LOADED_BYTES: usize = 2 * snapshot::MAX_BYTES;
/// The most memory that [`KnownVersions`] may take. A restore overwrites no version beyond those.
const MAX_KNOWN_BYTES: usize = 128 << 20;
/// Above this size, the contents that commits need are moved from memory to the scratch space.
const MAX_COMMITTED_BYTES: usize = 64 << 20;

/// Versions that checkpoints have saved, and that a restore can therefore overwrite without loss.
pub(crate) type KnownVersions = HashSet<(RepoPath, Option<Entry>)>;

/// The state that a tree's last chain describes.
#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) snapshot: Snapshot,
    /// Whether the repository has the base. Without it, the snapshot has ids but no contents.
    pub(crate) has_base: bool,
    pub(crate) known: KnownVersions,
    /// An estimate of the memory that `known` takes.
    known_bytes: usize,
    /// The total size of the chain's [`Changes`].
    pub(crate) chain_bytes: usize,
    /// The contents that the chain's commits need, and that their packs omit.
    committed: HashMap<Oid, Content>,
    /// The packs that are not in the scratch space yet.
    packs: Vec<Bytes>,
}

impl Loaded {
    /// Loads the last chain, and the [`KnownVersions`] of at least the last `count` checkpoints.
    pub(crate) async fn read(
        scratch: Scratch,
        history: &History,
        manifests: &Manifests,
        count: usize,
    ) -> Result<(Self, Scratch)> {
        let (all, chain) = (&history.checkpoints, manifests.chain().to_vec());
        let start = all.len() - chain.len();
        let blobs = fetch(history, &all[start..]).await?;
        let earlier = fetch(history, &all[start.min(all.len() - count)..start]).await?;
        unblock(move || {
            let mut loaded = Self::replay(&scratch, &chain, blobs, count > 0)?;
            let earlier =
                Vec::from_iter(earlier.into_iter().filter(|it| it.starts_with(SIGNATURE)));
            for blob in distinct(&earlier)? {
                loaded.add_versions(&Changes::decode(blob)?, None)?;
            }
            Ok((loaded, scratch))
        })
        .await
    }

    fn replay(
        scratch: &Scratch,
        chain: &[Manifest],
        blobs: Vec<Bytes>,
        wants_versions: bool,
    ) -> Result<Self> {
        let Some(last) = chain.last() else { return Ok(Self::default()) };
        let has_base = scratch.git.resolve(&format!("{}^{{tree}}", last.base_tree))?.is_some();
        let (mut packs, blobs): (Vec<_>, Vec<_>) =
            blobs.into_iter().partition(|it| pack::is_pack(it));
        // `fetch` returns one buffer for all mentions of a blob.
        let mut seen = HashSet::new();
        packs.retain(|pack| seen.insert(pack.as_ptr()));
        let chain_bytes = blobs.iter().map(Bytes::len).sum();
        let mut loaded = Self { has_base, chain_bytes, packs, ..Self::default() };

        if last.version == 1 && has_base {
            loaded.unpack_commits(scratch)?;
            loaded.snapshot = format_1::snapshot(scratch, last)?;
            if wants_versions {
                loaded.known = format_1::versions(scratch, chain)?;
            }
        }
        for blob in distinct(&blobs)? {
            loaded.apply(scratch, &Changes::decode(blob)?)?;
        }
        check_paths(&loaded.snapshot)?;
        Ok(loaded)
    }

    fn apply(&mut self, scratch: &Scratch, changes: &Changes) -> Result<()> {
        let base = self.has_base.then(|| scratch.read(changes.base_blobs()));
        let base = base.transpose().map_err(corrupt)?;
        self.add_versions(changes, base.as_ref())?;
        changes.apply(&mut self.snapshot, base.as_ref(), &mut self.committed)?;
        if self.committed.values().map(|it| it.len()).sum::<usize>() > MAX_COMMITTED_BYTES {
            let committed = Vec::from_iter(mem::take(&mut self.committed).into_values());
            scratch.unpack(&committed, &[]).map_err(corrupt)?;
        }
        Ok(())
    }

    /// Adds the versions in `changes` to those known. Fails if there is no room to apply them.
    fn add_versions(
        &mut self,
        changes: &Changes,
        base: Option<&HashMap<Oid, Content>>,
    ) -> Result<()> {
        let room = MAX_LOADED_BYTES.saturating_sub(self.snapshot.bytes());
        if changes.added_bytes(base) > room {
            let limit = MAX_LOADED_BYTES >> 30;
            return Err(Error::Corrupt(format!("it describes over {limit} GiB of files")));
        }
        for version in changes.versions() {
            if self.known_bytes > MAX_KNOWN_BYTES {
                break;
            }
            let bytes = entry_bytes(&version.0);
            self.known_bytes += if self.known.insert(version) { bytes } else { 0 };
        }
        Ok(())
    }

    /// Makes the chain's commits readable through `scratch`.
    pub(crate) fn unpack_commits(&mut self, scratch: &Scratch) -> Result<()> {
        let committed = Vec::from_iter(mem::take(&mut self.committed).into_values());
        let packs = mem::take(&mut self.packs);
        if self.has_base {
            scratch.unpack(&committed, &packs).map_err(corrupt)?;
        }
        Ok(())
    }

    /// Writes one layer of the snapshot to `scratch` as a git tree.
    pub(crate) fn tree(&self, scratch: &Scratch, base_tree: &Oid, layer: Layer) -> Result<Oid> {
        let versions = self.snapshot.layer(layer);
        let contents = versions.values().filter_map(|it| Some(it.file()?.content.clone()));
        scratch.unpack(&contents.collect::<Vec<_>>(), &[])?;
        // Git refuses the tree if a stored id does not match its content.
        let entries = versions.iter().map(|(path, version)| (path, version.entry()));
        scratch.patched(base_tree, entries).map_err(corrupt)
    }
}

/// Returns the blobs of `checkpoints` in order. Each is read once, however often it is listed.
async fn fetch(history: &History, checkpoints: &[Checkpoint]) -> Result<Vec<Bytes>> {
    let mut ids = Vec::new();
    for checkpoint in checkpoints {
        let mut seen = HashSet::new();
        ids.extend(checkpoint.blobs.iter().filter(|id| seen.insert(*id)));
    }
    let distinct = Vec::from_iter(HashSet::<_>::from_iter(ids.iter().copied()));
    let reads: Vec<_> = distinct.iter().map(|id| history.blob(id)).collect();
    let blobs = overlap::all(reads).await?;
    let blobs: HashMap<_, _> = distinct.into_iter().zip(blobs).collect();
    Ok(ids.into_iter().map(|id| blobs[id].clone()).collect())
}

/// Refuses blobs of changes that repeat, since a forger could make one blob cost any amount of
/// time.
fn distinct(blobs: &[Bytes]) -> Result<&[Bytes]> {
    let mut seen = HashSet::new();
    match blobs.iter().all(|blob| seen.insert(blob.as_ptr())) {
        true => Ok(blobs),
        false => Err(Error::Corrupt("it repeats the changes of another".to_owned())),
    }
}

/// Refuses a snapshot with a path or a mode that no workspace could have produced.
fn check_paths(snapshot: &Snapshot) -> Result<()> {
    let damaged = |problem| Err(Error::Corrupt(problem));
    if let Some(path) = snapshot.paths().find(|path| !path.is_safe()) {
        return damaged(format!("it contains the path {path}"));
    }
    let is_folder = |path: &&RepoPath| {
        let prefix = path.join(b"");
        let later = snapshot.layer(Layer::Files).range(&prefix..);
        later.take_while(|(it, _)| it.0.starts_with(&prefix.0)).any(|(_, it)| it.file().is_some())
    };
    if let Some(path) = snapshot.files().map(|(path, _)| path).find(is_folder) {
        return damaged(format!("{path} is both a file and a folder"));
    }
    if snapshot.all_files().any(|file| !Entry::MODES.contains(&file.entry.mode)) {
        return damaged("a file has an invalid mode".to_owned());
    }
    Ok(())
}
