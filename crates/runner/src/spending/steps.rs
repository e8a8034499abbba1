//! Reads the answered model calls of one tree.

use std::{
    collections::{HashMap, hash_map::Entry},
    future::{Ready, ready},
};

use abide_store_api::{
    self as store, AgentId, LocalAgentStore, RunQuery, Seq, StoreExt, Timestamp,
};
use futures_util::TryStreamExt;

use crate::{
    Result, Usage,
    bulk::RunReader,
    journal::{Event, codec},
    load,
    records::RunRow,
};

/// The kinds of event that say who or which model made the steps after them.
const CONTEXT_TYPES: [&str; 4] = ["runQueued", "runStarted", "modelSwitched", "subagentStarted"];

/// One answered model call.
pub(super) struct Step {
    /// The run's request id, and the event's index and time. When a repair splits a tree, these
    /// are the same in both copies of the shared history.
    pub(super) id: (String, u64, Timestamp),
    pub(super) at: Timestamp,
    pub(super) model: Option<String>,
    pub(super) person: Option<String>,
    pub(super) usage: Usage,
}

/// Returns the steps that `root`'s tree has made since `since`. Runs that had ended by then are not
/// read.
pub(super) async fn of_tree(
    store: &dyn LocalAgentStore,
    root: &AgentId,
    since: Timestamp,
) -> Result<Vec<Step>> {
    let (tree, row) = load::agent(store, root).await?;
    let since = row.forked_at().map_or(since, |forked_at| forked_at.max(since));
    let last = store.tree(&tree).await?.map_or(Seq::ZERO, |tree| tree.last_seq);
    // Every run that has been queued for reading, with the person who started its parent.
    let (mut reader, mut people) = (RunReader::new(store, &tree, last), HashMap::new());
    let mut runs = store.all_runs(RunQuery { agent: Some(root.clone()), ..RunQuery::default() });
    while let Some(stored) = runs.try_next().await? {
        let run = RunRow::read(&stored.record)?;
        if run.body.ended_at.is_none_or(|at| at >= since) {
            people.insert(run.id.clone(), None);
            reader.extend([run.id]);
        }
    }

    let mut steps = Vec::new();
    while let Some(group) = reader.next_group().await? {
        for start in group {
            let mut person = people.get(&start.run).cloned().flatten();
            let (mut request_id, mut model) = (String::new(), None);
            let mut events =
                codec::decode_each(store, &tree, reader.events(start).try_filter(is_needed));
            while let Some((stored, event)) = events.try_next().await? {
                let used = match event {
                    Event::RunQueued(request) => {
                        person = request.started_by().or(person);
                        request_id = request.request_id;
                        None
                    }
                    Event::RunStarted { model: name, .. }
                    | Event::ModelSwitched { model: name, .. } => {
                        model = Some(name);
                        None
                    }
                    Event::SubagentStarted { child_run_id, .. } => {
                        // A damaged journal could name a run as its own descendant.
                        if let Entry::Vacant(new) = people.entry(child_run_id.clone()) {
                            new.insert(person.clone());
                            reader.extend([child_run_id]);
                        }
                        None
                    }
                    event @ Event::CallReviewed { .. } => event.step_usage().map(|it| (it, None)),
                    event => event.step_usage().map(|it| (it, model.clone())),
                };
                if let Some((usage, model)) = used.filter(|_| stored.at >= since) {
                    let id = (request_id.clone(), stored.index, stored.at);
                    steps.push(Step { id, at: stored.at, model, person: person.clone(), usage });
                }
            }
        }
    }
    Ok(steps)
}

fn is_needed(stored: &store::Event) -> Ready<bool> {
    let kind = stored.kind.as_str();
    ready(CONTEXT_TYPES.contains(&kind) || Event::STEP_TYPES.contains(&kind))
}
