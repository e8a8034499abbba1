//! Hands chosen journal events to code outside the run: in order for each tree, and at least once.
//!
//! While a tree has work left or events to deliver, it has an *outbox* in the store, which says how
//! far each hook has got. It is there before the commit that ends or parks a run, so whatever stops
//! a process, another finds what is left. Only the process that leases an outbox delivers from it.

mod delivery;
mod dispatcher;
mod observed_store;
pub(crate) mod outbox;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, OnceLock},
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

/// How many trees' events are delivered at once.
const MAX_TREES: usize = 32;
/// The least time between two searches for events that no process is delivering.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// A search that was slow is followed by a rest this many times as long.
const SWEEP_INTERVAL_FACTOR: u32 = 20;

/// What a [`Hook`] does with an event.
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Handles one event of `root`'s tree, within a time limit of its own.
    ///
    /// After an error or a panic it is called again, three times in all, and then that event is
    /// passed over. It is stopped by dropping its future.
    async fn handle(&self, root: &AgentId, record: &Record) -> Result<(), ToolError>;
}

/// A [`Handler`], and the events that it gets.
///
/// A new one hears of each unfinished run from its start, and never of history before that. None
/// hears of an [eval](crate::Purpose::Eval).
#[derive(Clone)]
pub struct Hook {
    name: String,
    types: Vec<String>,
    handler: Arc<dyn Handler>,
}

impl Hook {
    /// A hook for the events of these [types](crate::journal::Event::TYPES). Its progress is stored
    /// under `name`.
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

/// Which trees a process delivers for, beside those that it commits to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Those of the project that were not submitted to its workers.
    Unqueued,
    /// All of the project's.
    Project,
}

/// One project's hooks in this process. Clones share them.
///
/// [`attach`](Self::attach) it, [`set`](Self::set) the hooks, [`start`](Self::start), and
/// [`finish`](Self::finish) before the process exits. With no hooks it asks nothing of the store.
#[derive(Clone)]
pub struct Hooks(Arc<Shared>);

struct Shared {
    /// The store itself, whose commits are not watched.
    store: Arc<dyn LocalAgentStore>,
    project: String,
    lease: Duration,
    hooks: watch::Sender<Arc<[Hook]>>,
    /// Set once delivery has started.
    reach: OnceLock<Reach>,
    /// The trees that have a courier, each with the bell that tells it of news.
    dispatchers: watch::Sender<HashMap<AgentId, Arc<Notify>>>,
    slots: Semaphore,
    /// The newer trees that have been warned about. Every sweep finds them again.
    reported_newer: Mutex<HashSet<String>>,
    /// No further attempt begins.
    closing: CancellationToken,
    /// Attempts under way are dropped too.
    abandoned: CancellationToken,
}

impl Hooks {
    /// Replaces the options' store with one through which every commit is seen.
    pub fn attach(options: &mut AgentOptions) -> Self {
        let abandoned = CancellationToken::new();
        let shared = Arc::new(Shared {
            store: options.store.clone(),
            project: options.project.clone(),
            lease: options.lease,
            hooks: watch::Sender::default(),
            reach: OnceLock::new(),
            dispatchers: watch::Sender::default(),
            slots: Semaphore::new(MAX_TREES),
            reported_newer: Mutex::default(),
            closing: abandoned.child_token(),
            abandoned,
        });
        options.store = Arc::new(observed_store::ObservedStore(shared.clone()));
        Self(shared)
    }

    /// Uses these hooks from now on. Their names must differ.
    pub fn set(&self, hooks: impl IntoIterator<Item = Hook>) {
        self.0.hooks.send_replace(hooks.into_iter().collect());
    }

    /// Delivers in the background from now on, beginning with what stopped processes have left.
    /// Until then, events are only kept for a process that does deliver.
    pub fn start(&self, reach: Reach) {
        if self.0.reach.set(reach).is_ok() {
            tokio::spawn(
                self.0
                    .closing
                    .clone()
                    .run_until_cancelled_owned(self.0.clone().sweep_periodically()),
            );
        }
    }

    /// Delivers what is left. After `grace` it begins nothing more, and waits only for the attempts
    /// under way. The rest stays in the store.
    pub async fn finish(&self, grace: Duration) {
        let drained = async {
            self.0.sweep().await;
            self.0.idle().await;
        };
        timeout(grace, drained).await.ok();
        self.0.closing.cancel();
        self.0.idle().await;
    }

    /// Stops at once. An event that was being handled is delivered again by a later process.
    pub async fn abandon(&self) {
        self.0.abandoned.cancel();
        self.0.idle().await;
    }
}

impl Shared {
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
