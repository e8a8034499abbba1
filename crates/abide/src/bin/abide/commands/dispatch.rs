//! `dispatch`: polls the automations for work, and runs it.

use std::num::NonZeroUsize;

use abide::{
    host::Intent,
    host::Observer,
    store::Timestamp,
    triggers::{AutomationError, Automations, Found, Mode, Round},
};
use serde_json::json;

use super::worker::{Audience, Reporter};
use crate::{
    args,
    config::{host_on, load_project},
    exit::{Exit, Failure, Result},
    output::{self, human, json, note},
    signals::stop_on_signal,
};

pub(super) async fn dispatch(args: args::Dispatch) -> Result {
    let (mut config, json) = (args.run_args.config(&args.location), args.location.json);
    args.capacity.apply(&mut config);
    let project = load_project(config)?;
    let context = project.context().clone();
    let settings = &context.settings.triggers;
    if settings.automations.is_empty() {
        return Err(Failure::usage(
            "there is nothing to dispatch: abide.toml has no [automations]",
        ));
    }
    if args.dry_run {
        let store = context.store_or_empty().await?;
        context.identify(store.clone(), Intent::Read).await?;
        let options = project.options(store)?;
        return preview(&Automations::new(project.project(), &options)?, json).await;
    }
    context.stores.require_shared()?;
    let stop = stop_on_signal()?;
    let host = host_on(project, context.open(Intent::Serve).await?)?;
    host.current().check_automations()?;
    let concurrency = args.concurrency.or(settings.max_active_tasks).unwrap_or(NonZeroUsize::MIN);
    let audience = if args.watch { Audience::User { json } } else { Audience::Batch { json } };
    let reporter = Reporter::new(&host, audience);
    let worker = host.worker(reporter.options(concurrency, Some(args.checkouts), &stop))?;

    if args.watch {
        let project = host.current();
        let watching = project.automations().watch(|round| reporter.round(&round));
        return Ok(reporter.exit(tokio::join!(worker.run(), stop.run_until_cancelled(watching)).0));
    }
    let dispatched = worker.dispatch().await;
    let polled = match &dispatched {
        Ok(Some(rounds)) => exit_of(rounds),
        Ok(None) => Exit::Suspended,
        Err(_) => Exit::Finished,
    };
    let worked = reporter.exit(dispatched.map(drop));
    Ok(polled.max(worked).max(reporter.report_left(&args.location, &host, &stop).await?))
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

/// Logs the runs that a round queued, and its errors.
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

pub(super) fn report(round: &Round, json: bool) {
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

pub(super) fn summary(rounds: &[Round]) -> String {
    let total = |of: fn(&Round) -> usize| rounds.iter().map(of).sum::<usize>() as u64;
    let new = human::count(total(|round| round.found.len()), "new item");
    let summary = format!("{new}, {} seen before", total(|round| round.repeats));
    match total(|round| round.errors.iter().filter(|error| !error.is_full_queue()).count()) {
        0 => summary,
        errors => format!("{summary}, {}", human::count(errors, "error")),
    }
}

fn exit_of(rounds: &[Round]) -> Exit {
    let exit = |error: &AutomationError| {
        if error.is_full_queue() { Exit::Suspended } else { Exit::Failed }
    };
    rounds.iter().flat_map(|round| &round.errors).map(exit).max().unwrap_or(Exit::Finished)
}
