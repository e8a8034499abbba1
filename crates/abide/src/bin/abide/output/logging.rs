//! Prints the libraries' warnings and notices. `ABIDE_LOG=debug` prints more.

use std::{
    env, fmt,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use serde_json::{Map, Value, json};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

use super::json;

static USES_JSON: AtomicBool = AtomicBool::new(false);
static OMITS_REQUESTS: AtomicBool = AtomicBool::new(false);

pub(crate) fn install() {
    let level = env::var("ABIDE_LOG").ok().and_then(|level| level.parse().ok());
    // Dependencies' logs are excluded because they can quote queries, headers and URLs.
    let ours = Targets::new().with_target("abide", level.unwrap_or(Level::INFO));
    tracing_subscriber::registry().with(Lines).with(ours).init();
}

/// Prints every later line on standard error as a JSON object.
pub(crate) fn use_json() {
    USES_JSON.store(true, Ordering::Relaxed);
}

/// Stops printing the server's log entry for each request. Its warnings are still printed.
pub(crate) fn omit_requests() {
    OMITS_REQUESTS.store(true, Ordering::Relaxed);
}

pub(super) fn uses_json() -> bool {
    USES_JSON.load(Ordering::Relaxed)
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, mut fields) = (*event.metadata().level(), Fields(Map::new()));
        let is_request =
            level == Level::INFO && event.metadata().target().starts_with("abide_server");
        if is_request && OMITS_REQUESTS.load(Ordering::Relaxed) {
            return;
        }
        event.record(&mut fields);
        if uses_json() {
            let (time, level) = (format!("{:.3}", jiff::Timestamp::now()), level.as_str());
            let mut line = json!({"time": time, "level": level.to_lowercase()});
            fields.0.into_iter().for_each(|(name, value)| line[name] = value);
            // A closed standard error must not stop the work.
            io::stderr().write_all(json::line(&line.to_string()).as_bytes()).ok();
            return;
        }
        let label = match level {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "note",
            _ => "debug",
        };
        let message = fields.0.shift_remove("message").unwrap_or_default();
        let rest: String =
            fields.0.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        super::note(format_args!("{label}: {}{rest}", message.as_str().unwrap_or_default()));
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }
}
