//! Calls that wait for a person, listed and answered from any process.

use abide_store_api::{
    AgentId, AgentQuery, EventRange, LocalAgentStore, RunId, StoreExt, Timestamp, TreeId,
};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Error, Result, Status,
    control::from_outside,
    driver::read_run,
    journal::{Answer, Event, Hold, HoldCause, codec},
    load,
    records::{AgentRow, ORIGIN, RunRow},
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

/// The id of the approval for `hold`, in `run`.
pub fn id_of(run: &RunId, hold: &Hold) -> String {
    format!("{run}.{}", hold.number)
}

/// Which approvals to list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only those of this project.
    pub project: Option<String>,
    /// Only those in this root agent's tree.
    pub root: Option<AgentId>,
}

/// The calls that wait for an answer, oldest first.
pub async fn pending(store: &dyn LocalAgentStore, filter: Filter) -> Result<Vec<Approval>> {
    let mut agents = store.all_agents(AgentQuery {
        origin: Some(ORIGIN.to_owned()),
        project: filter.project,
        tree: filter.root.map(|root| root.as_tree()),
        // A root that holds a call can be suspended for another reason as well.
        statuses: vec![Status::Waiting.to_string(), Status::Suspended.to_string()],
        ..AgentQuery::default()
    });
    let mut pending = Vec::new();
    while let Some(stored) = agents.try_next().await? {
        let Some(run) = AgentRow::read(&stored.record)?.body.run_id else { continue };
        for number in read_run(store, &run).await?.body.holds {
            let approval = read(store, &stored.tree, &stored.record.id, &run, number).await?;
            pending.extend(approval.filter(|approval| approval.answer.is_none()));
        }
    }
    pending.sort_by(|a, b| (a.held_at, &a.id).cmp(&(b.held_at, &b.id)));
    Ok(pending)
}

/// Answers the approval `id`, or the one pending approval whose id starts so.
///
/// Giving the same answer again changes nothing, and giving the other is refused. Returns the
/// approval with the answer that stands. A live owner acts on it; otherwise resume the tree.
pub async fn answer(store: &dyn LocalAgentStore, id: &str, answer: Answer) -> Result<Approval> {
    let id = complete(store, id).await?;
    let unknown = || Error::NotFound(format!("there is no approval {id}"));
    let (run, number) = id.rsplit_once('.').ok_or_else(unknown)?;
    let (run, number) = (RunId::from(run), number.parse().map_err(|_| unknown())?);
    loop {
        let stored = store.run(&run).await?.ok_or_else(unknown)?;
        // The root says whether this release may write to the tree.
        load::agent(store, &stored.tree.root()).await?;
        let is_open = RunRow::read(&stored.record)?.body.holds.contains(&number);
        let approval = read(store, &stored.tree, &stored.record.agent, &run, number).await?;
        let approval = approval.ok_or_else(unknown)?;
        match &approval.answer {
            Some(earlier) if earlier.approved == answer.approved => return Ok(approval),
            Some(Answer { approved, by, .. }) => {
                let verdict = if *approved { "approved" } else { "denied" };
                return Err(Error::Refused(format!("{id} was already {verdict} by {by}")));
            }
            None if !is_open => {
                return Err(Error::Refused(format!(
                    "the call that {id} held is no longer waiting"
                )));
            }
            None => {}
        }
        let event = Event::HoldAnswered { number, answer: answer.clone() };
        if from_outside(store, &stored.tree.clone(), vec![stored], &event).await? {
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

async fn read(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    agent: &AgentId,
    run: &RunId,
    number: u32,
) -> Result<Option<Approval>> {
    let Some((held_at, Event::CallHeld(hold))) =
        keyed(store, tree, run, codec::hold_key(number)).await?
    else {
        return Ok(None);
    };
    let answer = match keyed(store, tree, run, codec::answer_key(number)).await? {
        Some((_, Event::HoldAnswered { answer, .. })) => Some(answer),
        _ => None,
    };
    let id = id_of(run, &hold);
    let Hold { tool, input, cause, reason, .. } = hold;
    let (agent_id, root_agent_id) = (agent.clone(), tree.root());
    Ok(Some(Approval { id, agent_id, root_agent_id, tool, input, cause, reason, held_at, answer }))
}

async fn keyed(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    run: &RunId,
    key: String,
) -> Result<Option<(Timestamp, Event)>> {
    let Some(stored) = store.event(tree, EventRange::Key(run.clone(), key)).await? else {
        return Ok(None);
    };
    Ok(Some((stored.at, codec::decode(store, tree, &stored).await?)))
}
