//! Looks up the names of the agents that a journal's events belong to.

use std::collections::HashMap;

use abide_store_api::{AgentId, AgentQuery, LocalAgentStore, Timestamp, TreeId};

use crate::{Result, load, records::AgentRow};

/// After this many single lookups, a tree's agents are read a page at a time.
const SINGLE_LOOKUPS: usize = 4;

/// The names of the subagents that have been seen so far.
#[derive(Debug, Default)]
pub struct SubagentNames {
    /// A root has no name here.
    names: HashMap<AgentId, Option<String>>,
    listings: HashMap<TreeId, Listing>,
}

#[derive(Debug, Default)]
struct Listing {
    lookups: usize,
    after: Option<(Timestamp, AgentId)>,
    has_ended: bool,
}

impl SubagentNames {
    /// Records a subagent's name, which saves reading it.
    pub fn insert(&mut self, agent: AgentId, name: String) {
        self.names.insert(agent, Some(name));
    }

    /// Returns the name of a subagent, or `None` for a root.
    ///
    /// # Errors
    ///
    /// Fails like [`agent`](super::agent).
    pub async fn get(
        &mut self,
        store: &dyn LocalAgentStore,
        agent: &AgentId,
    ) -> Result<Option<String>> {
        if let Some(name) = self.names.get(agent) {
            return Ok(name.clone());
        }
        let (tree, row) = load::agent(store, agent).await?;
        let mut rows = vec![row];
        let listing = self.listings.entry(tree.clone()).or_default();
        listing.lookups += 1;
        if listing.lookups >= SINGLE_LOOKUPS && !listing.has_ended {
            let (tree, after) = (Some(tree), listing.after.clone());
            let page = store.agents(AgentQuery { tree, after, ..AgentQuery::default() }).await?;
            listing.after =
                page.items.last().map(|it| (it.record.updated_at, it.record.id.clone()));
            listing.has_ended = !page.more;
            // A damaged record is reported if that agent is asked for.
            rows.extend(page.items.iter().filter_map(|it| AgentRow::read(&it.record).ok()));
        }
        let names = rows.into_iter().map(|row| (row.id, row.parent.map(|_| row.body.name)));
        self.names.extend(names);
        Ok(self.names.get(agent).cloned().flatten())
    }
}
