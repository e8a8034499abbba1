//! Converts the runner's spans to OTLP, in the GenAI conventions.

use abide_runner::{
    Status, SuspendCause, Usage,
    trace::{Operation, Span},
};
use abide_store_api::Timestamp;
use opentelemetry_proto::tonic::trace::v1::{
    self as otlp,
    span::{Link, SpanKind},
    status::StatusCode,
};
use serde::Serialize;

use crate::{attributes::Attributes, texts};

const SAMPLED_FLAG: u32 = 1;

/// Converts `span`. A root run's span gets the `link`.
pub(crate) fn convert(span: &Span, link: Option<&Link>) -> otlp::Span {
    let mut attributes = Attributes::default();
    let (name, error_type) = describe(&span.operation, &mut attributes);
    attributes.text("gen_ai.conversation.id", span.root.as_str());
    attributes.text("gen_ai.agent.id", span.agent.as_str());
    attributes.text("abide.run.id", span.run.as_str());
    if let Some(texts) = &span.texts {
        texts::add(texts, &span.operation, &mut attributes);
    }
    let reason = span.texts.as_ref().and_then(texts::reason);
    let status = error_type.map(|error_type| {
        attributes.text("error.type", error_type.as_str());
        otlp::Status { message: reason.unwrap_or(error_type), code: StatusCode::Error as i32 }
    });
    let kind = match span.operation {
        Operation::Request { .. } => SpanKind::Client,
        _ => SpanKind::Internal,
    };
    otlp::Span {
        trace_id: span.trace_id.to_vec(),
        span_id: span.id.to_vec(),
        parent_span_id: span.parent_id.map(Vec::from).unwrap_or_default(),
        flags: SAMPLED_FLAG,
        name,
        kind: kind as i32,
        start_time_unix_nano: nanos(span.start),
        end_time_unix_nano: nanos(span.end),
        attributes: attributes.0,
        links: link.filter(|_| span.parent_id.is_none()).cloned().into_iter().collect(),
        status,
        ..otlp::Span::default()
    }
}

/// Adds the attributes of `operation`. Returns its span's name, and its `error.type` if it failed.
fn describe(operation: &Operation, attributes: &mut Attributes) -> (String, Option<String>) {
    match operation {
        Operation::Run { name, model, status, purpose, total, .. } => {
            attributes.text("gen_ai.operation.name", "invoke_agent");
            attributes.text("gen_ai.agent.name", name.as_str());
            add_model(model.as_deref().unwrap_or("unknown"), attributes);
            attributes.text("abide.run.status", status.as_str());
            attributes.text("abide.run.purpose", word(purpose));
            // Viewers add up the `gen_ai.usage` of all spans, so only requests have it.
            attributes.count("abide.run.total_tokens", total.usage.total_tokens());
            if let Some(cost) = total.cost() {
                attributes.number("abide.run.cost_usd", cost.dollars());
            }
            let error_type = (*status != Status::Finished).then(|| status.to_string());
            (format!("invoke_agent {name}"), error_type)
        }
        Operation::Request { model, options, kind, usage, finish_reason, failure, .. } => {
            attributes.text("gen_ai.operation.name", "chat");
            let model = add_model(model, attributes);
            attributes.text("abide.request.kind", *kind);
            if let Some(limit) = options.max_output_tokens {
                attributes.count("gen_ai.request.max_tokens", limit.into());
            }
            if let Some(reason) = finish_reason {
                attributes.list_of_one("gen_ai.response.finish_reasons", reason);
            }
            if let Some(usage) = usage {
                add_usage(usage, attributes);
            }
            (format!("chat {model}"), failure.map(str::to_owned))
        }
        Operation::Call { tool, id, outcome, .. } => {
            let tool = tool.as_deref().unwrap_or("unknown");
            attributes.text("gen_ai.operation.name", "execute_tool");
            attributes.text("gen_ai.tool.name", tool);
            attributes.text("gen_ai.tool.type", "function");
            attributes.text("gen_ai.tool.call.id", id.as_str());
            (format!("execute_tool {tool}"), (!outcome.is_ok()).then(|| word(outcome)))
        }
        Operation::Suspend(cause) => {
            let is_intended = matches!(
                cause,
                SuspendCause::Approval | SuspendCause::Client | SuspendCause::Stopped
            );
            attributes.text("abide.suspension.cause", word(cause));
            (format!("suspend {}", word(cause)), (!is_intended).then(|| word(cause)))
        }
        Operation::Resume(cause) => {
            let cause = cause.as_ref().map_or_else(|| "interrupted".to_owned(), word);
            attributes.text("abide.suspension.cause", cause.as_str());
            (format!("resume {cause}"), None)
        }
        _ => ("unknown".to_owned(), None),
    }
}

/// Adds the provider and the model of a name such as `openai/gpt-5`, and returns the model.
fn add_model<'n>(name: &'n str, attributes: &mut Attributes) -> &'n str {
    let (provider, model) = match name.split_once('/') {
        Some(("openai-chat" | "openai-responses", model)) => ("openai", model),
        Some(parts) => parts,
        None => ("unknown", name),
    };
    attributes.text("gen_ai.provider.name", provider);
    attributes.text("gen_ai.request.model", model);
    model
}

fn add_usage(usage: &Usage, attributes: &mut Attributes) {
    // The conventions count cached tokens as input, whereas `Usage` counts them apart.
    attributes.count("gen_ai.usage.input_tokens", usage.prompt_tokens());
    attributes.count("gen_ai.usage.output_tokens", usage.output_tokens);
    for (key, count) in [
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
    ] {
        if count > 0 {
            attributes.count(key, count);
        }
    }
    if let Some(cost) = usage.cost {
        attributes.number("abide.request.cost_usd", cost.dollars());
    }
}

/// Returns the name that the journal gives to a variant of an enum.
fn word(variant: &impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

fn nanos(time: Timestamp) -> u64 {
    u64::try_from(time.0).unwrap_or(0).saturating_mul(1_000_000)
}
