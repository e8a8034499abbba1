//! Tells the user how a run stands, and what to type next.

use std::path::Path;

use abide::{
    Outcome, Status, SuspendCause,
    approvals::{self, Filter},
    host::shell_word,
    store::LocalAgentStore,
};

use crate::{
    args::{OnInterrupted, Place, Running},
    config::given,
    exit::Result,
    output::{self, json, note, words},
};

/// Reports on a run that this process worked on.
pub(super) async fn report(
    place: &Place,
    running: &Running,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result {
    describe(place, store, outcome).await?;
    let Outcome { agent_id: id, status, .. } = outcome;
    let resume = format!("resume {id}{}", safeguards(running, outcome.cause));
    let advice = match outcome.cause {
        None => return Ok((*status).into()),
        Some(SuspendCause::Approval) => "once you have answered, run the same command again",
        Some(SuspendCause::Limit) => "to go on, run the same command with a higher limit",
        Some(SuspendCause::Settings) => {
            let switch = place.command(format_args!("{resume} --switch-model MODEL"));
            note(format_args!("mend that and run the same command again, or: {switch}"));
            return Ok((*status).into());
        }
        Some(_) => "to go on, run the same command again",
    };
    note(format_args!("{advice}, or: {}", place.command(resume)));
    Ok((*status).into())
}

/// The flags without which a resumed run would work elsewhere, or be less closely watched. The
/// store keeps no settings, so a command that we suggest must repeat them.
fn safeguards(running: &Running, cause: Option<SuspendCause>) -> String {
    let workspace = Some(&running.workspace).filter(|it| *it != Path::new("."));
    // A budget that has run out would stop it again at once.
    let budget = |limit: Option<u64>| limit.filter(|_| cause != Some(SuspendCause::Limit));
    let asks = matches!(running.on_interrupted, Some(OnInterrupted::Ask));
    let flags = [
        workspace.map(|it| format!(" --workspace {}", shell_word(&it.to_string_lossy()))),
        (running.auto_review == Some(true)).then(|| " --auto-review".to_owned()),
        given(&running.review_model).map(|it| format!(" --review-model {}", shell_word(it))),
        asks.then(|| " --on-interrupted ask".to_owned()),
        running.no_checkpoints.then(|| " --no-checkpoints".to_owned()),
        budget(running.max_steps).map(|it| format!(" --max-steps {it}")),
        budget(running.max_tokens).map(|it| format!(" --max-tokens {it}")),
    ];
    flags.into_iter().flatten().collect()
}

/// Prints the answer, or why there is none.
pub(super) async fn describe(
    place: &Place,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result<()> {
    let Outcome { agent_id: id, status, .. } = outcome;
    let mut pending = Vec::new();
    if *status == Status::Waiting {
        pending = approvals::pending(store, Filter::of_tree(id.clone())).await?;
    }
    if place.json {
        json::print(&json::result(outcome, &pending))?;
    } else if *status == Status::Finished && !outcome.text.is_empty() {
        output::print(outcome.text.strip_suffix('\n').unwrap_or(&outcome.text))?;
    }

    note(words::outcome(outcome));
    for approval in &pending {
        super::approvals::describe(approval);
        note(format_args!("  {}", place.command(format_args!("approve {}", approval.id))));
        note(format_args!(
            "  {}",
            place.command(format_args!("deny {} --reason TEXT", approval.id))
        ));
    }
    Ok(())
}
