//! Connects to an MCP server, and explains why a connection failed.

use std::{cmp::Reverse, error::Error, iter, sync::Arc, time::Duration};

use abide_process::Supervised;
use abide_runner::{Secrets, ToolError};
use futures_util::future::BoxFuture;
use rmcp::{
    RoleClient, ServiceError,
    model::{ClientConfig, ProtocolVersion, Tool},
    service::{
        ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
    },
    transport::{IntoTransport, streamable_http_client::StreamableHttpError},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::wire;

const MAX_LIST_PAGES: usize = 1000;
const CAUSE_BYTES: usize = 400;
/// How long to wait for a server to exit after it closes its pipes, so that its exit status can be
/// reported.
const EXIT_GRACE: Duration = Duration::from_secs(2);

type Service = RunningService<RoleClient, ClientConfig>;

/// A transport to a server, before the handshake has run.
pub(crate) struct Link {
    handshake: BoxFuture<'static, Result<Service, ClientInitializeError>>,
    child: Option<Supervised>,
    stop: DropGuard,
}

impl Link {
    /// Creates a link. `stop` is cancelled when the link, or the connection made from it, is
    /// dropped.
    pub(crate) fn new<E: Error + Send + Sync + 'static, A: 'static>(
        transport: impl IntoTransport<RoleClient, E, A>,
        mode: ClientLifecycleMode,
        stop: CancellationToken,
    ) -> Self {
        let mut config = ClientConfig::default();
        config.client_info = wire::implementation("abide");
        if mode == ClientLifecycleMode::Initialize {
            config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        }
        let handshake = Box::pin(serve_client_with_lifecycle(config, transport, mode));
        Self { handshake, child: None, stop: stop.drop_guard() }
    }

    pub(super) fn with_child(self, child: Supervised) -> Self {
        Self { child: Some(child), ..self }
    }

    /// Performs the handshake and lists the server's tools.
    pub(super) async fn connect(
        self,
        limit: Duration,
        secrets: Arc<Secrets>,
    ) -> Result<Connection, Failure> {
        let server = Server { child: self.child, secrets, _stop: self.stop };
        let startup = async {
            let service = self.handshake.await?;
            Ok::<_, ToolError>((list_tools(&service).await, service))
        };
        match tokio::time::timeout(limit, startup).await {
            Ok(Ok((Ok(tools), service))) => Ok(Connection { service, tools, server }),
            // Keep the service alive here. Disconnecting would make the server exit, and the exit
            // would then be reported as the cause.
            Ok(Ok((Err(error), _service))) => Err(server.explain(error).await),
            Ok(Err(error)) => Err(server.explain(error).await),
            Err(_) => Err(server.explain_timeout(limit)),
        }
    }
}

/// Lists the server's tools, sorted by name. If two have the same name, the one with the stricter
/// effect is kept.
async fn list_tools(service: &Service) -> Result<Vec<Tool>, ServiceError> {
    if service.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
        return Ok(Vec::new());
    }
    let mut tools = service.list_all_tools_with_max_pages(MAX_LIST_PAGES).await?.items;
    tools.sort_by_cached_key(|tool| (tool.name.clone(), Reverse(wire::effect(tool))));
    tools.dedup_by(|a, b| a.name == b.name);
    Ok(tools)
}

pub(super) struct Connection {
    pub(super) service: Service,
    pub(super) tools: Vec<Tool>,
    pub(super) server: Server,
}

impl Connection {
    pub(super) fn is_open(&self) -> bool {
        let has_exited = self.server.child.as_ref().is_some_and(|child| child.has_exited());
        !has_exited && !self.service.is_transport_closed()
    }
}

/// The server's side of a connection. Dropping it stops the server if abide started it.
pub(super) struct Server {
    child: Option<Supervised>,
    secrets: Arc<Secrets>,
    _stop: DropGuard,
}

impl Server {
    pub(super) async fn explain(&self, error: impl Into<ToolError>) -> Failure {
        let error = error.into();
        let is_refusal = match error.downcast_ref() {
            Some(ClientInitializeError::JsonRpcError(_)) => true,
            // Over HTTP, a server can refuse with just a status code.
            Some(ClientInitializeError::TransportError { .. }) => self.child.is_none(),
            _ => false,
        };
        let exit = match &self.child {
            Some(child) if !is_refusal => {
                tokio::time::timeout(EXIT_GRACE, child.wait()).await.ok().and_then(Result::ok)
            }
            _ => None,
        };
        let cause = match (exit, error.downcast_ref()) {
            // rmcp's message names the Rust method that raises the limit, which a user cannot call.
            (_, Some(ServiceError::ResponseTooLarge { max_line_length })) => {
                format!("its message was over the limit of {} MiB", max_line_length >> 20)
            }
            (Some(exit), _) => format!("it ended ({exit})"),
            (None, _) => root_cause(&*error).to_string(),
        };
        Failure { is_refusal, ..self.failure(&cause) }
    }

    pub(super) fn explain_timeout(&self, limit: Duration) -> Failure {
        self.failure(&format!("it timed out after {limit:?}"))
    }

    fn failure(&self, cause: &str) -> Failure {
        let mut cause = self.secrets.redact(cause).into_owned();
        cause.truncate(cause.floor_char_boundary(CAUSE_BYTES));
        if let Some(stderr) = self.child.as_ref().and_then(|child| child.stderr_tail(&self.secrets))
        {
            cause = format!("{cause}; its last stderr: {stderr}");
        }
        Failure { cause, is_refusal: false }
    }
}

/// Returns the innermost error. The outer errors name Rust types and quote the URL, which can
/// contain a key.
fn root_cause<'e>(error: &'e (dyn Error + 'static)) -> &'e (dyn Error + 'static) {
    // Two of rmcp's errors do not expose their cause through `source`.
    let chain = iter::successors(Some(error), |&error| {
        if let Some(ClientInitializeError::TransportError { error, .. }) = error.downcast_ref() {
            return Some(error);
        }
        match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::Client(error)) => Some(error),
            _ => error.source(),
        }
    });
    chain.last().unwrap_or(error)
}

/// The reason that a server could not be used.
pub(super) struct Failure {
    pub(super) cause: String,
    /// Whether the server rejected the handshake, in which case it may accept the other kind.
    pub(super) is_refusal: bool,
}

impl From<ToolError> for Failure {
    fn from(error: ToolError) -> Self {
        Self { cause: error.to_string(), is_refusal: false }
    }
}
