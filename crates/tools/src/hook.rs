//! A hook that is a command.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use abide_process::{Exit, Launcher};
use abide_runner::{
    Secrets, Session, ToolError, hooks::Handler, journal::Record, sandbox::Sandbox,
};
use abide_store_api::AgentId;
use async_trait::async_trait;

use crate::CommandLine;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of the end of a failed command's output is reported.
const REPORTED_BYTES: usize = 500;

/// Runs a command for each event, which it gets as one line of JSON on stdin.
///
/// `ABIDE_EVENT` is the event's type, `ABIDE_ROOT_AGENT_ID` its tree's root, and `ABIDE_PROJECT_DIR`
/// the folder. Any exit status but 0 is a failure, and only then is its output shown.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandHook {
    /// What to run.
    pub command: CommandLine,
    /// Where it runs.
    pub folder: PathBuf,
    /// How long it may take over one event.
    pub timeout: Duration,
    /// What to keep out of its environment and its reported output.
    pub secrets: Arc<Secrets>,
    /// The sandbox that the command runs in. Set it to the sandbox of the agent's options.
    pub sandbox: Option<Arc<Sandbox>>,
    /// The variables that it gets all the same. It fails if one is not set.
    pub wanted_secrets: Vec<String>,
}

impl CommandHook {
    /// A hook that gets none of `secrets`, and has 10 seconds.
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
        // Apart from the tree's tools, so that its next owner never waits for a hook.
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
