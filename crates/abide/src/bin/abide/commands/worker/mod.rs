//! `worker`: claims the project's submitted trees, and runs each in a checkout of its own.

mod plot;
mod slots;
mod yard;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use abide::{
    Error, Outcome, SuspendCause,
    hooks::Reach,
    queue::{Assignment, Queue},
    server::Server,
    store::StoreError,
};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

pub(super) use self::yard::Yard;
use self::{
    plot::Plot,
    slots::{Slot, Slots},
};
use super::run::follow;
use crate::{
    args,
    exit::{Exit, Failure, Result},
    hooks::wind_down,
    hosted::Operator,
    loaded::{Loaded, Source},
    output::{json, note, progress::Progress, words},
    signals::stop_on_signal,
};

/// How long to wait before asking again, of a store that was unavailable or a queue that is not
/// yet drained.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Worker {
    source: Source,
    yard: Yard,
    audience: Audience,
    stop: CancellationToken,
}

/// Whom a worker tells of its runs.
pub(super) enum Audience {
    /// Whoever started it, event by event.
    User { json: bool },
    /// The same, and a run that ends badly fails the command.
    Batch { json: bool },
    /// A server's log and metrics, once a run.
    Service(Server),
}

pub(super) async fn worker(args: args::Worker) -> Result {
    let stop = stop_on_signal()?;
    let opening = Operator::new(&args.place, &args.running, &args.hosted)?.open();
    let Some(source) = stop.run_until_cancelled(opening).await.transpose()? else {
        return Ok(Exit::Finished);
    };
    let loaded @ Loaded { context, options, .. } = &*source.current();
    let yard = Yard::open(loaded, &args.running, args.checkouts)?;
    let worker = Worker::new(source.clone(), yard, Audience::User { json: context.json }, stop)?;
    note(format_args!("working for project {:?} on {}", options.project, context.stores.records));
    options.release.iter().for_each(|release| note(format_args!("starting on {release}")));
    let following = tokio::spawn(async move { source.follow().await });
    let exit = worker.run(args.concurrency, args.drain).await;
    following.abort();
    Ok(exit)
}

/// Returns true once there may be a tree to claim, or if it `is_idle` and told to `drain`, false
/// once none is due.
async fn wait_for_work(
    queue: &Queue,
    is_idle: bool,
    drain: &CancellationToken,
) -> abide::Result<bool> {
    let drained = async {
        drain.cancelled().await;
        drained(queue).await.map(|()| false)
    };
    tokio::select! {
        biased;
        ready = queue.ready() => ready.map(|()| true),
        drained = drained, if is_idle => drained,
    }
}

/// Returns once no tree is due.
pub(super) async fn drained(queue: &Queue) -> abide::Result<()> {
    while !queue.is_drained().await? {
        sleep(PAUSE).await;
    }
    Ok(())
}

impl Worker {
    pub(super) fn new(
        source: Source,
        yard: Yard,
        audience: Audience,
        stop: CancellationToken,
    ) -> Result<Arc<Self>> {
        source.current().options.check_models()?;
        Ok(Arc::new(Self { source, yard, audience, stop }))
    }

    /// Claims trees until it is told to stop, or if it is to `drain`, until none is due.
    pub(super) async fn run(self: Arc<Self>, concurrency: NonZeroUsize, drain: bool) -> Exit {
        let draining = CancellationToken::new();
        if drain {
            draining.cancel();
        }
        self.run_until_drained(concurrency, &draining).await
    }

    /// The same, but it begins to drain only once `drain` is cancelled.
    pub(super) async fn run_until_drained(
        self: Arc<Self>,
        concurrency: NonZeroUsize,
        drain: &CancellationToken,
    ) -> Exit {
        let (mut project, stop) = (self.source.subscribe(), &self.stop);
        let hooks = self.source.current().hooks.clone();
        hooks.start(Reach::Project);
        let (slots, mut stays) = (Slots::new(concurrency), JoinSet::new());
        let mut exit = Exit::Finished;
        let mut is_store_down = false;
        let mut queue = Queue::new(&project.borrow_and_update().options);
        while !stop.is_cancelled() {
            let (has_room, is_idle) = (slots.admit(stays.len()), stays.is_empty());
            let ready = async {
                slots.vacancy().await;
                wait_for_work(&queue, is_idle, drain).await
            };
            let found = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(stay) = stays.join_next() => {
                    exit = exit.max(stay.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
                    continue;
                }
                // It may have another lease, or another limit on running trees.
                Ok(()) = project.changed() => {
                    queue = Queue::new(&project.borrow_and_update().options);
                    continue;
                }
                ready = ready, if has_room => ready,
            };
            let Some(slot) = slots.try_take() else { continue };
            let claimed = match found {
                // A claim is seen through, so that what it wins during a stop is given back.
                Ok(true) => queue.claim().await,
                Ok(false) => break,
                Err(error) => Err(error),
            };
            match claimed {
                Ok(assignment) => {
                    is_store_down = false;
                    if let Some(assignment) = assignment {
                        stays.spawn(self.clone().stay(assignment, slot));
                    }
                }
                Err(Error::Store(
                    error @ (StoreError::Unavailable { .. } | StoreError::LeaseLost(_)),
                )) => {
                    if !std::mem::replace(&mut is_store_down, true) {
                        tracing::warn!("{error}; trying again");
                    }
                    stop.run_until_cancelled(sleep(PAUSE)).await;
                }
                Err(error) => {
                    exit = Failure::from(error).report();
                    stop.cancel();
                }
            }
        }
        let exit = stays.join_all().await.into_iter().fold(exit, Exit::max);
        tokio::join!(self.yard.tidy(), wind_down(&hooks, stop));
        exit
    }

    /// Works on one tree for as long as it can.
    async fn stay(self: Arc<Self>, assignment: Assignment, slot: Slot) -> Exit {
        let id = assignment.agent_id().clone();
        let mut plot = Plot::new(&self.yard, slot);
        let result = self.work(assignment, &mut plot).await;
        let exit = match result {
            Ok(Some(outcome)) => self.report(&outcome),
            Ok(None) => Exit::Suspended,
            Err(failure) => {
                note(format_args!("agent {id} is put off"));
                failure.report();
                Exit::Finished
            }
        };
        plot.clear().await;
        exit
    }

    /// `None` if it was told to stop before it began.
    async fn work(&self, assignment: Assignment, plot: &mut Plot<'_>) -> Result<Option<Outcome>> {
        let preparing = async {
            let loaded = self.source.for_tree(&assignment).await.map_err(|it| it.message())?;
            let prepared = plot.prepare(&loaded, &assignment).await;
            match prepared {
                Ok(options) => Ok((options, loaded)),
                Err(error) => Err(loaded.equipment.secrets.redact(&error.to_string()).into_owned()),
            }
        };
        // The project is kept for the whole stay, and with it the files of its release.
        let (options, _loaded) = match self.stop.run_until_cancelled(preparing).await {
            None => {
                assignment.give_back().await;
                return Ok(None);
            }
            Some(Ok(prepared)) => prepared,
            Some(Err(reason)) => {
                let reason = self.source.current().equipment.secrets.redact(&reason).into_owned();
                assignment.put_off(&reason).await?;
                return Err(Failure::usage(reason));
            }
        };
        let store = options.store.clone();
        let run = assignment.work(options);
        let progress = match self.audience {
            Audience::User { json } | Audience::Batch { json } => Progress::lines(store, json),
            Audience::Service(_) => Progress::quiet(store),
        };
        follow(run, progress, &self.stop).await.map(Some)
    }

    fn report(&self, outcome: &Outcome) -> Exit {
        match &self.audience {
            Audience::User { json } | Audience::Batch { json } => {
                if *json {
                    // The result is in the store whether or not anyone reads this.
                    json::print(&json::result(outcome, &[])).ok();
                }
                note(words::outcome(outcome));
            }
            Audience::Service(server) => server.observe(outcome),
        }
        match (outcome.cause, &self.audience) {
            (Some(SuspendCause::Stopped), _) => Exit::Suspended,
            (None, Audience::Batch { .. }) => outcome.status.into(),
            _ => Exit::Finished,
        }
    }
}
