//! Serves a project's store over HTTP: the runs API, the store API and the web page.
//!
//! Over HTTP, the server only reads and writes the store. A submitted run waits in the project's
//! [queue](abide_runner::queue) until a worker claims it, and that worker can be in this process or
//! in any other. Over [`stdio`], the same routes serve one program, and run its agents directly.
//!
//! # Examples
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
mod live;
mod observe;
mod openapi;
mod page;
mod routes;
mod spool;
pub mod stdio;
mod wire;

use std::{path::PathBuf, sync::Arc, time::Duration};

use abide_deploy::Deployer;
use abide_runner::{AgentOptions, Outcome};
use abide_search::SearchIndex;
use abide_store_api::LocalAgentStore;
use axum::{Router, middleware::from_fn_with_state};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use access::{InvalidToken, Role, Token, TokenError, TokenInfo, Tokens};
pub use live::Publisher;
pub use openapi::openapi;

use crate::{error::ApiError, live::Feeds, observe::Metrics, stdio::Program};

/// The configuration of a [`Server`].
#[non_exhaustive]
pub struct ServerOptions {
    /// The store, project and secrets to use. New runs are queued at the current git commit of this
    /// workspace.
    pub agent: AgentOptions,
    /// The operator's token, which allows everything. The server also accepts the project's named
    /// [`Tokens`].
    pub token: Token,
    /// Performs the deploys that editors request. If this is `None`, the server rejects them.
    pub deployer: Option<Deployer>,
    /// Stops the server when it is cancelled.
    pub stopping: CancellationToken,
    /// Whether the store consists of files that people read and commit to git. If so, the server
    /// warns when the Cursor SDK saves secrets in it.
    pub store_is_readable_files: bool,
    /// The folder of the store's [`SearchIndex`]. If this is `None`, the index is kept in memory.
    pub search_folder: Option<PathBuf>,
    /// How long a client may send nothing, during a request or between requests, before it is
    /// disconnected. A client that stops reading a response is allowed three times as long.
    pub idle_timeout: Duration,
    /// The maximum number of open connections. Further connections receive status 503.
    pub max_connections: usize,
}

impl ServerOptions {
    /// Creates options with an idle timeout of 20 seconds and a limit of 2,048 connections.
    pub fn new(agent: AgentOptions, token: Token, stopping: CancellationToken) -> Self {
        Self {
            agent,
            token,
            deployer: None,
            stopping,
            store_is_readable_files: false,
            search_folder: None,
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
    /// The current agent options. [`Server::reload`] replaces them, but not `options.agent`.
    agent: watch::Sender<AgentOptions>,
    metrics: Metrics,
    feeds: Feeds,
    search: SearchIndex,
    /// The program that this server works for, if it serves [`stdio`].
    program: Option<Arc<Program>>,
}

impl Server {
    /// Creates a server. Call [`serve`](Self::serve) to start accepting connections.
    pub fn new(options: ServerOptions) -> Self {
        Self::for_program(options, None)
    }

    fn for_program(options: ServerOptions, program: Option<Arc<Program>>) -> Self {
        let (agent, feeds) = (watch::Sender::new(options.agent.clone()), Feeds::default());
        let search = SearchIndex::new(options.agent.store.clone(), options.search_folder.clone());
        Self(Arc::new(Shared { options, agent, metrics: Metrics::new(), feeds, search, program }))
    }

    /// Replaces the agent options for later requests, for example after the project's files change.
    ///
    /// The store and the project name in `agent` are ignored: the server keeps its original ones.
    pub fn reload(&self, mut agent: AgentOptions) {
        (agent.store, agent.project) = (self.store().clone(), self.options().agent.project.clone());
        self.0.agent.send_replace(agent);
    }

    /// Serves requests until [`ServerOptions::stopping`] is cancelled.
    ///
    /// Requests that are in progress then have up to three seconds to finish.
    pub async fn serve(&self, listener: TcpListener) {
        self.serve_with(listener, Router::new()).await;
    }

    /// Serves requests like [`serve`](Self::serve), with the additional routes in `open`.
    ///
    /// Those routes need no token, so they must authenticate their callers themselves. They have
    /// the same logging, metrics and timeouts as the other routes.
    pub async fn serve_with(&self, listener: TcpListener, open: Router) {
        listener::accept(self, listener, self.router(open)).await;
    }

    /// Logs a run that a worker in this process has stopped working on, and adds it to the metrics.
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

    /// Returns the current agent options, whose secrets are redacted from what clients submit.
    fn agent_options(&self) -> AgentOptions {
        self.0.agent.borrow().clone()
    }

    fn redact(&self, text: &str) -> String {
        self.0.agent.borrow().secrets.redact(text).into_owned()
    }

    fn program(&self) -> Option<&Arc<Program>> {
        self.0.program.as_ref()
    }

    fn tokens(&self) -> Tokens {
        Tokens::new(self.store().clone(), &self.options().agent.project)
    }

    fn store(&self) -> &Arc<dyn LocalAgentStore> {
        &self.options().agent.store
    }
}
