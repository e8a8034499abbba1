//! The client for MCP servers.

mod client;
mod connection;
mod http;
pub(crate) mod wire;

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use abide_process::{Launcher, ProcessSpec};
use abide_runner::{Session, Tool, ToolError, ToolOrigin, Toolset};
use async_trait::async_trait;
pub(crate) use client::{Client, Endpoint, Timeouts};
pub(crate) use connection::Link;
use rmcp::service::ClientLifecycleMode;
use tokio_util::sync::CancellationToken;

/// The tools of one MCP server, each named `server__tool`.
///
/// Opening it connects, and fails if the server cannot start. A server that has died, or has let a
/// call time out, is started afresh for the next call. No call is ever sent twice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct McpServer {
    /// Its name in the settings, which is what permissions call it.
    pub name: String,
    /// How to reach it.
    pub transport: McpTransport,
    /// How long it has to start and list its tools.
    pub start_timeout: Duration,
    /// How long it has to answer a call.
    pub call_timeout: Duration,
}

impl McpServer {
    /// A server that has 30 seconds to start, and 120 for each call.
    pub fn new(name: impl Into<String>, transport: McpTransport) -> Self {
        Self {
            name: name.into(),
            transport,
            start_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(120),
        }
    }
}

/// How to reach an MCP server. Its `Debug` form leaves out whatever might hold a secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum McpTransport {
    /// A child process, which does not outlive this one.
    Stdio {
        /// The program.
        command: String,
        /// Its arguments.
        args: Vec<String>,
        /// Variables to set. It inherits all others, except secrets.
        env: BTreeMap<String, String>,
        /// Where it runs, relative to the workspace, which is the default.
        cwd: Option<PathBuf>,
    },
    /// Streamable HTTP.
    Http {
        /// The endpoint.
        url: String,
        /// Sent with every request.
        headers: BTreeMap<String, String>,
    },
}

impl fmt::Debug for McpTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdio { command, .. } => {
                f.debug_struct("Stdio").field("command", command).finish_non_exhaustive()
            }
            Self::Http { .. } => f.debug_struct("Http").finish_non_exhaustive(),
        }
    }
}

#[async_trait]
impl Toolset for McpServer {
    async fn open(&self, session: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        if self.name.eq_ignore_ascii_case(ToolOrigin::CUSTOM) {
            return Err(
                format!("the MCP server name {} is taken; choose another", self.name).into()
            );
        }
        let timeouts = Timeouts { start: self.start_timeout, call: self.call_timeout };
        let client = Client::new(&self.name, self.transport.clone(), timeouts, session);
        client.open(|tool| wire::spec(&self.name, tool)).await
    }
}

#[async_trait]
impl Endpoint for McpTransport {
    async fn link(&self, session: &Session, mode: ClientLifecycleMode) -> Result<Link, ToolError> {
        match self {
            Self::Stdio { command, args, env, cwd } => {
                let mut spec = ProcessSpec::new(command).args(args).envs(env);
                if let Some(cwd) = cwd {
                    spec = spec.current_dir(cwd);
                }
                let (child, pipes) = Launcher::for_session(session).supervise(spec).await?;
                let link = Link::new((pipes.output, pipes.input), mode, CancellationToken::new());
                Ok(link.with_child(child))
            }
            Self::Http { url, headers } => http::link(url, headers, mode).await,
        }
    }
}
