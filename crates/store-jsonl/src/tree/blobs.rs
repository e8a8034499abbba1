//! A tree's blobs, stored as immutable files that are named by the hash of their content.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use abide_store_api::{Result, StoreError, limits::MAX_COMMIT_BLOB_BYTES};

use super::line::BlobPut;
use crate::{
    disk::{self, FileStamp, IoContext, TEMP_SUFFIX},
    layout::sha256_hex,
};

/// A larger blob is split into parts of this size, because git hosts reject large files.
const PART_BYTES: usize = 32 << 20;

/// Rejects a record that could name a file outside the directory or cause a huge allocation.
pub(super) fn validate(blob: &BlobPut) -> Result<(), String> {
    if blob.sha256.len() != 64 || !is_part(&blob.sha256) {
        return Err("`sha256` is not 64 lowercase hex digits".to_owned());
    }
    if blob.size_bytes > MAX_COMMIT_BLOB_BYTES as u64 {
        return Err(format!("a blob of {} bytes is over the size limit", blob.size_bytes));
    }
    Ok(())
}

/// Returns whether a file name starts with a SHA-256 hash, as the names of blob files do.
fn is_part(name: &str) -> bool {
    let is_hex = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    name.as_bytes().get(..64).is_some_and(|hash| hash.iter().all(is_hex))
}

fn part_names(blob: &BlobPut) -> impl Iterator<Item = String> {
    let later = 2..=blob.size_bytes.div_ceil(PART_BYTES as u64);
    [blob.sha256.clone()].into_iter().chain(later.map(|part| format!("{}.{part}", blob.sha256)))
}

/// The directory of one tree's blobs.
pub(crate) struct Blobs(PathBuf);

impl Blobs {
    pub(crate) fn of(tree_dir: &Path) -> Self {
        Self(tree_dir.join("blobs"))
    }

    /// Returns the directory's stamp, which changes when a file is added, removed or replaced.
    pub(crate) fn stamp(&self) -> Result<Option<FileStamp>> {
        FileStamp::of(&self.0)
    }

    pub(crate) fn create(&self) -> Result<()> {
        disk::ensure_dir(&self.0)
    }

    /// Writes a blob. The blob is durable only after [`sync`](Self::sync).
    pub(crate) fn write(&self, blob: &BlobPut, data: &[u8]) -> Result<()> {
        let mut parts = data.chunks(PART_BYTES);
        for name in part_names(blob) {
            let (path, part) = (self.0.join(name), parts.next().unwrap_or_default());
            if disk::read(&path)?.as_deref() != Some(part) {
                disk::replace(&path, part)?;
            }
        }
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        disk::sync_dir(&self.0)
    }

    pub(crate) fn read(&self, blob: &BlobPut) -> Result<Vec<u8>> {
        let damaged = |name: &str, damage: &str| {
            let problem = format!("blob {:?} {damage}; restore it from git", blob.id.as_str());
            StoreError::corrupt(self.0.join(name).display(), problem)
        };
        let mut data = Vec::with_capacity(blob.size_bytes as usize);
        for name in part_names(blob) {
            let path = self.0.join(&name);
            let file = File::open(&path).if_present("open", &path)?;
            let file = file.ok_or_else(|| damaged(&name, "is missing"))?;
            file.take(PART_BYTES as u64 + 1).read_to_end(&mut data).doing("read", &path)?;
        }
        if sha256_hex(&data) != blob.sha256 {
            return Err(damaged(&blob.sha256, "has been changed"));
        }
        Ok(data)
    }

    /// Links or copies the files of `blobs` into `other`, where they are missing or different.
    ///
    /// Returns whether any were. Copied files are synced, but links and the directory are not.
    pub(crate) fn share<'a>(
        &self,
        blobs: impl IntoIterator<Item = &'a BlobPut>,
        other: &Self,
    ) -> Result<bool> {
        self.share_files(blobs.into_iter().flat_map(part_names), other)
    }

    /// Like [`share`](Self::share), for every blob file in this directory.
    pub(crate) fn share_all(&self, other: &Self) -> Result<bool> {
        let is_whole = |name: &String| is_part(name) && !name.ends_with(TEMP_SUFFIX);
        self.share_files(disk::names(&self.0)?.into_iter().filter(is_whole), other)
    }

    fn share_files(&self, names: impl Iterator<Item = String>, other: &Self) -> Result<bool> {
        let mut lacked = false;
        for name in names {
            let (from, to) = (self.0.join(&name), other.0.join(&name));
            let Some(ours) = FileStamp::of(&from)? else { continue };
            if let Some(theirs) = FileStamp::of(&to)?
                && (theirs.is_same_file(&ours) || disk::read(&to)? == disk::read(&from)?)
            {
                continue;
            }
            lacked = true;
            fs::create_dir_all(&other.0).doing("create", &other.0)?;
            // Linking fails if the target exists or is on another file system.
            if fs::hard_link(&from, &to).is_err() {
                disk::replace(&to, &fs::read(&from).doing("read", &from)?)?;
            }
        }
        Ok(lacked)
    }

    /// Removes the files of all blobs except those in `live`.
    pub(crate) fn sweep<'a>(&self, live: impl Iterator<Item = &'a BlobPut>) -> Result<()> {
        let live: HashSet<_> = live.flat_map(part_names).collect();
        for name in disk::names(&self.0)? {
            if is_part(&name) && !live.contains(&name) {
                disk::remove_file(&self.0.join(name))?;
            }
        }
        // This removes the directory only if it is empty.
        fs::remove_dir(&self.0).ok();
        Ok(())
    }
}
