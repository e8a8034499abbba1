//! The fixed limits on leases, payloads, reviews and secrets, tested at and just past each limit.

use std::time::Duration;

use abide_runner::{
    Agent, Error, Secrets, ToolCall, ToolOrigin, ToolSpec,
    review::{Permissions, Rule, classifier},
};
use abide_store_api::{EventRange, Seq, StoreExt};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::support::{Rig, answer, saying};

#[tokio::test(start_paused = true)]
async fn a_lease_lasts_from_10_ms_to_a_day() {
    const DAY_MS: u64 = 24 * 60 * 60 * 1_000;
    for (lease_ms, is_taken) in [(9, false), (10, true), (DAY_MS, true), (DAY_MS + 1, false)] {
        let mut options = Rig::new().options();
        options.lease = Duration::from_millis(lease_ms);
        let result = async { Agent::new(options).send("go").await?.wait().await }.await;
        match result {
            Err(Error::Settings(why)) => assert!(!is_taken && why.contains("a lease must last")),
            result => assert!(is_taken && result.is_ok(), "{lease_ms} ms: {result:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_payload_over_256_kib_is_a_blob() {
    let stored_reply = async |text_bytes| {
        let rig = Rig::with(move |_| Some(Ok(saying("x".repeat(text_bytes)))));
        let options = rig.options();
        answer(&options, "go").await;
        let events = options.store.all_events(rig.root().as_tree(), EventRange::After(Seq::ZERO));
        let events: Vec<_> = events.try_collect().await.unwrap();
        events.into_iter().find(|event| event.kind == "modelReplied").unwrap().payload
    };
    let room = (256 << 10) - (stored_reply(1).await.as_str().len() - 1);
    assert_eq!(stored_reply(room).await.as_str().len(), 256 << 10);
    assert!(stored_reply(room + 1).await.as_str().starts_with(r#"{"$blob":"#));
}

#[test]
fn a_script_of_up_to_256_kib_can_be_allowed() {
    let mut permissions = Permissions::default();
    permissions.terminal_allowlist.push("ls".into());
    let shell = ToolSpec::new("shell", "", json!({})).with_origin(ToolOrigin::Builtin);
    for (size_bytes, rule) in [(256 << 10, Rule::Allow), ((256 << 10) + 1, Rule::Unlisted)] {
        let command = format!("ls {}", "x".repeat(size_bytes - 3));
        let call = ToolCall::new("shell", json!({ "command": command }));
        assert_eq!(permissions.rule(&shell, &call.input), rule);
    }
}

#[test]
fn the_reviewer_sees_arguments_of_64_kib_and_a_request_of_16_kib_whole() {
    let ask = |request_bytes, arguments_bytes: usize| {
        let text = "x".repeat(arguments_bytes - r#"{"a":""}"#.len());
        let input = ToolCall::new("t", json!({ "a": text })).input;
        let (spec, request) = (ToolSpec::new("t", "", json!({})), "x".repeat(request_bytes));
        let asked = classifier::request(&Permissions::default(), &request, &spec, &input);
        asked.map(|asked| format!("{:?}", asked.messages).contains("left out"))
    };
    assert_eq!(ask(16 << 10, 64 << 10), Ok(false));
    assert_eq!(ask((16 << 10) + 1, 64 << 10), Ok(true));
    assert!(ask(1, (64 << 10) + 1).unwrap_err().contains("too large to review"));
}

#[test]
fn a_secret_is_replaced_from_8_bytes_on() {
    let secrets = Secrets::default().with("SHORT", "1234567").with("LONG", "abcd-efg");
    assert_eq!(secrets.redact("1234567 abcd-efg"), "1234567 [redacted:LONG]");
}
