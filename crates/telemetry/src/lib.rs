//! Exports the work of abide agents as OpenTelemetry traces.
//!
//! The standard `OTEL_*` variables configure the export, and nothing happens unless they are set.
//! A host starts the export itself. Any other program calls [`attach`]:
//!
//! ```no_run
//! # async fn run(mut options: abide_runner::AgentOptions) -> abide_runner::Result<()> {
//! let _traces = abide_telemetry::attach(&mut options);
//! abide_runner::Agent::new(options).send("Review the change.").await?.wait().await?;
//! # Ok(()) }
//! ```
//!
//! The runner [derives](abide_runner::trace) the spans. This crate gives them the attributes of the
//! GenAI conventions, and sends them over OTLP from a thread of its own.

mod attributes;
mod queue;
mod sender;
mod settings;
mod spans;
mod texts;

use std::{
    env, mem,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use abide_runner::{
    AgentOptions, Secrets,
    trace::{self, Span, Tracer},
};

use crate::{queue::Queue, sender::Sender, settings::Settings};

/// The longest time that [`flush`] waits for the collector.
pub const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// The last words of headers that say where spans go. Their values are often the project's name,
/// and redacting that would corrupt what the agent reads.
const DESTINATIONS: [&str; 8] =
    ["dataset", "org", "organization", "orgid", "project", "stream", "tenant", "workspace"];

/// The queue of this process, or `None` if it exports nothing.
static QUEUE: OnceLock<Option<Arc<Queue>>> = OnceLock::new();

/// Starts the export that the environment asks for, and hides the collector's headers from the
/// agent. Keep the result until the program has finished its runs.
pub fn attach(options: &mut AgentOptions) -> FlushOnDrop {
    let variable = |name: &str| env::var(name).ok();
    start(&variable);
    options.secrets = hide_headers(mem::take(&mut options.secrets), &variable);
    FlushOnDrop::default()
}

/// Starts to export the spans of this process, if the variables that `variable` returns ask for it.
///
/// Only the first call has an effect. Invalid settings are logged as a warning and turn the export
/// off, because the variables are often meant for another program on the machine.
pub fn start(variable: &dyn Fn(&str) -> Option<String>) {
    QUEUE.get_or_init(|| {
        let started = Settings::read(variable).and_then(|it| it.map(spawn).transpose());
        started.unwrap_or_else(|problem| {
            tracing::warn!("no traces are exported: {problem}");
            None
        })
    });
}

/// Adds the headers for the collector to `secrets`, whether or not the export is on.
#[must_use]
pub fn hide_headers(mut secrets: Secrets, variable: &dyn Fn(&str) -> Option<String>) -> Secrets {
    for signal in ["", "TRACES_", "METRICS_", "LOGS_"] {
        let name = format!("OTEL_EXPORTER_OTLP_{signal}HEADERS");
        let Some(list) = variable(&name) else { continue };
        for (header, value) in settings::pairs(&list).flatten() {
            let header = header.to_ascii_lowercase();
            let mut words = header.rsplit(['-', '_']).skip_while(|it| ["id", "name"].contains(it));
            if words.next().is_some_and(|it| DESTINATIONS.contains(&it)) {
                secrets = secrets.with_inferred(&header, &value);
                continue;
            }
            // The credential of `Bearer TOKEN` can also appear without its scheme.
            let credential = value.split_once(' ').map_or(value.as_str(), |(_, rest)| rest);
            secrets = secrets.with_value(&name, &value).with_value(&name, credential);
        }
        secrets = secrets.with(name, list);
    }
    secrets
}

/// Blocks until the spans that have ended are sent, for at most [`FLUSH_LIMIT`].
///
/// A later call does not wait again for the same spans.
pub fn flush() {
    if let Some(Some(queue)) = QUEUE.get() {
        queue.flush(FLUSH_LIMIT);
    }
}

/// Calls [`flush`] when it is dropped.
#[derive(Debug, Default)]
#[must_use = "the last spans are sent when this is dropped"]
#[non_exhaustive]
pub struct FlushOnDrop {}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        flush();
    }
}

struct Exporter {
    settings: Arc<Settings>,
    queue: Arc<Queue>,
}

impl Tracer for Exporter {
    fn wants_texts(&self) -> bool {
        self.settings.captures_content
    }

    fn record(&self, span: Span) {
        if self.settings.samples(span.trace_id) {
            self.queue.push(spans::convert(&span, self.settings.link.as_ref()));
        }
    }
}

fn spawn(settings: Settings) -> Result<Arc<Queue>, String> {
    let (settings, queue) = (Arc::new(settings), Arc::new(Queue::default()));
    let sender = Sender::new(settings.clone(), queue.clone())?;
    let thread = thread::Builder::new().name("abide-traces".to_owned());
    thread
        .spawn(move || sender.run())
        .map_err(|error| format!("cannot start a thread: {error}"))?;
    match trace::set_tracer(Arc::new(Exporter { settings, queue: queue.clone() })) {
        true => Ok(queue),
        false => Err("the program has set a tracer of its own".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_redacted_but_the_name_of_a_destination_is_not() {
        let text = "shop-front kestrel-7-walnut";
        for header in ["X-Scope-OrgID", "x-tenant-id", "x-organization", "x-project-name"] {
            let list = format!("{header}=shop-front,x-team=kestrel-7-walnut");
            let variable =
                |name: &str| (name == "OTEL_EXPORTER_OTLP_HEADERS").then(|| list.clone());
            let secrets = hide_headers(Secrets::default(), &variable);
            assert_eq!(secrets.redact(text), "shop-front [redacted:OTEL_EXPORTER_OTLP_HEADERS]");
        }
    }
}
