//! Exposes an MCP server's tools, and reconnects when the connection breaks.

use std::{sync::Arc, time::Duration};

use abide_process::Launcher;
use abide_runner::{Session, Tool, ToolContext, ToolError, ToolOutput, ToolSpec};
use async_trait::async_trait;
use rmcp::{
    ServiceError,
    model::{self, CallToolRequestParams, ProtocolVersion},
    service::ClientLifecycleMode,
};
use serde_json::{Map, Value};
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use super::{
    Link,
    connection::{Connection, Failure},
    wire::{self, Caller},
};

/// The maximum number of concurrent calls to one server.
///
/// rmcp queues at most 1024 messages. When its queue is full, it loses the notification that
/// cancels a dropped call.
const MAX_CALLS_IN_FLIGHT: usize = 256;

/// A way to reach a server.
#[async_trait]
pub(crate) trait Endpoint: Send + Sync + 'static {
    /// Starts the server, or prepares a transport to one that is already running.
    async fn link(&self, session: &Session, mode: ClientLifecycleMode) -> Result<Link, ToolError>;
}

pub(crate) struct Timeouts {
    pub(crate) start: Duration,
    pub(crate) call: Duration,
}

/// The client that one session uses for one server.
pub(crate) struct Client {
    server: String,
    endpoint: Box<dyn Endpoint>,
    timeouts: Timeouts,
    session: Session,
    slots: Semaphore,
    /// The current connection. A connection that is removed from here stays open until its running
    /// calls end.
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Client {
    pub(crate) fn new(
        server: &str,
        endpoint: impl Endpoint,
        timeouts: Timeouts,
        session: &Session,
    ) -> Arc<Self> {
        Arc::new(Self {
            server: server.to_owned(),
            endpoint: Box::new(endpoint),
            timeouts,
            session: session.clone(),
            slots: Semaphore::new(MAX_CALLS_IN_FLIGHT),
            connection: Mutex::default(),
        })
    }

    /// Connects, and returns the server's tools sorted by name.
    pub(crate) async fn open(
        self: Arc<Self>,
        describe: impl Fn(&model::Tool) -> ToolSpec,
    ) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        Launcher::for_session(&self.session).wait_for_orphans().await?;
        let connection = self.connection().await?;
        let tools = connection.tools.iter().map(|listed| -> Arc<dyn Tool> {
            Arc::new(McpTool {
                spec: describe(listed),
                listed: listed.clone(),
                client: self.clone(),
            })
        });
        Ok(tools.collect())
    }

    async fn connection(&self) -> Result<Arc<Connection>, String> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = current.take().filter(|connection| connection.is_open()) {
            return Ok(current.insert(connection).clone());
        }
        let connection =
            self.connect().await.map_err(|why| self.error_message("did not start", &why))?;
        Ok(current.insert(Arc::new(connection)).clone())
    }

    /// Connects with the `initialize` handshake, and falls back to discovery if the server refuses
    /// it.
    ///
    /// `initialize` comes first because nearly every server supports it, and some servers crash on
    /// an unknown method.
    async fn connect(&self) -> Result<Connection, Failure> {
        match self.connect_by(ClientLifecycleMode::Initialize).await {
            Err(refusal) if refusal.is_refusal => {
                let preferred_versions = vec![ProtocolVersion::LATEST];
                self.connect_by(ClientLifecycleMode::Discover { preferred_versions })
                    .await
                    .or(Err(refusal))
            }
            connected => connected,
        }
    }

    async fn connect_by(&self, mode: ClientLifecycleMode) -> Result<Connection, Failure> {
        let link = self.endpoint.link(&self.session, mode).await?;
        link.connect(self.timeouts.start, self.session.secrets.clone()).await
    }

    async fn call(
        &self,
        tool: &model::Tool,
        request: CallToolRequestParams,
    ) -> Result<ToolOutput, String> {
        let _slot = self.slots.acquire().await;
        let connection = self.connection().await?;
        // Approval and the decision that a call is safe to repeat were based on the tool as it was
        // first listed, so a changed tool must not be called.
        if !connection.tools.iter().any(|now| is_same_tool(now, tool)) {
            return Err(format!(
                "MCP server {:?} has changed or dropped this tool since it was listed, \
                 so the call was not made",
                self.server
            ));
        }
        let failure = match timeout(self.timeouts.call, connection.service.call_tool(request)).await
        {
            Ok(Ok(result)) => return wire::output(result),
            Ok(Err(ServiceError::McpError(error))) => return Err(error.message.into_owned()),
            Ok(Err(error)) => connection.server.explain(error).await,
            Err(_) => connection.server.explain_timeout(self.timeouts.call),
        };
        self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        Err(self.error_message(
            "gave no result, so the call may or may not have taken effect",
            &failure,
        ))
    }

    fn error_message(&self, what: &str, failure: &Failure) -> String {
        let cause = wire::one_line(&self.session.secrets.redact(&failure.cause));
        format!("MCP server {:?} {what}: {cause}", self.server)
    }
}

fn is_same_tool(a: &model::Tool, b: &model::Tool) -> bool {
    a.name == b.name && a.input_schema == b.input_schema && wire::effect(a) == wire::effect(b)
}

struct McpTool {
    spec: ToolSpec,
    listed: model::Tool,
    client: Arc<Client>,
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let mut request =
            CallToolRequestParams::new(self.listed.name.clone()).with_arguments(input);
        request.meta = Some(Caller::meta(context));
        self.client.call(&self.listed, request).await.map_err(|error| {
            if error.starts_with(crate::schema::INVALID) {
                abide_runner::InvalidArguments::new(error).into()
            } else {
                error.into()
            }
        })
    }
}
