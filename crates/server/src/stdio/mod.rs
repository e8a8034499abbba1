//! Serves the runs API to one program, as JSON lines on a pair of pipes.
//!
//! Requests go to the same router as those that arrive over HTTP. The program's agents run in this
//! process, and their tools and guards are requests in the other direction.

mod callbacks;
mod claude;
mod peer;
mod program;

use std::{
    collections::HashMap,
    io::{BufRead, Write},
    path::PathBuf,
    sync::Arc,
};

use abide_runner::{AgentOptions, ToolSpec};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{
        StatusCode,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tower_service::Service;

pub(crate) use self::program::{Program, follow_own_run};
use self::{
    claude::Queries,
    peer::{Line, Peer},
};
use crate::{
    Server, ServerOptions, Token,
    error::ApiError,
    routes::events::{Batches, Item, Streamed},
};

/// The version of the protocol.
pub const PROTOCOL: u64 = 1;
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns the options for a program's definition, its tools, and the tools that its guards list.
/// The function may block.
pub type Define =
    dyn Fn(&Value, &[ToolSpec], &[String]) -> abide_runner::Result<AgentOptions> + Send + Sync;

/// The settings in a program's first frame.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Hello {
    /// The store's URL.
    pub store: Option<String>,
    /// The URL of a separate store for blobs.
    pub blobs: Option<String>,
    /// The folder where tools work.
    pub workspace: Option<PathBuf>,
    /// The folder of a project whose agent the program's definitions extend.
    pub project: Option<PathBuf>,
}

/// A frame from the program, after the first.
///
/// The payloads are parsed later, so that an invalid one fails only its own request or call.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Frame {
    #[serde(rename = "type")]
    kind: FrameKind,
    id: u64,
    method: Option<String>,
    path: Option<String>,
    body: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum FrameKind {
    Request,
    Cancel,
    ToolResult,
    GuardResult,
}

/// The connection to a program.
pub struct Connection {
    lines: mpsc::Receiver<Line>,
    peer: Peer,
    stop: CancellationToken,
    /// See [`ServerOptions::search_folder`].
    pub search_folder: Option<PathBuf>,
}

impl Connection {
    /// Starts a thread for each pipe. `stop` ends the connection, and is cancelled if `output`
    /// closes.
    pub fn new(
        input: impl BufRead + Send + 'static,
        output: impl Write + Send + 'static,
        stop: CancellationToken,
    ) -> Self {
        Self {
            lines: peer::read(input),
            peer: Peer::new(output, stop.clone()),
            stop,
            search_folder: None,
        }
    }

    async fn line(&mut self) -> Option<Line> {
        self.stop.run_until_cancelled(self.lines.recv()).await.flatten()
    }

    /// Reads the first frame. Returns `None` if the connection ends first.
    ///
    /// # Errors
    ///
    /// Returns the message to [fail](Self::fail) with if the frame is invalid, or is meant for
    /// another version.
    pub async fn hello(&mut self) -> Result<Option<Hello>, String> {
        let Some(line) = self.line().await else { return Ok(None) };
        let invalid = |error: serde_json::Error| format!("invalid hello frame: {error}");
        let mut fields: serde_json::Map<String, Value> =
            serde_json::from_slice(&line?).map_err(invalid)?;
        if fields.remove("type").is_none_or(|kind| kind != "hello") {
            return Err("the first frame must have the type hello".to_owned());
        }
        let protocol = fields.remove("protocol").unwrap_or_default();
        let version = fields.remove("version").filter(|it| !it.is_null());
        let version = version.unwrap_or_else(|| VERSION.into());
        if protocol != PROTOCOL || version != VERSION {
            return Err(format!(
                "this binary is abide {VERSION} with protocol {PROTOCOL}, but the client needs \
                 version {version} with protocol {protocol}: install matching versions"
            ));
        }
        serde_json::from_value(fields.into()).map(Some).map_err(invalid)
    }

    /// Sends the frame that explains why this process is about to exit.
    pub async fn fail(self, message: &str, is_temporary: bool) {
        let error =
            if is_temporary { ApiError::unavailable(message) } else { ApiError::invalid(message) };
        self.peer.send_last(&json!({"type": "fatal", "version": VERSION, "error": error})).await;
    }

    /// Serves requests until the input ends or the connection is stopped, and then stops the runs.
    ///
    /// `agent` provides the store, the project's name and the workspace.
    ///
    /// # Errors
    ///
    /// Fails if the program sends a line that is not a frame. The program has been sent the error.
    pub async fn serve(mut self, agent: AgentOptions, define: Arc<Define>) -> Result<(), String> {
        let ready = json!({
            "type": "ready", "protocol": PROTOCOL, "version": VERSION, "project": agent.project,
        });
        self.peer.send(&ready).await;
        let program = Arc::new(Program::new(self.peer.clone(), define));
        let queries = Queries::new(agent.clone());
        let mut options = ServerOptions::new(agent, Token::random(), self.stop.clone());
        options.search_folder = self.search_folder.take();
        let server = Server::for_program(options, Some(program.clone()));
        let served = self.dispatch(&server, queries.clone().router()).await;
        self.stop.cancel();
        tokio::join!(program.stopped(), queries.abandon());
        if let Err(message) = &served {
            self.fail(message, false).await;
        }
        served
    }

    async fn dispatch(&mut self, server: &Server, local: Router) -> Result<(), String> {
        let router = server.router(local);
        let (mut requests, mut cancels) = (JoinSet::new(), HashMap::new());
        while let Some(line) = self.line().await {
            while let Some(ended) = requests.try_join_next() {
                cancels.remove(&ended.map_err(|error| format!("a request failed: {error}"))?);
            }
            let frame: Frame = serde_json::from_slice(&line?)
                .map_err(|error| format!("invalid frame: {error}"))?;
            let id = frame.id;
            match frame.kind {
                FrameKind::Request => {
                    let cancel = CancellationToken::new();
                    cancels.insert(id, cancel.clone());
                    let (request, mut router) = (http_request(server, frame), router.clone());
                    let peer = self.peer.clone();
                    requests.spawn(async move {
                        let response = match request {
                            Ok(request) => router.call(request).await.into_response(),
                            Err(error) => error.into_response(),
                        };
                        respond(&peer, id, response, &cancel).await;
                        id
                    });
                }
                FrameKind::Cancel => {
                    if let Some(cancel) = cancels.get(&id) {
                        cancel.cancel();
                    }
                }
                FrameKind::ToolResult | FrameKind::GuardResult => {
                    self.peer.resolve(id, frame.result);
                }
            }
        }
        Ok(())
    }
}

fn http_request(server: &Server, frame: Frame) -> Result<Request, ApiError> {
    let body = frame.body.map(|json| String::from(Box::<str>::from(json))).unwrap_or_default();
    axum::http::Request::builder()
        .method(frame.method.as_deref().unwrap_or_default())
        .uri(frame.path.unwrap_or_default())
        .header(AUTHORIZATION, format!("Bearer {}", server.options().token.expose()))
        .body(Body::from(body))
        .map_err(|error| ApiError::invalid(format!("invalid method or path: {error}")))
}

/// Sends the frames of `response`. Only a stream is cancelled, so that no write stops part-way.
async fn respond(peer: &Peer, id: u64, response: Response, cancel: &CancellationToken) {
    let stream = response.extensions().get::<Streamed>().and_then(Streamed::take);
    let response = match stream {
        Some(batches) => {
            let last = cancel.run_until_cancelled(forward(peer, id, batches)).await.flatten();
            last.unwrap_or_else(|| StatusCode::NO_CONTENT.into_response())
        }
        None => response,
    };
    let (head, body) = response.into_parts();
    let kind = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let body = match kind.split_once('/') {
        None => Value::Null.to_string(),
        // Parsing would lose what other frameworks store, such as lone surrogates and huge numbers.
        // In JSON text, a line break can only be white space.
        Some((_, "json")) => String::from_utf8_lossy(&bytes).replace(['\n', '\r'], " "),
        Some(("image", _) | ("text", "x-diff")) => {
            json!({"mediaType": kind, "data": BASE64_STANDARD.encode(&bytes)}).to_string()
        }
        Some(_) => Value::from(String::from_utf8_lossy(&bytes)).to_string(),
    };
    let (status, body) = (head.status.as_u16(), if body.is_empty() { "null" } else { &body });
    peer.send(&format!(r#"{{"type":"response","id":{id},"status":{status},"body":{body}}}"#)).await;
}

/// Sends a stream's events and deltas, and returns the response that ends it, if there is one.
async fn forward(peer: &Peer, id: u64, mut batches: Batches) -> Option<Response> {
    while let Some(batch) = batches.next().await {
        for item in batch {
            let frame = match item {
                Item::Event(event) => json!({"type": "event", "id": id, "event": event}),
                Item::Delta(delta) => json!({"type": "delta", "id": id, "delta": delta}),
                Item::Result(run) => return Some(axum::Json(run).into_response()),
                Item::Error(error) => return Some(error.into_response()),
            };
            peer.send(&frame).await;
        }
    }
    None
}
