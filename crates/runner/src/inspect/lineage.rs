//! The agents from a root down to one of its subagents, with what each was asked to do.

use abide_store_api::{AgentId, LocalAgentStore};

use crate::{Result, load, narrowing::request_of};

/// An agent, and the prompt of its current run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ancestor {
    /// The agent's id.
    pub agent_id: AgentId,
    /// A root agent's name, or a subagent's kind.
    pub name: String,
    /// The prompt. It is empty if the agent has had none.
    pub task: String,
}

/// Returns the root of `agent`'s tree, each subagent between them, and `agent` itself.
///
/// # Errors
///
/// Returns [`Error::NotFound`](crate::Error::NotFound) if the agent does not exist, and
/// [`Error::Store`](crate::Error::Store) if the store fails.
pub async fn lineage(store: &dyn LocalAgentStore, agent: &AgentId) -> Result<Vec<Ancestor>> {
    let (mut lineage, mut next) = (Vec::new(), Some(agent.clone()));
    while let Some(agent_id) = next {
        let (tree, row) = load::agent(store, &agent_id).await?;
        let task = match row.body.run_id {
            Some(run) => request_of(store, &tree, run).await?.prompt,
            None => String::new(),
        };
        next = row.parent;
        lineage.push(Ancestor { agent_id, name: row.body.name, task });
    }
    lineage.reverse();
    Ok(lineage)
}
