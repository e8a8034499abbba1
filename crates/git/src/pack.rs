//! Objects into blobs, and back.

use std::collections::BTreeSet;

use abide_process::unblock;
use abide_runner::checkpoint::History;
use abide_store_api::Bytes;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{
    error::{Error, Result, corrupt, garbled},
    manifest::Manifests,
    names::{Entry, Oid, RepoPath},
    repo::{Queries, Repo},
    scratch::Scratch,
};

const SIGNATURE: &[u8; 8] = b"PACK\0\0\0\x02";
/// About how much is held in memory while a history is unpacked.
const BATCH_BYTES: usize = 64 << 20;

/// An object to pack. Its path leads git to the earlier version, to store it as a change to that.
pub(crate) struct Object {
    pub(crate) oid: Oid,
    pub(crate) path: RepoPath,
}

impl Object {
    fn nameless(oid: &Oid) -> Self {
        Self { oid: oid.clone(), path: RepoPath(Vec::new()) }
    }
}

impl Scratch {
    /// The objects that it takes to get from one tree to another.
    pub(crate) fn objects_between(&self, old: &Oid, new: &Oid) -> Result<Vec<Object>> {
        let changed = self.diff_with_folders(old, new)?.into_iter().filter_map(|change| {
            let entry = change.new.filter(|entry| entry.mode != Entry::SUBMODULE)?;
            Some(Object { oid: entry.oid, path: change.path })
        });
        Ok(changed.chain((old != new).then(|| Object::nameless(new))).collect())
    }

    /// The objects of `commit` and its history, but for those that `known` reach.
    pub(crate) fn objects_of<'k>(
        &self,
        commit: &Oid,
        known: impl Iterator<Item = &'k Oid>,
    ) -> Result<Vec<Object>> {
        let input: String = known.map(|oid| format!("^{oid}\n")).collect();
        let command = ["rev-list", "--objects", commit.as_str(), "--ignore-missing", "--stdin"];
        let listed = self.feed(&command, input.as_bytes())?;
        let object = |line: &[u8]| {
            let mut fields = line.splitn(2, |&byte| byte == b' ');
            let oid = Oid::parse(fields.next()?)?;
            Some(Object { oid, path: RepoPath(fields.next().unwrap_or_default().to_vec()) })
        };
        Ok(listed.split(|&byte| byte == b'\n').filter_map(object).collect())
    }

    pub(crate) fn total_bytes(&self, objects: &[Object]) -> Result<u64> {
        let sizes = self.feed(&["cat-file", "--batch-check=%(objectsize)"], &id_list(objects))?;
        let sizes = String::from_utf8_lossy(&sizes);
        sizes.lines().map(|size| size.parse::<u64>().map_err(|_| garbled("cat-file"))).sum()
    }

    /// The first of `objects` whose content passes `test`.
    pub(crate) fn find<'o>(
        &self,
        objects: &'o [Object],
        test: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<&'o Object>> {
        let output = self.feed(&["cat-file", "--batch=%(objectsize)"], &id_list(objects))?;
        let mut rest = &output[..];
        for object in objects {
            let content = take_content(&mut rest).ok_or_else(|| garbled("cat-file"))?;
            if test(content) {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    /// A pack of `objects`, which only a reader that has the tree `known` can open.
    pub(crate) fn pack(&self, objects: &[Object], known: &Oid) -> Result<Bytes> {
        let mut input = format!("-{known}\n").into_bytes();
        let mut seen = BTreeSet::new();
        for Object { oid, path } in objects.iter().filter(|object| seen.insert(&object.oid)) {
            let hint = path.0.iter().take(1024).take_while(|&&byte| byte != b'\n');
            input.extend(oid.as_str().as_bytes().iter().chain(b" ").chain(hint).chain(b"\n"));
        }
        let command = ["pack-objects", "-q", "--stdout", "--delta-base-offset", "--threads=1"];
        self.feed(&command, &input).map(Bytes::from)
    }

    /// Copies `commit` and its history to the user's repository, checking every object.
    pub(crate) fn export(&self, commit: &Oid, repo: &Repo) -> Result<()> {
        let listed = self.git.call(&["rev-list", "--objects", commit.as_str(), "--not", "--all"]);
        let pack = self.feed(&["pack-objects", "-q", "--stdout", "--local"], &listed.run()?)?;
        let unpack = repo.git.call(&["unpack-objects", "-q", "--strict"]);
        unpack.input(&pack, self.path())?.run()?;
        Ok(())
    }
}

fn id_list(objects: &[Object]) -> Vec<u8> {
    objects.iter().flat_map(|object| object.oid.as_str().bytes().chain([b'\n'])).collect()
}

fn take_content<'o>(output: &mut &'o [u8]) -> Option<&'o [u8]> {
    let (size, rest) = output.split_at(memchr::memchr(b'\n', output)?);
    let (content, rest) = rest[1..].split_at_checked(str::from_utf8(size).ok()?.parse().ok()?)?;
    *output = rest.get(1..)?;
    Some(content)
}

/// Unpacks the last chain of `history` into `scratch`, if the repository has what it builds on.
pub(crate) async fn load(
    scratch: Scratch,
    history: &History,
    manifests: &Manifests,
) -> Result<(Scratch, bool)> {
    let Some(base_tree) = manifests.0.last().map(|last| last.base_tree.clone()) else {
        return Ok((scratch, false));
    };
    let is_sha256 = base_tree.as_str().len() == 64;
    let (mut scratch, has_base) = unblock(move || {
        let found = scratch.git.resolve(&format!("{base_tree}^{{tree}}"));
        found.map(|found| (scratch, found.is_some()))
    })
    .await?;
    if !has_base {
        return Ok((scratch, false));
    }

    let chain = &history.checkpoints[history.checkpoints.len() - manifests.chain().len()..];
    let ids: Vec<_> = chain.iter().flat_map(|checkpoint| &checkpoint.blobs).collect();
    let mut ids = ids.into_iter().peekable();
    while ids.peek().is_some() {
        let (mut packs, mut bytes) = (Vec::new(), 0);
        while let Some(id) = ids.next_if(|_| bytes < BATCH_BYTES) {
            let pack = history.blob(id).await?;
            bytes += pack.len();
            packs.push(pack);
        }
        scratch = unblock(move || {
            let pack = join(&packs, is_sha256).ok_or(Error::Corrupt("not a pack".to_owned()))?;
            let unpacked = scratch.feed(&["unpack-objects", "-q"], &pack);
            unpacked.map(|_| scratch).map_err(corrupt)
        })
        .await?;
    }
    Ok((scratch, true))
}

/// Makes one pack of many, so that a long history takes one process. Offsets in packs are relative.
fn join(packs: &[Bytes], is_sha256: bool) -> Option<Vec<u8>> {
    let checksum_bytes = if is_sha256 { 32 } else { 20 };
    let mut joined = [&SIGNATURE[..], &[0; 4]].concat();
    let mut total = 0_u32;
    for pack in packs {
        let (count, rest) = pack.strip_prefix(SIGNATURE)?.split_first_chunk()?;
        total = total.checked_add(u32::from_be_bytes(*count))?;
        joined.extend(&rest[..rest.len().checked_sub(checksum_bytes)?]);
    }
    joined[SIGNATURE.len()..][..4].copy_from_slice(&total.to_be_bytes());
    let checksum =
        if is_sha256 { Sha256::digest(&joined).to_vec() } else { Sha1::digest(&joined).to_vec() };
    joined.extend(checksum);
    Some(joined)
}
