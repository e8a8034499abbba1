//! `worker`, and how the commands that have a worker report its progress.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, PoisonError},
};

use abide::{
    Outcome, SuspendCause, Update, async_trait,
    host::{Ending, Host, Observer, WorkerOptions},
    server::Server,
    store::{AgentId, LocalAgentStore},
    triggers::Round,
};
use futures_util::{StreamExt, stream::BoxStream};
use tokio_util::sync::CancellationToken;

use super::dispatch;
use crate::{
    args,
    config::open_host,
    exit::{Exit, Failure, Result},
    output::{human, json, note, progress::Progress},
    signals::stop_on_signal,
};

pub(super) async fn worker(args: args::Worker) -> Result {
    let stop = stop_on_signal()?;
    let mut config = args.run_args.config(&args.location);
    args.hosting.apply(&mut config)?;
    args.location.context()?.stores.require_shared()?;
    let Some(host) = stop.run_until_cancelled(open_host(config)).await.transpose()? else {
        return Ok(Exit::Finished);
    };
    let reporter = Reporter::new(&host, Audience::User { json: args.location.json });
    let worker = host.worker(reporter.options(args.concurrency, Some(args.checkouts), &stop))?;

    let project = host.current();
    let (options, store) = (project.options(), &project.context().stores.records);
    note(format_args!("working for project {:?} on {store}", options.project));
    options.release.iter().for_each(|release| note(format_args!("starting on {release}")));
    drop(project);

    let following = tokio::spawn(async move { host.follow_deployment().await });
    let worked = if args.drain { worker.drain().await } else { worker.run().await };
    following.abort();
    Ok(reporter.exit(worked))
}

/// The reader of a worker's reports.
pub(super) enum Audience {
    /// The user who started the worker, who sees every event.
    User { json: bool },
    /// Like `User`, but a run that does not finish also fails the command.
    Batch { json: bool },
    /// A server's log and metrics, which get one entry for each run.
    Service(Server),
}

/// Prints a worker's progress, and works out the command's exit status.
pub(super) struct Reporter {
    audience: Audience,
    store: Arc<dyn LocalAgentStore>,
    exit: Mutex<Exit>,
}

impl Reporter {
    pub(super) fn new(host: &Host, audience: Audience) -> Arc<Self> {
        Arc::new(Self { audience, store: host.options().store, exit: Mutex::new(Exit::Finished) })
    }

    /// Returns the options of a worker that reports here. Without `checkouts`, it works in place.
    pub(super) fn options(
        self: &Arc<Self>,
        concurrency: NonZeroUsize,
        checkouts: Option<args::Checkouts>,
        stop: &CancellationToken,
    ) -> WorkerOptions {
        let mut options = WorkerOptions::default();
        (options.concurrency, options.observer) = (concurrency, self.clone());
        options.stop = stop.clone();
        match checkouts {
            Some(it) => (options.remote, options.worktrees) = (it.remote, it.worktrees),
            None => options.in_place = true,
        }
        options
    }

    /// Prints the worker's own error, if it failed, and returns the exit status.
    pub(super) fn exit(&self, worked: abide::host::Result<()>) -> Exit {
        self.raise(worked.map_or_else(|error| Failure::from(error).report(), |()| Exit::Finished))
    }

    fn raise(&self, exit: Exit) -> Exit {
        let mut highest = self.exit.lock().unwrap_or_else(PoisonError::into_inner);
        *highest = exit.max(*highest);
        *highest
    }

    fn report(&self, outcome: &Outcome) -> Exit {
        match &self.audience {
            Audience::User { json } | Audience::Batch { json } => {
                if *json {
                    // The result is in the store whether or not anyone reads this.
                    json::print(&json::result(outcome, &[])).ok();
                }
                note(human::outcome(outcome));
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

#[async_trait]
impl Observer for Reporter {
    async fn follow(&self, updates: &mut BoxStream<'_, Update>) {
        let store = self.store.clone();
        let mut progress = match self.audience {
            Audience::User { json } | Audience::Batch { json } => Progress::lines(store, json),
            Audience::Service(_) => Progress::quiet(store),
        };
        while let Some(update) = updates.next().await {
            progress.show(update).await;
        }
    }

    fn released(&self, root: &AgentId, ending: Ending) {
        self.raise(match ending {
            Ending::Outcome(outcome) => self.report(&outcome),
            Ending::Postponed(error) => {
                note(format_args!("agent {root} is postponed"));
                Failure::from(error).report();
                Exit::Finished
            }
            _ => Exit::Suspended,
        });
    }

    fn round(&self, round: &Round) {
        let json =
            matches!(self.audience, Audience::User { json: true } | Audience::Batch { json: true });
        dispatch::report(round, json);
    }

    fn polled(&self, rounds: &[Round]) {
        note(dispatch::summary(rounds));
    }
}
