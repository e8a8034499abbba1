//! A context for Curupira's trigger protocol 2: JSON-RPC in frames, over a process's pipes.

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
/// Long enough for `uvx` or `npx` to download the plugin first.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a plugin has to exit, once it has been told to or has closed its output.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const QUOTED_CHARS: usize = 400;
/// The code for an exception in the plugin's own code.
const EXECUTION_ERROR: i64 = -32002;

type Result<T> = std::result::Result<T, PluginError>;

/// A plugin's process, which is killed when this is dropped. After an error it is of no more use,
/// unless that was the plugin's own answer.
pub(crate) struct Session<'h> {
    alias: &'h str,
    secrets: &'h Secrets,
    limit: Duration,
    child: Supervised,
    requests: pipe::Sender,
    replies: pipe::Receiver,
    /// What has been read and not yet decoded.
    unread: Vec<u8>,
    last_id: u64,
}

/// The command of the plugin `alias`, and how long it has to answer.
fn command(context: &TriggerContext, alias: &str) -> (ProcessSpec, Duration) {
    let triggers::Plugin { argv, secrets, timeout, .. } = &context.settings.plugins[alias];
    let (program, arguments) = argv.split_first().map_or(("", &[][..]), |(it, rest)| (it, rest));
    // Where a relative program is looked for is otherwise up to the system.
    let program =
        if program.contains('/') { context.path(program.as_ref()) } else { program.into() };
    (context.spec(program, secrets).args(arguments), timeout.unwrap_or(DEFAULT_TIMEOUT))
}

impl<'h> Session<'h> {
    /// Starts the plugin `alias`, and agrees on the protocol.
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
            let problem = format!("it does not speak protocol {PROTOCOL_VERSION}");
            return Err(session.blame(Fault::Garbled("initialize", problem)));
        }
        Ok(session)
    }

    /// Its triggers.
    pub(crate) async fn describe(&mut self) -> Result<Vec<ListedTrigger>> {
        #[derive(Deserialize)]
        struct Description {
            triggers: Vec<ListedTrigger>,
        }
        Ok(self.call::<Description>("describe", Value::Null).await?.triggers)
    }

    /// Has it check a trigger's parameters, and gives them with their defaults.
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
                Err(self.blame(Fault::Refused(self.quote(&error.unwrap_or_default()))))
            }
            // The Python SDK cannot send back a parameter that is a dataclass, but polls with it.
            Err(PluginError {
                fault: Fault::Failed { code: EXECUTION_ERROR, message, .. },
                ..
            }) if message.contains("JSON serializable") => Ok(parameters.clone()),
            Err(error) => Err(error),
        }
    }

    /// The trigger's next item, or `None` if it says that there is none.
    pub(crate) async fn poll(
        &mut self,
        trigger: &str,
        parameters: &Map<String, Value>,
        is_preview: bool,
    ) -> Result<Option<Item>> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Found {
            // With this, a missing member is an error and not `None`.
            #[serde(deserialize_with = "Option::deserialize")]
            values: Option<Item>,
        }
        let request =
            json!({"trigger_type": trigger, "automation": parameters, "preview": is_preview});
        Ok(self.call::<Found>("trigger/poll", request).await?.values)
    }

    /// Calls `trigger/onStarted` or `trigger/onFinished`.
    pub(crate) async fn tell(
        &mut self,
        method: &'static str,
        trigger: &str,
        item: &Item,
    ) -> Result<()> {
        self.call::<Value>(method, json!({"trigger_type": trigger, "values": item})).await.map(drop)
    }

    /// Gives it a moment to exit by itself. What it has answered stands, however it does.
    pub(crate) async fn close(mut self) {
        let leave = async move {
            self.call::<Value>("shutdown", Value::Null).await.ok();
            drop(self.requests);
            self.child.wait().await.ok();
        };
        timeout(EXIT_GRACE, leave).await.ok();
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
            Ok(Ok(None)) => Err(Fault::Ended(method, self.ending().await)),
            Ok(Err(BadFrame::TooLarge(length))) => Err(Fault::TooLarge(length)),
            Ok(Err(BadFrame::Header)) => {
                let printed = String::from_utf8_lossy(&self.unread);
                let printed = self.secrets.redact(&printed);
                Err(Fault::Printed(self.quote(printed.trim().lines().next().unwrap_or_default())))
            }
        };
        reply.map_err(|fault| self.blame(fault))
    }

    /// Sends `body`, and gives the body of the next frame unless the plugin has gone.
    async fn exchange(&mut self, body: &[u8]) -> std::result::Result<Option<Vec<u8>>, BadFrame> {
        // If it has stopped reading, what it wrote before says more about why.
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

    async fn ending(&self) -> String {
        match timeout(EXIT_GRACE, self.child.wait()).await {
            Ok(Ok(exit)) => exit.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it closed its stdout".to_owned(),
        }
    }

    fn blame(&self, fault: Fault) -> PluginError {
        let stderr = self.child.stderr_tail(self.secrets);
        PluginError { alias: self.alias.to_owned(), fault, stderr }
    }

    /// Makes its words fit for one line of a log.
    fn quote(&self, words: &str) -> String {
        let words = self.secrets.redact(words).replace(char::is_control, " ");
        words.chars().take(QUOTED_CHARS).collect()
    }
}
