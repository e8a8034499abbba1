//! Notices, which tell other processes about the few commits that matter outside their own tree.
//!
//! A notice is posted before its commit, while the tree is locked. The commit may still fail, so a
//! notice only tells readers to check that tree.

use std::{
    fs::{self, File},
    io::{Read, Write},
    mem,
    path::{Path, PathBuf},
};

use abide_store_api::Result;
use serde::{Deserialize, Serialize};

use crate::{
    disk::{self, FileStamp, IoContext},
    engine::Session,
    layout::TreeName,
    local::Local,
    log_file,
};

const TRIM_AT_BYTES: u64 = 2 << 20;
/// How much trimming leaves. This is enough to cover the commits that are still in progress.
const KEEP_BYTES: usize = 128 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) tree: TreeName,
    /// The ids of the agents and runs that the commit may add to the tree.
    pub(crate) ids: Vec<String>,
    /// Whether the tree's queue or due time may change.
    pub(crate) schedules: bool,
}

fn path(local: &Local) -> PathBuf {
    local.index("notices-1")
}

fn open(path: &Path) -> Result<File> {
    File::options().read(true).append(true).create(true).open(path).doing("open", path)
}

impl Session<'_> {
    pub(crate) fn post(&self, notice: &Notice) -> Result<()> {
        let path = path(&self.local);
        // The leading newline terminates any partial line that a failed write left behind.
        let line = [b"\n", &log_file::encode(notice)?[..], b"\n"].concat();
        open(&path)?.write_all(&line).doing("append to", &path)
    }

    /// Drops old notices once the file is large. The caller must hold the id lock.
    pub(crate) fn trim_notices(&self) -> Result<()> {
        let path = path(&self.local);
        if FileStamp::of(&path)?.is_none_or(|stamp| stamp.size_bytes < TRIM_AT_BYTES) {
            return Ok(());
        }
        let all = fs::read(&path).doing("read", &path)?;
        let old = &all[..all.len().saturating_sub(KEEP_BYTES)];
        disk::replace(&path, &all[old.iter().rposition(|byte| *byte == b'\n').unwrap_or(0)..])
    }
}

/// Reads each notice once.
#[derive(Debug)]
pub(super) struct Subscription {
    file: File,
    opened: FileStamp,
    read_bytes: u64,
    /// The bytes from the last newline onwards: the start of a notice that was still being written.
    partial: Vec<u8>,
    is_unread: bool,
}

impl Subscription {
    pub(super) fn start(local: &Local) -> Result<Self> {
        let path = path(local);
        let file = open(&path)?;
        let opened = FileStamp::of_open(&file, &path)?;
        Ok(Self { file, opened, read_bytes: 0, partial: Vec::new(), is_unread: true })
    }

    /// Returns the notices posted since the last call, or `None` if some may have been lost.
    pub(super) fn poll(&mut self, local: &Local) -> Result<Option<Vec<Notice>>> {
        let path = path(local);
        let is_first = mem::take(&mut self.is_unread);
        match FileStamp::of(&path)?.filter(|now| now.is_same_file(&self.opened)) {
            Some(now) if now.size_bytes == self.read_bytes => return Ok(Some(Vec::new())),
            Some(now) if now.size_bytes > self.read_bytes => {}
            _ => return Ok(None),
        }
        self.read_bytes += self.file.read_to_end(&mut self.partial).doing("read", &path)? as u64;
        // Notices begin and end with a newline, so any other start means the file was overwritten.
        if !is_first && !self.partial.starts_with(b"\n") {
            return Ok(None);
        }
        let whole = self.partial.iter().rposition(|byte| *byte == b'\n');
        let whole = whole.unwrap_or(self.partial.len());
        let notices = log_file::split(&self.partial[..whole]).filter_map(|line| line.parse().ok());
        let notices = notices.collect();
        self.partial = self.partial.split_off(whole);
        Ok(Some(notices))
    }
}
