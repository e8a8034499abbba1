//! Tells the user how a run stands, and what to type next.

use abide::{
    Outcome, Status, SuspendCause,
    approvals::{self, Filter},
    store::LocalAgentStore,
};

use crate::{
    context::Context,
    exit::Result,
    output::{self, json, note, words},
};

/// Reports on a run that this process worked on.
pub(super) async fn report(
    context: &Context,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result {
    describe(context, store, outcome).await?;
    let Outcome { agent_id: id, status, .. } = outcome;
    let advice = match outcome.cause {
        None => return Ok((*status).into()),
        Some(SuspendCause::Approval) => "once you have answered, run the same command again",
        Some(SuspendCause::Limit) => "to go on, run the same command with a higher limit",
        Some(SuspendCause::Settings) => {
            let switch = context.command(format_args!("resume {id} --switch-model MODEL"));
            note(format_args!("mend that and run the same command again, or: {switch}"));
            return Ok((*status).into());
        }
        Some(_) => "to go on, run the same command again",
    };
    note(format_args!("{advice}, or: {}", context.command(format_args!("resume {id}"))));
    Ok((*status).into())
}

/// Prints the answer, or why there is none.
pub(super) async fn describe(
    context: &Context,
    store: &dyn LocalAgentStore,
    outcome: &Outcome,
) -> Result<()> {
    let Outcome { agent_id: id, status, .. } = outcome;
    let mut pending = Vec::new();
    if *status == Status::Waiting {
        pending =
            approvals::pending(store, Filter { project: None, root: Some(id.clone()) }).await?;
    }
    if context.json {
        json::print(&json::result(outcome, &pending))?;
    } else if *status == Status::Finished && !outcome.text.is_empty() {
        output::print(outcome.text.strip_suffix('\n').unwrap_or(&outcome.text))?;
    }

    note(words::outcome(outcome));
    for approval in &pending {
        super::approvals::describe(approval);
        note(format_args!("  {}", context.command(format_args!("approve {}", approval.id))));
        note(format_args!(
            "  {}",
            context.command(format_args!("deny {} --reason TEXT", approval.id))
        ));
    }
    Ok(())
}
