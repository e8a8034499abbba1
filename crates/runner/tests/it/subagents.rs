//! Trees of agents, and the limits that apply to a whole tree.

use crate::support::*;

/// Returns a rig in which each agent starts `fan_out` subagents, down to `depth`.
fn fan_out_rig(fan_out: usize, depth: usize) -> Rig {
    Rig::with(move |asked| {
        let level: usize = asked.prompt.parse().unwrap();
        Some(Ok(match asked.results() {
            [] if level < depth => calling(vec![task((level + 1).to_string()); fan_out]),
            [] => saying("bottom"),
            [first, ..] => saying(&first.output),
        }))
    })
}

#[tokio::test(start_paused = true)]
async fn each_subagent_keeps_its_own_prompt_model_and_tools_across_a_restart() {
    let rig = Rig::new();
    let options = (rig.options().instructions("Lead."))
        .subagent(Subagent::new("reader", "Reads.", "Read.").model("small").readonly())
        .subagent(Subagent::new("writer", "Writes.", "Write."));
    let below = [task_for("writer", once("writer", [call("look", "a")])), task("copy".into())];
    let prompt = once("root", [task_for("reader", once("reader", below))]);
    rig.kill_at("reader/0", &options, &prompt);
    assert_eq!(answer(&rig.options(), &prompt).await, "root(reader(writer(a), copy()))");
    for (label, system, model, can_write) in [
        ("root/1", "Lead.", "main", true),
        ("reader/1", "Read.", "small", false),
        ("copy/0", "Read.", "small", false),
        ("writer/1", "Write.", "small", false),
    ] {
        let asked = rig.request(label);
        let got = (&*asked.request.system, &*asked.model, asked.tools().contains(&"send"));
        assert_eq!(got, (system, model, can_write), "{label}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_a_subagent_was_not_given_does_not_run() {
    let rig = Rig::new();
    let options = rig.options().subagent(Subagent::new("reader", "", "").readonly());
    let prompt = once("root", [task_for("reader", once("child", [call("send", "a")]))]);
    assert!(answer(&options, &prompt).await.contains("There is no tool called \"send\""));
    assert!(rig.ran().is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_hundred_levels_resume_from_the_bottom_with_one_request_at_a_time() {
    let rig = fan_out_rig(1, 200);
    let mut options = rig.options();
    (options.limits.max_depth, options.limits.max_concurrency) = (200, 1);
    rig.kill_at("200/0", &options, "0");
    let outcome = run(&options, "0").await;
    assert_eq!((&*outcome.text, outcome.tree.subagents), ("bottom", 200));
    assert_eq!((outcome.tree.steps, rig.asked().len()), (401, 402));
}

#[tokio::test(start_paused = true)]
async fn a_task_past_the_default_depth_gets_an_error_result() {
    assert_eq!(answer(&fan_out_rig(1, 16).options(), "0").await, "bottom");
    let rig = fan_out_rig(1, 17);
    rig.kill_at("16/0", &rig.options(), "0");
    assert!(answer(&rig.options(), "0").await.contains("the limit on depth is 16"));
    assert_eq!(rig.statuses().await.len(), 17);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_run_starts_1_000_subagents_and_has_32_requests_in_flight() {
    let rig = fan_out_rig(1_001, 1);
    assert_eq!(run(&rig.options(), "0").await.tree.subagents, 1_000);
    assert_eq!(rig.seen().most_busy, 32);
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_subagents_counts_the_whole_tree_across_restarts() {
    let rig = fan_out_rig(3, usize::MAX);
    let mut options = rig.options();
    options.limits.max_subagents = 20;
    rig.kill_at("2/0", &options, "0");
    rig.kill_at("1/1", &options, "0");
    assert_eq!(run(&options, "0").await.tree.subagents, 20);
    assert_eq!(rig.statuses().await, [Status::Finished; 21]);
}

#[tokio::test(start_paused = true)]
async fn the_limit_on_steps_applies_across_restarts_and_a_higher_one_continues_the_run() {
    let rig = fan_out_rig(3, 2);
    let mut options = rig.options();
    for (limit, cause) in
        [0, 7, 7, 16].map(|it| (it, Some(SuspendCause::Limit))).into_iter().chain([(17, None)])
    {
        options.limits.max_steps = Some(limit);
        let outcome = run(&options, "0").await;
        assert_eq!((outcome.cause, outcome.tree.steps), (cause, limit));
        assert_eq!(rig.asked().len() as u64, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_is_sent_once_the_trees_tokens_are_spent() {
    let rig = fan_out_rig(3, 2);
    let mut options = rig.options();
    options.limits.max_concurrency = 1;
    for (limit, steps) in [(50, 5), (50, 5), (51, 6)] {
        options.limits.max_tokens = Some(limit);
        assert_eq!(run(&options, "0").await.cause, Some(SuspendCause::Limit));
        assert_eq!(rig.asked().len(), steps);
    }
    options.limits.max_tokens = None;
    assert_eq!(run(&options, "0").await.tree.usage.total_tokens(), 170);
}

#[tokio::test(start_paused = true)]
async fn requests_in_flight_reach_the_limit_on_concurrency_and_never_pass_it() {
    for limit in [1, 4, 32] {
        let rig = fan_out_rig(6, 2);
        let mut options = rig.options();
        options.limits.max_concurrency = limit;
        rig.kill_at("2/0", &options, "0");
        assert_eq!(answer(&options, "0").await, "bottom");
        assert_eq!(rig.seen().most_busy, limit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_fails_gives_its_parent_an_error_result_and_spares_its_sibling() {
    let rig = Rig::with(|it| (it.prompt == "bad").then(|| Err(ModelError::Rejected("no".into()))));
    let prompt = once("root", [task("bad".into()), task("good".into())]);
    assert_eq!(answer(&rig.options(), &prompt).await, "root(The subagent failed: no, good())");
    assert!(rig.request("root/1").results().iter().map(|it| it.is_error).eq([true, false]));
    assert_eq!(rig.statuses().await, [Status::Finished, Status::Failed, Status::Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_ends_the_whole_tree_and_no_request_follows() {
    for owner_lives in [true, false] {
        let rig = fan_out_rig(3, usize::MAX);
        rig.kill_at("3/0", &rig.options(), "0");
        rig.block("3/0");
        if owner_lives {
            start(&rig.options(), "0").await;
            wait_until_idle().await;
        }
        let asked = rig.asked().len();
        assert_eq!(control::cancel(&rig.store, &rig.root(), "me").await.unwrap(), 1);
        assert!(rig.seen().busy.is_empty());
        rig.unblock_all();
        let outcome = run(&rig.options(), "0").await;
        assert_eq!(outcome.reason.as_deref(), Some("cancelled by me"));
        assert_eq!(rig.statuses().await, [Status::Cancelled; 40]);
        assert_eq!(rig.asked().len(), asked);
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_subagent_lets_its_parent_continue() {
    let rig = Rig::new();
    rig.block("child/0");
    let run = start(&rig.options(), &once("root", [task("child".into())])).await;
    wait_until_idle().await;
    let child = inspect::tree(&*rig.store, &rig.root()).await.unwrap().remove(1).agent.agent_id;
    control::cancel(&rig.store, &child, "me").await.unwrap();
    assert!(run.wait().await.unwrap().text.starts_with("root(The subagent was cancelled by me."));
}
