//! `submit`: queues a run for the project's workers, and with `--wait` follows it.

use std::time::Duration;

use abide::{
    Error, Outcome, Status, SuspendCause, Update,
    host::Submitted,
    journal::Event,
    queue::{Followed, Submission},
    store::{AgentId, LocalAgentStore, Seq, StoreError, StoreExt, Timestamp},
};
use serde_json::json;

use super::{attach::IgnoredInput, outcome, run};
use crate::{
    args,
    exit::{Exit, Result},
    output::{self, human, json, note, progress::Progress},
};

/// How long to wait before retrying an unavailable store.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn submit(args: args::Submit) -> Result {
    let location = &args.location;
    let mut context = location.context()?;
    context.limit_trees(args.capacity.max_queued_trees, args.capacity.max_running_trees);
    // Refuse an unusable store before waiting for a prompt on standard input.
    context.stores.require_shared()?;
    let _ignored_input = IgnoredInput::watch(&args.prompt_args);
    let Submitted { submission, store, warnings, .. } = match &args.resume {
        Some(prefix) => context.resubmit(prefix).await?,
        None => {
            let (recipient, prompt) =
                (run::recipient(&args.prompt_args), run::prompt(&args.prompt_args)?);
            context.submit(&recipient, prompt, &args.workspace).await?
        }
    };
    output::warn(warnings);
    let (id, status) = (submission.agent_id(), submission.status());
    let ahead = submission.queued_behind().await?;
    if ahead.is_some() && args.resume.is_none() {
        let steer = location.command(format_args!("steer {id} TEXT"));
        note(format_args!(
            "the follow-up is queued behind the agent's current run; to reach that run: {steer}"
        ));
    }
    if args.wait {
        note(format_args!("agent {id} is {status}"));
        let progress = Progress::lines(store.clone(), location.json);
        let outcome = wait(&submission, &*store, progress).await?;
        outcome::describe(location, &*store, &outcome).await?;
        let next_command = location.command(format_args!("submit --resume {id} --wait"));
        match outcome.status {
            Status::Waiting => note(format_args!(
                "a worker will resume the run once you answer; to follow it: {next_command}"
            )),
            Status::Suspended => {
                note(format_args!("fix the problem on the workers, then run: {next_command}"))
            }
            _ => {}
        }
        return Ok(outcome.status.into());
    }
    if location.json {
        let (run, request) = (submission.run_id(), submission.request_id());
        json::print(&json!({
            "agentId": id, "runId": run, "requestId": request, "status": status,
            "queuedBehind": ahead,
        }))?;
    } else {
        output::print(id)?;
    }
    if !status.is_unfinished() {
        note(format_args!("nothing was queued, because the run has ended: {status}"));
        return Ok(status.into());
    }
    let follow = location.command(format_args!("logs {id} --follow"));
    note(format_args!("the run is submitted to the workers; to follow it: {follow}"));
    Ok(Exit::Finished)
}

/// Shows a run's events as workers commit them, until the run ends or needs a person. Retries while
/// the store is unavailable.
async fn wait(
    submission: &Submission,
    store: &dyn LocalAgentStore,
    mut progress: Progress,
) -> Result<Outcome> {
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
                    // Workers retry after these suspensions, so no outcome will report them.
                    if let Event::Suspended(why) = &record.event
                        && matches!(
                            why.cause,
                            SuspendCause::Settings | SuspendCause::Outage | SuspendCause::Store
                        )
                    {
                        let retry = retry_note(store, &record.agent).await;
                        tracing::warn!("a worker has postponed the run: {}{retry}", why.reason);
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

/// Returns the end of a message about a postponed tree, which is empty if its delay has passed.
async fn retry_note(store: &dyn LocalAgentStore, root: &AgentId) -> String {
    // The worker may not have released the tree yet, so `AgentSummary::retry_at` may be unset.
    let due_at = store.tree(&root.as_tree()).await.ok().flatten().and_then(|tree| tree.due_at);
    let retry = due_at.filter(|at| *at > Timestamp::now()).map(human::retry);
    retry.map(|retry| format!("; {retry}")).unwrap_or_default()
}
