//! `cancel`, `archive` and `rm`.

use std::{sync::Arc, time::Duration};

use abide::{
    AgentOptions, control,
    hooks::{Hooks, Reach},
    inspect,
    models::Providers,
    store::{AgentId, LocalAgentStore, StoreExt},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    args,
    context::{Context, user},
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    hooks,
    output::{json, note},
};

/// Longer than it takes a dead owner's lease to run out, by default.
const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn cancel(args: args::Target) -> Result {
    let context = Context::load(&args.place)?;
    let (store, found) = context.find(&args.id).await?;
    let (id, by) = (&found.agent, user());
    let (store, hooks) = with_hooks(&context, store, &found.root).await?;
    match tokio::time::timeout(CANCEL_PATIENCE, control::cancel(&store, id, &by)).await {
        Ok(cancelled) => _ = cancelled?,
        Err(_) => {
            let message = format!("the owner of {id} is not responding; it will stop once it does");
            return Err(Failure::new(Exit::Suspended, message));
        }
    }
    let exit = report(&context, &*store, id).await;
    if let Some(top) = inspect::tree(&*store, id).await?.first()
        && let Some(origin) = top.origin.as_ref().filter(|_| top.agent.status.is_unfinished())
    {
        let command = context.command("worker --drain");
        note(format_args!(
            "it ends once a worker has told {origin}; if none is running: {command}"
        ));
    }
    hooks::wind_down(&hooks, &CancellationToken::new()).await;
    exit
}

/// `store`, with the project's hooks hearing of what is committed to it.
async fn with_hooks(
    context: &Context,
    store: Arc<dyn LocalAgentStore>,
    root: &AgentId,
) -> Result<(Arc<dyn LocalAgentStore>, Hooks)> {
    let mut options = AgentOptions::new(store, Providers::new(), "");
    options.project = context.project_name();
    let (hooks, store) = (Hooks::attach(&mut options), options.store);
    hooks.set(hooks::defined(context, &context.secrets(), &None));
    // A submitted tree's hooks run where its workers are.
    if !context.settings.hooks.is_empty()
        && store.tree(&root.as_tree()).await?.is_some_and(|tree| tree.queue.is_none())
    {
        // Only the whole project says which secrets to keep from them, and whether they are trusted.
        match Equipment::load(context) {
            Ok(equipment) => {
                hooks.set(hooks::defined(context, &equipment.secrets, &equipment.sandbox));
                hooks.start(Reach::Unqueued);
            }
            Err(failure) => tracing::warn!("hooks are left for later: {}", failure.message()),
        }
    }
    Ok((store, hooks))
}

pub(super) async fn archive(args: args::Archive) -> Result {
    let context = Context::load(&args.target.place)?;
    let (store, found) = context.find(&args.target.id).await?;
    if args.undo {
        control::unarchive(&store, &found.agent).await?;
    } else {
        control::archive(&store, &found.agent).await?;
    }
    report(&context, &*store, &found.agent).await
}

pub(super) async fn remove(args: args::Target) -> Result {
    let context = Context::load(&args.place)?;
    let (store, found) = context.find(&args.id).await?;
    control::remove(&store, &found.agent).await?;
    if context.json {
        json::print(&json!({"agentId": found.agent, "status": "deleted"}))?;
    }
    note(format_args!("agent {} is deleted", found.agent));
    Ok(Exit::Finished)
}

async fn report(context: &Context, store: &dyn LocalAgentStore, id: &AgentId) -> Result {
    let agent = inspect::agent(store, id).await?;
    if context.json {
        json::print(&agent)?;
    }
    note(format_args!("agent {id} is {}", agent.status));
    Ok(Exit::Finished)
}
