//! The summary of each tree that listings use, and the file that caches summaries across processes.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter, ErrorKind, Write},
    path::PathBuf,
    time::Duration,
};

use abide_store_api::{AgentRecord, Result, RunRecord, TreeRecord};
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    engine::{Session, is_unreadable},
    layout::TreeName,
    local::Local,
    tree::{
        log::{self, Log, Stamp},
        state::Row,
    },
};

/// How long a scan of all trees waits for the lock of any one tree.
pub(super) const SCAN_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) name: TreeName,
    /// The summary is valid while the log has this stamp.
    pub(crate) stamp: Stamp,
    /// `None` if the log is empty or unreadable.
    pub(crate) record: Option<TreeRecord>,
    pub(crate) agents: Vec<Row<AgentRecord>>,
    pub(crate) runs: Vec<Row<RunRecord>>,
    /// The ids found in an unreadable log, so that looking one up reports the log's error.
    #[serde(skip)]
    salvaged_ids: Vec<String>,
}

impl Summary {
    fn of(log: &Log) -> Self {
        Self {
            name: log.name.clone(),
            stamp: log.stamp(),
            record: log.state.record.clone(),
            agents: log.state.agents.values().cloned().collect(),
            runs: log.state.runs.values().cloned().collect(),
            salvaged_ids: Vec::new(),
        }
    }

    /// Summarises a tree. If the tree is cached, only the new lines of its log are read.
    pub(super) fn read(session: &Session<'_>, name: &TreeName) -> Result<Self> {
        let (engine, dir) = (session.engine, session.layout().tree(name));
        let stamp = log::stamp(&dir)?;
        let slot = engine.cached_slot(name).unwrap_or_else(|| engine.uncached_slot(name));
        let read = session
            .with_lock(&slot, SCAN_LOCK_TIMEOUT, |tree| {
                tree.refresh().map(|()| Self::of(tree.log()))
            })
            .or_else(|error| match disk::io_kind(&error) {
                // The lock's holder is stopped. Complete lines are safe to read without the lock.
                Some(ErrorKind::TimedOut) => Ok(Self::of(&Log::load(name.clone(), dir.clone())?)),
                _ => Err(error),
            });
        match read {
            Err(error) if is_unreadable(&error) => {
                tracing::warn!("a tree is left out of listings: {error}");
                let empty = Self::of(&Log::new(name.clone(), dir.clone()));
                Ok(Self { stamp, salvaged_ids: Log::salvage_ids(name.clone(), dir), ..empty })
            }
            read => read,
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        let agents = self.agents.iter().map(|row| row.stored.record.id.as_str());
        let runs = self.runs.iter().map(|row| row.stored.record.id.as_str());
        agents.chain(runs).chain(self.salvaged_ids.iter().map(String::as_str))
    }
}

fn path(local: &Local) -> PathBuf {
    local.index("summaries-1")
}

// The summaries file is only a cache, and each line is checked against its tree's stamp. The file
// is therefore neither locked nor synced, and failures to read or write it are ignored.

/// Returns the saved summaries. If a tree has several, the newest comes last.
pub(super) fn load(local: &Local) -> impl Iterator<Item = Summary> {
    let file = File::open(path(local)).map(|file| BufReader::with_capacity(1 << 16, file));
    let lines = file.into_iter().flat_map(|file| file.split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}

/// Appends to the saved summaries.
pub(super) fn save<'a>(local: &Local, summaries: impl Iterator<Item = &'a Summary>) {
    if let Ok(file) = File::options().append(true).create(true).open(path(local)) {
        write(file, summaries).ok();
    }
}

/// Replaces the saved summaries.
pub(super) fn replace_saved<'a>(local: &Local, summaries: impl Iterator<Item = &'a Summary>) {
    let (path, temp) = (path(local), disk::temp_beside(&path(local)));
    let written = File::create_new(&temp).and_then(|file| write(file, summaries));
    if written.and_then(|()| fs::rename(&temp, path)).is_err() {
        fs::remove_file(temp).ok();
    }
}

fn write<'a>(file: File, summaries: impl Iterator<Item = &'a Summary>) -> std::io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 16, file);
    // An unreadable tree is not saved, so that every process logs a warning about it.
    for summary in summaries.filter(|summary| summary.record.is_some()) {
        // Write whole lines, so that the output of two processes is not interleaved.
        file.write_all(&[b"\n", &serde_json::to_vec(summary)?[..]].concat())?;
    }
    file.flush()
}
