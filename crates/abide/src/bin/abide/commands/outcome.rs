//! Reports a run's outcome, and suggests the next command.

use std::path::Path;

use abide::{
    Outcome, Status, SuspendCause,
    approvals::{self, Filter},
    host::shell_word,
    store::LocalAgentStore,
};

use crate::{
    args::{List, LocationArgs, OnInterrupted, RunArgs, SandboxArgs},
    config::non_blank,
    exit::Result,
    output::{self, human, json, note},
};

/// Reports on a run that this process worked on.
pub(super) async fn report(
    location: &LocationArgs,
    run_args: &RunArgs,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result {
    describe(location, store, outcome).await?;
    let Outcome { agent_id: id, status, .. } = outcome;
    let resume = format!("resume {id}{}", safeguards(run_args, outcome.cause));
    let advice = match outcome.cause {
        None => return Ok((*status).into()),
        Some(SuspendCause::Approval) => "after you approve or deny, run the same command again",
        Some(SuspendCause::Limit) => "to resume, run the same command with a higher limit",
        Some(SuspendCause::Settings) => {
            let switch = location.command(format_args!("{resume} --switch-model MODEL"));
            note(format_args!("fix the problem and run the same command again, or: {switch}"));
            return Ok((*status).into());
        }
        Some(_) => "to resume, run the same command again",
    };
    note(format_args!("{advice}, or: {}", location.command(resume)));
    Ok((*status).into())
}

/// Returns the flags that a suggested `resume` command must repeat.
///
/// The store does not save settings. Without these flags, the resumed run would use another
/// workspace or have fewer safeguards.
fn safeguards(run_args: &RunArgs, cause: Option<SuspendCause>) -> String {
    let workspace = Some(&run_args.workspace).filter(|it| *it != Path::new("."));
    // Repeating an exhausted limit would suspend the run again immediately.
    let budget = |limit: Option<u64>| limit.filter(|_| cause != Some(SuspendCause::Limit));
    let asks = matches!(run_args.on_interrupted, Some(OnInterrupted::Ask));
    let flags = [
        workspace.map(|it| format!(" --workspace {}", shell_word(&it.to_string_lossy()))),
        (run_args.auto_review == Some(true)).then(|| " --auto-review".to_owned()),
        non_blank(&run_args.review_model).map(|it| format!(" --review-model {}", shell_word(it))),
        asks.then(|| " --on-interrupted ask".to_owned()),
        run_args.no_checkpoints.then(|| " --no-checkpoints".to_owned()),
        budget(run_args.max_steps).map(|it| format!(" --max-steps {it}")),
        budget(run_args.max_tokens).map(|it| format!(" --max-tokens {it}")),
    ];
    flags.into_iter().flatten().chain(sandbox_flags(&run_args.sandbox)).collect()
}

fn sandbox_flags(args: &SandboxArgs) -> Vec<String> {
    let flag = |name: &str, value: &str| format!(" --{name} {}", shell_word(value));
    let mut flags = Vec::from_iter(args.sandbox.then(|| " --sandbox".to_owned()));
    flags.extend(args.sandbox_read.iter().map(|it| flag("sandbox-read", &it.to_string_lossy())));
    if let Some(List(domains)) = &args.allow_domains {
        let domains: Vec<_> = domains.iter().map(ToString::to_string).collect();
        flags.push(flag("allow-domains", &domains.join(",")));
    }
    if let Some(List(names)) = &args.allow_secrets {
        flags.push(flag("allow-secrets", &names.join(",")));
    }
    flags
}

/// Prints the answer, or why there is none.
pub(super) async fn describe(
    location: &LocationArgs,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result<()> {
    let Outcome { agent_id: id, status, .. } = outcome;
    let mut pending = Vec::new();
    if *status == Status::Waiting {
        pending = approvals::pending(store, Filter::of_tree(id.clone())).await?;
    }
    if location.json {
        json::print(&json::result(outcome, &pending))?;
    } else if *status == Status::Finished && !outcome.text.is_empty() {
        output::print(outcome.text.strip_suffix('\n').unwrap_or(&outcome.text))?;
    }

    note(human::outcome(outcome));
    super::files::warn_omitted(&outcome.left_out);
    for approval in &pending {
        super::approvals::describe(approval);
        note(format_args!("  {}", location.command(format_args!("approve {}", approval.id))));
        note(format_args!(
            "  {}",
            location.command(format_args!("deny {} --reason TEXT", approval.id))
        ));
    }
    Ok(())
}
