//! Format numbers: which releases of abide can read a tree.
//!
//! A tree's format is stored in its root agent's record. It is the highest format that any of the
//! tree's events needs, and [`EventBatch`](super::EventBatch) raises it in the commit that adds
//! such an event. A release refuses a tree whose format is higher than [`LATEST`].

#[cfg(test)]
mod tests;

use abide_store_api::{AgentRecord, LocalAgentStore, StoreError, StoreExt, TreeId};
use serde::de::IgnoredAny;

use super::{Event, Hold, HoldCause, Profile, Request};
use crate::{ModelOptions, Reply, StopReason, SuspendCause, on_demand::is_loader, records::ORIGIN};

/// The format of a new tree.
pub(crate) const FIRST: u32 = 1;

/// Defines [`Event::format`] and [`LATEST`] from one list of match arms, so that they always agree.
macro_rules! formats {
    ($($(#[$attribute:meta])* $pattern:pat $(if $guard:expr)? => $format:literal,)+) => {
        /// The highest format that this release can read and write.
        pub(crate) const LATEST: u32 = highest(&[$($(#[$attribute])* $format),+]);

        impl Event {
            /// Returns the lowest format whose readers understand all of this event.
            pub(super) fn format(&self) -> u32 {
                match self {
                    $($(#[$attribute])* $pattern $(if $guard)? => $format,)+
                }
            }
        }
    };
}

// Never add to a format that has been released. A new kind of event needs an arm with the next
// number. So does a new field or value in an existing kind, which older readers would drop or take
// for corruption: match only the events that use it, above the arm for the rest of that kind.
formats! {
    #[cfg(test)]
    event if tests::is_marked(event) => 2,
    Event::Checkpointed(checkpoint) if checkpoint.needs_format_2() => 2,
    Event::Noticed { .. } => 2,
    Event::RunQueued(request) if !request.attachments.is_empty() => 2,
    event if !event.images().is_empty() => 2,
    Event::RunQueued(Request { invocation: Some(_), .. }) => 2,
    Event::RunQueued(request) if request.definition.is_some() || request.needs_program => 2,
    Event::RunQueued(Request { safeguards: Some(safeguards), .. })
    | Event::Claimed { safeguards: Some(safeguards), .. } if safeguards.restricts() => 2,
    Event::GuardsAnswered { .. } | Event::CallRan(_) => 2,
    Event::RunStarted { environment: Some(_), .. } | Event::WorkspaceMoved { .. } => 2,
    Event::RunStarted { plan: Some(plan), .. } if !plan.shared.is_empty() => 2,
    Event::SubagentStarted { withheld, .. } if !withheld.is_empty() => 2,
    Event::CallHeld(Hold {
        cause: HoldCause::RuleAsked | HoldCause::HookAsked | HoldCause::HookFailed,
        ..
    }) => 2,
    Event::RunStarted { options, plan, .. }
        if has_dialect(options, plan.iter().flat_map(|plan| plan.subagents.values())) => 2,
    Event::ModelSwitched { options, subagents, .. }
        if has_dialect(options, subagents.values()) => 2,
    Event::ModelReplied(reply) if reply.stop == StopReason::Paused => 2,
    Event::Suspended(why) | Event::RunStalled(why)
        if why.cause == SuspendCause::Loop || why.retry_at.is_some() || why.is_unprepared => 2,
    Event::Suspended(why) | Event::RunStalled(why) if !why.unsent.is_empty() => 2,
    Event::ReplyDiscarded(_)
    | Event::RequestAdapted { .. }
    | Event::ReasoningDropped { .. }
    | Event::LoopNoticed { .. } => 2,
    Event::ToolsChanged { .. } | Event::LimitsRaised(_) => 2,
    Event::Steered(_)
    | Event::SteerChecked { .. }
    | Event::MessagesDelivered { .. }
    | Event::SubagentStarted { background: Some(_), .. }
    | Event::SubagentReported(_) => 2,
    Event::RunStarted { plan: Some(plan), .. }
        if plan.subagents.values().any(|profile| profile.background) => 2,
    Event::ModelReplied(Reply { usage, .. })
    | Event::Compacted { usage, .. }
    | Event::CallReviewed { usage, .. } if usage.cost.is_some() => 2,
    Event::CallFinished(result) if result.subagent.is_some_and(|it| it.priced_steps > 0) => 2,
    Event::RunStarted { plan: Some(plan), .. } if plan.tools.iter().any(is_loader) => 2,
    Event::ModelReplied(reply) if reply.calls().any(|call| call.sent.is_some()) => 2,
    Event::CallFinished(result) if !result.seen.is_empty() => 2,
    Event::CommandStarted { .. } | Event::CommandEnded { .. } | Event::AnswerAwaited(_) => 2,
    Event::RunQueued(Request { output_schema: Some(_), .. })
    | Event::AnswerRejected { .. }
    | Event::AnswerAccepted { .. } => 2,
    Event::RunStarted { plan: Some(plan), .. }
        if plan.subagents.values().any(|profile| profile.output_schema.is_some()) => 2,
    Event::ModelSwitched { subagents, .. }
        if subagents.values().any(|profile| profile.output_schema.is_some()) => 2,
    Event::CallHeld(Hold { cause: HoldCause::Question, .. }) => 2,
    Event::HoldAnswered { answer, .. } if answer.text.is_some() => 2,
    Event::RunQueued(_)
    | Event::CancelRequested { .. }
    | Event::HoldAnswered { .. }
    | Event::CallTaken { .. }
    | Event::CallReturned { .. }
    | Event::Claimed { .. }
    | Event::Suspended(_)
    | Event::RunStarted { .. }
    | Event::ModelSwitched { .. }
    | Event::ModelReplied(_)
    | Event::Overflowed { .. }
    | Event::Compacted { .. }
    | Event::CallReviewed { .. }
    | Event::CallHeld(_)
    | Event::CallStarted { .. }
    | Event::SubagentStarted { .. }
    | Event::Checkpointed(_)
    | Event::CallFinished(_)
    | Event::ErrandStarted { .. }
    | Event::ErrandPutOff { .. }
    | Event::ErrandFinished(_)
    | Event::RunStalled(_)
    | Event::RunConcluded { .. }
    | Event::RunEnded { .. } => 1,
}

/// Returns whether a model's client has pinned anything in `own` or in a subagent's options.
fn has_dialect<'a>(own: &'a ModelOptions, subagents: impl Iterator<Item = &'a Profile>) -> bool {
    let mut all = subagents.filter_map(|profile| Some(&profile.model.as_ref()?.1)).chain([own]);
    all.any(|options| !options.dialect.is_empty() || !options.portable_fields.is_empty())
}

const fn highest(formats: &[u32]) -> u32 {
    let [first, rest @ ..] = formats else { return FIRST };
    let others = highest(rest);
    if *first > others { *first } else { others }
}

/// Fails with [`StoreError::NewerFormat`] if `tree` needs a newer release.
///
/// A tree's format never falls, so success also covers everything that was read from the tree
/// before this call. A root record that is missing or damaged is left for its readers to report.
pub(crate) async fn check(store: &dyn LocalAgentStore, tree: &TreeId) -> Result<(), StoreError> {
    store.agent(&tree.root()).await?.map_or(Ok(()), |root| check_root(&root.record))
}

/// Like [`check`], for a root record that has already been read.
pub(crate) fn check_root(root: &AgentRecord) -> Result<(), StoreError> {
    match root.body.decode_versioned::<IgnoredAny>(LATEST, format_args!("agent {}", root.id)) {
        Err(error @ StoreError::NewerFormat { .. }) if root.origin == ORIGIN => Err(error),
        _ => Ok(()),
    }
}

/// Returns whether `tree` is known to need a newer release.
pub(crate) async fn is_newer(store: &dyn LocalAgentStore, tree: &TreeId) -> bool {
    matches!(check(store, tree).await, Err(StoreError::NewerFormat { .. }))
}
