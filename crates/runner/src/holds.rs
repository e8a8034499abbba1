//! Finds and answers held calls without owning the tree. Approvals and client calls are both holds.

use std::collections::BTreeMap;

use abide_store_api::{
    AgentQuery, AgentRecord, EventRange, LocalAgentStore, RunId, RunRecord, StoreExt, Stored,
    Timestamp, TreeId,
};
use futures_util::TryStreamExt;

use crate::{
    Error, Result, Status,
    approvals::{Filter, id_of},
    control::append_without_lease,
    journal::{Event, Hold, codec, format},
    load,
    records::{AgentRow, ORIGIN, RunRow},
};

/// A hold as read from the store, with its run and any answer.
pub(crate) struct StoredHold {
    pub(crate) run: Stored<RunRecord>,
    pub(crate) hold: Hold,
    pub(crate) at: Timestamp,
    pub(crate) answer: Option<Event>,
}

impl StoredHold {
    /// Returns the holds that have no answer, oldest first.
    pub(crate) async fn pending(store: &dyn LocalAgentStore, filter: Filter) -> Result<Vec<Self>> {
        let only_tree = filter.root.map(|root| root.as_tree());
        if let Some(tree) = &only_tree {
            format::check(store, tree).await?;
        }
        let mut agents = store.all_agents(AgentQuery {
            origin: Some(ORIGIN.to_owned()),
            project: filter.project,
            tree: only_tree.clone(),
            // A root with a held call can also be suspended for another reason.
            statuses: vec![Status::Waiting.to_string(), Status::Suspended.to_string()],
            ..AgentQuery::default()
        });
        let mut by_tree: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while let Some(Stored { tree, record, .. }) = agents.try_next().await? {
            by_tree.entry(tree).or_default().push(record);
        }
        let mut pending = Vec::new();
        for (tree, agents) in by_tree {
            let read = Self::pending_in(store, &tree, &agents).await;
            pending.extend(match only_tree {
                Some(_) => read?,
                None => load::skip_unreadable(&tree, read)?.unwrap_or_default(),
            });
        }
        pending.sort_by_cached_key(|held| (held.at, held.id()));
        Ok(pending)
    }

    /// Returns the unanswered holds of `agents`, which are all in `tree`.
    async fn pending_in(
        store: &dyn LocalAgentStore,
        tree: &TreeId,
        agents: &[AgentRecord],
    ) -> Result<Vec<Self>> {
        // Only the root's record has the tree's format.
        match agents.iter().find(|agent| agent.parent.is_none()) {
            Some(root) => format::check_root(root)?,
            None => format::check(store, tree).await?,
        }
        let mut pending = Vec::new();
        for agent in agents {
            let Some(id) = AgentRow::read(agent)?.body.run_id else { continue };
            let Some(run) = store.run(&id).await? else { continue };
            for number in RunRow::read(&run.record)?.body.holds {
                let held = Self::read(store, run.clone(), number).await?;
                pending.extend(held.filter(|held| held.answer.is_none()));
            }
        }
        Ok(pending)
    }

    /// Finds the hold that has this full id.
    pub(crate) async fn find(store: &dyn LocalAgentStore, id: &str) -> Result<Option<Self>> {
        let parts = id.rsplit_once('.').and_then(|(run, number)| Some((run, number.parse().ok()?)));
        let Some((run, number)) = parts else { return Ok(None) };
        let Some(run) = store.run(&RunId::from(run)).await? else { return Ok(None) };
        // Reading the root checks that this release may write to the tree.
        load::agent(store, &run.tree.root()).await?;
        Self::read(store, run, number).await
    }

    async fn read(
        store: &dyn LocalAgentStore,
        run: Stored<RunRecord>,
        number: u32,
    ) -> Result<Option<Self>> {
        let Some((at, Event::CallHeld(hold))) = keyed(store, &run, codec::hold_key(number)).await?
        else {
            return Ok(None);
        };
        let answer = keyed(store, &run, codec::answer_key(number)).await?.map(|(_, event)| event);
        Ok(Some(Self { run, hold, at, answer }))
    }

    pub(crate) fn id(&self) -> String {
        id_of(&self.run.record.id, &self.hold)
    }

    /// Returns whether the call is still waiting for an answer.
    pub(crate) fn is_open(&self) -> Result<bool> {
        let holds = RunRow::read(&self.run.record)?.body.holds;
        Ok(self.answer.is_none() && holds.contains(&self.hold.number))
    }

    /// Commits `event` to the hold's run. Returns `false` if the run has changed and must be read
    /// again.
    pub(crate) async fn append(&self, store: &dyn LocalAgentStore, event: &Event) -> Result<bool> {
        if !self.is_open()? {
            let id = self.id();
            return Err(Error::Refused(format!("the call for {id} is no longer waiting")));
        }
        append_without_lease(store, &self.run.tree, vec![self.run.clone()], event).await
    }
}

/// Returns the event of `run` that has `key`, and its time.
pub(crate) async fn keyed(
    store: &dyn LocalAgentStore,
    run: &Stored<RunRecord>,
    key: String,
) -> Result<Option<(Timestamp, Event)>> {
    let range = EventRange::Key(run.record.id.clone(), key);
    let Some(stored) = store.event(&run.tree, range).await? else { return Ok(None) };
    Ok(Some((stored.at, codec::decode(store, &run.tree, &stored).await?)))
}
