//! A client for version 2 of Curupira's trigger protocol: framed JSON-RPC over a process's pipes.

mod error;
mod frame;
mod item;
mod listing;

use std::time::Duration;

use abide_process::{Pipes, ProcessSpec, Supervised};
use abide_project::triggers;
use abide_runner::Secrets;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    time::timeout,
};

use self::frame::BadFrame;
pub(crate) use self::item::Item;
pub use self::{
    error::{Fault, PluginError},
    listing::{Listed, ListedTrigger, Manifest, list},
};
use crate::context::TriggerContext;

const PROTOCOL_VERSION: u64 = 2;
/// Long enough for `uvx` or `npx` to download the plugin before running it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a plugin has to exit after it is asked to shut down or closes its output.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const QUOTED_CHARS: usize = 400;
/// The error code for an exception in the plugin's own code.
const EXECUTION_ERROR: i64 = -32002;

type Result<T> = std::result::Result<T, PluginError>;

/// A connection to a plugin's process, which is killed when this value is dropped.
///
/// The connection is unusable after an error, unless the error was a response from the plugin.
pub(crate) struct Session<'h> {
    alias: &'h str,
    secrets: &'h Secrets,
    limit: Duration,
    child: Supervised,
    requests: pipe::Sender,
    replies: pipe::Receiver,
    /// Bytes that have been read but not yet decoded.
    unread: Vec<u8>,
    last_id: u64,
}

/// Returns the command that starts the plugin `alias`, and the timeout for each request.
fn command(context: &TriggerContext, alias: &str) -> (ProcessSpec, Duration) {
    let triggers::Plugin { argv, secrets, timeout, .. } = &context.settings.plugins[alias];
    let (program, arguments) = argv.split_first().map_or(("", &[][..]), |(it, rest)| (it, rest));
    // Resolve a relative path here, because platforms resolve it from different directories.
    let program =
        if program.contains('/') { context.path(program.as_ref()) } else { program.into() };
    (context.spec(program, secrets).args(arguments), timeout.unwrap_or(DEFAULT_TIMEOUT))
}

impl<'h> Session<'h> {
    /// Starts the plugin `alias`, and checks that it supports the protocol version.
    pub(crate) async fn open(context: &'h TriggerContext, alias: &'h str) -> Result<Self> {
        let (command, limit) = command(context, alias);
        let (child, Pipes { input: requests, output: replies }) =
            context.launcher(&context.dir).supervise(command).await.map_err(|error| {
                PluginError { alias: alias.to_owned(), fault: Fault::Start(error), stderr: None }
            })?;
        let (secrets, unread) = (&*context.session.secrets, Vec::new());
        let mut session =
            Self { alias, secrets, limit, child, requests, replies, unread, last_id: 0 };

        let client = json!({"name": "abide", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocol_version": PROTOCOL_VERSION, "client_info": client});
        let answer: Value = session.call("initialize", hello).await?;
        if answer["protocol_version"] != PROTOCOL_VERSION {
            let problem = format!("it does not support protocol {PROTOCOL_VERSION}");
            return Err(session.error_from(Fault::Garbled("initialize", problem)));
        }
        Ok(session)
    }

    /// Returns the plugin's triggers.
    pub(crate) async fn describe(&mut self) -> Result<Vec<ListedTrigger>> {
        #[derive(Deserialize)]
        struct Description {
            triggers: Vec<ListedTrigger>,
        }
        Ok(self.call::<Description>("describe", Value::Null).await?.triggers)
    }

    /// Asks the plugin to validate a trigger's parameters, and returns them with defaults filled
    /// in.
    pub(crate) async fn validate(
        &mut self,
        trigger: &str,
        parameters: &Map<String, Value>,
    ) -> Result<Map<String, Value>> {
        #[derive(Deserialize)]
        struct Verdict {
            ok: bool,
            configuration: Option<Map<String, Value>>,
            error: Option<String>,
        }
        let request = json!({"trigger_type": trigger, "configuration": parameters});
        match self.call("trigger/validate", request).await {
            Ok(Verdict { ok: true, configuration, .. }) => {
                Ok(configuration.unwrap_or_else(|| parameters.clone()))
            }
            Ok(Verdict { error, .. }) => {
                Err(self.error_from(Fault::Refused(self.quote(&error.unwrap_or_default()))))
            }
            // The Python SDK cannot serialise a dataclass parameter in its response, although it
            // can poll with one.
            Err(PluginError {
                fault: Fault::Failed { code: EXECUTION_ERROR, message, .. },
                ..
            }) if message.contains("JSON serializable") => Ok(parameters.clone()),
            Err(error) => Err(error),
        }
    }

    /// Returns the trigger's next item, or `None` if the plugin reports that there are no more.
    pub(crate) async fn poll(
        &mut self,
        trigger: &str,
        parameters: &Map<String, Value>,
        is_preview: bool,
    ) -> Result<Option<Item>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Found {
            // This attribute makes a missing field an error instead of `None`.
            #[serde(deserialize_with = "Option::deserialize")]
            values: Option<Item>,
        }
        let request =
            json!({"trigger_type": trigger, "automation": parameters, "preview": is_preview});
        Ok(self.call::<Found>("trigger/poll", request).await?.values)
    }

    /// Calls `trigger/onStarted` or `trigger/onFinished`.
    pub(crate) async fn notify(
        &mut self,
        method: &'static str,
        trigger: &str,
        item: &Item,
    ) -> Result<()> {
        self.call::<Value>(method, json!({"trigger_type": trigger, "values": item})).await.map(drop)
    }

    /// Asks the plugin to shut down, and waits briefly. Errors are ignored, because they do not
    /// invalidate earlier responses.
    pub(crate) async fn close(mut self) {
        let shutdown = async move {
            self.call::<Value>("shutdown", Value::Null).await.ok();
            drop(self.requests);
            self.child.wait().await.ok();
        };
        timeout(EXIT_GRACE, shutdown).await.ok();
    }

    async fn call<T: DeserializeOwned>(
        &mut self,
        method: &'static str,
        params: Value,
    ) -> Result<T> {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let limit = self.limit;
        let reply = match timeout(limit, self.exchange(request.to_string().as_bytes())).await {
            Err(_) => Err(Fault::Hung(method, limit)),
            Ok(Ok(Some(body))) => self.read(method, &body),
            Ok(Ok(None)) => Err(Fault::Ended(method, self.exit_reason().await)),
            Ok(Err(BadFrame::TooLarge(length))) => Err(Fault::TooLarge(length)),
            Ok(Err(BadFrame::Header)) => {
                let printed = String::from_utf8_lossy(&self.unread);
                let printed = self.secrets.redact(&printed);
                Err(Fault::Printed(self.quote(printed.trim().lines().next().unwrap_or_default())))
            }
        };
        reply.map_err(|fault| self.error_from(fault))
    }

    /// Sends `body` and returns the next frame's body, or `None` if the plugin has closed its
    /// output.
    async fn exchange(&mut self, body: &[u8]) -> std::result::Result<Option<Vec<u8>>, BadFrame> {
        // Ignore write errors. If the plugin has stopped reading, its output is a better
        // explanation.
        self.requests.write_all(&frame::encode(body)?).await.ok();
        loop {
            if let Some((body, rest)) = frame::decode(&self.unread)? {
                let (body, rest) = (body.to_vec(), rest.to_vec());
                self.unread = rest;
                return Ok(Some(body));
            }
            self.unread.reserve(8 << 10);
            if !matches!(self.replies.read_buf(&mut self.unread).await, Ok(1..)) {
                return Ok(None);
            }
        }
    }

    fn read<T: DeserializeOwned>(
        &self,
        method: &'static str,
        body: &[u8],
    ) -> std::result::Result<T, Fault> {
        #[derive(Deserialize)]
        struct Reply {
            id: Option<u64>,
            result: Option<Value>,
            error: Option<Failure>,
        }
        #[derive(Deserialize)]
        struct Failure {
            code: i64,
            message: String,
        }
        let garbled =
            |error: serde_json::Error| Fault::Garbled(method, self.quote(&error.to_string()));
        match serde_json::from_slice(body).map_err(garbled)? {
            Reply { error: Some(Failure { code, message }), .. } => {
                Err(Fault::Failed { method, code, message: self.quote(&message) })
            }
            Reply { id, .. } if id != Some(self.last_id) => {
                Err(Fault::Garbled(method, "its id is not the request's".to_owned()))
            }
            Reply { result, .. } => T::deserialize(result.unwrap_or_default()).map_err(garbled),
        }
    }

    async fn exit_reason(&self) -> String {
        match timeout(EXIT_GRACE, self.child.wait()).await {
            Ok(Ok(exit)) => exit.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it closed its stdout".to_owned(),
        }
    }

    fn error_from(&self, fault: Fault) -> PluginError {
        let stderr = self.child.stderr_tail(self.secrets);
        PluginError { alias: self.alias.to_owned(), fault, stderr }
    }

    /// Redacts and truncates text from the plugin, so that it fits on one log line.
    fn quote(&self, text: &str) -> String {
        let text = self.secrets.redact(text).replace(char::is_control, " ");
        text.chars().take(QUOTED_CHARS).collect()
    }
}
