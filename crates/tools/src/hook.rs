//! A hook that is a command.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use abide_runner::{
    Secrets, Session, ToolError, hooks::Handler, journal::Record, sandbox::Sandbox,
};
use abide_store_api::AgentId;
use async_trait::async_trait;
use tokio::process::Command;

use crate::{
    CommandLine,
    process::{self, Capture, Exit, Process},
    unblock,
};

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

    fn command(&self, session: &Session) -> Result<Command, ToolError> {
        let words = match &self.command {
            CommandLine::Shell(line) => vec![*process::SHELL, "-c", "--", line],
            CommandLine::Argv(argv) => argv.iter().map(String::as_str).collect(),
        };
        let (program, args) = words.split_first().ok_or("its command is empty")?;
        let mut command = process::command(program, session);
        command.args(args).env("ABIDE_PROJECT_DIR", std::path::absolute(&self.folder)?);
        for name in &self.wanted_secrets {
            let value = self.secrets.value(name).map(Into::into).or_else(|| env::var_os(name));
            command.env(name, value.ok_or_else(|| format!("it needs {name}, which is not set"))?);
        }
        Ok(command)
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
        let mut command = self.command(&session)?;
        command.env("ABIDE_EVENT", event["type"].as_str().unwrap_or_default());
        command.env("ABIDE_ROOT_AGENT_ID", root.as_str());
        let (output, pipe) = Capture::new(Capture::STDERR_BYTES)?;
        let input = unblock(move || process::input_file(&event)).await?;
        let streams = [input.into(), pipe.try_clone()?.into(), pipe.into()];

        process::wait_for_orphans(&session.tree).await?;
        let process = Process::spawn(command, streams, &session).await?;
        match process.finish(self.timeout, output.fill()).await? {
            Exit::Status(0) => Ok(()),
            exit => {
                let output = unblock(move || output.text(&session.secrets)).await;
                let output = output.trim();
                let start = output.ceil_char_boundary(output.len().saturating_sub(REPORTED_BYTES));
                Err(format!("[{exit}] {}", &output[start..]).trim_end().into())
            }
        }
    }
}
