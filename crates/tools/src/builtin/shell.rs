//! The `shell` tool, which runs a command line.

use std::{sync::LazyLock, time::Duration};

use abide_process::{Launcher, ProcessSpec};
use abide_runner::{Effect, Secrets, Tool, ToolContext, ToolError, ToolOutput, ToolSpec};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::schema;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 3600;

const DESCRIPTION: &str = "\
    Run a bash command in the workspace, and get its stdout and stderr together, with the exit \
    status if it is not 0. Each call starts a new shell with no stdin and no terminal. Background \
    processes are killed when the command ends, so start a server and use it in the same call. \
    For files, prefer read, edit, write, glob and grep.";
const PLACEHOLDER_NOTE: &str = ", which stands for a secret. The shell received that text, not the \
    secret. If the command wrote it to a file, restore the original value or refer to a variable.]";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The command line.
    command: String,
    /// When to kill it. The default is 120, and the most is 3600.
    timeout_seconds: Option<u64>,
}

pub(super) struct Shell {
    pub(super) variables: Vec<(String, String)>,
}

#[async_trait]
impl Tool for Shell {
    fn spec(&self) -> &ToolSpec {
        static SPEC: LazyLock<ToolSpec> =
            LazyLock::new(|| super::spec::<Arguments>("shell", DESCRIPTION, Effect::Write));
        &SPEC
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let arguments: Arguments = schema::parse(input)?;
        let seconds = arguments.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        if !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds) {
            return Err(format!("timeout_seconds must be from 1 to {MAX_TIMEOUT_SECONDS}").into());
        }

        let spec = ProcessSpec::shell(&arguments.command).for_call(&context);
        let spec = spec.envs(self.variables.iter().cloned());
        let launcher = Launcher::for_session(&context.session);
        let mut output = launcher.run(spec, Duration::from_secs(seconds)).await?;
        // The command is not refused, because it may only search for the placeholder.
        if let Some(placeholder) = Secrets::placeholders(&arguments.command).next() {
            if !output.text.is_empty() && !output.text.ends_with('\n') {
                output.text.push('\n');
            }
            output.text.extend(["[The command contains ", placeholder, PLACEHOLDER_NOTE]);
        }
        Ok(output.exit.report(output.text)?.into())
    }
}
