//! Moves git objects in and out of the scratch space.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use abide_store_api::Bytes;
use miniz_oxide::deflate;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{
    error::{Error, Result, garbled},
    names::{Oid, RepoPath},
    repo::Repo,
    scratch::Scratch,
    stored::snapshot::Content,
};

const SIGNATURE: &[u8; 8] = b"PACK\0\0\0\x02";

/// An object to pack. Git uses the path to find an earlier version to store it as a delta against.
pub(crate) struct Object {
    pub(crate) oid: Oid,
    pub(crate) path: RepoPath,
}

pub(crate) fn is_pack(blob: &[u8]) -> bool {
    blob.starts_with(SIGNATURE)
}

impl Scratch {
    /// Lists the objects of `commit` and its history, except those that `known` commits reach.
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
        let ids = id_list(objects.iter().map(|object| &object.oid));
        let sizes = self.feed(&["cat-file", "--batch-check=%(objectsize)"], &ids)?;
        let sizes = String::from_utf8_lossy(&sizes);
        sizes.lines().map(|size| size.parse::<u64>().map_err(|_| garbled("cat-file"))).sum()
    }

    /// Returns the content of each object. Fails if any is missing.
    pub(crate) fn read<'o>(
        &self,
        ids: impl IntoIterator<Item = &'o Oid>,
    ) -> Result<HashMap<Oid, Content>> {
        let ids = BTreeSet::from_iter(ids);
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let input = id_list(ids.iter().copied());
        let output = self.feed(&["cat-file", "--batch=%(objectsize)"], &input)?;
        let mut rest = &output[..];
        let entry = |oid: &Oid| {
            let content = take_content(&mut rest).ok_or_else(|| garbled("cat-file"))?;
            Ok((oid.clone(), Arc::new(content.to_vec())))
        };
        ids.into_iter().map(entry).collect()
    }

    /// Packs `objects`. Only a reader that has the tree of the commit `known` can open the pack.
    pub(crate) fn pack(&self, objects: &[Object], known: Option<&Oid>) -> Result<Bytes> {
        let mut input = known.map(|oid| format!("-{oid}\n")).unwrap_or_default().into_bytes();
        let mut seen = BTreeSet::new();
        for Object { oid, path } in objects.iter().filter(|object| seen.insert(&object.oid)) {
            let hint = path.0.iter().take(1024).take_while(|&&byte| byte != b'\n');
            input.extend(oid.as_str().as_bytes().iter().chain(b" ").chain(hint).chain(b"\n"));
        }
        let command = ["pack-objects", "-q", "--stdout", "--delta-base-offset", "--threads=1"];
        self.feed(&command, &input).map(Bytes::from)
    }

    /// Adds `blobs` and the objects of `packs` to the scratch space.
    ///
    /// They are joined into one pack, so that a long history takes one process. That is possible
    /// because the offsets in a pack are relative.
    pub(crate) fn unpack(&self, blobs: &[Content], packs: &[Bytes]) -> Result<()> {
        if blobs.is_empty() && packs.is_empty() {
            return Ok(());
        }
        let damaged = || Error::Corrupt("it contains an invalid pack".to_owned());
        let mut joined = [&SIGNATURE[..], &[0; 4]].concat();
        let mut total = u32::try_from(blobs.len()).map_err(|_| damaged())?;
        blobs.iter().for_each(|blob| append_blob(&mut joined, blob));
        for pack in packs {
            let (count, objects) = split(pack, self.is_sha256).ok_or_else(damaged)?;
            total = total.checked_add(count).ok_or_else(damaged)?;
            joined.extend(objects);
        }
        joined[SIGNATURE.len()..][..4].copy_from_slice(&total.to_be_bytes());
        let checksum = match self.is_sha256 {
            true => Sha256::digest(&joined).to_vec(),
            false => Sha1::digest(&joined).to_vec(),
        };
        joined.extend(checksum);
        self.feed(&["unpack-objects", "-q"], &joined).map(drop)
    }

    /// Copies `commit` and its history to the user's repository, and checks every object.
    pub(crate) fn export(&self, commit: &Oid, repo: &Repo) -> Result<()> {
        let listed = self.git.call(&["rev-list", "--objects", commit.as_str(), "--not", "--all"]);
        let pack = self.feed(&["pack-objects", "-q", "--stdout", "--local"], &listed.run()?)?;
        let unpack = repo.git.call(&["unpack-objects", "-q", "--strict"]);
        unpack.input(&pack, self.path())?.run()?;
        Ok(())
    }
}

fn id_list<'o>(ids: impl Iterator<Item = &'o Oid>) -> Vec<u8> {
    ids.flat_map(|oid| oid.as_str().bytes().chain([b'\n'])).collect()
}

fn take_content<'o>(output: &mut &'o [u8]) -> Option<&'o [u8]> {
    let (size, rest) = output.split_at(memchr::memchr(b'\n', output)?);
    let (content, rest) = rest[1..].split_at_checked(str::from_utf8(size).ok()?.parse().ok()?)?;
    *output = rest.get(1..)?;
    Some(content)
}

/// Returns the number of objects in a pack, and their bytes.
fn split(pack: &[u8], is_sha256: bool) -> Option<(u32, &[u8])> {
    let (count, rest) = pack.strip_prefix(SIGNATURE)?.split_first_chunk()?;
    let end = rest.len().checked_sub(if is_sha256 { 32 } else { 20 })?;
    Some((u32::from_be_bytes(*count), &rest[..end]))
}

/// Appends a pack entry: the type and size as a variable-length number, then a zlib stream.
fn append_blob(pack: &mut Vec<u8>, content: &[u8]) {
    const BLOB: u8 = 3 << 4;
    let (mut byte, mut rest) = (BLOB | (content.len() & 0xf) as u8, content.len() >> 4);
    while rest > 0 {
        pack.push(byte | 0x80);
        (byte, rest) = ((rest & 0x7f) as u8, rest >> 7);
    }
    pack.push(byte);
    pack.extend(deflate::compress_to_vec_zlib(content, 0));
}
