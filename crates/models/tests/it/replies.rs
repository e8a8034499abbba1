//! Tests of the reply handling that is common to every API.

use abide_core::{Message, ModelError, StopReason, Usage};
use abide_test_provider::{self as test, Api, Call, Quirk, Reply, Stop, TestProvider};
use serde_json::json;

use crate::support::{Dialogue, attempt, calls, invocations, serve};

#[tokio::test]
async fn text_and_reasoning_are_streamed_as_they_arrive() {
    for api in Api::ALL {
        let server = serve(Reply::new().thinking("Let me see.").text("Hello there."));
        let dialogue = Dialogue::on(&server, api);
        let reply = dialogue.ask().await.unwrap();
        assert_eq!((reply.text().as_str(), reply.stop), ("Hello there.", StopReason::Complete));
        assert_eq!(
            *dialogue.streamed.lock().unwrap(),
            ("Hello there.".into(), "Let me see.".into())
        );
    }
}

#[tokio::test]
async fn no_token_is_counted_twice() {
    let sent = test::Usage {
        input_tokens: 7,
        output_tokens: 50,
        cache_read_tokens: 900,
        cache_write_tokens: 80,
        reasoning_tokens: 30,
    };
    let mut expected = Usage::new(7, 50);
    expected.cache_read_tokens = 900;
    expected.cache_write_tokens = 80;
    expected.reasoning_tokens = 30;
    for api in Api::ALL {
        let reply = attempt(api, Reply::new().text("Hi").usage(sent)).await.unwrap();
        assert_eq!(reply.usage, expected, "{api:?}");
    }
}

#[tokio::test]
async fn a_reply_reports_its_stop_reason() {
    for api in Api::ALL {
        for (sent, stop) in
            [(Stop::Length, StopReason::Length), (Stop::Refusal, StopReason::Refusal)]
        {
            assert_eq!(attempt(api, Reply::new().text("I").stop(sent)).await.unwrap().stop, stop);
        }
    }
}

#[tokio::test]
async fn options_are_sent_only_when_set() {
    let places = [
        (Api::Anthropic, "/max_tokens", "/output_config/effort"),
        (Api::Chat, "/max_tokens", "/reasoning_effort"),
        (Api::Responses, "/max_output_tokens", "/reasoning/effort"),
    ];
    for (api, limit, effort) in places {
        let server = serve(Reply::new().text("Hi"));
        let mut dialogue = Dialogue::on(&server, api);
        dialogue.ask().await.unwrap();
        assert_eq!(server.wait_for(1).json().pointer(effort), None);

        dialogue.request.options.max_output_tokens = Some(99);
        dialogue.request.options.effort = Some("high".into());
        dialogue.ask().await.unwrap();
        let body = server.wait_for(2).json();
        assert_eq!(body.pointer(limit), Some(&json!(99)));
        assert_eq!(body.pointer(effort), Some(&json!("high")));
    }
}

fn reasoning_provider() -> TestProvider {
    TestProvider::start(|request| {
        let reply = Reply::new().thinking(format!("Step {}.", request.turns));
        reply
            .thinking("")
            .redacted_thinking()
            .text("Reading.")
            .call("read", json!({ "b": 1, "a": 2 }))
    })
}

#[tokio::test]
async fn reasoning_goes_back_unchanged_and_a_new_client_sends_the_same_bytes() {
    for api in Api::ALL {
        let server = reasoning_provider();
        let mut dialogue = Dialogue::on(&server, api);
        for _ in 0..3 {
            dialogue.step().await;
        }
        dialogue.push(Message::User("And now?".into()));
        dialogue.ask().await.unwrap();
        let resumed = Dialogue { request: dialogue.request, ..Dialogue::on(&server, api) };
        resumed.ask().await.unwrap();

        let (before, after) = (server.wait_for(4), server.wait_for(5));
        assert_eq!(before.body, after.body);
        // Chat Completions has one field for all of a turn's readable reasoning.
        let per_turn = if api == Api::Chat { 2 } else { 3 };
        assert_eq!(after.reasoning.len(), 3 * per_turn, "{api:?}");
        assert_eq!(after.reasoning[2 * per_turn], "Step 2.");
        server.assert_no_refusals();
    }
}

#[tokio::test]
async fn reasoning_kept_under_another_system_prompt_is_rejected() {
    for api in Api::ALL {
        let server = reasoning_provider();
        let mut dialogue = Dialogue::on(&server, api);
        dialogue.step().await;
        dialogue.request.system = "Be long.".into();
        let error = dialogue.ask().await.unwrap_err();
        assert!(matches!(error, ModelError::InvalidReasoning(_)), "{error:?}");
    }
}

#[tokio::test]
async fn a_reply_cut_off_while_thinking_can_be_followed_up() {
    for api in Api::ALL {
        let server = serve(Reply::new().thinking("So").stop(Stop::Length));
        let mut dialogue = Dialogue::on(&server, api);
        dialogue.step().await;
        dialogue.push(Message::User("Go on.".into()));
        dialogue.ask().await.unwrap();
        assert_eq!(server.wait_for(2).turns, 1);
    }
}

#[tokio::test]
async fn streamed_calls_stay_apart_whatever_the_server_leaves_out() {
    use Quirk::{NoCallIds, NoIndex, RepeatCallNames, ZeroIndex};
    let quirk_sets: &[&[Quirk]] = &[
        &[],
        &[NoIndex],
        &[ZeroIndex],
        &[NoCallIds],
        &[NoIndex, NoCallIds],
        &[ZeroIndex, NoCallIds],
        &[RepeatCallNames],
        &[RepeatCallNames, ZeroIndex],
        &[RepeatCallNames, NoIndex, NoCallIds],
    ];
    let nested = json!({ "a": { "b": {} }, "text": "}{" });
    for api in Api::ALL {
        for quirks in quirk_sets {
            let sent = Reply::new()
                .raw_call(Call::new("ls", ""))
                .raw_call(Call::new("read", ""))
                .call("read", nested.clone())
                .call("read", nested.clone());
            let server = serve(quirks.iter().copied().fold(sent, Reply::quirk));
            let mut dialogue = Dialogue::on(&server, api);
            assert_eq!(
                invocations(&dialogue.step().await),
                json!([["ls", {}], ["read", {}], ["read", nested], ["read", nested]]),
                "{api:?} {quirks:?}"
            );
            dialogue.ask().await.unwrap();
            assert_eq!(server.wait_for(2).results.len(), 4);
        }
    }
}

#[tokio::test]
async fn a_reused_call_id_is_sent_once_and_then_replaced_by_the_runners() {
    for api in Api::ALL {
        let call = |n| Call::new("read", json!({ "n": n }).to_string()).with_id("same");
        let server =
            serve(Reply::new().raw_call(call(1)).raw_call(call(2)).quirk(Quirk::ZeroIndex));
        let mut dialogue = Dialogue::on(&server, api);
        for _ in 0..3 {
            dialogue.step().await;
        }
        let request = server.wait_for(3);
        let ids: Vec<_> = request.results.iter().map(|result| result.id.as_str()).collect();
        assert_eq!(ids, ["same", "call_1f1", "call_3f0", "call_3f1"], "{api:?}");
    }
}

#[tokio::test]
async fn broken_arguments_are_marked_and_leave_the_history_valid() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    for api in Api::ALL {
        for arguments in [r#"{"path": "a.m"#, "[1]", "{}{}", &deep] {
            let server = serve(Reply::new().raw_call(Call::new("no such tool!", arguments)));
            let mut dialogue = Dialogue::on(&server, api);
            let reply = dialogue.step().await;
            assert!(matches!(calls(&reply)[..], [call] if call.malformed.is_some()), "{reply:?}");
            dialogue.ask().await.unwrap();
            let result = &server.wait_for(2).results[0];
            assert_eq!((result.is_error, result.output.as_str()), (true, "ran no such tool!"));
        }
    }
}

#[tokio::test]
async fn characters_survive_being_split_between_chunks_or_events() {
    let text = "é😀😀\0\u{2028} \\ud83d 漢字😀";
    for api in Api::ALL {
        for quirk in [Quirk::ByteByByte, Quirk::SplitSurrogates] {
            let sent = Reply::new().thinking(text).text(text).call("read", json!({ "path": text }));
            let server = serve(sent.quirk(quirk));
            let mut dialogue = Dialogue::on(&server, api);
            let reply = dialogue.step().await;
            assert_eq!(reply.text(), text, "{api:?} {quirk:?}");
            assert_eq!(calls(&reply)[0].input["path"], text);
            assert_eq!(*dialogue.streamed.lock().unwrap(), (text.into(), text.into()));
            dialogue.ask().await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_unpaired_surrogate_in_arguments_is_replaced() {
    for api in Api::ALL {
        let call = Call::new("read", r#"{"a":"x\ud83d","b":"\ude00\ud83d\ude00"}"#);
        let reply = attempt(api, Reply::new().raw_call(call)).await.unwrap();
        assert_eq!(invocations(&reply), json!([["read", { "a": "x\u{fffd}", "b": "\u{fffd}😀" }]]));
    }
}

#[tokio::test]
async fn a_plain_connection_is_never_used_twice() {
    let server = serve(Reply::new().text("Hi"));
    let dialogue = Dialogue::on(&server, Api::Chat);
    for _ in 0..5 {
        dialogue.ask().await.unwrap();
    }
    assert_eq!(server.connections(), 5);
}
