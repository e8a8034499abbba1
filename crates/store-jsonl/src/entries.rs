//! Stores entries in several logs whose lines can be applied in any order.
//!
//! Among the changes to a key, the one with the highest revision wins, and the commit id breaks
//! ties. A checkout appends to a file only if the file is unchanged since that checkout last wrote
//! it, and otherwise starts a new file. Two branches or clones therefore never append to the same
//! file, and their entries merge without conflicts.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use abide_store_api::{
    CommitId, Entry, EntryCommit, EntryQuery, Json, Page, Receipt, Result, Revision, Seq,
    StoreError, backend::check_entries,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    disk::{self, FileStamp},
    embed::{Span, SpanReader, embed_json, present},
    engine::{Session, locked},
    layout::FORMAT,
    lock::{LOCK_TIMEOUT, Lock},
    log_file::{self, EXTENSION, LogFile, RawLine},
    read::try_map,
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
struct Line<J> {
    rev: Revision,
    id: CommitId,
    /// Set on the first line of each file.
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    put: Vec<Put<J>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    delete: Vec<Key>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
struct Put<J> {
    namespace: String,
    key: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    value: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_text: Option<J>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    namespace: String,
    key: String,
}

impl Line<Json> {
    fn new(commit: &EntryCommit, rev: Revision) -> Self {
        let mut line = Self { rev, id: commit.id, format: None, put: vec![], delete: vec![] };
        for change in &commit.changes {
            let (namespace, key) = (change.namespace.clone(), change.key.clone());
            match change.value.as_ref().map(embed_json) {
                Some((value, value_text)) => {
                    line.put.push(Put { namespace, key, value, value_text })
                }
                None => line.delete.push(Key { namespace, key }),
            }
        }
        line
    }
}

#[derive(Debug, Default)]
pub(crate) struct EntryState {
    revision: Revision,
    /// The winning change for each key. A deletion has no value.
    latest: BTreeMap<Key, ((Revision, CommitId), Option<Span>)>,
    /// Each commit's revision, and the index of the file that contains the commit.
    receipts: HashMap<CommitId, (Revision, usize)>,
}

impl EntryState {
    pub(crate) fn apply(&mut self, file: usize, raw: RawLine<'_>) -> Result<(), String> {
        // Skip conflict markers, so that both sides of a conflict apply, as after a union merge.
        if raw.conflict_marker().is_some() {
            return Ok(());
        }
        let Line::<&RawValue> { rev, id, format, put, delete } = raw.parse()?;
        if format.is_some_and(|format| format != FORMAT) {
            return Err("`format` is out of range".to_owned());
        }
        log_file::check_counter("revision", rev.0)?;
        log_file::check_labels(put.iter().flat_map(|put| [&*put.namespace, &*put.key]))?;
        let puts = put.into_iter().map(|Put { namespace, key, value, value_text }| {
            let span = Span::locate(file, raw, "value", (value, value_text))?;
            Ok::<_, String>((Key { namespace, key }, Some(span)))
        });
        for change in puts.chain(delete.into_iter().map(|key| Ok((key, None)))) {
            let (key, value) = change?;
            if self.latest.get(&key).is_none_or(|(written, _)| *written <= (rev, id)) {
                self.latest.insert(key, ((rev, id), value));
            }
        }
        self.revision = self.revision.max(rev);
        self.receipts.insert(id, (rev, file));
        Ok(())
    }

    fn version(&self, namespace: &str, key: &str) -> Option<Revision> {
        let key = Key { namespace: namespace.to_owned(), key: key.to_owned() };
        self.latest.get(&key).and_then(|((version, _), value)| value.map(|_| *version))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    files: Vec<LogFile>,
    state: EntryState,
}

/// Returns the paths of the entry logs in `dir`.
pub(crate) fn logs(dir: &Path) -> Result<Vec<PathBuf>> {
    let is_log = |name: &String| name.ends_with(EXTENSION) && !name.starts_with('.');
    Ok(disk::names(dir)?.into_iter().filter(is_log).map(|name| dir.join(name)).collect())
}

impl Entries {
    fn refresh(&mut self, dir: &Path) -> Result<()> {
        let mut now = BTreeMap::new();
        for path in logs(dir)? {
            now.extend(FileStamp::of(&path)?.map(|stamp| (path, stamp)));
        }
        let only_grew =
            |file: &LogFile| now.get(&file.path).is_some_and(|now| file.only_grew(*now));
        if !self.files.iter().all(only_grew) {
            *self = Self::default();
        }
        for (index, file) in self.files.iter_mut().enumerate() {
            if let Some(stamp) = now.remove(&file.path) {
                file.catch_up(stamp, |line| self.state.apply(index, line))?;
            }
        }
        for (path, stamp) in now {
            let mut file = LogFile::new(path);
            file.catch_up(stamp, |line| self.state.apply(self.files.len(), line))?;
            self.files.push(file);
        }
        Ok(())
    }

    /// Encodes the next line. Also returns `own` if the line fits in that file, or `None` if the
    /// line must start a new file.
    fn encode(&self, mut line: Line<Json>, own: Option<usize>) -> Result<(Vec<u8>, Option<usize>)> {
        let mut bytes = log_file::encode(&line)?;
        let file = own.filter(|own| self.files[*own].has_room_for(&bytes));
        if file.is_none() {
            line.format = Some(FORMAT);
            bytes = log_file::encode(&line)?;
        }
        Ok((bytes, file))
    }

    /// Adds a new file whose first line will have revision `rev`, and returns the file's index.
    fn add_file(&mut self, dir: &Path, rev: Revision) -> usize {
        let name = format!("{:06}-{}{EXTENSION}", rev.0, CommitId::random());
        self.files.push(LogFile::new(dir.join(name)));
        self.files.len() - 1
    }

    /// Applies a line to the state, and queues it for the file's next flush.
    ///
    /// After an error, the caller must discard this value and read the files again.
    fn stage(&mut self, file: usize, bytes: &[u8]) -> Result<()> {
        let raw = self.files[file].stage(bytes);
        self.state.apply(file, raw).map_err(StoreError::Invalid)
    }
}

impl Session<'_> {
    fn with_entries<T>(
        &self,
        work: impl FnOnce(&mut Entries, &mut Lock) -> Result<T>,
    ) -> Result<T> {
        let mut entries = locked(&self.engine.entries);
        let mut lock = Lock::acquire(self.local.entries_lock(), LOCK_TIMEOUT)?;
        let outcome = entries.refresh(&self.layout().entries);
        let outcome = outcome.and_then(|()| work(&mut entries, &mut lock));
        outcome.inspect_err(|_| *entries = Entries::default())
    }

    pub(crate) fn entries(&self, query: &EntryQuery) -> Result<Page<Entry>> {
        self.with_entries(|Entries { files, state }, _| {
            // Start at the first key that could match, and stop after the last.
            let namespace = query.namespace.clone().unwrap_or_default();
            let exact_key = query.key.as_ref().filter(|_| query.namespace.is_some());
            let first = Key { namespace, key: exact_key.cloned().unwrap_or_default() };
            let after = query.after.clone().map(|(namespace, key)| Key { namespace, key });
            let in_range = state.latest.range(after.max(Some(first.clone())).unwrap_or(first)..);
            let in_range = in_range.take_while(|(Key { namespace, key }, _)| {
                query.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
                    && exact_key.is_none_or(|wanted| wanted == key)
            });
            let live = in_range.filter_map(|(key, &((version, _), span))| {
                let Key { namespace, key } = key.clone();
                Some((Entry { namespace, key, version, value: Json::default() }, span?))
            });
            let page = Page::take(live.filter(|(entry, _)| query.matches(entry)), query.limit);
            let mut spans = SpanReader::new(|at: usize| (files[at].path.clone(), files[at].stamp));
            try_map(page, |(entry, span)| Ok(Entry { value: spans.read(span)?, ..entry }))
        })
    }

    /// Applies valid commits in order, with one sync.
    pub(crate) fn commit_entries(&self, commits: &[EntryCommit]) -> Result<Vec<Result<Receipt>>> {
        let dir = &self.layout().entries;
        self.with_entries(|entries, lock| {
            // The lock's note contains the stamp of the file that this checkout last wrote.
            let left: Option<FileStamp> = lock.note();
            let mut own =
                entries.files.iter().position(|file| left.is_some() && file.stamp == left);
            let mut outcomes = Vec::with_capacity(commits.len());
            // The files of retried commits are synced again, because the original writer may have
            // been killed before it synced.
            let mut retried = Vec::new();
            for commit in commits {
                let state = &entries.state;
                if let Some(&(revision, file)) = state.receipts.get(&commit.id) {
                    retried.push(file);
                    outcomes.push(Ok(Receipt { revision, last_seq: Seq::ZERO }));
                    continue;
                }
                let version = |namespace: &str, key: &str| Ok(state.version(namespace, key));
                let accepted = check_entries(commit, state.revision, version).and_then(|receipt| {
                    Ok((receipt, entries.encode(Line::new(commit, receipt.revision), own)?))
                });
                if let Ok((receipt, (bytes, file))) = &accepted {
                    let file = file.unwrap_or_else(|| entries.add_file(dir, receipt.revision));
                    entries.stage(file, bytes)?;
                    own = Some(file);
                }
                outcomes.push(accepted.map(|(receipt, _)| receipt));
            }
            if outcomes.iter().all(Result::is_err) {
                return Ok(outcomes);
            }
            for (index, file) in entries.files.iter_mut().enumerate() {
                let (is_new, is_retried) = (file.stamp.is_none(), retried.contains(&index));
                if !file.is_dirty() && !is_retried {
                    continue;
                }
                if is_new {
                    self.layout().prepare_entries()?;
                }
                file.flush(None, &self.local)?;
                if is_new || is_retried {
                    disk::sync_dir(dir)?;
                }
            }
            // Failing to save the note is harmless: the next commit starts a new file.
            lock.set_note(own.and_then(|own| entries.files[own].stamp).as_ref()).ok();
            Ok(outcomes)
        })
    }
}
