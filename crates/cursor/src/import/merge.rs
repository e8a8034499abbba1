//! Merges one imported agent into its tree, adding only the data that the tree lacks.

use std::{fmt::Display, mem};

use abide_store_api::{
    Change, EventRange, Expect, LocalAgentStore, NewEvent, Result, Seq, StoreError, StoreExt,
    Subject, TreeCommit, TreeId, backend::validate, limits::MAX_CHANGES,
};
use futures_util::TryStreamExt;

use super::{
    Imported, Omission,
    contents::{Agent, Run},
};
use crate::{adapter::Adapter, record::ORIGIN};

/// An agent up to this size is imported in one commit.
const BATCH_BYTES: usize = 16 << 20;

/// How many times a merge is attempted when another writer keeps changing the tree.
const ATTEMPTS: usize = 10;

const DIFFERS: &str = "the store has a different version, which was not replaced";

pub(super) async fn merge(adapter: &Adapter, agent: &Agent, imported: &mut Imported) -> Result<()> {
    let mut attempts_left = ATTEMPTS;
    loop {
        attempts_left -= 1;
        let mut plan = Plan::new(&*adapter.store, agent).await?;
        let is_unchanged = plan.changes.is_empty() && plan.left_out.is_empty();
        match plan.apply(adapter, imported).await {
            Ok(()) => imported.unchanged_agents += u64::from(is_unchanged),
            Err(StoreError::Conflict(_) | StoreError::NotFound(_)) if attempts_left > 0 => continue,
            Err(error @ (StoreError::Invalid(_) | StoreError::Conflict(_))) => {
                plan.left_out.push(Omission::new(agent.subject(), error));
            }
            Err(error) => return Err(error),
        }
        imported.left_out.append(&mut plan.left_out);
        return Ok(());
    }
}

/// The changes that a merge will make. They only create data, and they apply only if no other
/// writer has appended to the tree.
struct Plan<'a> {
    store: &'a dyn LocalAgentStore,
    tree: TreeId,
    last_seq: Seq,
    changes: Vec<Change>,
    left_out: Vec<Omission>,
}

impl<'a> Plan<'a> {
    async fn new(store: &'a dyn LocalAgentStore, agent: &Agent) -> Result<Self> {
        let tree = agent.record.id.as_tree();
        let last_seq = store.tree(&tree).await?.map_or(Seq::ZERO, |tree| tree.last_seq);
        let mut plan = Self { store, tree, last_seq, changes: Vec::new(), left_out: Vec::new() };

        let can_continue = match store.agent(&agent.record.id).await?.map(|stored| stored.record) {
            None => {
                plan.add(agent.subject(), Change::PutAgent(agent.record.clone(), Expect::Absent))
            }
            Some(stored) if stored.origin != ORIGIN => {
                plan.omit(agent.subject(), "its id belongs to an agent from outside the Cursor SDK")
            }
            Some(stored) => stored == agent.record || plan.omit(agent.subject(), DIFFERS),
        };
        if !can_continue {
            return Ok(plan);
        }
        for (id, data) in &agent.blobs {
            let what = format!("{} of {}", Subject::Blob(id.clone()), agent.subject());
            match store.blob(&plan.tree, id).await? {
                None => plan.add(what, Change::PutBlob(id.clone(), data.clone(), Expect::Absent)),
                Some(stored) => stored == data || plan.omit(what, DIFFERS),
            };
        }
        for run in agent.runs.values() {
            plan.add_run(run).await?;
        }
        Ok(plan)
    }

    async fn add_run(&mut self, run: &Run) -> Result<()> {
        let id = &run.record.id;
        let subject = Subject::Run(id.clone());
        let can_continue = match self.store.run(id).await? {
            None => self.add(&subject, Change::PutRun(run.record.clone(), Expect::Absent)),
            Some(stored) => stored.record == run.record || self.omit(&subject, DIFFERS),
        };
        if !can_continue {
            return Ok(());
        }
        // Events must keep their offsets, so once an event is left out, all later ones are too.
        let mut stored = self.store.all_events(self.tree.clone(), EventRange::Run(id.clone(), 0));
        let mut has_more = true;
        for (index, (&seq, event)) in (1..).zip(&run.events) {
            let rest = format!("the events of {subject} from {seq} on");
            let found = if has_more { stored.try_next().await? } else { None };
            has_more = found.is_some();
            let can_continue = match found.map(NewEvent::from) {
                _ if seq != index => self.omit(rest, format_args!("event {index} is missing")),
                None => self.add(rest, Change::Append(event.clone())),
                Some(found) => found == *event || self.omit(rest, DIFFERS),
            };
            if !can_continue {
                break;
            }
        }
        Ok(())
    }

    /// Adds `change` to the plan if it is valid for a store, and returns whether it was added.
    fn add(&mut self, what: impl Display, change: Change) -> bool {
        match validate(&TreeCommit::new(self.tree.clone()).with(change.clone()).into()) {
            Ok(()) => {
                self.changes.push(change);
                true
            }
            Err(error) => self.omit(what, error),
        }
    }

    /// Records an omission. Always returns `false`, because anything that depends on `what` must be
    /// left out too.
    fn omit(&mut self, what: impl Display, why: impl Display) -> bool {
        self.left_out.push(Omission::new(what, why));
        false
    }

    async fn apply(&mut self, adapter: &Adapter, imported: &mut Imported) -> Result<()> {
        for changes in batches(mem::take(&mut self.changes)) {
            let commit = TreeCommit { changes, ..TreeCommit::new(self.tree.clone()) };
            self.last_seq = adapter.send(commit.clone().after(self.last_seq)).await?.last_seq;
            for change in commit.changes {
                match change {
                    Change::PutAgent(..) => imported.agents += 1,
                    Change::PutRun(..) => imported.runs += 1,
                    Change::Append(_) => imported.events += 1,
                    _ => imported.blobs += 1,
                }
            }
        }
        Ok(())
    }
}

fn batches(changes: Vec<Change>) -> Vec<Vec<Change>> {
    let (mut batches, mut batch_bytes) = (Vec::<Vec<Change>>::new(), 0);
    for change in changes {
        let size_bytes = match &change {
            Change::PutAgent(agent, _) => agent.body.as_str().len(),
            Change::PutRun(run, _) => run.body.as_str().len(),
            Change::Append(event) => event.payload.as_str().len(),
            Change::PutBlob(_, data, _) => data.len(),
            _ => 0,
        };
        batch_bytes += size_bytes;
        match batches.last_mut() {
            Some(batch) if batch.len() < MAX_CHANGES && batch_bytes <= BATCH_BYTES => {
                batch.push(change);
            }
            _ => {
                batches.push(vec![change]);
                batch_bytes = size_bytes;
            }
        }
    }
    batches
}
