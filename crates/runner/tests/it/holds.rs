//! Rules, the reviewer, and calls that wait for a person.

use crate::support::*;

fn verdict(verdict: &str) -> Result<Reply, ModelError> {
    Ok(saying(json!({"verdict": verdict, "reason": "because"}).to_string()))
}

/// Returns a rig whose reviewer sends this reply, and options that turn on auto-review.
fn reviewed(reply: Result<Reply, ModelError>) -> (Rig, AgentOptions) {
    let rig = Rig::with(move |asked| (asked.name() == "review").then(|| reply.clone()));
    let mut options = rig.options();
    options.auto_review = true;
    (rig, options)
}

fn in_grandchild(call: Value) -> String {
    once("root", [task(once("child", [task(once("grandchild", [call]))]))])
}

/// Runs `prompt` until it needs approval, and returns the only pending approval.
async fn park(rig: &Rig, options: &AgentOptions, prompt: &str) -> approvals::Approval {
    assert_eq!(run(options, prompt).await.status, Status::Waiting);
    let [approval] = rig.pending().await.try_into().unwrap();
    approval
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_holds_at_every_depth_with_review_off_and_beats_an_allowlist() {
    let rig = Rig::new();
    let mut options = rig.options();
    options.permissions.mcp_denylist = vec!["custom-user-tools:send".into()];
    options.permissions.mcp_allowlist = options.permissions.mcp_denylist.clone();
    assert!(answer(&options, &in_grandchild(call("send", "a"))).await.contains("mcpDenylist"));
    assert!(rig.ran().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_allowlist_skips_a_calls_review_but_not_its_approval() {
    let (rig, mut options) = reviewed(verdict("hold"));
    options.permissions.mcp_allowlist = vec!["custom-user-tools:*".into()];
    let held = park(&rig, &options, &once("root", [call("send", "a"), call("deploy", "b")])).await;
    assert_eq!((held.cause, rig.ran()), (HoldCause::NeedsApproval, vec!["a".to_owned()]));
    assert_eq!(rig.asked(), ["root/0"]);
}

#[tokio::test(start_paused = true)]
async fn a_verdict_is_asked_for_once_and_counts_toward_the_trees_usage() {
    let (rig, mut options) = reviewed(verdict("allow"));
    options.review_model = Some("judge".into());
    let prompt = in_grandchild(call("put", "a"));
    rig.kill_at("a", &options, &prompt);
    let outcome = run(&options, &prompt).await;
    assert_eq!((outcome.tree.steps, outcome.tree.usage.total_tokens()), (7, 70));
    assert_eq!(rig.asked().iter().filter(|label| *label == "review/0").count(), 1);
    assert_eq!(rig.request("review/0").model, "judge");
}

#[tokio::test(start_paused = true)]
async fn every_answer_but_allow_holds_the_call_with_a_cause_of_its_own() {
    for (reply, cause, reason) in [
        (Err(ModelError::transient("503")), HoldCause::ReviewUnavailable, "503"),
        (Ok(saying("bananas")), HoldCause::ReviewUnreadable, "bananas"),
        (verdict("hold"), HoldCause::ReviewRefused, "because"),
    ] {
        let ((rig, options), prompt) = (reviewed(reply), in_grandchild(call("send", "a")));
        let held = park(&rig, &options, &prompt).await;
        assert!(held.cause == cause && held.reason.contains(reason), "{held:?}");
        let asked = rig.asked();
        assert_eq!(park(&rig, &options, &prompt).await, held);
        assert!(rig.asked() == asked && rig.ran().is_empty());
        rig.decide(&held.id, true).await.unwrap();
        assert_eq!(answer(&options, &prompt).await, "root(child(grandchild(a)))");
    }
}

#[tokio::test(start_paused = true)]
async fn identical_holds_are_answered_separately_and_each_only_once() {
    let rig = Rig::new();
    let prompt = once("root", ["a", "b"].map(|it| task(once("twin", [call("deploy", it)]))));
    assert_eq!(run(&rig.options(), &prompt).await.cause, Some(SuspendCause::Approval));
    let mut held = rig.pending().await;
    held.sort_by_key(|approval| approval.input["label"].to_string());
    let first = rig.decide(&held[0].id[..12], true).await.unwrap();
    assert_eq!(rig.decide(&held[0].id, true).await.unwrap(), first);
    assert_eq!(first.answer.unwrap().by, "tester");
    assert!(matches!(rig.decide(&held[0].id, false).await, Err(Error::Refused(_))));
    rig.decide(&held[1].id, false).await.unwrap();
    let text = answer(&rig.options(), &prompt).await;
    assert_eq!(text, "root(twin(a), twin(The user denied this call: not today))");
    assert_eq!(rig.ran(), ["a"]);
    assert!(matches!(rig.decide("nothing.1", true).await, Err(Error::NotFound(_))));
}

#[tokio::test(start_paused = true)]
async fn a_hold_parks_one_agent_and_a_live_owner_acts_on_its_answer() {
    let rig = Rig::new();
    let tasks = [("held", "deploy", "a"), ("free", "send", "b")];
    let tasks = tasks.map(|(name, tool, label)| task(once(name, [call(tool, label)])));
    rig.block("b");
    let run = start(&rig.options(), &once("root", tasks)).await;
    wait_until_idle().await;
    assert_eq!(rig.statuses().await, [Status::Running, Status::Waiting, Status::Running]);
    rig.decide(&rig.pending().await[0].id, true).await.unwrap();
    wait_until_idle().await;
    assert_eq!(rig.statuses().await, [Status::Running, Status::Finished, Status::Running]);
    rig.unblock_all();
    assert_eq!(run.wait().await.unwrap().text, "root(held(a), free(b))");
}

#[tokio::test(start_paused = true)]
async fn a_subagent_is_no_longer_listed_as_waiting_once_its_approved_call_runs() {
    let (rig, prompt) = (Rig::new(), in_grandchild(call("deploy", "a")));
    rig.decide(&park(&rig, &rig.options(), &prompt).await.id, true).await.unwrap();
    rig.kill_at("a", &rig.options(), &prompt);
    assert_eq!(rig.statuses().await, [Status::Interrupted; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_changed_tool_voids_an_approval() {
    let (rig, prompt) = (Rig::new(), once("root", [call("deploy", "a")]));
    let first = park(&rig, &rig.options(), &prompt).await;
    rig.decide(&first.id, true).await.unwrap();
    let changed = rig.options_where("deploy", |it| it.input_schema["required"] = json!(["force"]));
    let second = park(&rig, &changed, &prompt).await;
    assert!(second.cause == HoldCause::ToolChanged && second.id != first.id);
    assert!(rig.ran().is_empty());
    rig.decide(&second.id, true).await.unwrap();
    assert_eq!(answer(&changed, &prompt).await, "root(a)");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_runs_hold_takes_no_answer() {
    let rig = Rig::new();
    let held = park(&rig, &rig.options(), &in_grandchild(call("deploy", "a"))).await;
    control::cancel(&rig.store, &rig.root(), "me").await.unwrap();
    assert!(rig.pending().await.is_empty());
    assert!(matches!(rig.decide(&held.id, true).await, Err(Error::Refused(_))));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_write_can_be_held_for_approval_each_time_it_is_interrupted() {
    let (rig, prompt) = (Rig::new(), once("root", [call("send", "a")]));
    let mut options = rig.options();
    options.on_interrupted = OnInterrupted::Ask;
    for approved in [true, false] {
        rig.kill_at("a", &options, &prompt);
        let held = park(&rig, &options, &prompt).await;
        assert_eq!(held.cause, HoldCause::Interrupted);
        rig.decide(&held.id, approved).await.unwrap();
    }
    assert!(answer(&options, &prompt).await.contains("may or may not have taken effect"));
    assert_eq!(rig.ran(), ["a", "a"]);
}
