//! Agent and run records. They summarise the journal, so that a listing does not have to read it.

use abide_store_api::{
    AgentId, AgentRecord, Json, RunId, RunRecord, Seq, StoreError, Timestamp, copy::COPYING,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Purpose, Release, Result, Status, SuspendCause, Tally, Usd, attachment, foreign,
    journal::{Request, codec::json, format},
    schema,
    state::{Run, Tree},
    text::title,
    todo::Todo,
};

/// The `origin` of the agent records that the runner writes. The runner ignores all other agents.
pub(crate) const ORIGIN: &str = "abide";

const MAX_NAME_CHARS: usize = 60;
/// After this many events, a root's costs are written again. A listing adds those in between.
const COST_INTERVAL: u64 = 32;

/// A decoded agent record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AgentRow {
    pub(crate) id: AgentId,
    pub(crate) parent: Option<AgentId>,
    pub(crate) project: String,
    pub(crate) status: Status,
    pub(crate) updated_at: Timestamp,
    pub(crate) body: AgentBody,
    /// Whether the tree is only partly copied. [`read`](Self::read) refuses such a record.
    pub(crate) is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentBody {
    /// For a root agent, the [format](mod@format) of the whole tree.
    pub(crate) format: u32,
    /// For a subagent, its kind. For a root, the name that the user chose, or else the start of its
    /// first prompt.
    pub(crate) name: String,
    pub(crate) created_at: Timestamp,
    /// Orders subagents that were created in the same millisecond.
    pub(crate) position: u64,
    /// The number of runs that the agent has been given.
    pub(crate) turns: i64,
    /// The run that determines the agent's status.
    pub(crate) run_id: Option<RunId>,
    /// For a root, who started that run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) started_by: Option<String>,
    /// A digest of the machine and workspace where a root was created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) place: Option<String>,
    #[serde(default, skip_serializing_if = "Purpose::is_live")]
    pub(crate) purpose: Purpose,
    /// The cost of the agent's runs when the record was written, if it is known.
    #[serde(default, rename = "ownCostNanoUsd", skip_serializing_if = "Option::is_none")]
    pub(crate) own_cost: Option<Usd>,
    /// Like `own_cost`, including the agent's subagents.
    #[serde(default, rename = "costNanoUsd", skip_serializing_if = "Option::is_none")]
    pub(crate) cost: Option<Usd>,
    /// For a root with a known cost, the last event that the costs include.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cost_seq: Option<u64>,
    /// The number of a root's runs that are queued behind the current one, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) queued_runs: Option<u64>,
    /// Whether a root's run was suspended to wait for a client.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_with_client: bool,
    /// For a root that has had several runs, the [`Tree::origin_turn`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin_turn: Option<i64>,
    /// A root's [`Pointer`](crate::snapshot::Pointer). It is decoded only when it is used, so that
    /// damage to it does no harm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot: Option<serde_json::Value>,
}

impl AgentRow {
    pub(crate) fn root(id: AgentId, project: String, name: String, place: Option<String>) -> Self {
        let now = Timestamp::now();
        let body = AgentBody {
            format: format::FIRST,
            name,
            created_at: now,
            place,
            own_cost: Some(Usd::ZERO),
            cost: Some(Usd::ZERO),
            ..Default::default()
        };
        Self {
            id,
            parent: None,
            project,
            status: Status::Idle,
            updated_at: now,
            body,
            is_partial: false,
        }
    }

    /// Returns the record of the subagent that `run` belongs to, or `None` for a root run.
    pub(crate) fn subagent(run: &Run, project: &str, now: Timestamp) -> Option<Self> {
        let parent = run.parent.as_ref()?;
        let (mut own, mut total) = parent.earlier_totals;
        own += run.own;
        total += run.total;
        let body = AgentBody {
            format: format::FIRST,
            name: parent.name.clone(),
            created_at: parent.created_at.unwrap_or(run.queued_at),
            position: parent.position,
            turns: run.request.turn,
            run_id: Some(run.id.clone()),
            purpose: run.request.purpose,
            own_cost: own.cost(),
            cost: total.cost(),
            ..AgentBody::default()
        };
        let (id, parent) = (run.agent.clone(), Some(parent.agent.clone()));
        Some(Self {
            id,
            parent,
            project: project.into(),
            status: run.status(),
            updated_at: now,
            body,
            is_partial: false,
        })
    }

    /// Returns the partial record of a new root that this agent's history will be copied to.
    pub(crate) fn forked(self, id: AgentId) -> Self {
        let mut fork = Self::root(id, self.project, format!("{} (fork)", self.body.name), None);
        fork.body.purpose = self.body.purpose;
        Self { is_partial: true, ..fork }
    }

    /// Returns when a root was forked, if it is a fork. The events that it copied are all earlier.
    pub(crate) fn forked_at(&self) -> Option<Timestamp> {
        // Every other root has a place.
        self.body.place.is_none().then_some(self.body.created_at)
    }

    /// Raises a root's format to at least `needed`, and returns whether it was lower.
    pub(crate) fn raise_format(&mut self, needed: u32) -> bool {
        let was_lower = self.body.format < needed;
        self.body.format = self.body.format.max(needed);
        was_lower
    }

    /// Names the root after `prompt`, unless it already has a name.
    pub(crate) fn name_after(&mut self, prompt: &str) {
        if self.body.name.is_empty() {
            self.body.name = title(prompt, MAX_NAME_CHARS);
        }
    }

    /// Returns whether a root's costs must be written again when its journal ends at `last`.
    pub(crate) fn has_old_costs(&self, last: Seq) -> bool {
        self.body.cost_seq.is_some_and(|seq| last.0 >= seq.saturating_add(COST_INTERVAL))
    }

    /// Updates a root's costs from the state of its tree, which includes the events up to `last`.
    pub(crate) fn update_costs(&mut self, tree: &Tree, last: Seq) {
        (self.body.own_cost, self.body.cost) = tree.costs();
        self.body.cost_seq = self.body.own_cost.map(|_| last.0);
    }

    /// Updates a root's record, apart from its costs, from the state of its tree.
    pub(crate) fn update_from(&mut self, tree: &Tree, now: Timestamp) {
        let Some(run) = tree.current() else { return };
        (self.status, self.updated_at) = (run.status(), now);
        (self.body.turns, self.body.run_id) = (tree.turns, Some(run.id.clone()));
        self.body.origin_turn = (tree.turns > 1).then_some(tree.origin_turn);
        self.body.started_by = run.request.started_by();
        self.body.queued_runs = Some(tree.queued_runs()).filter(|count| *count > 0);
        self.body.is_with_client =
            run.suspension.as_ref().is_some_and(|it| it.cause == SuspendCause::Client);
    }

    pub(crate) fn read(record: &AgentRecord) -> Result<Self> {
        let place = format!("agent {}", record.id);
        foreign::require_own(record)?;
        foreign::require_whole(record)?;
        let body = record.body.decode_versioned(format::LATEST, &place)?;
        Ok(Self {
            id: record.id.clone(),
            parent: record.parent.clone(),
            project: record.project.clone(),
            status: decode(&json(&record.status), &place)?,
            updated_at: record.updated_at,
            body,
            is_partial: false,
        })
    }

    pub(crate) fn record(&self) -> AgentRecord {
        AgentRecord {
            id: self.id.clone(),
            parent: self.parent.clone(),
            origin: ORIGIN.to_owned(),
            project: self.project.clone(),
            status: if self.is_partial { COPYING } else { self.status.as_str() }.to_owned(),
            updated_at: self.updated_at,
            body: json(&self.body),
        }
    }
}

/// A decoded run record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunRow {
    pub(crate) id: RunId,
    pub(crate) agent: AgentId,
    pub(crate) turn: i64,
    pub(crate) status: Status,
    pub(crate) body: RunBody,
}

/// The body of a run record. It is rewritten only when the run's status changes, so the tallies of
/// an unfinished run lag behind its journal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunBody {
    pub(crate) request_id: String,
    /// Used to check whether a repeated command has the same prompt.
    pub(crate) prompt_digest: String,
    pub(crate) is_keyed: bool,
    /// Whether the answer is JSON that fits a schema.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_schema: bool,
    /// The JSON answer. Only a pruned run stores it here, because such a run has no journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) base_commit: Option<String>,
    /// Who sent the prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) by: Option<String>,
    /// A description of the run's origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<String>,
    /// Whether the run has only errands left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_concluded: bool,
    /// Whether a user may have steered the run. The search for a steer's key skips other runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_steered: bool,
    pub(crate) created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) release: Option<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// The numbers of the holds that had no answer when the owner wrote this record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) holds: Vec<u32>,
    /// The changes that the tree's latest checkpoint lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) left_out: Vec<String>,
    /// The files in the tree's latest checkpoint that the user may have changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) uncertain: Vec<String>,
    /// The agent's to-do list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) todos: Vec<Todo>,
    pub(crate) own: Tally,
    pub(crate) total: Tally,
}

impl RunRow {
    pub(crate) fn queued(id: RunId, agent: AgentId, request: &Request, at: Timestamp) -> Self {
        let sent = request.invocation.as_ref().unwrap_or(&request.prompt);
        let digest = attachment::prompt_digest(sent, &request.attachments);
        let body = RunBody {
            request_id: request.request_id.clone(),
            prompt_digest: schema::add_to_digest(digest, request.output_schema.as_ref()),
            has_schema: request.output_schema.is_some(),
            is_keyed: request.key.is_some(),
            base_commit: request.base_commit.clone(),
            by: request.by.clone(),
            origin: request.origin.as_ref().map(ToString::to_string),
            created_at: at,
            ..RunBody::default()
        };
        Self { id, agent, turn: request.turn, status: Status::Queued, body }
    }

    pub(crate) fn of(run: &Run) -> Self {
        let queued = Self::queued(run.id.clone(), run.agent.clone(), &run.request, run.queued_at);
        let body = RunBody {
            ended_at: run.ending().map(|ending| ending.at),
            is_concluded: run.conclusion().is_some(),
            is_steered: run.is_steered(),
            model: run.model().map(str::to_owned),
            release: run.release.clone(),
            reason: run.reason().map(str::to_owned),
            holds: run.open_holds().map(|hold| hold.number).collect(),
            left_out: run.report.left_out.clone(),
            uncertain: run.report.uncertain.clone(),
            todos: run.todos.clone(),
            own: run.own,
            total: run.total,
            ..queued.body
        };
        Self { status: run.status(), body, ..queued }
    }

    /// Returns who started the run: its sender, or else its origin.
    pub(crate) fn started_by(&self) -> Option<&str> {
        self.body.by.as_deref().or(self.body.origin.as_deref())
    }

    pub(crate) fn read(record: &RunRecord) -> Result<Self> {
        let place = format!("run {}", record.id);
        Ok(Self {
            id: record.id.clone(),
            agent: record.agent.clone(),
            turn: record.turn,
            status: decode(&json(&record.status), &place)?,
            body: decode(&record.body, &place)?,
        })
    }

    pub(crate) fn record(&self) -> RunRecord {
        RunRecord {
            id: self.id.clone(),
            agent: self.agent.clone(),
            turn: self.turn,
            status: self.status.to_string(),
            body: json(&self.body),
        }
    }
}

/// Encodes one of the runner's structs with a `format` field.
pub(crate) fn versioned(value: &impl Serialize, format: u32) -> Json {
    Json::encode_versioned(value, format).expect("stored structs have infallible serializers")
}

fn decode<T: DeserializeOwned>(json: &Json, place: &str) -> Result<T> {
    json.decode().map_err(|error| StoreError::corrupt(place, error).into())
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_reads_back_whole() {
        let tally = serde_json::json!({
            "steps": 1, "calls": 2, "subagents": 3, "usage": {"inputTokens": 4, "outputTokens": 5},
        });
        assert_reads_back::<AgentBody>(serde_json::json!({
            "format": 1, "name": "Go", "createdAt": 1, "position": 2, "turns": 3, "runId": "r",
            "place": "p", "purpose": "eval",
        }));
        assert_reads_back::<RunBody>(serde_json::json!({
            "requestId": "q", "promptDigest": "d", "isKeyed": true, "baseCommit": "c0ffee",
            "origin": "hub", "isConcluded": true, "createdAt": 1, "endedAt": 2, "model": "p/m",
            "release": {"deployment": "prod", "number": 2, "commit": "c0ffee"},
            "reason": "r", "holds": [1], "own": tally, "total": tally,
        }));
    }
}
