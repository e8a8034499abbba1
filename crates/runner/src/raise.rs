//! Raises the limits of a run that has stopped at one, from any process.

use std::fmt::Display;

use abide_store_api::{RunId, StoreExt};

use crate::{
    AgentOptions, Error, Limits, Result,
    control::append_without_lease,
    journal::{Event, Raise},
    load,
    queue::due::{self, Delay},
    state::Run,
};

/// Raises the limits of the run `id`, and leaves it for the project's workers to continue.
///
/// The new limits replace those that the run began with, and those of its
/// [definition](crate::Prompt::definition). They cannot exceed the limits of `options`.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the run does not exist, and [`Error::Refused`] unless it is
/// suspended at a limit. Returns [`Error::Invalid`] if `raise` has no limit, or one that is not
/// above the run's or is above that of `options`. Returns [`Error::Store`] if the store fails.
pub async fn raise_limits(options: &AgentOptions, id: &RunId, raise: Raise) -> Result<()> {
    let (store, caps) = (&*options.store, &options.limits);
    if raise == Raise::by(raise.by.as_str()) {
        return Err(Error::Invalid("name at least one limit to raise".to_owned()));
    }
    loop {
        let stored = store.run(id).await?;
        let stored = stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?;
        let tree = stored.tree.clone();
        let loaded = load::load(store, &tree).await?;
        let head = loaded.tree.head().filter(|it| it.id == *id && it.stopped_at_limit.is_some());
        let Some(head) = head else {
            return Err(Error::Refused(format!("run {id} is not suspended at a limit")));
        };
        check("steps", raise.max_steps, head.safeguards.max_steps, caps.max_steps)?;
        check("tokens", raise.max_tokens, head.safeguards.max_tokens, caps.max_tokens)?;
        check("cost", raise.max_cost, head.safeguards.max_cost, caps.max_cost)?;
        let is_in_queue = loaded.record.queue.as_ref() == Some(&options.project);
        let event = Event::LimitsRaised(raise.clone());
        if !append_without_lease(store, &tree, vec![stored], &event).await? {
            continue;
        }
        // A tree that was in the queue may already have stopped at its new limit. Offering it again
        // would lift that limit.
        if !is_in_queue {
            due::offer(store, &tree, &options.project, Delay::Keep).await?;
        }
        return Ok(());
    }
}

fn check<T: Ord + Display>(
    what: &str,
    new: Option<T>,
    current: Option<T>,
    cap: Option<T>,
) -> Result<()> {
    let Some(new) = new else { return Ok(()) };
    Err(Error::Invalid(match (current, cap) {
        (None, _) => format!("the run has no limit on {what}"),
        (Some(current), _) if new <= current => {
            format!("the new limit on {what} must be above the run's, which is {current}")
        }
        (_, Some(cap)) if new > cap => {
            format!("the new limit on {what} cannot be above the project's, which is {cap}")
        }
        _ => return Ok(()),
    }))
}

impl Run {
    /// Applies an [`Event::LimitsRaised`].
    pub(crate) fn raise_limits(&mut self, raise: &Raise) {
        let (safeguards, raised) = (&mut self.safeguards, &mut self.raised);
        safeguards.max_steps = raise.max_steps.or(safeguards.max_steps);
        safeguards.max_tokens = raise.max_tokens.or(safeguards.max_tokens);
        safeguards.max_cost = raise.max_cost.or(safeguards.max_cost);
        raised.max_steps = raise.max_steps.or(raised.max_steps);
        raised.max_tokens = raise.max_tokens.or(raised.max_tokens);
        raised.max_cost = raise.max_cost.or(raised.max_cost);
        // The person has named what to raise, so continuing the run lifts nothing else.
        self.stopped_at_limit = None;
    }

    /// Raises the `narrowed` limits of the run's definition as a person has asked, up to `caps`.
    pub(crate) fn apply_raised(&self, narrowed: &mut Limits, caps: &Limits) {
        fn raised<T: Ord>(limit: Option<T>, to: Option<T>, cap: Option<T>) -> Option<T> {
            limit.and_then(|limit| Some(limit).max(to)).into_iter().chain(cap).min()
        }
        narrowed.max_steps = raised(narrowed.max_steps, self.raised.max_steps, caps.max_steps);
        narrowed.max_tokens = raised(narrowed.max_tokens, self.raised.max_tokens, caps.max_tokens);
        narrowed.max_cost = raised(narrowed.max_cost, self.raised.max_cost, caps.max_cost);
    }
}
