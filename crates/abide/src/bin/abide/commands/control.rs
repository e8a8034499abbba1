//! `cancel`, `archive` and `rm`.

use std::time::Duration;

use abide::{
    control, host, inspect,
    store::{AgentId, LocalAgentStore},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{self, Place},
    config::user,
    exit::{Exit, Failure, Result},
    output::{json, note},
};

/// Longer than it takes a dead owner's lease to run out, by default.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn cancel(args: args::Cancel) -> Result {
    let place = &args.target.place;
    let context = place.context()?;
    let (store, found) = context.find(&args.target.id).await?;
    let (id, by) = (&found.agent, user());
    let (store, hooks) =
        context.attach_hooks(place.config(&args.sandbox), store, &found.root).await?;
    match tokio::time::timeout(CANCEL_TIMEOUT, control::cancel(&store, id, &by)).await {
        Ok(cancelled) => _ = cancelled?,
        Err(_) => {
            let message = format!("the owner of {id} is not responding; it will stop once it does");
            return Err(Failure::new(Exit::Suspended, message));
        }
    }
    let exit = report(place, &*store, id).await;
    if let Some(top) = inspect::tree(&*store, id).await?.first()
        && let Some(origin) = top.origin.as_ref().filter(|_| top.agent.status.is_unfinished())
    {
        let command = place.command("worker --drain");
        note(format_args!(
            "it ends once a worker has told {origin}; if none is running: {command}"
        ));
    }
    host::finish_hooks(&hooks, &CancellationToken::new()).await;
    exit
}

pub(super) async fn archive(args: args::Archive) -> Result {
    let context = args.target.place.context()?;
    let (store, found) = context.find(&args.target.id).await?;
    if args.undo {
        control::unarchive(&store, &found.agent).await?;
    } else {
        control::archive(&store, &found.agent).await?;
    }
    report(&args.target.place, &*store, &found.agent).await
}

pub(super) async fn remove(args: args::Target) -> Result {
    let context = args.place.context()?;
    let (store, found) = context.find(&args.id).await?;
    control::remove(&store, &found.agent).await?;
    if args.place.json {
        json::print(&json!({"agentId": found.agent, "status": "deleted"}))?;
    }
    note(format_args!("agent {} is deleted", found.agent));
    Ok(Exit::Finished)
}

async fn report(place: &Place, store: &dyn LocalAgentStore, id: &AgentId) -> Result {
    let agent = inspect::agent(store, id).await?;
    if place.json {
        json::print(&agent)?;
    }
    note(format_args!("agent {id} is {}", agent.status));
    Ok(Exit::Finished)
}
