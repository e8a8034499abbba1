//! Lists and answers pending approvals and [questions](crate::AskUser), from any process.

use abide_store_api::{AgentId, LocalAgentStore, RunId, Timestamp};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Error, Result,
    holds::StoredHold,
    journal::{Answer, Event, Hold, HoldCause},
};

/// The maximum size of the reply to a question.
pub const MAX_REPLY_BYTES: usize = 64 << 10;

/// A tool call that needs a person's approval, or a question that needs a reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The approval's id. A call that is held again gets a new one.
    pub id: String,
    /// The agent that made the call.
    pub agent_id: AgentId,
    /// The root of the agent's tree. Resume this agent to continue the work.
    pub root_agent_id: AgentId,
    /// The tool's name.
    pub tool: String,
    /// The arguments that the call will run with.
    pub input: Map<String, Value>,
    /// Why the call needs approval.
    pub cause: HoldCause,
    /// The cause, described for a person. For a question, this is the question and its options.
    pub reason: String,
    /// When the call was held.
    pub held_at: Timestamp,
    /// The answer, if one has been given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

impl Approval {
    /// Returns whether this is a question, which takes a [reply](Answer::reply) or a denial.
    pub fn is_question(&self) -> bool {
        self.cause == HoldCause::Question
    }

    /// Fails if `answer` is not of a kind that this approval takes.
    fn check(&self, answer: &Answer) -> Result<()> {
        let id = &self.id;
        Err(Error::Invalid(match (self.is_question(), answer.text.as_deref()) {
            (true, None) if answer.approved => {
                format!("{id} is a question: reply with `abide answer {id} TEXT`, or deny it")
            }
            (false, Some(_)) => format!("{id} is not a question: approve or deny it"),
            (true, Some(text)) if text.trim().is_empty() => "the answer is empty".to_owned(),
            (true, Some(text)) if text.len() > MAX_REPLY_BYTES => {
                format!("the answer is {} bytes, and the limit is {MAX_REPLY_BYTES}", text.len())
            }
            _ => return Ok(()),
        }))
    }

    /// Converts a hold to an approval. Returns `None` if the hold waits for a client.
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

/// Returns the id of the approval for `hold` in `run`.
pub fn id_of(run: &RunId, hold: &Hold) -> String {
    format!("{run}.{}", hold.number)
}

/// Selects the approvals to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Lists only the approvals of this project.
    pub project: Option<String>,
    /// Lists only the approvals in this root agent's tree.
    pub root: Option<AgentId>,
}

impl Filter {
    /// Selects the approvals of one project, or of all projects if `project` is `None`.
    pub fn of_project(project: Option<String>) -> Self {
        Self { project, ..Self::default() }
    }

    /// Selects the approvals in one root agent's tree.
    pub fn of_tree(root: AgentId) -> Self {
        Self { root: Some(root), ..Self::default() }
    }
}

/// Returns the approvals that have no answer yet, oldest first.
///
/// # Errors
///
/// Returns [`Error::Store`] if the store fails, or if the filter names a tree that is damaged or
/// needs a newer release. Any other unreadable tree is skipped with a warning.
pub async fn pending(store: &dyn LocalAgentStore, filter: Filter) -> Result<Vec<Approval>> {
    Ok(StoredHold::pending(store, filter).await?.iter().filter_map(Approval::of).collect())
}

/// Returns the approval that has the full id `id`, with its answer if it has one.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if there is no such approval, and [`Error::Store`] if the store
/// fails.
pub async fn find(store: &dyn LocalAgentStore, id: &str) -> Result<Approval> {
    let approval = StoredHold::find(store, id).await?.as_ref().and_then(Approval::of);
    approval.ok_or_else(|| Error::NotFound(format!("there is no approval {id}")))
}

/// Answers the approval `id`, or the only pending approval whose id starts with `id`.
///
/// Returns the approval with its stored answer. Repeating an answer changes nothing. A live owner
/// acts on the answer by itself; otherwise, resume the tree.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if `id` matches no approval or more than one, and [`Error::Refused`]
/// if the approval has another answer or its call has stopped waiting. Returns [`Error::Invalid`]
/// if a question is approved, a call gets a reply, or a reply is empty or too long. Returns
/// [`Error::Store`] if the store fails.
///
/// # Examples
///
/// ```
/// # use abide_runner::{Result, approvals::{self, Filter}, journal::Answer};
/// # async fn example(store: &dyn abide_store_api::LocalAgentStore) -> Result<()> {
/// for approval in approvals::pending(store, Filter::default()).await? {
///     if approval.tool == "deploy" {
///         approvals::answer(store, &approval.id, Answer::approve("release bot")).await?;
///     }
/// }
/// # Ok(())
/// # }
/// ```
pub async fn answer(store: &dyn LocalAgentStore, id: &str, answer: Answer) -> Result<Approval> {
    let id = complete(store, id).await?;
    let unknown = || Error::NotFound(format!("there is no approval {id}"));
    loop {
        let held = StoredHold::find(store, &id).await?.ok_or_else(unknown)?;
        let approval = Approval::of(&held).ok_or_else(unknown)?;
        approval.check(&answer)?;
        match &approval.answer {
            Some(it) if it.approved == answer.approved && it.text == answer.text => {
                return Ok(approval);
            }
            Some(Answer { text: Some(_), by, .. }) => {
                return Err(Error::Refused(format!("{id} was already answered by {by}")));
            }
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

/// Expands a prefix to a full id. An id that includes its hold number is already full.
async fn complete(store: &dyn LocalAgentStore, id: &str) -> Result<String> {
    if id.rsplit_once('.').is_some_and(|(_, number)| !number.is_empty()) {
        return Ok(id.to_owned());
    }
    let mut matches = pending(store, Filter::default()).await?;
    matches.retain(|approval| !id.is_empty() && approval.id.starts_with(id));
    match &matches[..] {
        [only] => Ok(only.id.clone()),
        [] => Err(Error::NotFound(format!("no pending approval's id starts with {id:?}"))),
        [a, b, ..] => Err(Error::NotFound(format!(
            "{id:?} could be {} or {}: give more of the id",
            a.id, b.id
        ))),
    }
}
