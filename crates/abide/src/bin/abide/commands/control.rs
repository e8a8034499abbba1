//! `cancel`, `archive` and `rm`.

use std::{sync::Arc, time::Duration};

use abide::{
    control,
    cursor::FRAMEWORKS,
    host, inspect,
    search::SearchIndex,
    store::{AgentId, LocalAgentStore},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{self, LocationArgs},
    config::user,
    exit::{Exit, Failure, Result},
    output::{json, note},
};

/// Longer than the default time for a dead owner's lease to expire.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn cancel(args: args::Cancel) -> Result {
    let location = &args.target.location;
    let (context, store, found) = location.locate(&args.target.id).await?;
    let (id, by) = (&found.agent, user());
    let (store, hooks) =
        context.attach_hooks(location.config(&args.sandbox), store, &found.root).await?;
    match tokio::time::timeout(CANCEL_TIMEOUT, control::cancel(&store, id, &by)).await {
        Ok(cancelled) => _ = cancelled?,
        Err(_) => {
            let message =
                format!("the owner of {id} is not responding; the run will stop when it responds");
            return Err(Failure::new(Exit::Suspended, message));
        }
    }
    let exit = report(location, &*store, id).await;
    if let Some(top) = inspect::tree(&*store, id).await?.first()
        && let Some(origin) = top.origin.as_ref().filter(|_| top.agent.status.is_unfinished())
    {
        let command =
            location.command(format_args!("worker --drain{}", args.sandbox.repeated_flags()));
        note(format_args!(
            "the run will end once a worker has notified {origin}; if no worker is running, \
             start one: {command}"
        ));
    }
    host::finish_hooks(&hooks, &CancellationToken::new()).await;
    exit
}

pub(super) async fn archive(args: args::Archive) -> Result {
    let context = args.target.location.context()?;
    let (store, found) = context.find(&args.target.id).await?;
    if args.undo {
        control::unarchive(&store, &found.agent).await?;
    } else {
        control::archive(&store, &found.agent).await?;
    }
    report(&args.target.location, &*store, &found.agent).await
}

pub(super) async fn remove(args: args::Target) -> Result {
    let context = args.location.context()?;
    let (store, check) = context.stores.open_for_deleting().await?;
    let store: Arc<dyn LocalAgentStore> = store;
    let found = host::find(&*store, &args.id).await?;
    check.require_blobs_of(&found.root.as_tree()).await?;
    FRAMEWORKS.remove(&store, &found.agent).await?;
    let index = SearchIndex::new(store, context.stores.search_folder());
    if let Err(error) = index.erase(found.agent.as_tree()).await {
        tracing::warn!("the agent's words may still be in the search index: {error}");
    }
    if args.location.json {
        json::print(&json!({"agentId": found.agent, "status": "deleted"}))?;
    }
    note(format_args!("agent {} is deleted", found.agent));
    Ok(Exit::Finished)
}

async fn report(location: &LocationArgs, store: &dyn LocalAgentStore, id: &AgentId) -> Result {
    let agent = inspect::agent(store, id).await?;
    if location.json {
        json::print(&agent)?;
    }
    note(format_args!("agent {id} is {}", agent.status));
    Ok(Exit::Finished)
}
