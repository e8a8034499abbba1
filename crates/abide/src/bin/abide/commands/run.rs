//! `run` and `resume`.

use std::{
    io::{self, IsTerminal, Read},
    time::Duration,
};

use abide::{
    Agent, AgentOptions, MAX_PROMPT_BYTES, Outcome, Prompt, Run, Status,
    hooks::Reach,
    inspect::{self, Filter},
    store::{AgentId, LocalAgentStore, StoreError, StoreExt},
    tools::checkpoint,
};
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use super::{approvals, outcome};
use crate::{
    args::{self, Asking, Running},
    context::{Context, find, given},
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    hooks::wind_down,
    loaded::Loaded,
    output::{note, progress::Progress},
    signals::stop_on_signal,
};

const FRAME: Duration = Duration::from_millis(100);

pub(super) async fn run(args: args::Run) -> Result {
    let context = Context::load(&args.place)?;
    let equipment = Equipment::load(&context)?;
    let prompt = prompt(&args.asking)?;
    let stop = stop_on_signal()?;
    let store = match args.asking.agent {
        Some(_) => context.stores.open_existing().await?,
        None => context.stores.open().await?,
    };
    let Loaded { context, options, hooks, .. } =
        Loaded::new(context, equipment, &args.running, store)?;
    let agent = agent_for(&args.asking, &prompt, options.clone()).await?;
    let session = Session {
        context: &context,
        running: &args.running,
        options: &options,
        stop: &stop,
        is_switching: false,
    };
    hooks.start(Reach::Unqueued);
    let exit = session.see_through(&agent, async || agent.send(prompt.clone()).await).await;
    wind_down(&hooks, &stop).await;
    let exit = exit?;
    if exit == Exit::Failed && prompt.key.is_some() && !prompt.retry {
        note("to run this key again, add --retry");
    }
    Ok(exit)
}

pub(super) async fn resume(mut args: args::Resume) -> Result {
    // In `resume --switch-model ID`, the flag has taken the id for its value.
    if args.id.is_none() && !args.all {
        args.id =
            args.switch_model.as_mut().and_then(|it| it.take_if(|value| !value.contains('/')));
    }
    args.running.model = args.switch_model.clone().flatten().or(args.running.model);
    let context = Context::load(&args.place)?;
    let equipment = Equipment::load(&context)?;
    let stop = stop_on_signal()?;
    let (store, roots) = match &args.id {
        Some(id) => context.find(id).await.map(|(store, found)| (store, vec![found.root]))?,
        None => {
            let store = context.store_or_empty().await?;
            let roots = unfinished(&context, &*store, args.all).await?;
            (store, roots)
        }
    };
    if roots.is_empty() {
        note("there is nothing to resume");
    }
    let Loaded { context, options, hooks, .. } =
        Loaded::new(context, equipment, &args.running, store)?;
    hooks.start(Reach::Unqueued);
    let session = Session {
        context: &context,
        running: &args.running,
        options: &options,
        stop: &stop,
        is_switching: args.switch_model.is_some(),
    };
    let mut exit = Exit::Finished;
    for root in &roots {
        if stop.is_cancelled() {
            exit = Exit::Suspended;
            break;
        }
        let resumed = async {
            refuse_if_from_an_event(&context, &*options.store, root).await?;
            let agent = Agent::resume(root, options.clone()).await?;
            let start = async || match args.switch_model {
                Some(_) => agent.switch_model().await,
                None => agent.carry_on().await,
            };
            session.see_through(&agent, start).await
        };
        exit = exit.max(resumed.await.unwrap_or_else(Failure::report));
    }
    wind_down(&hooks, &stop).await;
    Ok(exit)
}

/// Only a worker checks out what an event's run needs, and tells its sender how it went.
async fn refuse_if_from_an_event(
    context: &Context,
    store: &dyn LocalAgentStore,
    root: &AgentId,
) -> Result<()> {
    let Some(tree) = store.tree(&root.as_tree()).await?.filter(|it| it.queue.is_some()) else {
        return Ok(());
    };
    let top = inspect::tree(store, root).await?.into_iter().next();
    let Some(origin) = top.filter(|it| it.agent.status.is_unfinished()).and_then(|it| it.origin)
    else {
        return Ok(());
    };
    let mut commands = context.command("worker --drain");
    if tree.due_at.is_none() {
        commands =
            format!("{} && {commands}", context.command(format_args!("submit --resume {root}")));
    }
    Err(Failure::usage(format!("{origin} started this run, so a worker must have it: {commands}")))
}

/// A deployed run is finished with the project of its own commit, and no other.
async fn require_its_release(
    context: &Context,
    store: &dyn LocalAgentStore,
    root: &AgentId,
) -> Result<()> {
    if store.tree(&root.as_tree()).await?.is_none_or(|tree| tree.queue.is_none()) {
        return Ok(());
    }
    let top = inspect::tree(store, root).await?.into_iter().next();
    let Some(release) = top.filter(|it| it.agent.status.is_unfinished()).and_then(|it| it.release)
    else {
        return Ok(());
    };
    let here = checkpoint::head_commit(&context.dir).await.ok().flatten();
    if here.as_ref() == Some(&release.commit) {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "this run was started on {release}: check that commit out here, or leave the run to \
         `abide worker --deployment {}`, after `{}` if it is suspended",
        release.deployment,
        context.command(format_args!("submit --resume {root}"))
    )))
}

/// The project's unfinished agents, oldest first: all of them, or the latest.
async fn unfinished(
    context: &Context,
    store: &dyn LocalAgentStore,
    all: bool,
) -> Result<Vec<AgentId>> {
    let filter = Filter::of_project(Some(context.project_name())).with_statuses(Status::UNFINISHED);
    let (mut listed, mut roots) = (inspect::roots(store, filter), Vec::new());
    let mut damaged = None;
    while (all || roots.is_empty())
        && let Some(root) = listed.next().await
    {
        let id = root?.agent_id;
        // A submitted tree is the workers', unless it is asked for by name.
        if store.tree(&id.as_tree()).await?.is_none_or(|tree| tree.queue.is_some()) {
            continue;
        }
        // A damaged journal must not hide the agents before it. `--all` reports each in its turn.
        if !all
            && let Err(error @ abide::Error::Store(StoreError::Corrupt { .. })) =
                inspect::tree(store, &id).await
        {
            tracing::warn!("skipping agent {id}: {error}");
            damaged.get_or_insert(id);
        } else {
            roots.push(id);
        }
    }
    roots.reverse();
    // If only damaged agents are left, the command must fail rather than find nothing to resume.
    Ok(if roots.is_empty() { Vec::from_iter(damaged) } else { roots })
}

pub(super) fn prompt(asking: &Asking) -> Result<Prompt> {
    let text = match asking.prompt.as_deref() {
        None if io::stdin().is_terminal() => {
            return Err(Failure::usage("give a prompt, or - to read it from standard input"));
        }
        None | Some("-") => read_prompt()?,
        Some(text) => text.to_owned(),
    };
    let mut prompt = Prompt::new(text);
    (prompt.key, prompt.retry, prompt.rejoin) = (asking.key.clone(), asking.retry, true);
    Ok(prompt)
}

/// Reads a prompt so that a file gives the same one however a checkout or an editor has saved it.
fn read_prompt() -> Result<String> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Failure::usage(format!("cannot read the prompt: {error}")))?;
    if bytes.len() > MAX_PROMPT_BYTES {
        return Err(Failure::usage(format!(
            "the prompt is over the limit of {MAX_PROMPT_BYTES} bytes"
        )));
    }
    if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(Failure::usage("the prompt is UTF-16: save it as UTF-8"));
    }
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\n').to_owned())
}

/// The agent that a prompt goes to.
pub(super) async fn agent_for(
    asking: &Asking,
    prompt: &Prompt,
    mut options: AgentOptions,
) -> Result<Agent> {
    options.name = given(&asking.name).map(str::to_owned);
    if let Some(id) = &asking.agent {
        return Ok(Agent::resume(&find(&*options.store, id).await?.agent, options).await?);
    }
    if let Some(key) = &asking.key {
        return Ok(Agent::keyed(key, options));
    }
    let left =
        if prompt.rejoin { Agent::left_unfinished(&prompt.text, &options).await? } else { None };
    if let Some(id) = left.as_ref().map(Agent::id) {
        note(format_args!("resuming {id}, which was left unfinished; to start afresh, cancel it"));
    }
    Ok(left.unwrap_or_else(|| Agent::new(options)))
}

struct Session<'a> {
    context: &'a Context,
    running: &'a Running,
    options: &'a AgentOptions,
    stop: &'a CancellationToken,
    is_switching: bool,
}

impl Session<'_> {
    /// Shows the run that `start` gives, puts held calls to whoever is at the terminal, and reports.
    async fn see_through(
        &self,
        agent: &Agent,
        start: impl AsyncFn() -> abide::Result<Run>,
    ) -> Result {
        let (context, store) = (self.context, &self.options.store);
        require_its_release(context, &**store, agent.id()).await?;
        let progress = async || Progress::new(store.clone(), agent.id(), context.json).await;
        let (shown, run) = (progress().await, start().await?);
        if let Some(pinned) = run.pinned_model().filter(|_| !self.is_switching)
            && ![pinned, ""].contains(&self.options.model.as_str())
        {
            note(format_args!(
                "this run stays on {pinned}; `abide resume --switch-model` moves it"
            ));
        }
        let mut outcome = follow(run, shown, self.stop).await?;
        while outcome.status == Status::Waiting
            && approvals::ask_at_terminal(&**store, agent.id(), &self.options.secrets, self.stop)
                .await?
        {
            let shown = progress().await;
            outcome = follow(start().await?, shown, self.stop).await?;
        }
        outcome::report(context, self.running, &**store, &outcome).await
    }
}

/// Shows `run` until it stops, and suspends it on a signal.
pub(super) async fn follow(
    mut run: Run,
    mut progress: Progress,
    stop: &CancellationToken,
) -> Result<Outcome> {
    let mut frames = tokio::time::interval_at(tokio::time::Instant::now() + FRAME, FRAME);
    let mut is_stopping = false;
    loop {
        tokio::select! {
            update = run.update() => match update {
                Some(update) => progress.show(update).await,
                None => return Ok(run.wait().await?),
            },
            _ = frames.tick() => progress.tick(),
            () = stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                run.suspend();
            }
        }
    }
}
