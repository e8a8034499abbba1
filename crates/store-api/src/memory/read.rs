//! Listings. Each listing scans the narrowest index that its query allows.

use std::{
    cmp::Reverse,
    ops::Bound::{self, Excluded, Included, Unbounded},
};

use super::data::{AgentOrder, Data, RunOrder};
use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Entry, EntryQuery, Event, EventQuery,
    EventRange, Page, RunQuery, RunRecord, Stored, TreeId, TreeQuery, TreeRecord,
};

impl Data {
    pub(super) fn list_trees(&self, query: &TreeQuery) -> Page<TreeRecord> {
        let start = query.id.as_ref().map_or(exclusive_bound(&query.after), Included);
        let trees = (self.trees.range::<TreeId, _>((start, Unbounded)))
            .take_while(|(id, _)| query.matches(id) && query.id.as_ref().is_none_or(|it| it == *id))
            .map(|(id, tree)| TreeRecord {
                id: id.clone(),
                revision: tree.revision,
                last_seq: tree.last_seq,
                queue: tree.queue.clone(),
                due_at: tree.due_at,
                holder: self.holder(tree),
            });
        Page::take(trees, query.limit)
    }

    pub(super) fn list_agents(&self, query: &AgentQuery) -> Page<Stored<AgentRecord>> {
        let page = |agents: &mut dyn Iterator<Item = &Stored<AgentRecord>>| {
            Page::take(agents.filter(|agent| query.matches(agent)).cloned(), query.limit)
        };
        let walk = |order: &AgentOrder| {
            let places = order.range((Unbounded, exclusive_bound(&query.after))).rev();
            page(&mut places.map(|(_, id)| &self.agents[id]))
        };
        if let Some(id) = &query.id {
            page(&mut self.agents.get(id).into_iter())
        } else if let Some(tree) = &query.tree {
            self.trees.get(tree).map(|tree| walk(&tree.agent_order)).unwrap_or_default()
        } else if let Some(prefix) = query.id_prefix.as_deref() {
            let mut agents: Vec<_> = (self.agents.range::<str, _>((Included(prefix), Unbounded)))
                .map_while(|(id, agent)| id.as_str().starts_with(prefix).then_some(agent))
                .collect();
            agents.sort_unstable_by_key(|it| Reverse((it.record.updated_at, &it.record.id)));
            page(&mut agents.into_iter())
        } else {
            walk(&self.agent_order)
        }
    }

    pub(super) fn list_runs(&self, query: &RunQuery) -> Page<Stored<RunRecord>> {
        if let Some(id) = &query.id {
            let run = self.runs.get(id).filter(|run| query.matches(run));
            return Page::take(run.cloned(), query.limit);
        }
        let runs = (self.run_order_for(query).into_iter())
            .flat_map(|order| order.range((exclusive_bound(&query.after), Unbounded)))
            .map(|(_, id)| &self.runs[id]);
        Page::take(runs.filter(|run| query.matches(run)).cloned(), query.limit)
    }

    fn run_order_for(&self, query: &RunQuery) -> Option<&RunOrder> {
        match (&query.agent, &query.tree) {
            (Some(id), _) => self.trees.get(&self.agents.get(id)?.tree)?.runs_by_agent.get(id),
            (None, Some(tree)) => Some(&self.trees.get(tree)?.run_order),
            (None, None) => Some(&self.run_order),
        }
    }

    /// Returns `None` if the tree, run or key is unknown.
    pub(super) fn list_events(&self, query: &EventQuery) -> Option<Page<Event>> {
        let tree = self.trees.get(&query.tree)?;
        let page = |events: &mut dyn Iterator<Item = &Event>| {
            Page::take_sized(events.cloned(), query.limit, |event| event.payload.as_str().len())
        };
        let seqs = match &query.range {
            EventRange::After(seq) => {
                let events = tree.events.range((Excluded(seq), Unbounded));
                return Some(page(&mut events.map(|(_, event)| event)));
            }
            EventRange::Run(run, index) => {
                tree.journals.get(run)?.seqs.get(usize::try_from(*index).ok()?..)?
            }
            EventRange::Key(run, key) => {
                std::slice::from_ref(tree.journals.get(run)?.keys.get(key)?)
            }
        };
        Some(page(&mut seqs.iter().map(|seq| &tree.events[seq])))
    }

    /// Returns `None` if the tree is unknown.
    pub(super) fn list_blobs(&self, query: &BlobQuery) -> Option<Page<BlobInfo>> {
        let blobs = &self.trees.get(&query.tree)?.blobs;
        let blobs = (blobs.range::<BlobId, _>((exclusive_bound(&query.after), Unbounded)))
            .map(|(id, bytes)| BlobInfo { id: id.clone(), size_bytes: bytes.len() as u64 });
        Some(Page::take(blobs, query.limit))
    }

    pub(super) fn list_entries(&self, query: &EntryQuery) -> Page<Entry> {
        let first = (query.namespace.clone())
            .map(|namespace| (namespace, query.key.clone().unwrap_or_default()));
        let start = first.max(query.after.clone()).unwrap_or_default();
        let most = if query.namespace.is_some() && query.key.is_some() { 1 } else { usize::MAX };
        let entries = (self.entries.range(start..).map(|(_, entry)| entry))
            .take(most)
            .take_while(|entry| query.namespace.as_ref().is_none_or(|it| *it == entry.namespace));
        Page::take(entries.filter(|entry| query.matches(entry)).cloned(), query.limit)
    }
}

fn exclusive_bound<T>(cursor: &Option<T>) -> Bound<&T> {
    cursor.as_ref().map_or(Unbounded, Excluded)
}
