//! Calls to [tools that run in a client](crate::Prompt::client_tools).
//!
//! A client may be disconnected for days, so such a call is held like an approval. The client
//! [takes](take) the call, which records the intent to run it, then runs it and [finishes](finish)
//! it. The tree's current or next owner records the output as the call's result.

use abide_store_api::{AgentId, EventRange, LocalAgentStore, StoreError, StoreExt, overlap};
use serde_json::{Map, Value};

use crate::{
    CallId, Effect, Error, Image, Purpose, Result, ToolOutput, ToolSpec,
    approvals::Filter,
    holds::{StoredHold, keyed},
    images,
    journal::{CallOutcome, Event, HoldCause, Request, codec},
    load,
    state::INTERRUPTED,
};

/// A tool call that is waiting for a client.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientCall {
    /// The id to pass to [`take`] and [`finish`].
    pub id: String,
    /// The call's id. Every attempt has the same id, so it can serve as an idempotency key.
    pub call_id: CallId,
    /// The agent that made the call.
    pub agent_id: AgentId,
    /// The tool, as the client described it.
    pub tool: ToolSpec,
    /// The arguments, which have not been checked against the tool's schema.
    pub input: Map<String, Value>,
    /// The purpose of the run.
    pub purpose: Purpose,
    /// The first client that took the call.
    pub taken_by: Option<String>,
}

/// Returns the client calls in `root`'s tree that have no result, oldest first.
///
/// # Errors
///
/// Returns [`Error::Store`] if the store fails, or the tree is damaged or needs a newer release.
pub async fn pending(store: &dyn LocalAgentStore, root: &AgentId) -> Result<Vec<ClientCall>> {
    let holds = StoredHold::pending(store, Filter::of_tree(root.clone())).await?;
    let for_clients = holds.iter().filter(|held| held.hold.cause == HoldCause::Client);
    let reads = for_clients.map(|held| describe(store, held)).collect();
    Ok(overlap::all(reads).await?.into_iter().flatten().collect())
}

/// Returns the call `id`, or `None` if it has a result or its run has stopped waiting for it.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if there is no such call, and [`Error::Store`] if the store fails.
pub async fn get(store: &dyn LocalAgentStore, id: &str) -> Result<Option<ClientCall>> {
    describe(store, &find(store, id).await?).await
}

/// Whether a client may run a call that it tried to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "only a call that is granted may be run"]
#[non_exhaustive]
pub enum Taken {
    /// The client must run the call, and then [`finish`] it.
    Granted,
    /// Another client has taken the call.
    Held,
    /// The call already has a result, or its run has stopped waiting for it.
    Settled,
}

/// Records that `client` is about to run the call `id`.
///
/// Only the first client to ask is granted the call. That client is granted it again if it repeats
/// the request.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if there is no such call, and [`Error::Store`] if the store fails.
pub async fn take(store: &dyn LocalAgentStore, id: &str, client: &str) -> Result<Taken> {
    loop {
        let held = find(store, id).await?;
        let Some(call) = describe(store, &held).await? else { return Ok(Taken::Settled) };
        if let Some(taker) = call.taken_by {
            return Ok(if taker == client { Taken::Granted } else { Taken::Held });
        }
        let event = Event::CallTaken { number: held.hold.number, by: client.to_owned() };
        if held.append(store, &event).await? {
            return Ok(Taken::Granted);
        }
    }
}

/// Like [`take`], for when any other client that took the call is known to have exited.
///
/// The call is granted again if it is safe to repeat. A write is finished as interrupted instead.
///
/// # Errors
///
/// Fails like [`take`].
pub async fn take_over(store: &dyn LocalAgentStore, id: &str, client: &str) -> Result<Taken> {
    match take(store, id, client).await? {
        Taken::Held => {}
        taken => return Ok(taken),
    }
    loop {
        let held = find(store, id).await?;
        let Some(call) = describe(store, &held).await? else { return Ok(Taken::Settled) };
        if call.tool.effect < Effect::Write {
            return Ok(Taken::Granted);
        }
        let (outcome, output) = (CallOutcome::Interrupted, INTERRUPTED.to_owned());
        let (number, images) = (held.hold.number, Vec::new());
        let event = Event::CallReturned { number, outcome, output, images };
        if held.append(store, &event).await? {
            return Ok(Taken::Settled);
        }
    }
}

/// Records the result of the call `id`. Repeating the same result changes nothing.
///
/// The caller must remove any secrets from `output`.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if there is no such call, [`Error::Refused`] if it has a different
/// result or has stopped waiting, and [`Error::Store`] if the store fails.
pub async fn finish(
    store: &dyn LocalAgentStore,
    id: &str,
    outcome: CallOutcome,
    output: &str,
) -> Result<()> {
    record(store, id, (outcome, output.into(), Vec::new())).await
}

/// Like [`finish`], for a call that succeeded and whose output may contain images.
///
/// # Errors
///
/// Fails like [`finish`].
pub async fn finish_with(store: &dyn LocalAgentStore, id: &str, output: ToolOutput) -> Result<()> {
    record(store, id, images::split_output(output).await).await
}

async fn record(
    store: &dyn LocalAgentStore,
    id: &str,
    result: (CallOutcome, String, Vec<Image>),
) -> Result<()> {
    loop {
        let held = find(store, id).await?;
        let (outcome, output, images) = result.clone();
        let event = Event::CallReturned { number: held.hold.number, outcome, output, images };
        match &held.answer {
            Some(earlier) if *earlier == event => return Ok(()),
            Some(_) => return Err(Error::Refused(format!("call {id} already has another result"))),
            None if held.append(store, &event).await? => return Ok(()),
            None => {}
        }
    }
}

async fn find(store: &dyn LocalAgentStore, id: &str) -> Result<StoredHold> {
    let held =
        StoredHold::find(store, id).await?.filter(|held| held.hold.cause == HoldCause::Client);
    held.ok_or_else(|| Error::NotFound(format!("there is no call {id}")))
}

async fn describe(store: &dyn LocalAgentStore, held: &StoredHold) -> Result<Option<ClientCall>> {
    if !held.is_open()? {
        return Ok(None);
    }
    let Request { client_tools, purpose, .. } = root_request(store, held).await?;
    let taken_by = match keyed(store, &held.run, codec::take_key(held.hold.number)).await? {
        Some((_, Event::CallTaken { by, .. })) => Some(by),
        _ => None,
    };
    Ok(client_tools.into_iter().find(|tool| tool.name == held.hold.tool).map(|tool| ClientCall {
        id: held.id(),
        call_id: held.hold.call.clone(),
        agent_id: held.run.record.agent.clone(),
        tool,
        input: held.hold.input.clone(),
        purpose,
        taken_by,
    }))
}

/// Returns the request of the current root run.
async fn root_request(store: &dyn LocalAgentStore, held: &StoredHold) -> Result<Request> {
    let tree = &held.run.tree;
    if let Some(run) = load::agent(store, &tree.root()).await?.1.body.run_id
        && let Some(first) = store.event(tree, EventRange::Run(run, 0)).await?
        && let Event::RunQueued(request) = codec::decode(store, tree, &first).await?
    {
        return Ok(request);
    }
    Err(StoreError::corrupt(format_args!("agent {tree}"), "its run has no request").into())
}
