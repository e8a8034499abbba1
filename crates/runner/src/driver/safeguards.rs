//! Combines the safeguards that a run began with and this process's options.

use std::sync::Arc;

use crate::{
    AgentOptions, Result, narrowing,
    safeguards::Safeguards,
    state::{Run, Tree},
};

/// The settings under which this process works on the head run.
pub(super) struct RunSettings {
    pub(super) options: Arc<AgentOptions>,
    /// The safeguards to record with the claim, if they differ from those in the journal.
    pub(super) changed: Option<Box<Safeguards>>,
}

impl RunSettings {
    /// Decides the settings for the head run of `tree`.
    ///
    /// If `is_continuing`, this process has just been asked to continue the run, which lifts a
    /// limit that had stopped it.
    pub(super) fn decide(
        options: &Arc<AgentOptions>,
        tree: &Tree,
        is_continuing: bool,
    ) -> Result<Self> {
        // The agent does nothing more in a run that has only errands left.
        let Some(head) = tree.head().filter(|head| !head.has_only_errands()) else {
            return Ok(Self { options: options.clone(), changed: None });
        };
        let mut narrowed = narrowing::options_for(&head.request, options)?;
        if let Some(narrowed) = &mut narrowed {
            head.apply_raised(&mut narrowed.limits, &options.limits);
        }
        let options = narrowed.as_ref().unwrap_or(&**options);
        let recorded = &*head.safeguards;
        let lifted = options.lifted.iter().copied();
        let mut kept = inherited(tree, head).tightened(recorded.clone()).without(lifted);
        // A prompt that has arrived since the stop is no request to pass the limit. The run stops
        // again, and can then be continued.
        let has_later_prompt = |stop| tree.live().any(|run| run.queued_at > stop);
        if is_continuing && head.stopped_at_limit.is_some_and(|stop| !has_later_prompt(stop)) {
            kept = kept.without(recorded.exhausted(tree.total()));
        }
        kept.require(options)?;
        let safeguards = kept.tightened(Safeguards::of(options));
        Ok(Self {
            options: Arc::new(safeguards.applied_to(AgentOptions::clone(options))),
            changed: (safeguards != *recorded).then(|| Box::new(safeguards)),
        })
    }
}

/// Returns the safeguards that `head` takes over from the run before it when it starts.
fn inherited(tree: &Tree, head: &Run) -> Safeguards {
    match tree.last_ended().filter(|_| !head.has_started()) {
        // A run that retries a key continues the earlier attempt.
        Some(last) if head.request.key.is_some() && head.request.key == last.request.key => {
            Safeguards::clone(&last.safeguards)
        }
        Some(last) => last.safeguards.for_follow_up(),
        None => Safeguards::default(),
    }
}
