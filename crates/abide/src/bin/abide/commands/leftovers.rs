//! Reports the trees that are left when `dispatch` or `worker --drain` has nothing more to run.

use std::collections::BTreeSet;

use abide::{
    AgentOptions, Error, Status, inspect,
    store::{AgentId, StoreError, StoreExt, overlap},
};
use futures_util::TryStreamExt;

use crate::{
    args::LocationArgs,
    exit::{Exit, Result},
    output::{human, note},
};

/// Reports the unfinished trees in the project's queue, and returns the exit status for them.
///
/// `released` are the trees that this worker released unfinished. They count even if another worker
/// has ended them since.
pub(super) async fn report(
    location: &LocationArgs,
    options: &AgentOptions,
    released: BTreeSet<AgentId>,
) -> Result {
    let (store, mut exit) = (&*options.store, Exit::Finished);
    let mut ids: BTreeSet<_> =
        inspect::unfinished_ids(store, &options.project).try_collect().await?;
    ids.extend(released.iter().cloned());
    let read = |id: AgentId| async move {
        let found = async {
            let tree = store.tree(&id.as_tree()).await?;
            if tree.as_ref().is_some_and(|tree| tree.queue.is_none()) {
                return Ok(None);
            }
            let is_due = tree.is_some_and(|tree| tree.due_at.is_some());
            Ok::<_, Error>(Some((inspect::agent(store, &id).await?, is_due)))
        };
        Ok::<_, Error>(found.await)
    };
    let results = overlap::all(ids.iter().cloned().map(read).collect()).await?;
    for (id, result) in ids.iter().zip(results) {
        let (root, is_due) = match result {
            Ok(Some(found)) => found,
            // The queue has already warned that the tree is left for a newer worker.
            Ok(None) | Err(Error::Store(StoreError::NewerFormat { .. })) => continue,
            Err(Error::NotFound(_)) if !released.contains(id) => continue,
            Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error.into()),
            Err(error) => {
                note(format_args!("agent {id} has not finished: {error}"));
                let is_lost = matches!(error, Error::NotFound(_));
                exit = exit.max(if is_lost { Exit::Suspended } else { Exit::Failed });
                continue;
            }
        };
        let advice = match (root.status, root.retry_at) {
            (Status::Finished | Status::Archived, _) => continue,
            (Status::Waiting, _) => format!("see {}", location.command("approvals")),
            (status, _) if !status.is_unfinished() => {
                format!("see {}", location.command(format_args!("show {id}")))
            }
            (_, Some(at)) => {
                format!("run this again {}, at {}", human::until(at), human::time(at))
            }
            _ if is_due => "run this again".to_owned(),
            _ => format!("to resume: {}", location.command(format_args!("submit --resume {id}"))),
        };
        note(format_args!("agent {id} is {}; {advice}", root.status));
        exit = exit.max(root.status.into());
    }
    Ok(exit)
}
