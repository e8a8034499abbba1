//! A tree's numbered segments, and the state that they add up to.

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

/// The path of the `index`th segment, from 0.
pub(crate) fn segment_path(dir: &Path, index: usize) -> PathBuf {
    dir.join(format!("{:06}{EXTENSION}", index + 1))
}

/// Stamps the segments up to the first that is missing, without listing the folder.
pub(crate) fn stamp(dir: &Path) -> Result<Stamp> {
    (0..).map_while(|index| FileStamp::of(&segment_path(dir, index)).transpose()).collect()
}

/// Every segment in `dir` by its index, even those after a gap.
pub(crate) fn segments(dir: &Path) -> Result<BTreeMap<usize, PathBuf>> {
    let segment = |name: String| {
        let number: u32 = name.strip_suffix(EXTENSION)?.parse().ok()?;
        let index = number.checked_sub(1)? as usize;
        Some((index, dir.join(name))).filter(|(_, path)| *path == segment_path(dir, index))
    };
    Ok(disk::names(dir)?.into_iter().filter_map(segment).collect())
}

/// Makes `contents` the segments in `dir`, durably. Those that are already right are left alone.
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
    /// Whoever created the files, git or a process that was killed, may not have synced their names.
    names_are_synced: bool,
}

impl Log {
    /// A log of which nothing has been read.
    pub(crate) fn new(name: TreeName, dir: PathBuf) -> Self {
        Self { name, dir, state: TreeState::default(), files: Vec::new(), names_are_synced: false }
    }

    pub(crate) fn load(name: TreeName, dir: PathBuf) -> Result<Self> {
        let mut log = Self::new(name, dir);
        log.refresh(&stamp(&log.dir)?).map(|()| log)
    }

    /// The ids in as much of a damaged log as can be read.
    pub(crate) fn salvage_ids(name: TreeName, dir: PathBuf) -> Vec<String> {
        let mut log = Self::new(name, dir);
        stamp(&log.dir).and_then(|now| log.read_on(&now)).ok();
        log.state.ids().map(str::to_owned).collect()
    }

    /// Forgets what has been read, and whatever is staged.
    pub(crate) fn forget(&mut self) {
        *self = Self::new(self.name.clone(), mem::take(&mut self.dir));
    }

    /// The files as they were last read or written.
    pub(crate) fn stamp(&self) -> Stamp {
        self.files.iter().filter_map(|file| file.stamp).collect()
    }

    /// Whether something has been read, and the files at `now` still hold all of it.
    pub(crate) fn only_grew(&self, now: &[FileStamp]) -> bool {
        let Some((last, full)) = self.files.split_last() else { return false };
        now.get(full.len()).is_some_and(|now| last.only_grew(*now))
            && full.iter().zip(now).all(|(file, now)| file.stamp == Some(*now))
    }

    /// Brings the state up to the files at `now`, reading as little as it can.
    pub(crate) fn refresh(&mut self, now: &[FileStamp]) -> Result<()> {
        if self.only_grew(now) && self.read_on(now).is_ok() {
            return Ok(());
        }
        self.forget();
        let read = self.read_on(now).and_then(|()| self.check_folder());
        read.inspect_err(|_| self.forget())
    }

    fn read_on(&mut self, now: &[FileStamp]) -> Result<()> {
        for (index, stamp) in now.iter().enumerate() {
            if index == self.files.len() {
                self.add_file();
            }
            let file = &mut self.files[index];
            file.catch_up(*stamp, |line| self.state.apply(index, line))?;
            if file.has_torn_tail() && index + 1 < now.len() {
                let problem = "its last line is cut short; mend it or run `abide store repair`";
                return Err(StoreError::corrupt(file.path.display(), problem));
            }
        }
        Ok(())
    }

    fn add_file(&mut self) {
        self.files.push(LogFile::new(segment_path(&self.dir, self.files.len())));
        self.names_are_synced = false;
    }

    fn check_folder(&self) -> Result<()> {
        if segments(&self.dir)?.len() > self.files.len() {
            let missing = segment_path(&self.dir, self.files.len());
            if missing.exists() {
                return disk::moved(&missing);
            }
            let problem = "is missing; bring it back or run `abide store repair`";
            return Err(StoreError::corrupt(missing.display(), problem));
        }
        match self.state.record.as_ref().map(|record| (&record.id, TreeName::of(&record.id))) {
            Some((id, name)) if name != self.name => {
                let problem = format!("holds tree {:?}, so it must be named {name}", id.as_str());
                Err(StoreError::corrupt(self.dir.display(), problem))
            }
            _ => Ok(()),
        }
    }

    /// Spells the next line, and says whether it must start a new segment.
    pub(crate) fn encode(&self, line: &mut Line<Json>) -> Result<Encoded> {
        let mut bytes = log_file::encode(line)?;
        let last = self.files.last().filter(|last| last.has_room_for(&bytes));
        if last.is_none_or(LogFile::is_empty) && self.state.last_commit.is_some() {
            line.prev = self.state.last_commit;
            bytes = log_file::encode(line)?;
        }
        Ok(Encoded { bytes, starts_segment: last.is_none() })
    }

    /// Applies a line to the state, by reading it as any other, and adds it to the next flush.
    pub(crate) fn stage(&mut self, line: &Encoded) -> Result<()> {
        if line.starts_segment {
            self.add_file();
        }
        let index = self.files.len() - 1;
        let raw = self.files[index].stage(&line.bytes);
        self.state.apply(index, raw).map_err(StoreError::Invalid)
    }

    /// Writes the staged lines here and in the folder `twin`, and syncs the log. After an error
    /// the caller must [`forget`](Self::forget).
    pub(crate) fn flush(&mut self, twin: Option<&Path>, local: &Local) -> Result<()> {
        if !self.names_are_synced {
            fs::create_dir_all(&self.dir).doing("create", &self.dir)?;
        }
        let count = self.files.len();
        for (index, file) in self.files.iter_mut().enumerate() {
            // The last is synced regardless: a retry may rest on a line whose writer was killed.
            if file.is_dirty() || index + 1 == count {
                file.flush(twin.map(|twin| segment_path(twin, index)).as_deref(), local)?;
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
