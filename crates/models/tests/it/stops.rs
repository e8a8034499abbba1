//! Tests that only a normal end is reported as a complete reply.

use abide_core::{ModelError, StopReason};
use abide_test_provider::{Action, Api, Reply, Stop};
use serde_json::json;

use crate::support::{attempt, stream};

fn ending(reason: &'static str) -> Reply {
    Reply::new().text("Words.").stop(Stop::Named(reason))
}

#[tokio::test]
async fn each_service_s_stop_reason_is_understood_and_an_unknown_one_is_abnormal() {
    use StopReason::{Abnormal, Complete, ContextFull, Length, Paused, Refusal};
    for (api, reason, expected) in [
        (Api::Chat, "STOP", Complete),
        (Api::Chat, "eos_token", Complete),
        (Api::Chat, "model_length", Length),
        (Api::Chat, "content_filter: PROHIBITED_CONTENT", Refusal),
        (Api::Chat, "sensitive", Refusal),
        (Api::Chat, "function_call_filter: MALFORMED_FUNCTION_CALL", Abnormal),
        (Api::Chat, "tool_calls", Abnormal),
        (Api::Chat, "novel", Abnormal),
        (Api::Anthropic, "stop_sequence", Complete),
        (Api::Anthropic, "pause_turn", Paused),
        (Api::Anthropic, "model_context_window_exceeded", ContextFull),
        (Api::Anthropic, "tool_use", Abnormal),
        (Api::Anthropic, "schema_enforcement_failed", Abnormal),
        (Api::Responses, "reasoning_deadline_exceeded", Abnormal),
    ] {
        let reply = attempt(api, ending(reason)).await.unwrap();
        assert_eq!(reply.stop, expected, "{reason}");
        if matches!(expected, Abnormal | Refusal) {
            assert!(reply.stop_detail.unwrap().starts_with(reason), "{reason}");
        }
    }
}

#[tokio::test]
async fn a_refusal_has_its_category_and_explanation() {
    let reply = attempt(Api::Anthropic, Reply::new().stop(Stop::Refusal)).await.unwrap();
    assert_eq!(reply.stop_detail.as_deref(), Some("cyber: It could do harm."));
}

#[tokio::test]
async fn a_final_stop_does_not_hide_an_earlier_reason() {
    let chunks = ["length", "stop"].map(|it| json!({ "choices": [{ "finish_reason": it }] }));
    assert_eq!(attempt(Api::Chat, stream(&chunks)).await.unwrap().stop, StopReason::Length);
}

#[tokio::test]
async fn the_string_null_is_not_a_reason() {
    let chunks = ["null", "stop"].map(|it| json!({ "choices": [{ "finish_reason": it }] }));
    assert_eq!(attempt(Api::Chat, stream(&chunks)).await.unwrap().stop, StopReason::Complete);
}

#[tokio::test]
async fn a_network_error_behind_the_provider_is_transient() {
    let error = attempt(Api::Chat, ending("network_error")).await.unwrap_err();
    assert!(matches!(error, ModelError::Transient { .. }), "{error:?}");
}

#[tokio::test]
async fn a_call_that_the_provider_could_not_parse_is_an_abnormal_reply() {
    let error = json!({ "error": { "code": "tool_use_failed", "message": "Failed to call." } });
    for action in [Action::raw(400, &[], error.to_string()), stream(&[error])] {
        let reply = attempt(Api::Chat, action).await.unwrap();
        assert_eq!(reply.stop, StopReason::Abnormal);
        assert!(reply.stop_detail.unwrap().ends_with("Failed to call."));
    }
}
