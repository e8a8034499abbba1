//! Serves a store through the route, and runs SDK programs against it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use abide_cursor::{Options, PATH, router};
use abide_store_api::{LocalAgentStore, MemoryLocalAgentStore};
use abide_store_jsonl::JsonlLocalAgentStore;
use abide_store_postgres::PostgresLocalAgentStore;
use abide_store_sqlite::SqliteLocalAgentStore;
use abide_test_postgres::Cluster;
use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tower::ServiceExt;

/// Defines one test per backend for each listed `async fn(Service)`.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            crate::support::on_every_backend!(
                @ $test: sqlite Sqlite, jsonl Jsonl, postgres Postgres
            );
        }
    )+};
    (@ $test:ident: $($name:ident $backend:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $name() {
            use crate::support::{Backend, Service};
            super::$test(Service::start(Backend::$backend).await).await;
        }
    )+};
}
pub(crate) use on_every_backend;

pub(crate) enum Backend {
    Memory,
    Sqlite,
    Jsonl,
    Postgres,
}

pub(crate) struct Service {
    pub(crate) store: Arc<dyn LocalAgentStore>,
    pub(crate) routes: Router,
    /// The home and working folder of the SDK programs.
    pub(crate) home: PathBuf,
    url: String,
    /// The URL of a stub for Cursor's servers, which refuses every request.
    backend_url: String,
    backend_was_called: Arc<AtomicBool>,
    _folder: TempDir,
}

impl Service {
    pub(crate) async fn start(backend: Backend) -> Self {
        let folder = TempDir::new().unwrap();
        let (home, path) = (folder.path().join("home"), folder.path().join("store"));
        fs::create_dir(&home).unwrap();
        let store: Arc<dyn LocalAgentStore> = match backend {
            Backend::Memory => Arc::new(MemoryLocalAgentStore::new()),
            Backend::Sqlite => Arc::new(SqliteLocalAgentStore::open(path).await.unwrap()),
            Backend::Jsonl => Arc::new(JsonlLocalAgentStore::open(path).await.unwrap()),
            Backend::Postgres => {
                let url = Cluster::shared().fresh_url();
                Arc::new(PostgresLocalAgentStore::connect(&url).await.unwrap())
            }
        };
        let routes = router(store.clone(), Options::default());
        let backend_was_called = Arc::new(AtomicBool::new(false));
        let called = backend_was_called.clone();
        let refuse = Router::new().fallback(async move || {
            called.store(true, Ordering::SeqCst);
            StatusCode::FORBIDDEN
        });
        let url = serve(Router::new().nest("/prefix", routes.clone())).await + "/prefix";
        let backend_url = serve(refuse).await;
        Self { store, routes, home, url, backend_url, backend_was_called, _folder: folder }
    }

    /// Calls `operation`, such as `agents.get`, and returns its output or its error.
    pub(crate) async fn call(&self, operation: &str, input: Value) -> Result<Value, Value> {
        let (substore, method) = operation.split_once('.').unwrap();
        let call = json!({"substore": substore, "method": method, "input": input});
        post(&self.routes, call.to_string()).await
    }

    pub(crate) async fn ok(&self, operation: &str, input: Value) -> Value {
        self.call(operation, input).await.unwrap()
    }

    /// Calls `operation`, which must fail, and returns the error code.
    pub(crate) async fn refusal(&self, operation: &str, input: Value) -> Value {
        self.call(operation, input).await.unwrap_err()["code"].take()
    }

    /// Runs a program in `tests/sdk` with the TypeScript SDK, and returns its output.
    pub(crate) fn node(&self, program: &str, args: &[&str]) -> String {
        static NODE: LazyLock<PathBuf> = LazyLock::new(|| install("install-node"));
        let mut node = self.command(&NODE);
        node.args(["--experimental-strip-types", "--no-warnings"]).arg(sdk_program(program));
        self.run(node.args(args).env("SDKS", &*SDKS).env("STORE_URL", &self.url))
    }

    /// Runs a program in `tests/sdk` with the Python SDK. Three environment variables direct the
    /// SDK to the route.
    pub(crate) fn python(&self, program: &str) {
        let mut python = self.command(&SDKS.join("python/bin/python"));
        python.env("CURSOR_SDK_STORE_CALLBACK_URL", &self.url);
        python.env("CURSOR_SDK_STORE_CALLBACK_AUTH_TOKEN", "a-token-for-these-tests");
        python.env("CURSOR_SDK_LOCAL_STORE", r#"{"type":"custom"}"#);
        self.run(python.arg(sdk_program(program)));
    }

    /// Builds a command whose environment has no API key. Without a key, the SDKs send no
    /// telemetry.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        command.current_dir(&self.home).env("HOME", &self.home).env("DO_NOT_TRACK", "1");
        for name in ["CURSOR_BACKEND_URL", "CURSOR_API_BASE_URL", "CURSOR_WEBSITE_URL"] {
            command.env(name, &self.backend_url);
        }
        command
    }

    fn run(&self, command: &mut Command) -> String {
        let printed = stdout(command);
        assert!(!self.backend_was_called.load(Ordering::SeqCst), "the SDK called its backend");
        printed
    }
}

pub(crate) async fn post(routes: &Router, body: impl Into<Body>) -> Result<Value, Value> {
    let request = Request::post(PATH).header("content-type", "application/json");
    let response = routes.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap();
    let is_ok = response.status() == StatusCode::OK;
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    let mut body: Value = serde_json::from_slice(&body).unwrap();
    if is_ok { Ok(body["output"].take()) } else { Err(body) }
}

pub(crate) fn agent(id: &str) -> Value {
    json!({"agentId": id, "cwd": "/work", "status": "idle", "createdAt": 1, "updatedAt": 1})
}

pub(crate) fn run(agent: &str, id: &str) -> Value {
    json!({
        "runId": id, "agentId": agent, "turnNumber": 1, "status": "queued",
        "createdAt": 1, "updatedAt": 1,
    })
}

static SDKS: LazyLock<PathBuf> = LazyLock::new(|| install("install-cursor-sdks"));

fn install(script: &str) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts").join(script);
    stdout(&mut Command::new(script)).trim_end().into()
}

fn sdk_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk").join(name)
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}
