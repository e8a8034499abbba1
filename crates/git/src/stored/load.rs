//! Rebuilds a tree's snapshot from its stored checkpoints.

use std::collections::HashSet;

use abide_process::unblock;
use abide_runner::checkpoint::{Checkpoint, History};
use abide_store_api::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    changes::{Changes, SIGNATURE},
    format_1,
    manifest::{Manifest, Manifests},
    snapshot::{Content, Layer, Snapshot},
};
use crate::{
    error::{Error, Result, corrupt},
    names::{Entry, Oid, RepoPath},
    pack,
    repo::Queries,
    scratch::Scratch,
};

const CONCURRENT_READS: usize = 8;

/// Versions that checkpoints have saved, and that a restore can therefore overwrite without loss.
pub(crate) type KnownVersions = HashSet<(RepoPath, Option<Entry>)>;

/// The state that a tree's last chain describes.
#[derive(Default)]
pub(crate) struct Loaded {
    pub(crate) snapshot: Snapshot,
    /// Whether the repository has the base. Without it, the snapshot has ids but no contents.
    pub(crate) has_base: bool,
    pub(crate) known: KnownVersions,
    /// The total size of the chain's [`Changes`].
    pub(crate) chain_bytes: usize,
    /// The contents that the chain's commits need, and that their packs omit.
    committed: Vec<Content>,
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
            for blob in earlier.iter().filter(|blob| blob.starts_with(SIGNATURE)) {
                loaded.known.extend(Changes::decode(blob)?.versions());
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
        let (packs, blobs): (Vec<_>, Vec<_>) = blobs.into_iter().partition(|it| pack::is_pack(it));
        let chain_bytes = blobs.iter().map(Bytes::len).sum();
        let all: Vec<_> = blobs.iter().map(|blob| Changes::decode(blob)).collect::<Result<_>>()?;
        let mut loaded = Self { has_base, chain_bytes, packs, ..Self::default() };

        if last.version == 1 && has_base {
            loaded.unpack_commits(scratch)?;
            loaded.snapshot = format_1::snapshot(scratch, last)?;
            if wants_versions {
                loaded.known = format_1::versions(scratch, chain)?;
            }
        }
        let base = has_base.then(|| scratch.read(all.iter().flat_map(Changes::base_blobs)));
        let base = base.transpose().map_err(corrupt)?;
        for changes in &all {
            changes.apply(&mut loaded.snapshot, base.as_ref(), &mut loaded.committed)?;
            loaded.known.extend(changes.versions());
        }
        check_paths(&loaded.snapshot)?;
        Ok(loaded)
    }

    /// Makes the chain's commits readable through `scratch`.
    pub(crate) fn unpack_commits(&mut self, scratch: &Scratch) -> Result<()> {
        if self.has_base {
            scratch.unpack(&self.committed, &self.packs).map_err(corrupt)?;
        }
        (self.committed, self.packs) = Default::default();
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

async fn fetch(history: &History, checkpoints: &[Checkpoint]) -> Result<Vec<Bytes>> {
    let ids = checkpoints.iter().flat_map(|checkpoint| &checkpoint.blobs);
    let reads: Vec<_> = ids.map(|id| history.blob(id)).collect();
    Ok(stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?)
}

/// Refuses a snapshot with a path or a mode that no workspace could have produced.
fn check_paths(snapshot: &Snapshot) -> Result<()> {
    let damaged = |problem| Err(Error::Corrupt(problem));
    if let Some(path) = snapshot.paths().find(|path| !path.is_safe()) {
        return damaged(format!("it contains the path {path}"));
    }
    let mut folders = snapshot.files().flat_map(|(path, _)| path.folders());
    if let Some(path) = folders.find(|path| snapshot.get(Layer::Files, path).file().is_some()) {
        return damaged(format!("{path} is both a file and a folder"));
    }
    if snapshot.all_files().any(|file| !Entry::MODES.contains(&file.entry.mode)) {
        return damaged("a file has an invalid mode".to_owned());
    }
    Ok(())
}
