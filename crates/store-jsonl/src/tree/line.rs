//! The log line that records a commit to a tree. Keys are written in the order of these fields.
//!
//! `J` is the type of the caller's JSON: owned when writing, and borrowed from the line when
//! reading.

use abide_store_api::{
    AgentId, BlobId, Change, CommitId, Json, Receipt, Revision, RunId, Seq, Timestamp, TreeCommit,
    TreeId,
};
use serde::{Deserialize, Serialize};

use crate::{
    embed::{embed_json, present},
    layout::{FORMAT, sha256_hex},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
pub(crate) struct Line<J> {
    pub(crate) rev: Revision,
    pub(crate) id: CommitId,
    /// Set on the first line of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) format: Option<u32>,
    /// Set on the first line of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tree: Option<TreeId>,
    /// The id of the previous commit. Set on the first line of each later segment, so that repair
    /// can tell which side of a merge the segment continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prev: Option<CommitId>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) queue: Option<Option<String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) due_at: Option<Option<Timestamp>>,
    /// Set when the commit skipped sequence numbers and has no event that shows the skip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_seq: Option<Seq>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) agents: Vec<AgentPut<J>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) runs: Vec<RunPut<J>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) events: Vec<EventPut<J>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) blobs: Vec<BlobPut>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) delete_agents: Vec<AgentId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) delete_runs: Vec<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) delete_events: Vec<RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) delete_blobs: Vec<BlobId>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
pub(crate) struct AgentPut<J> {
    pub(crate) id: AgentId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<AgentId>,
    pub(crate) origin: String,
    pub(crate) project: String,
    pub(crate) status: String,
    pub(crate) updated_at: Timestamp,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body_text: Option<J>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
pub(crate) struct RunPut<J> {
    pub(crate) id: RunId,
    pub(crate) agent: AgentId,
    pub(crate) turn: i64,
    pub(crate) status: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) body: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) body_text: Option<J>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, bound(deserialize = "J: Deserialize<'de>"))]
pub(crate) struct EventPut<J> {
    pub(crate) seq: Seq,
    pub(crate) run: RunId,
    pub(crate) kind: String,
    pub(crate) at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(crate) payload: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) payload_text: Option<J>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct BlobPut {
    pub(crate) id: BlobId,
    pub(crate) size_bytes: u64,
    /// The hash of the content, which is also the name of the blob's file.
    pub(crate) sha256: String,
}

impl<J> Line<J> {
    /// Returns the ids and labels that the line writes.
    pub(crate) fn labels(&self) -> impl Iterator<Item = &str> {
        let agents = self.agents.iter().flat_map(|agent| {
            let parent = agent.parent.as_ref().map_or("", AgentId::as_str);
            [agent.id.as_str(), parent, &agent.origin, &agent.project, &agent.status]
        });
        let runs = self.runs.iter().flat_map(|run| [run.id.as_str(), &run.status]);
        let events = self.events.iter().flat_map(|it| [&it.kind, it.key.as_deref().unwrap_or("")]);
        let blobs = self.blobs.iter().map(|blob| blob.id.as_str());
        let queue = self.queue.iter().filter_map(Option::as_deref);
        agents.chain(runs).chain(events).chain(blobs).chain(queue)
    }
}

impl Line<Json> {
    /// Builds the line for a commit that has been checked and assigned `receipt`.
    pub(crate) fn new(commit: &TreeCommit, receipt: Receipt) -> Self {
        let is_first = receipt.revision == Revision(1);
        let event_count = commit.events().count() as u64;
        let mut seq = Seq(receipt.last_seq.0 - event_count);
        let mut line = Self {
            rev: receipt.revision,
            id: commit.id,
            format: is_first.then_some(FORMAT),
            tree: is_first.then(|| commit.tree.clone()),
            prev: None,
            queue: None,
            due_at: None,
            last_seq: (commit.skip > 0 && event_count == 0).then_some(receipt.last_seq),
            agents: Vec::new(),
            runs: Vec::new(),
            events: Vec::new(),
            blobs: Vec::new(),
            delete_agents: Vec::new(),
            delete_runs: Vec::new(),
            delete_events: Vec::new(),
            delete_blobs: Vec::new(),
        };
        for change in &commit.changes {
            line.add(change.clone(), &mut seq);
        }
        line
    }

    fn add(&mut self, change: Change, seq: &mut Seq) {
        match change {
            Change::PutAgent(agent, _) => {
                let (body, body_text) = embed_json(&agent.body);
                self.agents.push(AgentPut {
                    id: agent.id,
                    parent: agent.parent,
                    origin: agent.origin,
                    project: agent.project,
                    status: agent.status,
                    updated_at: agent.updated_at,
                    body,
                    body_text,
                });
            }
            Change::PutRun(run, _) => {
                let (body, body_text) = embed_json(&run.body);
                let (id, agent, turn, status) = (run.id, run.agent, run.turn, run.status);
                self.runs.push(RunPut { id, agent, turn, status, body, body_text });
            }
            Change::Append(event) => {
                *seq = seq.next();
                let (payload, payload_text) = embed_json(&event.payload);
                let (run, kind, at, key) = (event.run, event.kind, event.at, event.key);
                self.events.push(EventPut { seq: *seq, run, kind, at, key, payload, payload_text });
            }
            Change::PutBlob(id, data, _) => {
                let (size_bytes, sha256) = (data.len() as u64, sha256_hex(&data));
                self.blobs.push(BlobPut { id, size_bytes, sha256 });
            }
            Change::SetQueue(queue) => self.queue = Some(queue),
            Change::SetDue(due_at) => self.due_at = Some(due_at),
            Change::DeleteAgent(id, _) => self.delete_agents.push(id),
            Change::DeleteRun(id, _) => self.delete_runs.push(id),
            Change::DeleteEvents(id) => self.delete_events.push(id),
            Change::DeleteBlob(id) => self.delete_blobs.push(id),
            // Deleting a tree removes its log, so no line records it.
            Change::DeleteTree => {}
        }
    }
}
