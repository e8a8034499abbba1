//! The I/O that the state machine asks for. Each job runs as its own task, and ends in an event.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use abide_store_api::{AgentId, RunId};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use super::{kit::Kit, summary, tenancy::Standing};
use crate::{
    Block, Delta, InvalidArguments, Model, ModelError, ModelRequest, Reply, Secrets, StopReason,
    SuspendCause, Suspension, Tool, ToolCall, ToolContext, Update, Usage, ids,
    journal::{CallOutcome, CallResult, ErrandResult, Event, HoldCause, Review},
    origin::{Errand, ErrandError, Errands},
    review::classifier,
    state::{Run, Tree, Work},
    storable,
    text::excerpt,
    update::Updates,
};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// Asked to wait longer than this, we suspend the tree instead of holding a process.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A person can answer in the reviewer's place, so it is not waited for as long.
const MAX_REVIEW_RETRIES: u32 = 2;
const MAX_REASON_BYTES: usize = 2_000;

/// The event that a job ends in, or why no model can be asked for now.
pub(super) type Done = Result<Event, Suspension>;

/// Builds the job for `work`. It borrows nothing, and nothing begins until it is polled.
pub(super) fn job(
    tree: &Tree,
    run: &Run,
    work: Work,
    kit: &Kit,
    mut standing: Standing,
    updates: &Updates,
) -> BoxFuture<'static, Done> {
    let options = &kit.rules.options;
    let own_model = &run.conversation.view.model;
    let asker = |name: &String, standing| Asker {
        model: kit.models[name].clone(),
        agent: run.agent.clone(),
        max_retries: options.limits.max_retries,
        secrets: kit.session.secrets.clone(),
        standing,
        updates: updates.clone(),
    };
    match work {
        Work::Reply => {
            let (request, id) = (run.conversation.request(), run.id.clone());
            reply(asker(own_model, standing), request, id, run.replies + 1).boxed()
        }
        Work::Summary(kept) => {
            let (request, size) = (run.conversation.request(), options.limits.context_tokens);
            summary::summarise(asker(own_model, standing), request, kept, size).boxed()
        }
        Work::Review(position) => {
            let call = &run.calls[position].call;
            let tool = &kit.rules.tools[&call.name];
            let prompt = tree.head().map_or("", |root| &root.request.prompt);
            let request =
                classifier::request(&options.permissions, prompt, &tool.spec, &call.input);
            let mut asker = asker(options.review_model.as_ref().unwrap_or(own_model), standing);
            asker.max_retries = asker.max_retries.min(MAX_REVIEW_RETRIES);
            let (call, tool_digest) = (call.id.clone(), tool.digest.clone());
            async move {
                let (hold, reason, usage) = review(asker, request).await;
                Ok(Event::CallReviewed {
                    call,
                    review: Review { hold, reason, tool_digest },
                    usage,
                })
            }
            .boxed()
        }
        Work::Call(position) => {
            let call = run.calls[position].call.clone();
            let tool = kit.tools[&call.name].clone();
            let (agent, purpose) = (run.agent.clone(), run.request.purpose);
            let context = ToolContext::new(call.id.clone(), agent, purpose, kit.session.clone());
            async move {
                standing.in_force().await;
                Ok(Event::CallFinished(run_tool(tool, call, context).await))
            }
            .boxed()
        }
        Work::Errand => {
            let errand = tree.errand(run).expect("only an errand that has been started is made");
            let errands = options.errands.clone().expect("a kit is refused without them");
            let secrets = kit.session.secrets.clone();
            async move {
                standing.in_force().await;
                Ok(run_errand(&*errands, errand, &secrets).await)
            }
            .boxed()
        }
    }
}

async fn run_errand(errands: &dyn Errands, errand: Errand, secrets: &Secrets) -> Event {
    let (call, name, agent) =
        (errand.call_id.clone(), errand.name.clone(), errand.agent_id.clone());
    let clean = |text: &str| excerpt(&secrets.redact(text), MAX_REASON_BYTES).into_owned();
    let running = AssertUnwindSafe(async { errands.run(errand).await });
    let (outcome, output) = match running.catch_unwind().await {
        Ok(Ok(output)) => (CallOutcome::Ok, output),
        Ok(Err(ErrandError::Unavailable(reason))) => {
            return Event::ErrandPutOff { call, reason: clean(&format!("{name}: {reason}")) };
        }
        Ok(Err(ErrandError::Failed(reason))) => (CallOutcome::Error, reason),
        Err(panic) => (CallOutcome::Error, format!("it panicked: {}", describe(&*panic))),
    };
    let output = clean(&output);
    if !outcome.is_ok() {
        // Its run may well finish, and then nothing else would say so.
        tracing::warn!("{name} failed for agent {agent}: {output}");
    }
    Event::ErrandFinished(ErrandResult { call, name, outcome, output })
}

async fn run_tool(tool: Arc<dyn Tool>, call: ToolCall, context: ToolContext) -> CallResult {
    let secrets = context.session.secrets.clone();
    let running = AssertUnwindSafe(async { tool.call(call.input, context).await });
    let (outcome, output) = match running.catch_unwind().await {
        Ok(Ok(output)) => (CallOutcome::Ok, output.into_text()),
        Ok(Err(error)) if error.is::<InvalidArguments>() => {
            (CallOutcome::Invalid, error.to_string())
        }
        Ok(Err(error)) => (CallOutcome::Error, error.to_string()),
        Err(panic) => (CallOutcome::Error, format!("The tool panicked: {}", describe(&*panic))),
    };
    CallResult::new(&call.id, outcome, secrets.redact(&output))
}

fn describe(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

async fn reply(mut asker: Asker, request: ModelRequest, run: RunId, number: u64) -> Done {
    let mut reply = match asker.ask(&request, true).await {
        Ok(reply) => reply,
        Err(ModelError::TooLong(reason)) => return Ok(Event::Overflowed { reason }),
        Err(error) => return give_up(error),
    };
    let mut natives = reply.blocks.iter_mut().filter_map(|block| block.native_mut().as_ref());
    if let Err(fault) = natives.try_for_each(storable::check) {
        return Ok(Event::failed(format!("the model's reply cannot be stored: it is {fault}")));
    }
    // Cut-off arguments can look whole: a call that was cut after its name has none at all.
    let cut_off = match reply.stop {
        StopReason::Complete => None,
        StopReason::Length => Some("the limit on output cut them off; send less at a time"),
        _ => Some("the provider stopped the reply before they were whole"),
    };
    if let (Some(problem), Some(Block::Call(call))) = (cut_off, reply.blocks.last_mut()) {
        call.malformed = Some(problem.to_owned());
    }
    for (position, block) in reply.blocks.iter_mut().enumerate() {
        if let Block::Call(call) = block {
            call.id = ids::call(&run, number, position);
        }
    }
    Ok(Event::ModelReplied(reply))
}

/// Fails the run for an error that is its own, and suspends the tree for any other.
pub(super) fn give_up(error: ModelError) -> Done {
    match error {
        ModelError::Transient { message, .. } => {
            Err(Suspension::new(SuspendCause::Outage, message))
        }
        ModelError::TooLong(message) | ModelError::Rejected(message) => Ok(Event::failed(message)),
        other => Err(Suspension::new(SuspendCause::Settings, other.to_string())),
    }
}

/// Whether and why to hold a call. Every failure holds it.
async fn review(
    mut asker: Asker,
    request: Result<ModelRequest, String>,
) -> (Option<HoldCause>, String, Usage) {
    let asked = match request {
        Ok(request) => asker.ask(&request, false).await.map_err(|error| error.to_string()),
        Err(problem) => Err(problem),
    };
    let usage = asked.as_ref().map(|reply| reply.usage).unwrap_or_default();
    let (hold, reason) = match asked.map(|reply| classifier::verdict(&reply)) {
        Ok(Ok(verdict)) if verdict.allow => (None, verdict.reason),
        Ok(Ok(verdict)) => {
            (Some(HoldCause::ReviewRefused), format!("the reviewer held it: {}", verdict.reason))
        }
        Ok(Err(problem)) => {
            (Some(HoldCause::ReviewUnreadable), format!("the reviewer gave no verdict: {problem}"))
        }
        Err(problem) => {
            (Some(HoldCause::ReviewUnavailable), format!("the reviewer was unavailable: {problem}"))
        }
    };
    (hold, excerpt(&reason, MAX_REASON_BYTES).into_owned(), usage)
}

/// Asks one model on one agent's behalf.
pub(super) struct Asker {
    model: Arc<dyn Model>,
    agent: AgentId,
    max_retries: u32,
    secrets: Arc<Secrets>,
    standing: Standing,
    updates: Updates,
}

impl Asker {
    /// Sends `request` until it is answered, refused, or out of retries.
    pub(super) async fn ask(
        &mut self,
        request: &ModelRequest,
        show_deltas: bool,
    ) -> Result<Reply, ModelError> {
        let mut backoff = FIRST_DELAY;
        let mut retries = 0;
        loop {
            self.standing.in_force().await;
            let error = match self.attempt(request, show_deltas).await {
                Ok(reply) => return Ok(reply),
                Err(error) => self.clean(error),
            };
            let ModelError::Transient { message, retry_after } = &error else { return Err(error) };
            // The jitter keeps agents that failed together from retrying together.
            let delay =
                retry_after.unwrap_or_default().max(backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
            if retries == self.max_retries || delay > MAX_RETRY_AFTER {
                return Err(error);
            }
            let agent = self.agent.clone();
            self.updates.send(|| Update::Retry { agent, reason: message.clone(), delay });
            sleep(delay).await;
            (retries, backoff) = (retries + 1, (backoff * 2).min(MAX_DELAY));
        }
    }

    async fn attempt(
        &self,
        request: &ModelRequest,
        show_deltas: bool,
    ) -> Result<Reply, ModelError> {
        let agent = || self.agent.clone();
        let on_delta = |delta: Delta<'_>| match delta {
            Delta::Text(text) if show_deltas => {
                self.updates.send(|| Update::Text { agent: agent(), text: text.into() });
            }
            Delta::Reasoning(text) if show_deltas => {
                self.updates.send(|| Update::Reasoning { agent: agent(), text: text.into() });
            }
            _ => {}
        };
        let replying = AssertUnwindSafe(async { self.model.reply(request, &on_delta).await });
        replying.catch_unwind().await.unwrap_or_else(|panic| {
            Err(ModelError::Settings(format!("the model's client panicked: {}", describe(&*panic))))
        })
    }

    /// Makes an error's message fit to be stored.
    fn clean(&self, mut error: ModelError) -> ModelError {
        let message = error.message_mut();
        *message = excerpt(&self.secrets.redact(message), MAX_REASON_BYTES).into_owned();
        error
    }
}
