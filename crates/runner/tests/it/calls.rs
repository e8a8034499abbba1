//! The order in which calls run, and calls that fail.

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn reads_and_tasks_run_concurrently_and_other_calls_in_order() {
    let rig = Rig::new();
    let stages: [&[&str]; 4] = [&["a", "b", "child/0"], &["c"], &["d"], &["e", "f"]];
    let calls =
        [("look", "a"), ("look", "b"), ("send", "c"), ("put", "d"), ("look", "e"), ("look", "f")];
    let mut calls = calls.map(|(tool, label)| call(tool, label)).to_vec();
    calls.insert(1, task("child".into()));
    let run = start(&rig.options(), &script("root", [calls])).await;
    for stage in stages {
        rig.unblock_all();
        stage.iter().for_each(|label| rig.block(label));
        wait_until_idle().await;
        let mut busy = rig.seen().busy.clone();
        busy.sort();
        assert_eq!(busy, stage);
    }
    rig.unblock_all();
    assert_eq!(run.wait().await.unwrap().text, "root(a, child(), b, c, d, e, f)");
}

#[tokio::test(start_paused = true)]
async fn a_tools_error_or_panic_becomes_an_error_result() {
    let rig = Rig::new();
    let prompt = once("root", [call("send", "panic"), call("look", "error"), call("send", "a")]);
    let text = answer(&rig.options(), &prompt).await;
    assert_eq!(text, "root(The tool panicked: it broke, it failed, a)");
    assert!(rig.request("root/1").results().iter().map(|it| it.is_error).eq([true, true, false]));
}

#[tokio::test(start_paused = true)]
async fn calls_stay_distinct_though_the_provider_gives_them_one_id() {
    let rig = Rig::new();
    let turn = || vec![call("send", "a"), call("send", "a")];
    answer(&rig.options(), &script("root", [turn(), turn()])).await;
    let ids: std::collections::BTreeSet<_> =
        rig.seen().calls.iter().map(|(_, context)| context.call_id.clone()).collect();
    assert_eq!(ids.len(), 4);
}

fn nested(depth: usize) -> String {
    format!("{{\"a\":{}{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1))
}

#[tokio::test(start_paused = true)]
async fn empty_arguments_and_those_at_the_limit_on_nesting_run_and_read_back() {
    let rig = Rig::with(|asked| {
        let calls = ["", "null", &nested(64)].map(|it| Block::Call(ToolCall::parse("send", it)));
        (asked.turn == 0).then(|| Ok(Reply::new(calls)))
    });
    rig.kill_at("go/1", &rig.options(), "go");
    assert_eq!(answer(&rig.options(), "go").await, "go(no label, no label, no label)");
}

#[tokio::test(start_paused = true)]
async fn truncated_or_invalid_calls_never_run_and_four_such_replies_fail_the_run() {
    for (tool, arguments, stop, told) in [
        ("send", "{\"label\": \"a", StopReason::Complete, "not valid JSON"),
        ("send", "[]", StopReason::Complete, "not a JSON object"),
        ("send", &nested(65), StopReason::Complete, "more than 64 levels"),
        ("send", "", StopReason::Length, "cut them off"),
        ("sned", "{}", StopReason::Complete, "no tool called"),
        ("task", "{}", StopReason::Complete, "missing field"),
        ("task", r#"{"subagent_type":"x","prompt":"p"}"#, StopReason::Complete, "no subagent"),
    ] {
        let reply = Reply::new([Block::Call(ToolCall::parse(tool, arguments))]).with_stop(stop);
        let rig = Rig::with(move |_| Some(Ok(reply.clone())));
        rig.kill_at("go/2", &rig.options(), "go");
        let outcome = run(&rig.options(), "go").await;
        assert_eq!((outcome.status, outcome.own.steps), (Status::Failed, 4), "{told}");
        assert!(rig.request("go/3").results()[0].output.contains(told), "{told}");
        assert!(rig.ran().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_valid_call_resets_the_count_of_invalid_ones() {
    let labels = ["invalid", "invalid", "invalid", "a", "invalid", "invalid", "invalid"];
    // The arguments differ, so that the failures are not also a loop.
    let mut turn = 0..;
    let turns = labels.map(|label| vec![json!(["look", {"label": label, "turn": turn.next()}])]);
    let prompt = script("root", turns);
    assert_eq!(answer(&Rig::new().options(), &prompt).await, "root(wrong label)");
}

#[tokio::test(start_paused = true)]
async fn a_truncated_answer_is_continued_and_reported_in_full() {
    let rig = Rig::with(|asked| {
        let first = saying("Half ").with_stop(StopReason::Length);
        Some(Ok(if asked.prompt == "go" { first } else { saying("and half.") }))
    });
    for _ in 0..2 {
        assert_eq!(answer(&rig.options(), "go").await, "Half and half.");
    }
}

#[tokio::test(start_paused = true)]
async fn secrets_reach_neither_the_model_nor_the_store() {
    const TOKEN: &str = "correct-horse-battery";
    let rig = Rig::with(|asked| {
        (asked.prompt == "child").then(|| Err(ModelError::Rejected(format!("bad {TOKEN}"))))
    });
    let tool = |spec: &mut ToolSpec| spec.description = TOKEN.into();
    let mut options = (rig.options_where("look", tool).instructions(TOKEN))
        .subagent(Subagent::new("helper", TOKEN, TOKEN));
    options.secrets = Secrets::default().with("TOKEN", TOKEN);
    let prompt = once(TOKEN, [call("send", "secret"), task_for("helper", "child".into())]);
    let text = answer(&options, &prompt).await;
    assert_eq!(text.matches("[redacted:TOKEN]").count(), 3, "{text}");
    let nodes = inspect::tree(&*rig.store, &rig.root()).await.unwrap();
    let journal = rig.journal().await;
    assert!(!format!("{journal:?} {nodes:?} {:?}", rig.seen().requests).contains(TOKEN));
}
