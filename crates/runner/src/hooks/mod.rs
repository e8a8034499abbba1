//! Delivers selected journal events to code outside the run, at least once and in order for each
//! tree.
//!
//! While a tree has work left or events to deliver, it has an *outbox* in the store, which records
//! each hook's progress. The outbox exists before the commit that ends or parks a run, so another
//! process can find undelivered events after any crash. Only the process that has the lease on an
//! outbox delivers from it.

mod delivery;
mod dispatcher;
mod observed_store;
pub(crate) mod outbox;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abide_store_api::{AgentId, LocalAgentStore};
use async_trait::async_trait;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::outbox::{copy_outbox, is_outbox};
use crate::{AgentOptions, ToolError, journal::Record};

/// The most trees whose events are delivered concurrently.
const MAX_TREES: usize = 32;
/// The shortest interval between searches for events that no process is delivering.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// After a slow search, the interval is this many times the duration of the search.
const SWEEP_INTERVAL_FACTOR: u32 = 20;

/// The action that a [`Hook`] runs for an event.
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Handles one event of `root`'s tree. The implementation must have its own timeout.
    ///
    /// The runner stops a handler by dropping its future.
    ///
    /// # Errors
    ///
    /// After an error or a panic, the handler is called again. After three failed attempts, the
    /// event is skipped.
    async fn handle(&self, root: &AgentId, record: &Record) -> Result<(), ToolError>;
}

/// A [`Handler`], and the types of event that it receives.
///
/// A new hook receives the events of each unfinished run from that run's start, but no earlier
/// history. No hook receives the events of an [eval](crate::Purpose::Eval).
#[derive(Clone)]
pub struct Hook {
    name: String,
    types: Vec<String>,
    handler: Arc<dyn Handler>,
}

impl Hook {
    /// Creates a hook for the events of these [types](crate::journal::Event::TYPES). The hook's
    /// progress is stored under `name`.
    pub fn new(
        name: impl Into<String>,
        types: impl IntoIterator<Item = impl Into<String>>,
        handler: impl Handler,
    ) -> Self {
        let types = types.into_iter().map(Into::into).collect();
        Self { name: name.into(), types, handler: Arc::new(handler) }
    }

    fn wants(&self, kind: &str) -> bool {
        self.types.iter().any(|it| it == kind)
    }
}

/// The trees that a process delivers events for, in addition to the trees that it commits to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// The project's trees that were not submitted to its workers.
    Unqueued,
    /// All of the project's trees.
    Project,
}

/// The hooks of one project in this process. Clones share the same hooks.
///
/// Call [`attach`](Self::attach), [`set`](Self::set) and [`start`](Self::start), and then
/// [`finish`](Self::finish) before the process exits. While no hooks are set, no extra requests are
/// sent to the store.
///
/// # Examples
///
/// ```
/// # use std::time::Duration;
/// # use abide_runner::{Agent, AgentOptions, Result, hooks::{Handler, Hook, Hooks, Reach}};
/// # async fn example(mut options: AgentOptions, notify: impl Handler) -> Result<()> {
/// let hooks = Hooks::attach(&mut options);
/// hooks.set([Hook::new("notify", ["runEnded"], notify)]);
/// hooks.start(Reach::Unqueued);
/// Agent::new(options).send("Run the tests.").await?.wait().await?;
/// hooks.finish(Duration::from_secs(10)).await;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Hooks(Arc<Shared>);

struct Shared {
    /// The underlying store, whose commits are not observed.
    store: Arc<dyn LocalAgentStore>,
    project: String,
    lease: Duration,
    hooks: watch::Sender<Arc<[Hook]>>,
    state: Mutex<DeliveryState>,
    /// The trees that have a dispatcher task, each with the signal that wakes it.
    dispatchers: watch::Sender<HashMap<AgentId, Arc<Notify>>>,
    slots: Semaphore,
    /// The newer trees that have been warned about. Every sweep finds them again.
    reported_newer: Mutex<HashSet<String>>,
}

/// The state of delivery, from a first [`Hooks::start`] until it is finished or abandoned.
#[derive(Default)]
struct DeliveryState {
    /// `None` until delivery starts.
    reach: Option<Reach>,
    /// The number of calls of `start` that no call of `finish` has matched yet.
    starts: usize,
    /// Cancelled when no further attempt may start.
    closing: CancellationToken,
    /// Cancelled when running attempts must be dropped too.
    abandoned: CancellationToken,
}

impl Hooks {
    /// Wraps the options' store, so that the hooks observe every commit made through it.
    pub fn attach(options: &mut AgentOptions) -> Self {
        let shared = Arc::new(Shared {
            store: options.store.clone(),
            project: options.project.clone(),
            lease: options.lease,
            hooks: watch::Sender::default(),
            state: Mutex::default(),
            dispatchers: watch::Sender::default(),
            slots: Semaphore::new(MAX_TREES),
            reported_newer: Mutex::default(),
        });
        options.store = Arc::new(observed_store::ObservedStore(shared.clone()));
        Self(shared)
    }

    /// Replaces the hooks. Their names must be unique.
    pub fn set(&self, hooks: impl IntoIterator<Item = Hook>) {
        self.0.hooks.send_replace(hooks.into_iter().collect());
    }

    /// Starts delivering in the background, beginning with the events that stopped processes left.
    ///
    /// Before this call, events are only stored for another process to deliver.
    /// Delivery can be started again after it has finished. If it is already running, the wider of
    /// the two reaches applies.
    pub fn start(&self, reach: Reach) {
        let mut state = self.0.state();
        if state.closing.is_cancelled() {
            *state = DeliveryState::default();
        }
        if state.reach.is_none() {
            let sweeping = self.0.clone().sweep_periodically();
            tokio::spawn(state.closing.clone().run_until_cancelled_owned(sweeping));
        }
        state.reach = state.reach.filter(|it| *it == Reach::Project).or(Some(reach));
        state.starts += 1;
    }

    /// Delivers the remaining events. After `grace`, starts no more attempts and waits only for the
    /// running ones. Undelivered events stay in the store.
    ///
    /// Delivery continues in the background until every call of [`start`](Self::start) has been
    /// matched by a call of this function.
    pub async fn finish(&self, grace: Duration) {
        let drained = async {
            self.0.sweep().await;
            self.0.idle().await;
        };
        timeout(grace, drained).await.ok();
        let is_last = {
            let mut state = self.0.state();
            state.starts = state.starts.saturating_sub(1);
            state.starts == 0
        };
        if is_last {
            self.0.closing().cancel();
            self.0.idle().await;
        }
    }

    /// Stops immediately. A later process delivers again any event that was being handled.
    pub async fn abandon(&self) {
        self.0.closing().cancel();
        self.0.abandoned().cancel();
        self.0.idle().await;
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, DeliveryState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self) -> Option<Reach> {
        self.state().reach
    }

    fn closing(&self) -> CancellationToken {
        self.state().closing.clone()
    }

    fn abandoned(&self) -> CancellationToken {
        self.state().abandoned.clone()
    }

    fn hooks(&self) -> Arc<[Hook]> {
        self.hooks.borrow().clone()
    }

    async fn idle(&self) {
        self.dispatchers.subscribe().wait_for(HashMap::is_empty).await.ok();
    }

    async fn sweep_periodically(self: Arc<Self>) {
        loop {
            self.hooks.subscribe().wait_for(|hooks| !hooks.is_empty()).await.ok();
            let began = Instant::now();
            self.sweep().await;
            sleep(SWEEP_INTERVAL.max(began.elapsed() * SWEEP_INTERVAL_FACTOR)).await;
        }
    }
}
