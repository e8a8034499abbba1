//! Calls that wait for a person, listed and answered from any process.

use abide_store_api::{AgentId, LocalAgentStore, RunId, Timestamp};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Error, Result,
    holds::StoredHold,
    journal::{Answer, Event, Hold, HoldCause},
};

/// A held call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// Names this hold of this call, and no other.
    pub id: String,
    /// The agent that made the call.
    pub agent_id: AgentId,
    /// The root of its tree, which is what is resumed.
    pub root_agent_id: AgentId,
    /// The tool.
    pub tool: String,
    /// The arguments that it will run with.
    pub input: Map<String, Value>,
    /// Why it is held.
    pub cause: HoldCause,
    /// The same, for a person.
    pub reason: String,
    /// When it was held.
    pub held_at: Timestamp,
    /// The answer, once there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

impl Approval {
    /// `held`, unless it waits for a client and not a person.
    fn of(held: &StoredHold) -> Option<Self> {
        let Hold { tool, input, cause, reason, .. } = held.hold.clone();
        let answer = match &held.answer {
            Some(Event::HoldAnswered { answer, .. }) => Some(answer.clone()),
            _ => None,
        };
        let (agent_id, root_agent_id) = (held.run.record.agent.clone(), held.run.tree.root());
        let (id, held_at) = (held.id(), held.at);
        let approval =
            Self { id, agent_id, root_agent_id, tool, input, cause, reason, held_at, answer };
        (cause != HoldCause::Client).then_some(approval)
    }
}

/// The id of the approval for `hold`, in `run`.
pub fn id_of(run: &RunId, hold: &Hold) -> String {
    format!("{run}.{}", hold.number)
}

/// Which approvals to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Only those of this project.
    pub project: Option<String>,
    /// Only those in this root agent's tree.
    pub root: Option<AgentId>,
}

impl Filter {
    /// Those of one project, or with `None` of all.
    pub fn of_project(project: Option<String>) -> Self {
        Self { project, ..Self::default() }
    }

    /// Those in one root agent's tree.
    pub fn of_tree(root: AgentId) -> Self {
        Self { root: Some(root), ..Self::default() }
    }
}

/// The calls that wait for an answer, oldest first.
pub async fn pending(store: &dyn LocalAgentStore, filter: Filter) -> Result<Vec<Approval>> {
    Ok(StoredHold::pending(store, filter).await?.iter().filter_map(Approval::of).collect())
}

/// Answers the approval `id`, or the one pending approval whose id starts so.
///
/// Giving the same answer again changes nothing, and giving the other is refused. Returns the
/// approval with the answer that stands. A live owner acts on it; otherwise resume the tree.
pub async fn answer(store: &dyn LocalAgentStore, id: &str, answer: Answer) -> Result<Approval> {
    let id = complete(store, id).await?;
    let unknown = || Error::NotFound(format!("there is no approval {id}"));
    loop {
        let held = StoredHold::find(store, &id).await?.ok_or_else(unknown)?;
        let approval = Approval::of(&held).ok_or_else(unknown)?;
        match &approval.answer {
            Some(earlier) if earlier.approved == answer.approved => return Ok(approval),
            Some(Answer { approved, by, .. }) => {
                let verdict = if *approved { "approved" } else { "denied" };
                return Err(Error::Refused(format!("{id} was already {verdict} by {by}")));
            }
            None => {}
        }
        let event = Event::HoldAnswered { number: held.hold.number, answer: answer.clone() };
        if held.append(store, &event).await? {
            return Ok(Approval { answer: Some(answer), ..approval });
        }
    }
}

/// The whole id that `id` stands for. One with its number is whole already.
async fn complete(store: &dyn LocalAgentStore, id: &str) -> Result<String> {
    if id.rsplit_once('.').is_some_and(|(_, number)| !number.is_empty()) {
        return Ok(id.to_owned());
    }
    let mut matches = pending(store, Filter::default()).await?;
    matches.retain(|approval| !id.is_empty() && approval.id.starts_with(id));
    match &matches[..] {
        [only] => Ok(only.id.clone()),
        [] => Err(Error::NotFound(format!("no pending approval's id starts with {id:?}"))),
        [a, b, ..] => {
            Err(Error::NotFound(format!("{id:?} could be {} or {}: give more", a.id, b.id)))
        }
    }
}
