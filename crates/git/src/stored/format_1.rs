//! Reads checkpoints of format 1, which stored the files as git trees in packs.

use std::collections::BTreeSet;

use super::{
    load::KnownVersions,
    manifest::Manifest,
    snapshot::{File, Layer, Snapshot, Version},
};
use crate::{
    error::{Error, Result, corrupt},
    names::Oid,
    scratch::Scratch,
};

/// Converts the trees of `last` into a snapshot. The chain's packs must be in `scratch`.
pub(super) fn snapshot(scratch: &Scratch, last: &Manifest) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for (layer, tree) in [(Layer::Files, &last.tree), (Layer::Origin, &last.origin)] {
        let tree = tree.as_ref().ok_or_else(|| Error::Corrupt("it names no tree".to_owned()))?;
        let mut changes = scratch.diff(&last.base_tree, tree).map_err(corrupt)?;
        changes.retain(|change| !change.involves_submodule());
        let ids = changes.iter().filter_map(|change| Some(&change.new.as_ref()?.oid));
        let contents = scratch.read(ids).map_err(corrupt)?;
        for change in changes {
            let version = change.new.map_or(Version::Deleted, |entry| {
                let content = contents[&entry.oid].clone();
                Version::File(File { entry, content, is_written: false })
            });
            snapshot.replace(layer, &change.path, version);
        }
    }
    Ok(snapshot)
}

/// Returns every version that `chain` gave a file.
pub(super) fn versions(scratch: &Scratch, chain: &[Manifest]) -> Result<KnownVersions> {
    let mut known = KnownVersions::new();
    let Some(Manifest { base_tree, .. }) = chain.last() else { return Ok(known) };
    let trees: BTreeSet<&Oid> = chain.iter().filter_map(|it| it.tree.as_ref()).collect();
    for tree in trees {
        let changes = scratch.diff(base_tree, tree).map_err(corrupt)?;
        known.extend(changes.into_iter().map(|change| (change.path, change.new)));
    }
    Ok(known)
}
