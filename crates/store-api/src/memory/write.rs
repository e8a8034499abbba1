//! Applies commits to the in-memory data.

use super::data::{Data, Tree};
use crate::{
    AgentId, AgentRecord, BlobId, Change, Entry, EntryChange, EntryCommit, NewEvent, Receipt,
    Result, Revision, RunId, RunRecord, Stored, TreeCommit, TreeId,
    backend::{TreeView, check_entries, check_tree},
};

impl Data {
    pub(super) fn commit_tree(&mut self, commit: TreeCommit) -> Result<Receipt> {
        let tree = self.trees.get(&commit.tree);
        if let Some(receipt) = tree.and_then(|tree| tree.receipts.get(commit.id)) {
            return Ok(receipt);
        }
        let receipt = check_tree(&commit, tree.map(Tree::head), &View { data: self, tree })?;

        // Remove the tree from the map so that it and the indexes can both be borrowed mutably.
        let mut tree = self.trees.remove(&commit.tree).unwrap_or_default();
        if let Some(place) = tree.place_in_queue(&commit.tree) {
            self.queued.remove(&place);
        }
        if commit.guards_itself() {
            tree.receipts.keep_guarded(commit.id, receipt);
        } else {
            tree.receipts.keep(commit.id, receipt);
        }
        tree.revision = receipt.revision;
        tree.last_seq.0 += commit.skip;
        let survives = !commit.deletes_tree();
        let mut edit = Edit { data: self, id: &commit.tree, tree: &mut tree };
        for change in commit.changes {
            edit.apply(change);
        }
        if survives {
            self.queued.extend(tree.place_in_queue(&commit.tree));
            self.trees.insert(commit.tree, tree);
        }
        Ok(receipt)
    }

    pub(super) fn commit_entries(&mut self, commit: EntryCommit) -> Result<Receipt> {
        if let Some(receipt) = self.entry_receipts.get(commit.id) {
            return Ok(receipt);
        }
        let receipt = check_entries(&commit, self.entries_revision, |namespace, key| {
            Ok(self.entries.get(&(namespace.to_owned(), key.to_owned())).map(|it| it.version))
        })?;
        let version = receipt.revision;
        for EntryChange { namespace, key, value, .. } in commit.changes {
            let name = (namespace.clone(), key.clone());
            match value {
                Some(value) => self.entries.insert(name, Entry { namespace, key, version, value }),
                None => self.entries.remove(&name),
            };
        }
        self.entries_revision = version;
        self.entry_receipts.keep(commit.id, receipt);
        Ok(receipt)
    }
}

struct View<'a> {
    data: &'a Data,
    tree: Option<&'a Tree>,
}

impl TreeView for View<'_> {
    fn agent(&self, id: &AgentId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.data.agents.get(id).map(|agent| (agent.tree.clone(), agent.version)))
    }

    fn run(&self, id: &RunId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.data.runs.get(id).map(|run| (run.tree.clone(), run.version)))
    }

    fn has_event(&self, run: &RunId, key: &str) -> Result<bool> {
        let journal = self.tree.and_then(|tree| tree.journals.get(run));
        Ok(journal.is_some_and(|journal| journal.keys.contains_key(key)))
    }

    fn has_blob(&self, id: &BlobId) -> Result<bool> {
        Ok(self.tree.is_some_and(|tree| tree.blobs.contains_key(id)))
    }
}

/// Applies changes that have passed their checks.
struct Edit<'a> {
    data: &'a mut Data,
    id: &'a TreeId,
    tree: &'a mut Tree,
}

impl Edit<'_> {
    fn apply(&mut self, change: Change) {
        match change {
            Change::PutAgent(agent, _) => self.put_agent(agent),
            Change::PutRun(run, _) => self.put_run(run),
            Change::Append(event) => self.append(event),
            Change::PutBlob(id, bytes, _) => drop(self.tree.blobs.insert(id, bytes)),
            Change::SetQueue(queue) => self.tree.queue = queue,
            Change::SetDue(due_at) => self.tree.due_at = due_at,
            Change::DeleteAgent(id, _) => self.delete_agent(&id),
            Change::DeleteRun(id, _) => self.delete_run(&id),
            Change::DeleteEvents(run) => self.delete_events(&run),
            Change::DeleteBlob(id) => drop(self.tree.blobs.remove(&id)),
            Change::DeleteTree => {
                for (_, agent) in std::mem::take(&mut self.tree.agent_order) {
                    self.delete_agent(&agent);
                }
            }
        }
    }

    fn put_agent(&mut self, agent: AgentRecord) {
        self.remove_agent_record(&agent.id);
        let place = (agent.updated_at, agent.id.clone());
        self.data.agent_order.insert(place.clone());
        self.tree.agent_order.insert(place);
        self.data.agents.insert(agent.id.clone(), self.stored(agent));
    }

    fn put_run(&mut self, run: RunRecord) {
        self.remove_run_record(&run.id);
        let place = (run.turn, run.id.clone());
        self.data.run_order.insert(place.clone());
        self.tree.run_order.insert(place.clone());
        self.tree.runs_by_agent.entry(run.agent.clone()).or_default().insert(place);
        self.data.runs.insert(run.id.clone(), self.stored(run));
    }

    fn append(&mut self, event: NewEvent) {
        let seq = self.tree.last_seq.next();
        let journal = self.tree.journals.entry(event.run.clone()).or_default();
        journal.seqs.push(seq);
        journal.keys.extend(event.key.clone().map(|key| (key, seq)));
        self.tree.events.insert(seq, event.placed(seq, journal.seqs.len() as u64));
        self.tree.last_seq = seq;
    }

    fn delete_agent(&mut self, id: &AgentId) {
        self.remove_agent_record(id);
        for (_, run) in self.tree.runs_by_agent.remove(id).unwrap_or_default() {
            self.delete_run(&run);
        }
    }

    fn delete_run(&mut self, id: &RunId) {
        self.remove_run_record(id);
        self.delete_events(id);
    }

    fn delete_events(&mut self, run: &RunId) {
        for seq in self.tree.journals.remove(run).unwrap_or_default().seqs {
            self.tree.events.remove(&seq);
        }
    }

    fn remove_agent_record(&mut self, id: &AgentId) {
        let Some(agent) = self.data.agents.get(id).filter(|it| it.tree == *self.id) else { return };
        let place = (agent.record.updated_at, id.clone());
        self.data.agent_order.remove(&place);
        self.tree.agent_order.remove(&place);
        self.data.agents.remove(id);
    }

    fn remove_run_record(&mut self, id: &RunId) {
        let Some(run) = self.data.runs.get(id).filter(|it| it.tree == *self.id) else { return };
        let place = (run.record.turn, id.clone());
        self.data.run_order.remove(&place);
        self.tree.run_order.remove(&place);
        if let Some(siblings) = self.tree.runs_by_agent.get_mut(&run.record.agent) {
            siblings.remove(&place);
        }
        self.data.runs.remove(id);
    }

    fn stored<T>(&self, record: T) -> Stored<T> {
        Stored { tree: self.id.clone(), version: self.tree.revision, record }
    }
}
