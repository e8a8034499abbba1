use std::{path::Path, process::Command, sync::Arc};

use abide::{
    AgentOptions, Outcome, Update,
    inspect::Log,
    journal::Record,
    models::Providers,
    queue::Submission,
    store::{LocalAgentStore, Seq},
    tools::checkpoint,
};
use serde_json::json;

use super::{outcome, run};
use crate::{
    args,
    context::Context,
    equipment::{Equipment, workspace},
    exit::{Exit, Result},
    output::{self, json, note, progress::Progress},
};

pub(super) async fn submit(args: args::Submit) -> Result {
    let context = Context::load(&args.place)?;
    let equipment = Equipment::load(&context)?;
    let mut prompt = run::prompt(&args.asking)?;
    // With no key, each submission is a run of its own.
    prompt.rejoin = false;
    prompt.base_commit = base_commit(&workspace(&args.workspace)?).await?;

    let store = context.stores.open().await?;
    // Models and tools are the workers' to choose.
    let mut options = AgentOptions::new(store.clone(), Providers::new(), "");
    (options.project, options.secrets) = (context.project_name(), equipment.secrets);
    let agent = run::agent_for(&args.asking, &prompt, options).await?;
    let submission = agent.submit(prompt).await?;
    let (id, status) = (submission.agent_id(), submission.status());
    if args.wait {
        note(format_args!("agent {id} is {status}"));
        let outcome = wait(store.clone(), &submission, context.json).await?;
        return outcome::report(&context, &*store, &outcome).await;
    }
    if context.json {
        let (run, request) = (submission.run_id(), submission.request_id());
        json::print(&json!({"agentId": id, "runId": run, "requestId": request, "status": status}))?;
    } else {
        output::print(id)?;
    }
    note(format_args!(
        "it is {status}; to follow it: {}",
        context.command(format_args!("logs {id} --follow"))
    ));
    Ok(Exit::Finished)
}

async fn base_commit(workspace: &Path) -> Result<Option<String>> {
    let commit = match checkpoint::head_commit(workspace).await {
        Err(checkpoint::Error::NoRepository { .. }) => None,
        commit => commit?,
    };
    let mut status = Command::new("git");
    status.current_dir(workspace).args(["--no-optional-locks", "status", "--porcelain", "-uno"]);
    if commit.is_none() {
        tracing::warn!("there is no commit here, so a worker will run this in its own workspace");
    } else if status.output().is_ok_and(|output| !output.stdout.is_empty()) {
        tracing::warn!("uncommitted changes are not submitted: a worker checks out HEAD");
    }
    Ok(commit)
}

/// Shows the run's events as workers commit them, until it ends or waits for a person.
async fn wait(
    store: Arc<dyn LocalAgentStore>,
    submission: &Submission,
    json: bool,
) -> Result<Outcome> {
    if !submission.status().is_unfinished() {
        return Ok(submission.wait().await?);
    }
    let mut log = Log::new(store.clone(), submission.agent_id(), Seq::ZERO);
    let mut progress = Progress::lines(store, json);
    let mut has_begun = false;
    let mut show = async |records: Vec<Record>| {
        for record in records {
            has_begun |= record.run == *submission.run_id();
            if has_begun {
                progress.show(Update::Event(Box::new(record))).await;
            }
        }
    };
    let mut waiting = std::pin::pin!(submission.wait());
    let outcome = loop {
        tokio::select! {
            outcome = &mut waiting => break outcome?,
            records = log.follow() => match records? {
                records if records.is_empty() => break waiting.await?,
                records => show(records).await,
            },
        }
    };
    loop {
        match log.read().await? {
            records if records.is_empty() => return Ok(outcome),
            records => show(records).await,
        }
    }
}
