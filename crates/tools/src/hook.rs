//! A hook that runs a command.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use abide_process::{Exit, Launcher};
use abide_runner::{
    Secrets, Session, ToolError, hooks::Handler, journal::Record, sandbox::Sandbox,
};
use abide_store_api::AgentId;
use async_trait::async_trait;

use crate::CommandLine;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The number of bytes that are reported from the end of a failed command's output.
const REPORTED_BYTES: usize = 500;

/// A hook that runs a command for each event.
///
/// The command receives the event on stdin as one line of JSON. In its environment, `ABIDE_EVENT`
/// is the event's type, `ABIDE_ROOT_AGENT_ID` is the id of the tree's root agent, and
/// `ABIDE_PROJECT_DIR` is [`folder`](Self::folder). A non-zero exit status is a failure. The
/// command's output is reported only when it fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandHook {
    /// The command to run.
    pub command: CommandLine,
    /// The command's working directory.
    pub folder: PathBuf,
    /// The time limit for handling one event.
    pub timeout: Duration,
    /// The secrets to remove from the command's environment and redact from its reported output.
    pub secrets: Arc<Secrets>,
    /// The sandbox that the command runs in. Set it to the sandbox of the agent's options.
    pub sandbox: Option<Arc<Sandbox>>,
    /// The names of the secrets that the command does receive as environment variables. The hook
    /// fails if one of them is not set.
    pub wanted_secrets: Vec<String>,
}

impl CommandHook {
    /// Creates a hook with a timeout of 10 seconds. The command receives none of `secrets`.
    pub fn new(command: CommandLine, folder: impl Into<PathBuf>, secrets: Secrets) -> Self {
        let (folder, secrets) = (folder.into(), Arc::new(secrets));
        Self {
            command,
            folder,
            timeout: DEFAULT_TIMEOUT,
            secrets,
            sandbox: None,
            wanted_secrets: Vec::new(),
        }
    }
}

#[async_trait]
impl Handler for CommandHook {
    async fn handle(&self, root: &AgentId, record: &Record) -> Result<(), ToolError> {
        // Hooks are registered separately from the tree's tools, so that the tree's next owner
        // never waits for a hook to exit.
        let mut session =
            Session::new(format!("hooks of {root}").into(), &self.folder, self.secrets.clone());
        session.sandbox.clone_from(&self.sandbox);
        let event = serde_json::to_value(record)?;
        let mut spec = (self.command.spec().ok_or("its command is empty")?)
            .env("ABIDE_PROJECT_DIR", std::path::absolute(&self.folder)?)
            .env("ABIDE_EVENT", event["type"].as_str().unwrap_or_default())
            .env("ABIDE_ROOT_AGENT_ID", root.as_str());
        for name in &self.wanted_secrets {
            let value = self.secrets.value(name).map(Into::into).or_else(|| env::var_os(name));
            spec =
                spec.env(name, value.ok_or_else(|| format!("it needs {name}, which is not set"))?);
        }

        let launcher = Launcher::for_session(&session);
        launcher.wait_for_orphans().await?;
        let output = launcher.run(spec.json_input(event).await?, self.timeout).await?;
        if output.exit == Exit::Status(0) {
            return Ok(());
        }
        let text = output.text.trim();
        let start = text.ceil_char_boundary(text.len().saturating_sub(REPORTED_BYTES));
        Err(format!("[{}] {}", output.exit, &text[start..]).trim_end().into())
    }
}
