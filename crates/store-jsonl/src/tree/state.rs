//! The state that results from applying a tree's lines. Payloads stay on disk, and only their
//! positions are stored here.

use std::collections::{BTreeMap, HashMap};

use abide_store_api::{
    AgentId, AgentRecord, BlobId, CommitId, Event, Json, Receipt, Revision, RunId, RunRecord, Seq,
    Stored, Timestamp, TreeId, TreeRecord,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::line::{AgentPut, BlobPut, EventPut, Line, RunPut};
use crate::{
    embed::{Embedded, Span},
    layout::FORMAT,
    log_file::{RawLine, check_counter, check_labels},
};

/// Bodies up to this size are stored in memory and in the index, so that listings open no log.
const INLINE_BODY_BYTES: usize = 2048;

const DIVERGED: &str = "two branches both continued this tree, and repair keeps both sides";

/// An agent or run. If `body_at` is set, the body is on disk and the record has a placeholder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row<T> {
    pub(crate) stored: Stored<T>,
    pub(crate) body_at: Option<Span>,
}

/// An event without its payload.
#[derive(Debug)]
pub(crate) struct EventRow {
    index: u64,
    run: RunId,
    kind: Box<str>,
    at: Timestamp,
    key: Option<Box<str>>,
    pub(crate) payload_at: Span,
}

impl EventRow {
    pub(crate) fn with_payload(&self, seq: Seq, payload: Json) -> Event {
        let (kind, key) = (self.kind.to_string(), self.key.as_deref().map(str::to_owned));
        Event { seq, index: self.index, run: self.run.clone(), kind, at: self.at, key, payload }
    }
}

/// One run's events.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    pub(crate) seqs: Vec<Seq>,
    pub(crate) keys: HashMap<String, Seq>,
}

#[derive(Debug, Default)]
pub(crate) struct TreeState {
    /// `None` until the first line is applied. The `holder` field is never set here.
    pub(crate) record: Option<TreeRecord>,
    pub(crate) agents: BTreeMap<AgentId, Row<AgentRecord>>,
    pub(crate) runs: BTreeMap<RunId, Row<RunRecord>>,
    pub(crate) events: BTreeMap<Seq, EventRow>,
    pub(crate) journals: BTreeMap<RunId, Journal>,
    pub(crate) blobs: BTreeMap<BlobId, BlobPut>,
    pub(crate) receipts: HashMap<CommitId, Receipt>,
    pub(crate) last_commit: Option<CommitId>,
}

/// The line that is being applied.
struct Source<'a> {
    file: usize,
    raw: RawLine<'a>,
    tree: TreeId,
    rev: Revision,
}

impl Source<'_> {
    fn row<T>(
        &self,
        embedded: Embedded<&RawValue>,
        record: impl FnOnce(Json) -> T,
    ) -> Result<Row<T>, String> {
        let span = Span::locate(self.file, self.raw, "body", embedded)?;
        let small = embedded.0.map(RawValue::get).filter(|body| body.len() <= INLINE_BODY_BYTES);
        let body = small.and_then(|body| Json::parse(body).ok());
        let body_at = body.is_none().then_some(span);
        let record = record(body.unwrap_or_default());
        Ok(Row { stored: Stored { tree: self.tree.clone(), version: self.rev, record }, body_at })
    }
}

impl TreeState {
    pub(crate) fn revision(&self) -> Revision {
        self.record.as_ref().map_or(Revision::ZERO, |record| record.revision)
    }

    /// Returns the ids of the tree's agents and runs.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.agents.keys().map(AgentId::as_str).chain(self.runs.keys().map(RunId::as_str))
    }

    /// Applies the next line, which comes from the segment with index `file`. After an error, the
    /// line may be partly applied.
    pub(crate) fn apply(&mut self, file: usize, raw: RawLine<'_>) -> Result<(), String> {
        if raw.conflict_marker().is_some() {
            return Err(format!("a conflict marker: {DIVERGED}"));
        }
        let line: Line<&RawValue> = raw.parse()?;
        check_labels(line.labels())?;
        let mut record = self.follow(&line)?;
        let source = Source { file, raw, tree: record.id.clone(), rev: line.rev };

        line.agents.into_iter().try_for_each(|agent| self.put_agent(agent, &source))?;
        line.runs.into_iter().try_for_each(|run| self.put_run(run, &source))?;
        for event in line.events {
            advance(&mut record.last_seq, event.seq)?;
            self.append(event, &source)?;
        }
        line.last_seq.map_or(Ok(()), |seq| advance(&mut record.last_seq, seq))?;
        line.blobs.into_iter().try_for_each(|blob| self.put_blob(blob))?;
        line.delete_agents.iter().for_each(|id| self.delete_agent(id));
        line.delete_runs.iter().for_each(|id| self.delete_run(id));
        line.delete_events.iter().for_each(|id| self.delete_events(id));
        for id in &line.delete_blobs {
            self.blobs.remove(id);
        }
        if !self.agents.contains_key(record.id.as_str()) {
            return Err(format!("the tree lacks its root agent {:?}", record.id.as_str()));
        }

        record.revision = line.rev;
        record.queue = line.queue.unwrap_or(record.queue);
        record.due_at = line.due_at.unwrap_or(record.due_at);
        self.receipts.insert(line.id, Receipt { revision: line.rev, last_seq: record.last_seq });
        self.last_commit = Some(line.id);
        self.record = Some(record);
        Ok(())
    }

    /// Checks that `line` is the next commit, and moves the tree's record out for the caller to
    /// update.
    fn follow(&mut self, line: &Line<&RawValue>) -> Result<TreeRecord, String> {
        let (rev, expected) = (line.rev, self.revision().next());
        if rev > expected {
            return Err(format!("commit {expected} is missing before commit {rev}"));
        }
        if rev < expected || line.prev.is_some_and(|prev| Some(prev) != self.last_commit) {
            return Err(format!("commit {rev} does not follow the line before it: {DIVERGED}"));
        }
        match (self.record.take(), line.format, &line.tree) {
            (Some(record), None | Some(FORMAT), _) => Ok(record),
            (None, Some(FORMAT), Some(id)) => Ok(TreeRecord {
                id: id.clone(),
                revision: Revision::ZERO,
                last_seq: Seq::ZERO,
                queue: None,
                due_at: None,
                holder: None,
            }),
            _ => Err(format!("a log must begin with its `tree` and `\"format\":{FORMAT}`")),
        }
    }

    fn put_agent(&mut self, put: AgentPut<&RawValue>, source: &Source<'_>) -> Result<(), String> {
        let AgentPut { id, parent, origin, project, status, updated_at, body, body_text } = put;
        if parent.is_none() != (id.as_str() == source.tree.as_str()) {
            return Err("every agent except the root must have a `parent`".to_owned());
        }
        let row = source.row((body, body_text), |body| AgentRecord {
            id: id.clone(),
            parent,
            origin,
            project,
            status,
            updated_at,
            body,
        })?;
        self.agents.insert(id, row);
        Ok(())
    }

    fn put_run(&mut self, put: RunPut<&RawValue>, source: &Source<'_>) -> Result<(), String> {
        let RunPut { id, agent, turn, status, body, body_text } = put;
        if !self.agents.contains_key(&agent) {
            return Err(format!("a run names the unknown agent {:?}", agent.as_str()));
        }
        let record = |body| RunRecord { id: id.clone(), agent, turn, status, body };
        let row = source.row((body, body_text), record)?;
        self.runs.insert(id, row);
        Ok(())
    }

    fn append(&mut self, put: EventPut<&RawValue>, source: &Source<'_>) -> Result<(), String> {
        let EventPut { seq, run, kind, at, key, payload, payload_text } = put;
        // Clone the map's key, so that all of the run's events share one allocation of the id.
        let Some((run, _)) = self.runs.get_key_value(&run) else {
            return Err(format!("an event names the unknown run {:?}", run.as_str()));
        };
        let payload_at = Span::locate(source.file, source.raw, "payload", (payload, payload_text))?;
        let journal = self.journals.entry(run.clone()).or_default();
        if let Some(key) = &key
            && journal.keys.insert(key.clone(), seq).is_some()
        {
            return Err(format!("two events of one run have the key {key:?}"));
        }
        journal.seqs.push(seq);
        let (index, run, key) = (journal.seqs.len() as u64, run.clone(), key.map(Box::from));
        self.events.insert(seq, EventRow { index, run, kind: kind.into(), at, key, payload_at });
        Ok(())
    }

    fn put_blob(&mut self, blob: BlobPut) -> Result<(), String> {
        super::blobs::validate(&blob)?;
        self.blobs.insert(blob.id.clone(), blob);
        Ok(())
    }

    fn delete_agent(&mut self, id: &AgentId) {
        self.agents.remove(id);
        let runs = self.runs.extract_if(.., |_, run| run.stored.record.agent == *id);
        for run in runs.map(|(id, _)| id).collect::<Vec<_>>() {
            self.delete_events(&run);
        }
    }

    fn delete_run(&mut self, id: &RunId) {
        self.runs.remove(id);
        self.delete_events(id);
    }

    fn delete_events(&mut self, run: &RunId) {
        for seq in self.journals.remove(run).unwrap_or_default().seqs {
            self.events.remove(&seq);
        }
    }
}

fn advance(last: &mut Seq, next: Seq) -> Result<(), String> {
    check_counter("sequence number", next.0)?;
    if next <= *last {
        return Err(format!("sequence number {next} cannot follow {last}"));
    }
    *last = next;
    Ok(())
}
