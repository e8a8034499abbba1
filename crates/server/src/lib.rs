//! Puts a project's store behind HTTP: the runs API, the store API and the web page.
//!
//! The server only reads and writes the store. What it is sent waits in the project's
//! [queue](abide_runner::queue) for a worker, in this process or any other.
//!
//! ```no_run
//! use abide_server::{Server, ServerOptions, Token};
//! use tokio_util::sync::CancellationToken;
//!
//! # async fn serve(agent: abide_runner::AgentOptions, token: Token) -> std::io::Result<()> {
//! let stopping = CancellationToken::new();
//! let server = Server::new(ServerOptions::new(agent, token, stopping.clone()));
//! server.serve(tokio::net::TcpListener::bind("127.0.0.1:7077").await?).await;
//! # Ok(()) }
//! ```

mod access;
mod error;
mod extract;
mod listener;
mod observe;
mod page;
mod routes;
mod wire;

use std::{sync::Arc, time::Duration};

use abide_deploy::Deployer;
use abide_runner::{AgentOptions, Outcome};
use abide_store_api::LocalAgentStore;
use axum::{Router, middleware::from_fn_with_state};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use access::{InvalidToken, Role, Token, TokenError, TokenInfo, Tokens};

use crate::{error::ApiError, observe::Metrics};

/// What a [`Server`] serves, and to whom.
#[non_exhaustive]
pub struct ServerOptions {
    /// The store, the project, its secrets, and the workspace whose commit runs are queued at.
    pub agent: AgentOptions,
    /// The operator's token, which allows everything. Others are the project's [`Tokens`].
    pub token: Token,
    /// Carries out editors' deploys, which are refused without it.
    pub deployer: Option<Deployer>,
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
            deployer: None,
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
    agent: watch::Sender<AgentOptions>,
    metrics: Metrics,
}

impl Server {
    /// A server that is not yet listening.
    pub fn new(options: ServerOptions) -> Self {
        let agent = watch::Sender::new(options.agent.clone());
        Self(Arc::new(Shared { options, agent, metrics: Metrics::new() }))
    }

    /// Uses another reading of the project from now on. Its store and its name stay as they were.
    pub fn reload(&self, mut agent: AgentOptions) {
        (agent.store, agent.project) = (self.store().clone(), self.options().agent.project.clone());
        self.0.agent.send_replace(agent);
    }

    /// Serves until it is told to stop, and then for up to three seconds more for the requests in
    /// hand.
    pub async fn serve(&self, listener: TcpListener) {
        self.serve_with(listener, Router::new()).await;
    }

    /// As [`serve`](Self::serve), with `open` too: routes that need no token, and so must check
    /// their callers themselves. They are logged, counted and timed out like the others.
    pub async fn serve_with(&self, listener: TcpListener, open: Router) {
        listener::accept(self, listener, self.router(open)).await;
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

    fn router(&self, open: Router) -> Router {
        let options = self.options();
        routes::all(self)
            .merge(open)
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
        self.0.agent.borrow().clone()
    }

    fn redact(&self, text: &str) -> String {
        self.0.agent.borrow().secrets.redact(text).into_owned()
    }

    fn tokens(&self) -> Tokens {
        Tokens::new(self.store().clone(), &self.options().agent.project)
    }

    fn store(&self) -> &Arc<dyn LocalAgentStore> {
        &self.options().agent.store
    }
}
