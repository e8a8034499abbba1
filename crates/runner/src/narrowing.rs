//! Definitions that a prompt's sender attaches to restrict its run.

use abide_store_api::{EventRange, LocalAgentStore, RunId, StoreExt, TreeId};
use serde_json::{Map, Value};

use crate::{
    AgentOptions, Error, Result, ToolSpec,
    journal::{Event, Request, codec, format},
    records::{AgentRow, RunRow},
    runs::unfinished,
};

/// Applies a prompt's [definition](crate::Prompt::definition) to a project's options.
///
/// The runner stores a definition with its run, and every owner applies it to that owner's current
/// options. Anyone who can write to the store can write a definition, so an implementation must
/// never return options that allow more than those that it was given.
pub trait Narrower: Send + Sync + 'static {
    /// Checks a definition that is about to be submitted together with the client's `tools`.
    ///
    /// # Errors
    ///
    /// Fails as [`narrow`](Self::narrow) does, or if the definition names a tool that is unknown.
    fn check(&self, definition: &Value, tools: &[ToolSpec], options: &AgentOptions) -> Result<()>;

    /// Returns `options` as `definition` restricts them.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Settings`] if the definition is invalid, and [`Error::Refused`] if it asks
    /// for more than `options` allow.
    fn narrow(
        &self,
        definition: &Value,
        tools: &[ToolSpec],
        options: AgentOptions,
    ) -> Result<AgentOptions>;
}

/// Returns the options for the run of `request`, or `None` if they are `options` unchanged.
pub(crate) fn options_for(
    request: &Request,
    options: &AgentOptions,
) -> Result<Option<AgentOptions>> {
    let refuse = |problem: &str| Err(Error::Settings(problem.to_owned()));
    if request.needs_program && !options.is_program {
        return refuse(
            "a program defines this agent's tools and guards: run that program again to continue",
        );
    }
    let Some(definition) = &request.definition else { return Ok(None) };
    let Some(narrower) = &options.narrower else {
        return refuse("this run has a definition: leave it to one of the project's workers");
    };
    match narrower.narrow(definition, &request.client_tools, options.clone()) {
        Err(Error::Refused(problem)) => refuse(&problem),
        narrowed => narrowed.map(Some),
    }
}

/// Fails if `request` drops the sandbox of the `earlier` one, which the agent's later runs keep.
pub(crate) fn require_same_sandbox(
    request: &Request,
    earlier: &Request,
    options: &AgentOptions,
) -> Result<()> {
    let has_sandbox = |it: &Request| Some(options_for(it, options).ok()??.sandbox.is_some());
    if request.definition != earlier.definition
        && has_sandbox(earlier) == Some(true)
        && has_sandbox(request) == Some(false)
    {
        let problem = "this agent has run in a sandbox: add `sandbox` to the definition";
        return Err(Error::Invalid(problem.to_owned()));
    }
    Ok(())
}

/// Fails if some of `runs` are unfinished, and none of those was sent with `definition`.
///
/// An empty definition asks for nothing, so it suits every run.
pub(crate) async fn require_same_definition(
    store: &dyn LocalAgentStore,
    runs: &[RunRow],
    definition: &Value,
) -> Result<()> {
    if definition.as_object().is_some_and(Map::is_empty) {
        return Ok(());
    }
    let mut result = Ok(());
    for run in runs.iter().filter(|run| run.status.is_unfinished()) {
        let request = request_of(store, &run.agent.as_tree(), run.id.clone()).await?;
        if request.definition.as_deref() == Some(definition) {
            return Ok(());
        }
        result = Err(Error::Refused(format!(
            "run {} keeps the definition that it was sent with: to use another, cancel the run \
             and send its prompt again",
            run.id
        )));
    }
    result
}

/// Returns the request that the agent was sent last. A follow-up inherits its restrictions.
pub(crate) async fn earlier_request(
    store: &dyn LocalAgentStore,
    agent: &AgentRow,
) -> Result<Request> {
    // The first format has no restrictions to inherit.
    if agent.body.format == format::FIRST {
        return Ok(Request::default());
    }
    let queued = match agent.body.queued_runs {
        Some(_) => unfinished(store, agent).await?.pop().map(|run| run.id),
        None => None,
    };
    match queued.or_else(|| agent.body.run_id.clone()) {
        Some(run) => request_of(store, &agent.id.as_tree(), run).await,
        None => Ok(Request::default()),
    }
}

pub(crate) async fn request_of(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    run: RunId,
) -> Result<Request> {
    if let Some(first) = store.event(tree, EventRange::Run(run, 0)).await?
        && let Event::RunQueued(request) = codec::decode(store, tree, &first).await?
    {
        return Ok(request);
    }
    Ok(Request::default())
}
