//! Performs the I/O that the state machine asks for. Each job is a task that produces one event.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use abide_store_api::{AgentId, RunId};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    delays::Delays,
    guard_jobs::{GuardCaller, OwnedCall},
    lease::LeaseStatus,
    reply::{Turn, reply},
    resources::{RunResources, Unavailability},
    retries::Retries,
    summary,
};
use crate::{
    AgentOptions, CallRedactor, Delta, InvalidArguments, Model, ModelError, ModelRequest, Reply,
    Secrets, SuspendCause, Suspension, Tool, ToolCall, ToolContext, Update, Usage, WrittenFiles,
    guards::Stage,
    images::{ImageLoader, split_output},
    journal::{CallOutcome, CallResult, ErrandResult, Event, HoldCause, Review},
    origin::{Errand, ErrandError, Errands},
    output,
    review::{Call, classifier},
    state::{Run, Tree, Work},
    text::excerpt,
    update::Updates,
};

/// The delays between attempts at a model request. Jitter adds up to 100% to each, so that agents
/// that failed together do not retry together: the first is at most 500 ms, and the longest 30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter();
/// If a provider asks for a longer wait than this, the tree is suspended to free the process.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A review is retried fewer times than a reply, because a failed review only sends the call to a
/// person for approval.
const MAX_REVIEW_RETRIES: u32 = 2;
const MAX_REASON_BYTES: usize = 2_000;

/// The event that a job produced, or the reason why the run cannot go on for now.
pub(super) type JobResult = Result<Event, Suspension>;

/// Builds the job for `work`. The job borrows nothing, and does nothing until it is polled.
pub(super) fn job(
    tree: &Tree,
    run: &Run,
    work: Work,
    resources: &RunResources,
    mut lease_status: LeaseStatus,
    updates: &Updates,
    written: &WrittenFiles,
) -> BoxFuture<'static, JobResult> {
    let options = &resources.rules.options;
    let active = || run.active().expect("only errands are made outside the active phase");
    let own_model = || &active().conversation.view.model;
    let caller = |name: &String, lease_status| ModelCaller {
        model: resources.rules.models[name].clone(),
        name: name.clone(),
        options: options.clone(),
        delays: resources.delays.clone(),
        retries: resources.retries.clone(),
        agent: run.agent.clone(),
        run: run.id.clone(),
        max_retries: options.limits.max_retries,
        secrets: resources.session.secrets.clone(),
        lease_status,
        updates: updates.clone(),
    };
    match work {
        Work::Reply => {
            let (caller, mut turn) =
                (caller(own_model(), lease_status), Turn::of(run, &resources.rules));
            let loader = active().conversation.has_images().then(|| ImageLoader {
                store: options.store.clone(),
                tree: resources.session.tree.clone(),
                max_images: caller.model.max_images(&turn.request.options),
            });
            async move {
                if let Some(loader) = loader {
                    loader.prepare(&mut turn.request).await?;
                }
                reply(caller, turn).await
            }
            .boxed()
        }
        Work::Summary(kept) => {
            let (caller, turn) =
                (caller(own_model(), lease_status), Turn::of(run, &resources.rules));
            async move { summary::summarise(caller, &turn, kept).await }.boxed()
        }
        Work::EndLoop => {
            let reason = active().loop_reason().unwrap_or_default();
            async { Err(Suspension::new(SuspendCause::Loop, reason)) }.boxed()
        }
        Work::Review(position) => {
            let call = &run.calls()[position].call;
            let tool = &resources.rules.tools[&call.name];
            let prompt = tree.user_request(run, &resources.rules);
            let request =
                classifier::request(&options.permissions, &prompt, &tool.spec, &call.input);
            let mut caller =
                caller(options.review_model.as_ref().unwrap_or_else(own_model), lease_status);
            caller.max_retries = caller.max_retries.min(MAX_REVIEW_RETRIES);
            let (call, tool_digest) = (call.id.clone(), tool.digest.clone());
            async move {
                let (hold, reason, usage) = review(caller, request).await;
                Ok(Event::CallReviewed {
                    call,
                    review: Review { hold, reason, tool_digest },
                    usage,
                })
            }
            .boxed()
        }
        Work::GuardPrompt => {
            GuardCaller::new(run, resources).prompt(run.request.full_text(), None, lease_status)
        }
        Work::GuardSteer => {
            let steer = run.unchecked_steer(&resources.rules).expect("a steer needs the guards");
            let (text, id) = (steer.text.clone(), Some(steer.id.clone()));
            GuardCaller::new(run, resources).prompt(text, id, lease_status)
        }
        Work::GuardCall(position) | Work::GuardResult(position) => {
            let ran = run.calls()[position].guarding.ran.clone();
            let stage = if ran.is_some() { Stage::After } else { Stage::Before };
            let call = OwnedCall::at(run, position, stage, resources);
            GuardCaller::new(run, resources).call(call, ran, lease_status)
        }
        Work::Call(position) => {
            let call = run.calls()[position].call.clone();
            let tool = resources.tools[&call.name].clone();
            let (agent, purpose) = (run.agent.clone(), run.request.purpose);
            let mut context =
                ToolContext::new(call.id.clone(), agent, purpose, resources.session.clone());
            context.written = written.clone();
            run.fill_seen(&mut context.seen, &call, &resources.rules);
            context.seen.earlier.take_if(|_| !resources.has_user);
            context.background = resources.commands.list(&run.id);
            let unavailability = resources.unavailability.clone();
            let checked = Call::new(tool.spec(), &call.input, &resources.rules.workspace);
            context.paths = options.path_rules(run.subagents(), checked);
            let guarded = (!options.guards.is_empty()).then(|| {
                let call = OwnedCall::at(run, position, Stage::After, resources);
                (GuardCaller::new(run, resources), call)
            });
            async move {
                lease_status.wait_until_valid().await;
                let result = run_tool(tool, call, context, &unavailability).await?;
                let is_guarded = guarded.is_some_and(|(guards, call)| guards.wants(&call, &result));
                Ok(if is_guarded { Event::CallRan(result) } else { Event::CallFinished(result) })
            }
            .boxed()
        }
        Work::Command(_) => unreachable!("a command gets its job when it is adopted"),
        Work::Errand => {
            let errand = tree.errand(run).expect("only an errand that has been started is made");
            let errands = options
                .errands
                .clone()
                .expect("the driver refuses a run with errands if the options have none");
            let secrets = resources.session.secrets.clone();
            async move {
                lease_status.wait_until_valid().await;
                Ok(run_errand(&*errands, errand, &secrets).await)
            }
            .boxed()
        }
    }
}

async fn run_errand(errands: &dyn Errands, errand: Errand, secrets: &Secrets) -> Event {
    let (call, name, agent) =
        (errand.call_id.clone(), errand.name.clone(), errand.agent_id.clone());
    let sanitise = |text: &str| excerpt(&secrets.redact(text), MAX_REASON_BYTES).into_owned();
    let running = AssertUnwindSafe(async { errands.run(errand).await });
    let (outcome, output) = match running.catch_unwind().await {
        Ok(Ok(output)) => (CallOutcome::Ok, output),
        Ok(Err(ErrandError::Unavailable(reason))) => {
            return Event::ErrandPutOff { call, reason: sanitise(&format!("{name}: {reason}")) };
        }
        Ok(Err(ErrandError::Failed(reason))) => (CallOutcome::Error, reason),
        Err(panic) => (CallOutcome::Error, format!("it panicked: {}", describe(&*panic))),
    };
    let output = sanitise(&output);
    if !outcome.is_ok() {
        // A failed errand does not always fail the run, so log the failure or it could go
        // unnoticed.
        tracing::warn!("{name} failed for agent {agent}: {output}");
    }
    Event::ErrandFinished(ErrandResult { call, name, outcome, output })
}

async fn run_tool(
    tool: Arc<dyn Tool>,
    call: ToolCall,
    context: ToolContext,
    unavailability: &Unavailability,
) -> Result<CallResult, Suspension> {
    let (secrets, seen) = (context.session.secrets.clone(), context.seen.clone());
    let redactor = CallRedactor::for_tool(&*tool, &context.session, &call.input).await;
    let running = AssertUnwindSafe(async { tool.call(call.input, context).await });
    let (returned, mut images) = (running.catch_unwind().await, Vec::new());
    let (outcome, output) = match returned {
        Ok(Ok(output)) => {
            let (outcome, text, scaled) = split_output(output).await;
            images = scaled;
            (outcome, text)
        }
        Ok(Err(error)) if error.is::<InvalidArguments>() => {
            (CallOutcome::Invalid, error.to_string())
        }
        Ok(Err(error)) => {
            if let Some(output::Unreachable(cause)) = error.downcast_ref::<output::Unreachable>() {
                return Err(Suspension::new(SuspendCause::Outage, cause.to_string()));
            }
            unavailability.note(&error, &secrets);
            (CallOutcome::Error, error.to_string())
        }
        Err(panic) => (CallOutcome::Error, format!("The tool panicked: {}", describe(&*panic))),
    };
    Ok(CallResult {
        images,
        seen: seen.take(),
        ..CallResult::new(&call.id, outcome, redactor.finish(output).await)
    })
}

fn describe(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Asks the review model whether a call needs a person's approval, and returns the cause if so. If
/// the review fails in any way, the call needs approval.
async fn review(
    mut caller: ModelCaller,
    request: Result<ModelRequest, String>,
) -> (Option<HoldCause>, String, Usage) {
    let asked = match request {
        Ok(request) => caller.ask_unjournaled(request).await.map_err(|error| error.to_string()),
        Err(problem) => Err(problem),
    };
    let usage = asked.as_ref().map(|reply| reply.usage).unwrap_or_default();
    let (hold, reason) = match asked.map(|reply| classifier::verdict(&reply)) {
        Ok(Ok(verdict)) if verdict.allow => (None, verdict.reason),
        Ok(Ok(verdict)) => {
            (Some(HoldCause::ReviewRefused), format!("the reviewer objected: {}", verdict.reason))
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

/// Calls one model on behalf of one agent.
pub(super) struct ModelCaller {
    model: Arc<dyn Model>,
    name: String,
    options: Arc<AgentOptions>,
    delays: Delays,
    retries: Retries,
    agent: AgentId,
    run: RunId,
    max_retries: u32,
    secrets: Arc<Secrets>,
    lease_status: LeaseStatus,
    updates: Updates,
}

impl ModelCaller {
    /// Sends `request`, and retries transient errors until the retries run out.
    pub(super) async fn ask(
        &mut self,
        request: &ModelRequest,
        show_deltas: bool,
    ) -> Result<Reply, ModelError> {
        let mut delays = BACKOFF.with_max_times(self.max_retries as usize).build();
        let mut note = self.retries.note(&self.agent);
        loop {
            // Another agent of the tree may have been told to wait.
            while let Some((delay, message)) = self.delays.remaining(&self.name) {
                if delay > MAX_RETRY_AFTER {
                    return Err(ModelError::Transient { message, retry_after: Some(delay) });
                }
                note.wait(&message, delay);
                self.delays.sleep(delay).await;
            }
            self.lease_status.wait_until_valid().await;
            let mut error = match self.attempt(request, show_deltas).await {
                Ok(mut reply) => {
                    reply.usage.cost = self.options.cost(&self.name, &*self.model, &reply.usage);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            *error.message_mut() = self.sanitise(&error.to_string());
            let (message, retry_after) = match &error {
                ModelError::Transient { message, retry_after } => (message, *retry_after),
                ModelError::MaybeTooLong(message) => (message, None),
                _ => return Err(error),
            };
            if let Some(delay) = retry_after {
                self.delays.add(&self.name, delay, message);
            }
            let delay = delays.next().map(|delay| delay.max(retry_after.unwrap_or_default()));
            let Some(delay) = delay.filter(|delay| *delay <= MAX_RETRY_AFTER) else {
                return Err(error);
            };
            self.announce_retry(message, delay);
            note.attempt += 1;
            note.wait(message, delay);
            self.delays.sleep(delay).await;
        }
    }

    /// Sends a request that has no pinned options, and adapts it if the provider asks for that.
    async fn ask_unjournaled(&mut self, mut request: ModelRequest) -> Result<Reply, ModelError> {
        self.model.pin(&mut request.options);
        for _ in 0..MAX_REVIEW_RETRIES {
            match self.ask(&request, false).await {
                Err(ModelError::Incompatible { options, .. }) => request.options = *options,
                result => return result,
            }
        }
        self.ask(&request, false).await
    }

    pub(super) fn announce_retry(&self, reason: &str, delay: Duration) {
        self.updates.send(|| Update::Retry {
            agent: self.agent.clone(),
            reason: reason.into(),
            delay,
        });
    }

    async fn attempt(
        &self,
        request: &ModelRequest,
        show_deltas: bool,
    ) -> Result<Reply, ModelError> {
        let (agent, run) = (|| self.agent.clone(), || self.run.clone());
        let on_delta = |delta: Delta<'_>| match delta {
            Delta::Text(text) if show_deltas => {
                self.updates.send(|| Update::Text {
                    agent: agent(),
                    run: run(),
                    text: text.into(),
                });
            }
            Delta::Reasoning(text) if show_deltas => {
                self.updates.send(|| Update::Reasoning {
                    agent: agent(),
                    run: run(),
                    text: text.into(),
                });
            }
            _ => {}
        };
        let replying = AssertUnwindSafe(async { self.model.reply(request, &on_delta).await });
        replying.catch_unwind().await.unwrap_or_else(|panic| {
            Err(ModelError::Settings(format!("the model's client panicked: {}", describe(&*panic))))
        })
    }

    /// Redacts and shortens a provider's message, so that it can be stored.
    pub(super) fn sanitise(&self, message: &str) -> String {
        excerpt(&self.secrets.redact(message), MAX_REASON_BYTES).into_owned()
    }
}
