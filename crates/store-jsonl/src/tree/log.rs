//! A tree's log: its numbered segment files, and the state that results from reading them.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
};

use abide_store_api::{Json, Result, StoreError};

use super::{line::Line, state::TreeState};
use crate::{
    disk::{self, FileStamp, IoContext},
    embed::SpanReader,
    layout::TreeName,
    local::Local,
    log_file::{self, EXTENSION, LogFile},
};

/// The stamps of a log's segments, in order.
pub(crate) type Stamp = Vec<FileStamp>;

/// Returns the path of the segment with the zero-based `index`.
pub(crate) fn segment_path(dir: &Path, index: usize) -> PathBuf {
    dir.join(format!("{:06}{EXTENSION}", index + 1))
}

/// Returns the stamps of the segments before the first missing one, without listing the directory.
pub(crate) fn stamp(dir: &Path) -> Result<Stamp> {
    (0..).map_while(|index| FileStamp::of(&segment_path(dir, index)).transpose()).collect()
}

/// Returns every segment in `dir` by index, including those after a gap.
pub(crate) fn segments(dir: &Path) -> Result<BTreeMap<usize, PathBuf>> {
    let segment = |name: String| {
        let number: u32 = name.strip_suffix(EXTENSION)?.parse().ok()?;
        let index = number.checked_sub(1)? as usize;
        Some((index, dir.join(name))).filter(|(_, path)| *path == segment_path(dir, index))
    };
    Ok(disk::names(dir)?.into_iter().filter_map(segment).collect())
}

/// Durably replaces the segments in `dir` with `contents`. Identical segments are not rewritten.
pub(crate) fn install(dir: &Path, contents: impl Iterator<Item = Result<Vec<u8>>>) -> Result<()> {
    disk::ensure_dir(dir)?;
    let mut surplus = segments(dir)?;
    for (index, content) in contents.enumerate() {
        let (path, content) = (segment_path(dir, index), content?);
        if disk::read(&path)?.as_ref() != Some(&content) {
            disk::replace(&path, &content)?;
        }
        surplus.remove(&index);
    }
    surplus.values().try_for_each(|path| disk::remove_file(path))?;
    disk::sync_dir(dir)
}

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) name: TreeName,
    pub(crate) dir: PathBuf,
    pub(crate) state: TreeState,
    files: Vec<LogFile>,
    /// Whether this handle has synced the directory. The files may have been created by git or by a
    /// killed process, which may not have synced it.
    names_are_synced: bool,
}

impl Log {
    /// Creates a log without reading any of its files.
    pub(crate) fn new(name: TreeName, dir: PathBuf) -> Self {
        Self { name, dir, state: TreeState::default(), files: Vec::new(), names_are_synced: false }
    }

    pub(crate) fn load(name: TreeName, dir: PathBuf) -> Result<Self> {
        let mut log = Self::new(name, dir);
        log.refresh(&stamp(&log.dir)?).map(|()| log)
    }

    /// Returns the ids in the readable part of a damaged log.
    pub(crate) fn salvage_ids(name: TreeName, dir: PathBuf) -> Vec<String> {
        let mut log = Self::new(name, dir);
        stamp(&log.dir).and_then(|now| log.read_new_lines(&now)).ok();
        log.state.ids().map(str::to_owned).collect()
    }

    /// Discards everything that has been read or staged.
    pub(crate) fn forget(&mut self) {
        *self = Self::new(self.name.clone(), mem::take(&mut self.dir));
    }

    /// Returns the stamps that the files had when they were last read or written.
    pub(crate) fn stamp(&self) -> Stamp {
        self.files.iter().filter_map(|file| file.stamp).collect()
    }

    /// Returns whether the files, whose stamps are `now`, still contain everything read from them.
    /// Returns `false` if nothing has been read yet.
    pub(crate) fn only_grew(&self, now: &[FileStamp]) -> bool {
        let Some((last, full)) = self.files.split_last() else { return false };
        now.get(full.len()).is_some_and(|now| last.only_grew(*now))
            && full.iter().zip(now).all(|(file, now)| file.stamp == Some(*now))
    }

    /// Updates the state to match the files whose stamps are `now`, reading as little as possible.
    pub(crate) fn refresh(&mut self, now: &[FileStamp]) -> Result<()> {
        if self.only_grew(now) && self.read_new_lines(now).is_ok() {
            return Ok(());
        }
        self.forget();
        let read = self.read_new_lines(now).and_then(|()| self.check_directory());
        read.inspect_err(|_| self.forget())
    }

    fn read_new_lines(&mut self, now: &[FileStamp]) -> Result<()> {
        for (index, stamp) in now.iter().enumerate() {
            if index == self.files.len() {
                self.add_file();
            }
            let file = &mut self.files[index];
            file.catch_up(*stamp, |line| self.state.apply(index, line))?;
            if file.has_torn_tail() && index + 1 < now.len() {
                let problem = "the last line is truncated; fix it or run `abide store repair`";
                return Err(StoreError::corrupt(file.path.display(), problem));
            }
        }
        Ok(())
    }

    fn add_file(&mut self) {
        self.files.push(LogFile::new(segment_path(&self.dir, self.files.len())));
        self.names_are_synced = false;
    }

    fn check_directory(&self) -> Result<()> {
        if segments(&self.dir)?.len() > self.files.len() {
            let missing = segment_path(&self.dir, self.files.len());
            if missing.exists() {
                return disk::changed_while_in_use(&missing);
            }
            let problem = "is missing; restore it or run `abide store repair`";
            return Err(StoreError::corrupt(missing.display(), problem));
        }
        match self.state.record.as_ref().map(|record| (&record.id, TreeName::of(&record.id))) {
            Some((id, name)) if name != self.name => {
                let problem =
                    format!("contains tree {:?}, so it must be named {name}", id.as_str());
                Err(StoreError::corrupt(self.dir.display(), problem))
            }
            _ => Ok(()),
        }
    }

    /// Encodes the next line, and decides whether it must start a new segment.
    pub(crate) fn encode(&self, line: &mut Line<Json>) -> Result<Encoded> {
        let mut bytes = log_file::encode(line)?;
        let last = self.files.last().filter(|last| last.has_room_for(&bytes));
        if last.is_none_or(LogFile::is_empty) && self.state.last_commit.is_some() {
            line.prev = self.state.last_commit;
            bytes = log_file::encode(line)?;
        }
        Ok(Encoded { bytes, starts_segment: last.is_none() })
    }

    /// Applies a line to the state, exactly as if it had been read, and queues it for the next
    /// flush.
    pub(crate) fn stage(&mut self, line: &Encoded) -> Result<()> {
        if line.starts_segment {
            self.add_file();
        }
        let index = self.files.len() - 1;
        let raw = self.files[index].stage(&line.bytes);
        self.state.apply(index, raw).map_err(StoreError::Invalid)
    }

    /// Writes the staged lines to the log and to the directory `mirror`, and syncs the log.
    ///
    /// After an error, the caller must call [`forget`](Self::forget).
    pub(crate) fn flush(&mut self, mirror: Option<&Path>, local: &Local) -> Result<()> {
        if !self.names_are_synced {
            fs::create_dir_all(&self.dir).doing("create", &self.dir)?;
        }
        let count = self.files.len();
        for (index, file) in self.files.iter_mut().enumerate() {
            // Always sync the last segment. A retried commit may have found its line there, written
            // by a process that was killed before it synced.
            if file.is_dirty() || index + 1 == count {
                file.flush(mirror.map(|mirror| segment_path(mirror, index)).as_deref(), local)?;
                if !self.names_are_synced {
                    disk::sync_dir(&self.dir)?;
                }
            }
        }
        if !mem::replace(&mut self.names_are_synced, true) {
            disk::sync_parent(&self.dir)?;
        }
        Ok(())
    }

    pub(crate) fn spans(&self) -> SpanReader<impl Fn(usize) -> (PathBuf, Option<FileStamp>)> {
        SpanReader::new(|index: usize| (self.files[index].path.clone(), self.files[index].stamp))
    }
}

/// A line that is ready to be staged.
pub(crate) struct Encoded {
    bytes: Vec<u8>,
    starts_segment: bool,
}
