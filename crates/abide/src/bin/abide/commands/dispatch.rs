//! `dispatch`: looks for the automations' work, and runs it.

use std::num::NonZeroUsize;

use abide::{
    Status,
    inspect::{self, Filter},
    queue::Queue,
    store::{StoreExt, Timestamp},
    triggers::{AutomationError, Automations, Found, Mode, Placement, Round},
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::worker::{Audience, Worker, Yard, drained};
use crate::{
    args,
    context::Context,
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    loaded::{Loaded, Source},
    output::{self, json, note, words},
    signals::stop_on_signal,
};

pub(super) async fn dispatch(args: args::Dispatch) -> Result {
    let mut context = Context::load(&args.place)?;
    args.capacity.apply(&mut context.settings);
    let equipment = Equipment::load(&context)?;
    if context.settings.triggers.automations.is_empty() {
        return Err(Failure::usage(
            "there is nothing to dispatch: abide.toml has no [automations]",
        ));
    }
    if args.dry_run {
        let equipment = equipment.confined(&context, &args.running.confining)?;
        let store = context.store_or_empty().await?;
        let options = equipment.options_without_checkpoints(&context, &args.running, store)?;
        return preview(&Automations::new(&equipment.project, &options)?, context.json).await;
    }
    context.stores.require_lasting()?;
    let stop = stop_on_signal()?;
    let store = context.stores.open().await?;
    let source = Source::new(Loaded::new(context, equipment, &args.running, store)?);
    let loaded = source.current();
    let (settings, json) = (&loaded.context.settings.triggers, loaded.context.json);
    for automation in settings.automations.values() {
        let mut placement = Placement::default();
        placement.profile.clone_from(&automation.profile);
        loaded.options_for(&placement).check_models()?;
    }
    let concurrency = args.concurrency.or(settings.max_active_tasks).unwrap_or(NonZeroUsize::MIN);
    let yard = Yard::open(&loaded, &args.running, args.checkouts)?;
    let audience = if args.watch { Audience::User { json } } else { Audience::Batch { json } };
    let worker = Worker::new(source, yard, audience, stop.clone())?;

    let automations = &loaded.triggers.automations;
    if args.watch {
        let watching = stop.run_until_cancelled(automations.watch(|round| report(&round, json)));
        return Ok(tokio::join!(worker.run(concurrency, false), watching).0);
    }
    // Work begins as the first poll ends, so that a plugin that hangs holds up no other's items.
    let mut rounds =
        automations.rounds(Timestamp::now(), Mode::Queue).inspect(|round| report(round, json));
    let Some(first) = stop.run_until_cancelled(rounds.next()).await else {
        return Ok(Exit::Suspended);
    };
    let drain = CancellationToken::new();
    let polling = stop.run_until_cancelled(async {
        let rounds: Vec<_> = stream::iter(first).chain(rounds).collect().await;
        note(summary(&rounds));
        let rounds = poll_past_full_queues(&loaded, rounds).await;
        drain.cancel();
        exit_of(&rounds)
    });
    let (polled, worked) = tokio::join!(polling, worker.run_until_drained(concurrency, &drain));
    Ok(polled.unwrap_or(Exit::Suspended).max(worked).max(left_over(&loaded).await?))
}

/// Polls again whenever the queue that cut `rounds` short has drained, while that finds anything.
async fn poll_past_full_queues(loaded: &Loaded, mut rounds: Vec<Round>) -> Vec<Round> {
    let queue = Queue::new(&loaded.options);
    while rounds.iter().flat_map(|round| &round.errors).any(AutomationError::is_full_queue)
        && drained(&queue).await.is_ok()
    {
        let next = loaded.triggers.automations.finish(&rounds, Timestamp::now()).await;
        next.iter().for_each(|round| report(round, loaded.context.json));
        note(summary(&next));
        let is_last = next.iter().all(|round| round.found.is_empty());
        rounds.iter_mut().for_each(|round| round.errors.retain(|error| !error.is_full_queue()));
        rounds.extend(next);
        if is_last {
            break;
        }
    }
    rounds
}

async fn preview(automations: &Automations, json: bool) -> Result {
    let rounds = automations.poll(Timestamp::now(), Mode::Preview).await;
    for round in &rounds {
        log(round);
        for found in &round.found {
            if json {
                json::print(&row(round, found))?;
            } else {
                output::print(format_args!("=== {}\n{}\n", found.event.key, found.event.prompt))?;
            }
        }
    }
    note(summary(&rounds));
    Ok(exit_of(&rounds))
}

/// Logs what a round has queued, and what went wrong in it.
pub(super) fn log(round: &Round) {
    let automation = &round.automation;
    for submission in round.found.iter().filter_map(|found| found.submission.as_ref()) {
        tracing::info!("automation {automation} queued agent {}", submission.agent_id());
    }
    for error in &round.errors {
        if error.is_full_queue() {
            tracing::warn!("automation {automation}: {error}");
        } else {
            tracing::error!("automation {automation}: {error}");
        }
    }
    if let Some(tick) = round.next_tick.and_then(|it| jiff::Timestamp::from_millisecond(it.0).ok())
    {
        tracing::info!("automation {automation} next fires at {tick}");
    }
}

fn report(round: &Round, json: bool) {
    log(round);
    for found in round.found.iter().filter(|_| json) {
        // The run is in the store whether or not anyone reads this.
        json::print(&row(round, found)).ok();
    }
}

fn row(round: &Round, Found { event, submission, .. }: &Found) -> serde_json::Value {
    json!({
        "type": "found",
        "automation": round.automation,
        "key": event.key,
        "prompt": event.prompt,
        "agentId": submission.as_ref().map(|it| it.agent_id()),
        "runId": submission.as_ref().map(|it| it.run_id()),
    })
}

fn summary(rounds: &[Round]) -> String {
    let total = |of: fn(&Round) -> usize| rounds.iter().map(of).sum::<usize>() as u64;
    let new = words::count(total(|round| round.found.len()), "new item");
    let summary = format!("{new}, {} seen before", total(|round| round.repeats));
    match total(|round| round.errors.iter().filter(|error| !error.is_full_queue()).count()) {
        0 => summary,
        errors => format!("{summary}, {}", words::count(errors, "error")),
    }
}

fn exit_of(rounds: &[Round]) -> Exit {
    let exit = |error: &AutomationError| {
        if error.is_full_queue() { Exit::Suspended } else { Exit::Failed }
    };
    rounds.iter().flat_map(|round| &round.errors).map(exit).max().unwrap_or(Exit::Finished)
}

/// Says what is still unfinished in the project's queue.
async fn left_over(Loaded { context, options, .. }: &Loaded) -> Result {
    let filter =
        Filter::of_project(Some(options.project.clone())).with_statuses(Status::UNFINISHED);
    let (store, mut exit) = (&*options.store, Exit::Finished);
    let mut roots = inspect::roots(store, filter);
    while let Some(root) = roots.next().await.transpose()? {
        let id = &root.agent_id;
        let tree = store.tree(&id.as_tree()).await?.filter(|tree| tree.queue.is_some());
        let advice = match (tree.map(|tree| tree.due_at), root.status) {
            (None, _) => continue,
            (_, Status::Waiting) => format!("see {}", context.command("approvals")),
            (Some(Some(_)), _) => "dispatch again later".to_owned(),
            (Some(None), _) => {
                format!("to go on: {}", context.command(format_args!("submit --resume {id}")))
            }
        };
        note(format_args!("agent {id} is {}; {advice}", root.status));
        exit = exit.max(root.status.into());
    }
    Ok(exit)
}
