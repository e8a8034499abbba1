//! Finds and answers held calls without owning the tree. Approvals and client calls are both holds.

use std::collections::BTreeMap;

use abide_store_api::{
    AgentQuery, AgentRecord, EventRange, LocalAgentStore, RunId, RunRecord, StoreExt, Stored,
    Timestamp, TreeId, overlap,
};
use futures_util::{TryStreamExt, stream};

use crate::{
    Error, Result, Status,
    approvals::{Filter, id_of},
    bulk::{self, KeyedPair},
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
        let is_named = only_tree.is_some();
        let read = move |(tree, agents): (TreeId, Vec<AgentRecord>)| async move {
            let read = Self::pending_in(store, &tree, &agents).await;
            if is_named {
                read
            } else {
                Ok(load::skip_unreadable(&tree, read)?.unwrap_or_default())
            }
        };
        let trees: Vec<Result<_>> = by_tree.into_iter().map(Ok).collect();
        let by_tree = overlap::each(stream::iter(trees), |(_, agents)| agents.len(), read);
        let mut pending = by_tree.try_concat().await?;
        pending.sort_by_cached_key(|held| (held.at, held.id()));
        Ok(pending)
    }

    /// Returns the unanswered holds of `agents`, which are all in `tree` and are listed newest first.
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
        let mut ids = Vec::new();
        for agent in agents.iter().rev() {
            ids.extend(AgentRow::read(agent)?.body.run_id);
        }
        let runs = bulk::runs(store, tree, &ids).await?;
        let mut pairs = Vec::new();
        for run in ids.iter().filter_map(|id| runs.get(id)) {
            pairs.extend(RunRow::read(&run.record)?.body.holds.into_iter().map(|number| {
                let keys = [codec::hold_key(number), codec::answer_key(number)];
                KeyedPair { run: run.record.id.clone(), keys }
            }));
        }
        let unanswered: Vec<_> = (bulk::keyed_pairs(store, tree, &pairs).await?.into_iter())
            .filter_map(|[held, answer]| held.filter(|_| answer.is_none()).map(Ok))
            .collect();
        let mut events = codec::decode_each(store, tree, stream::iter(unanswered));
        let mut pending = Vec::new();
        while let Some((stored, event)) = events.try_next().await? {
            if let (Some(run), Event::CallHeld(hold)) = (runs.get(&stored.run), event) {
                pending.push(Self { run: run.clone(), hold, at: stored.at, answer: None });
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
