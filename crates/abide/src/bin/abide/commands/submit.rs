//! `submit`: queues a run for the project's workers, and with `--wait` follows it.

use std::{path::Path, sync::Arc, time::Duration};

use abide::{
    Agent, AgentOptions, Error, Outcome, Status, SuspendCause, Update, inspect,
    journal::Event,
    models::Providers,
    queue::{Followed, Submission},
    store::{LocalAgentStore, Seq, StoreError},
    tools::checkpoint,
};
use serde_json::json;

use super::{outcome, run};
use crate::{
    args,
    context::{Context, find},
    equipment::{Equipment, workspace},
    exit::{Exit, Failure, Result},
    output::{self, json, note, progress::Progress},
};

/// How long to wait before asking a store that was unavailable again.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn submit(args: args::Submit) -> Result {
    let mut context = Context::load(&args.place)?;
    args.capacity.apply(&mut context.settings);
    context.stores.require_lasting()?;
    let (store, submission) = queue(&context, &args).await?;
    let (id, status) = (submission.agent_id(), submission.status());
    if args.wait {
        note(format_args!("agent {id} is {status}"));
        let outcome = wait(&submission, Progress::lines(store.clone(), context.json)).await?;
        outcome::describe(&context, &*store, &outcome).await?;
        let go_on = context.command(format_args!("submit --resume {id} --wait"));
        match outcome.status {
            Status::Waiting => note(format_args!("a worker goes on once you answer; see: {go_on}")),
            Status::Suspended => note(format_args!("mend that on the workers, and then: {go_on}")),
            _ => {}
        }
        return Ok(outcome.status.into());
    }
    if context.json {
        let (run, request) = (submission.run_id(), submission.request_id());
        json::print(&json!({"agentId": id, "runId": run, "requestId": request, "status": status}))?;
    } else {
        output::print(id)?;
    }
    if !status.is_unfinished() {
        note(format_args!("nothing is queued, as the run has ended: {status}"));
        return Ok(status.into());
    }
    let follow = context.command(format_args!("logs {id} --follow"));
    note(format_args!("it is with the workers; to follow it: {follow}"));
    Ok(Exit::Finished)
}

async fn queue(
    context: &Context,
    args: &args::Submit,
) -> Result<(Arc<dyn LocalAgentStore>, Submission)> {
    let secrets = Equipment::read(context)?.secrets;
    let store: Arc<dyn LocalAgentStore> = match args.resume.as_ref().or(args.asking.agent.as_ref())
    {
        Some(id) => store_of_own_agent(context, id).await?,
        None => context.stores.open().await?,
    };
    // Models and tools are the workers' to choose.
    let mut options = AgentOptions::new(store.clone(), Providers::new(), "");
    (options.project, options.secrets) = (context.project_name(), secrets);
    options.capacity = context.settings.hosting.capacity();
    if let Some(id) = &args.resume {
        let agent = Agent::resume(&find(&*store, id).await?.root, options).await?;
        return Ok((store, agent.resubmit().await?));
    }

    let mut prompt = run::prompt(&args.asking)?;
    let workspace = workspace(&args.workspace)?;
    // With no key, each submission is a run of its own.
    prompt.rejoin = false;
    prompt.base_commit = match checkpoint::head_commit(&workspace).await {
        Err(checkpoint::Error::NoRepository { .. }) => None,
        commit => commit?,
    };
    let has_commit = prompt.base_commit.is_some();
    let submission = run::agent_for(&args.asking, &prompt, options).await?.submit(prompt).await?;
    // A follow-up goes on from its agent's own files.
    if args.asking.agent.is_none() && submission.status() == Status::Queued {
        let is_shared = context.stores.records.path().is_none();
        let warning = move || warn_of_what_stays_here(&workspace, has_commit, is_shared);
        tokio::task::spawn_blocking(warning).await.ok();
    }
    Ok((store, submission))
}

/// Another project's workers have other repositories and tools, so an agent stays in its own.
async fn store_of_own_agent(context: &Context, id: &str) -> Result<Arc<dyn LocalAgentStore>> {
    let (store, found) = context.find(id).await?;
    // No --dir would help with an eval's agent, which this refuses.
    Agent::resume(&found.root, AgentOptions::new(store.clone(), Providers::new(), "")).await?;
    let (own, project) =
        (context.project_name(), inspect::agent(&*store, &found.root).await?.project);
    if project != own {
        return Err(Failure::usage(format!(
            "agent {} belongs to project {project:?}, not {own:?}: pass that project's --dir",
            found.root
        )));
    }
    Ok(store)
}

fn warn_of_what_stays_here(workspace: &Path, has_commit: bool, is_shared: bool) {
    if !has_commit {
        return tracing::warn!("there is no commit here, so a worker will begin on its own files");
    }
    let lists_any = |args: &[&str]| {
        let git = abide_process::git::Git::new(workspace).env("GIT_OPTIONAL_LOCKS", "0");
        git.call(args).run().is_ok_and(|output| !output.is_empty())
    };
    if lists_any(&["status", "--porcelain"]) {
        tracing::warn!("uncommitted changes are not submitted: a worker checks out HEAD");
    }
    if is_shared && lists_any(&["rev-list", "-1", "HEAD", "--not", "--remotes", "--"]) {
        tracing::warn!("HEAD is on no remote branch: push it, so that workers can fetch it");
    }
}

/// Shows a run's events as workers commit them, until it ends or waits for a person. Like the run,
/// it outlasts the store's outages.
async fn wait(submission: &Submission, mut progress: Progress) -> Result<Outcome> {
    if !submission.status().is_unfinished() {
        return Ok(submission.outcome().await?);
    }
    let mut follower = submission.follow(Seq::ZERO).await?;
    let mut has_warned = false;
    loop {
        match follower.next().await {
            Ok(Followed::Outcome(outcome)) => return Ok(*outcome),
            Ok(Followed::Events(records)) => {
                for record in records {
                    // No outcome will tell of these, since workers keep trying.
                    if let Event::Suspended(why) = &record.event
                        && matches!(why.cause, SuspendCause::Settings | SuspendCause::Outage)
                    {
                        tracing::warn!("a worker has put it off: {}", why.reason);
                    }
                    progress.show(Update::Event(Box::new(record))).await;
                }
            }
            Ok(_) => {}
            Err(Error::Store(error @ StoreError::Unavailable { .. })) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("{error}; trying again");
                }
                tokio::time::sleep(PAUSE).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}
