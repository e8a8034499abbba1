//! Keeps the [spans](crate::trace) of staged events, and reports them once they are committed.

use std::sync::Arc;

use abide_store_api::{RunId, Seq, Timestamp};

use super::JournalWriter;
use crate::{
    Secrets, ids,
    journal::Event,
    state::SpanSettings,
    trace::{self, Operation, Span, Texts, Tracer},
};

/// What a writer needs in order to report spans. The default value reports none.
#[derive(Default)]
pub(super) struct Tracing {
    tracer: Option<&'static dyn Tracer>,
    /// Spans have no texts until this is set, because the texts could not be redacted.
    secrets: Option<Arc<Secrets>>,
    review_model: Option<String>,
}

impl Tracing {
    pub(super) fn of_process() -> Self {
        Self { tracer: trace::tracer(), ..Self::default() }
    }

    /// Reports the spans of a batch whose first event has been committed at `first`.
    pub(super) fn report(&self, first: Seq, spans: Vec<(usize, Span)>) {
        let Some(tracer) = self.tracer else { return };
        for (position, mut span) in spans {
            if !matches!(span.operation, Operation::Run { .. } | Operation::Call { .. }) {
                span.id = ids::span(span.trace_id, &(first.0 + position as u64).to_string());
            }
            tracer.record(span);
        }
    }
}

impl JournalWriter {
    /// Sets the settings of the current run that its spans depend on.
    pub(crate) fn trace_with(&mut self, secrets: &Arc<Secrets>, review_model: Option<&str>) {
        if let Some(tracer) = self.tracing.tracer {
            self.tracing.secrets = tracer.wants_texts().then(|| secrets.clone());
            self.tracing.review_model = review_model.map(str::to_owned);
        }
    }

    /// Adds the span that `event` ends to the batch. The event must be the next one to be staged.
    pub(super) fn stage_span(&mut self, id: &RunId, at: Timestamp, event: &Event) {
        let Tracing { tracer: Some(_), secrets, review_model } = &self.tracing else { return };
        let Some(run) = self.tree.run(id) else { return };
        let settings =
            SpanSettings { project: &self.root.project, review_model: review_model.as_deref() };
        if let Some(mut span) = self.tree.span(run, at, event, &settings) {
            span.texts = secrets.clone().map(|secrets| Texts { secrets, ..run.span_texts(event) });
            self.batch.spans.push((self.batch.events.len(), span));
        }
    }
}
