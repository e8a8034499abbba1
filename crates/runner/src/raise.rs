//! Raises the limits of a run that has stopped at one, from any process.

use std::fmt::Display;

use abide_store_api::{Change, Lease, RunId, RunRecord, StoreExt, Stored, TreeCommit};

use crate::{
    AgentOptions, Error, Limits, Result,
    control::append,
    driver::LeaseGuard,
    journal::{Event, Raise},
    load,
    options::DEFAULT_LEASE,
    state::Run,
    update::Updates,
};

/// Raises the limits of the run `id`, and leaves it for the project's workers to continue.
///
/// The new limits replace those that the run began with, and those of its
/// [definition](crate::Prompt::definition). They cannot exceed the limits of `options`. Repeating a
/// raise changes nothing.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the run does not exist, [`Error::Refused`] unless it is suspended
/// at a limit, and [`Error::Owned`] if a live process is about to continue it. Returns
/// [`Error::Invalid`] if `raise` has no limit, or one that is not above the run's or is above that
/// of `options`. Returns [`Error::Store`] if the store fails.
pub async fn raise_limits(options: &AgentOptions, id: &RunId, raise: Raise) -> Result<()> {
    if raise == Raise::by(raise.by.as_str()) {
        return Err(Error::Invalid("name at least one limit to raise".to_owned()));
    }
    let Some(run) = run_to_raise(options, id, &raise).await? else { return Ok(()) };
    // An owner decides its limits before it records its claim, so it would overwrite a raise that
    // was committed without the lease.
    let updates = Updates::default();
    let guard = LeaseGuard::acquire(&options.store, &run.tree, DEFAULT_LEASE, &updates).await?;
    let result = record(options, &guard.lease, id, &raise).await;
    guard.release().await;
    result
}

/// Stores the raise and queues the tree, in one commit.
async fn record(options: &AgentOptions, lease: &Lease, id: &RunId, raise: &Raise) -> Result<()> {
    let event = Event::LimitsRaised(raise.clone());
    while let Some(run) = run_to_raise(options, id, raise).await? {
        let queue = Change::SetQueue(Some(options.project.clone()));
        let commit = TreeCommit::new(lease.tree.clone()).fenced(lease.fence).with(queue);
        if append(&*options.store, commit, vec![run], &event).await? {
            break;
        }
    }
    Ok(())
}

/// Checks `raise`, and returns the run's record, or `None` if the run already has this raise.
async fn run_to_raise(
    options: &AgentOptions,
    id: &RunId,
    raise: &Raise,
) -> Result<Option<Stored<RunRecord>>> {
    let (store, caps) = (&*options.store, &options.limits);
    let stored = store.run(id).await?;
    let stored = stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?;
    let loaded = load::load(store, &stored.tree).await?;
    if loaded.tree.run(id).is_some_and(|run| run.has_raise(raise)) {
        return Ok(None);
    }
    let head = loaded.tree.head().filter(|it| it.id == *id && it.stopped_at_limit.is_some());
    let Some(head) = head else {
        return Err(Error::Refused(format!("run {id} is not suspended at a limit")));
    };
    check("steps", raise.max_steps, head.safeguards.max_steps, caps.max_steps)?;
    check("tokens", raise.max_tokens, head.safeguards.max_tokens, caps.max_tokens)?;
    check("cost", raise.max_cost, head.safeguards.max_cost, caps.max_cost)?;
    Ok(Some(stored))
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
    /// Returns whether each limit in `raise` has been raised to that value, and is still in force.
    fn has_raise(&self, raise: &Raise) -> bool {
        fn has<T: Eq>(new: Option<T>, raised: Option<T>, current: Option<T>) -> bool {
            new.is_none() || (new == raised && new == current)
        }
        has(raise.max_steps, self.raised.max_steps, self.safeguards.max_steps)
            && has(raise.max_tokens, self.raised.max_tokens, self.safeguards.max_tokens)
            && has(raise.max_cost, self.raised.max_cost, self.safeguards.max_cost)
    }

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
