//! Puts a project's store behind HTTP: the runs API, the store API and the web page.
//!
//! The server only reads and writes the store. What it is sent waits in the project's
//! [queue](abide_runner::queue) for a worker, in this process or any other.

mod error;
mod extract;
mod guard;
mod listener;
mod observe;
mod page;
mod routes;
mod wire;

use std::{sync::Arc, time::Duration};

use abide_runner::{AgentOptions, Outcome, Secrets};
use abide_store_api::LocalAgentStore;
use axum::{Router, middleware::from_fn_with_state};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use guard::{InvalidToken, Token};

use crate::{error::ApiError, observe::Metrics};

/// What a [`Server`] serves, and to whom.
#[non_exhaustive]
pub struct ServerOptions {
    /// The store, the project, its secrets, and the workspace whose commit runs are queued at.
    pub agent: AgentOptions,
    /// What every request must carry.
    pub token: Token,
    /// Cancel it to stop the server.
    pub stopping: CancellationToken,
    /// Whether the store is one that people commit and read, and so no place for secrets.
    pub store_is_readable_files: bool,
    /// How long a client may be silent in a request or between two. One that reads nothing is given
    /// three times as long.
    pub idle_timeout: Duration,
    /// The most connections at once.
    pub max_connections: usize,
}

impl ServerOptions {
    /// Options with the default limits: 20 seconds, and 2,048 connections.
    pub fn new(agent: AgentOptions, token: Token, stopping: CancellationToken) -> Self {
        Self {
            agent,
            token,
            stopping,
            store_is_readable_files: false,
            idle_timeout: Duration::from_secs(20),
            max_connections: 2_048,
        }
    }
}

/// The HTTP service. Cloning is cheap.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    options: ServerOptions,
    /// In place of those in the options.
    secrets: watch::Sender<Secrets>,
    metrics: Metrics,
}

impl Server {
    /// A server that is not yet listening.
    pub fn new(options: ServerOptions) -> Self {
        let secrets = watch::Sender::new(options.agent.secrets.clone());
        Self(Arc::new(Shared { options, secrets, metrics: Metrics::new() }))
    }

    /// Keeps these secrets out of what it stores from now on, in place of those that it had.
    pub fn set_secrets(&self, secrets: Secrets) {
        self.0.secrets.send_replace(secrets);
    }

    /// Serves until it is told to stop, and then for up to three seconds more for the requests in
    /// hand.
    pub async fn serve(&self, listener: TcpListener) {
        listener::accept(self, listener, self.router()).await;
    }

    /// Logs and counts a run that a worker in this process has stopped working on.
    pub fn observe(&self, outcome: &Outcome) {
        let Outcome { request_id, agent_id, run_id, status, reason, tree, .. } = outcome;
        tracing::info!(
            requestId = request_id,
            agentId = agent_id.as_str(),
            runId = run_id.as_str(),
            status = status.as_str(),
            reason,
            steps = tree.steps,
            tokens = tree.usage.total_tokens(),
            "run stopped"
        );
        self.0.metrics.count_run(outcome);
    }

    fn router(&self) -> Router {
        let options = self.options();
        let warn_of_secrets = options.store_is_readable_files;
        let cursor = abide_cursor::Options { warn_of_secrets, ..Default::default() };
        let (api, description) = routes::api();
        let guarded = api
            .merge(routes::operations::guarded())
            .with_state(self.clone())
            .merge(abide_store_remote::router(self.store().clone(), options.stopping.clone()))
            .merge(abide_cursor::router(self.store().clone(), cursor))
            .route_layer(from_fn_with_state(self.clone(), guard::admit));
        guarded
            .merge(routes::operations::open(&description).with_state(self.clone()))
            .method_not_allowed_fallback(async || ApiError::method_not_allowed())
            .fallback(page::file)
            .layer(RequestBodyTimeoutLayer::new(options.idle_timeout))
            .layer(from_fn_with_state(self.clone(), observe::request))
    }

    fn options(&self) -> &ServerOptions {
        &self.0.options
    }

    /// The options for storing what a client has written.
    fn agent_options(&self) -> AgentOptions {
        let mut options = self.options().agent.clone();
        options.secrets = self.0.secrets.borrow().clone();
        options
    }

    fn redact(&self, text: &str) -> String {
        self.0.secrets.borrow().redact(text).into_owned()
    }

    fn store(&self) -> &Arc<dyn LocalAgentStore> {
        &self.options().agent.store
    }
}
