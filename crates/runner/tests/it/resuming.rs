//! What a run does after its process was killed or stopped.

use std::time::Duration;

use abide_store_api::{Change, Json, NewEvent, TreeCommit};
use tokio::time::{Instant, sleep};

use crate::support::*;

const UNKNOWN: &str = "may or may not have taken effect";

fn three_writes() -> String {
    once("root", ["a", "b", "c"].map(|label| call("send", label)))
}

#[tokio::test(start_paused = true)]
async fn of_a_done_a_running_and_an_unstarted_write_only_the_last_runs_on_resume() {
    let rig = Rig::new();
    rig.kill_at("b", &rig.options(), &three_writes());
    let text = answer(&rig.options(), &three_writes()).await;
    assert!(text.starts_with("root(a, ") && text.contains(UNKNOWN) && text.ends_with(", c)"));
    assert_eq!(rig.ran(), ["a", "b", "c"]);
    assert_eq!(rig.asked(), ["root/0", "root/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_to_a_cancelled_run_has_one_result_for_each_call_ahead_of_its_text() {
    let rig = Rig::new();
    rig.kill_at("b", &rig.options(), &three_writes());
    control::cancel(&rig.store, &rig.root(), "me").await.unwrap();
    Agent::keyed("key", rig.options()).send("next").await.unwrap().wait().await.unwrap();
    let messages = rig.request("next/0").request.messages;
    let [_, _, Message::Results(results), Message::User(_)] = &messages[..] else {
        panic!("{messages:?}")
    };
    for (result, told) in results.iter().zip(["a", UNKNOWN, "had no effect"]) {
        assert!(result.output.contains(told), "{result:?}");
    }
    assert_eq!(rig.ran(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_grandchild_resumes_from_its_last_step_and_finished_agents_are_not_read() {
    let rig = Rig::new();
    let large = json!(["look", {"label": "x", "times": 60_000}]);
    let done = task(script("done", [vec![large], vec![call("look", "a")]]));
    let grandchild = script("deep", [(); 6].map(|()| vec![call("look", "b")]));
    let prompt = once("root", [done, task(once("child", [task(grandchild)]))]);
    rig.kill_at("deep/5", &rig.options(), &prompt);
    rig.seen().requests.clear();
    let agent = Agent::resume(&rig.root(), rig.options()).await.unwrap();
    let outcome = agent.carry_on().await.unwrap().wait().await.unwrap();
    assert_eq!(outcome.text, "root(done(a), child(deep(b)))");
    assert_eq!(rig.asked(), ["deep/5", "deep/6", "child/1", "root/1"]);
    assert!(rig.wire.state().read_bytes < 60_000);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_call_uses_the_stricter_of_its_recorded_and_current_effects() {
    let effects = [Effect::Read, Effect::Idempotent, Effect::Write];
    for (then, now) in effects.into_iter().flat_map(|then| effects.map(|now| (then, now))) {
        let (rig, prompt) = (Rig::new(), once("root", [call("put", "a")]));
        rig.kill_at("a", &rig.options_where("put", |it| it.effect = then), &prompt);
        let text = answer(&rig.options_where("put", |it| it.effect = now), &prompt).await;
        match (&rig.seen().calls[..], then.max(now)) {
            ([_], Effect::Write) => assert!(text.contains(UNKNOWN)),
            ([(_, first), (_, again)], Effect::Read | Effect::Idempotent) => {
                assert_eq!((&first.call_id, &*text), (&again.call_id, "root(a)"));
            }
            (calls, _) => panic!("{then:?} and then {now:?} ran {} times", calls.len()),
        }
    }
}

fn thinking() -> Rig {
    Rig::with(|asked| {
        let mut reply = asked.scripted();
        reply.blocks.insert(0, Block::Reasoning { text: "Hm.".into(), native: Some(json!("sig")) });
        Some(Ok(reply))
    })
}

fn has_reasoning(asked: &Asked) -> bool {
    format!("{:?}", asked.request.messages).contains("sig")
}

#[tokio::test(start_paused = true)]
async fn a_resumed_request_is_the_same_and_only_the_next_run_sees_new_settings() {
    let (rig, prompt) = (thinking(), once("root", [call("look", "a")]));
    rig.kill_at("root/1", &rig.options().instructions("Old."), &prompt);
    let before = rig.request("root/1");
    let mut options = (rig.options_where("look", |it| it.description = "New.".into()))
        .instructions("New.")
        .tools(rig.tools([spec("extra")]));
    (options.model, options.model_options.effort) = ("other".into(), Some("high".into()));
    Agent::keyed("key", options).send("next").await.unwrap().wait().await.unwrap();

    let (after, next) = (rig.request("root/1"), rig.request("next/0"));
    assert_eq!((after.repeats, &after.model, &after.request), (1, &before.model, &before.request));
    assert!(has_reasoning(&after) && !has_reasoning(&next));
    assert_eq!((&*next.model, &*next.request.system), ("other", "New."));
}

#[tokio::test(start_paused = true)]
async fn switching_the_model_changes_the_whole_tree_permanently_and_drops_its_reasoning() {
    let (rig, prompt) = (thinking(), once("root", [task(once("child", [call("look", "a")]))]));
    rig.kill_at("child/1", &rig.options(), &prompt);
    let mut options = rig.options();
    (options.model, options.limits.max_steps) = ("other".into(), Some(3));
    Agent::keyed("key", options).switch_model().await.unwrap().wait().await.unwrap();
    assert_eq!(answer(&rig.options(), &prompt).await, "root(child(a))");
    for asked in ["child/1", "root/1"].map(|label| rig.request(label)) {
        assert!(asked.model == "other" && !has_reasoning(&asked), "{asked:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn resuming_without_a_tool_is_an_error_that_changes_nothing() {
    let rig = Rig::new();
    rig.kill_at("b", &rig.options(), &three_writes());
    let options = rig.options_where("send", |it| it.name = "post".into());
    let result = start(&options, &three_writes()).await.wait().await;
    assert!(matches!(result, Err(Error::Settings(why)) if why.contains("\"send\"")));
    assert!(rig.wire.state().commits.is_empty());
    answer(&rig.options(), &three_writes()).await;
}

#[tokio::test(start_paused = true)]
async fn five_deaths_with_no_progress_suspend_the_run_once_and_four_do_not() {
    for (deaths, cause) in [(4, None), (5, Some(SuspendCause::CrashLoop))] {
        let rig = Rig::new();
        (0..deaths).for_each(|_| rig.kill_at("go/0", &rig.options(), "go"));
        assert_eq!(run(&rig.options(), "go").await.cause, cause);
        assert_eq!(answer(&rig.options(), "go").await, "go()");
    }
}

#[tokio::test(start_paused = true)]
async fn deaths_with_progress_between_them_are_no_crash_loop() {
    let (rig, prompt) = (Rig::new(), script("root", [(); 8].map(|()| vec![call("look", "a")])));
    (0..8).for_each(|turn| rig.kill_at(&format!("root/{turn}"), &rig.options(), &prompt));
    answer(&rig.options(), &prompt).await;
}

/// Starts [`three_writes`], and suspends the run while the second write is blocked.
async fn suspend_at_b(rig: &Rig) -> Run {
    rig.block("b");
    let run = start(&rig.options(), &three_writes()).await;
    wait_until_idle().await;
    run.suspend();
    run
}

#[tokio::test(start_paused = true)]
async fn a_stop_keeps_the_result_of_a_tool_that_ends_within_three_seconds() {
    for (takes_ms, is_kept) in [(2_900, true), (3_100, false)] {
        let rig = Rig::new();
        let run = suspend_at_b(&rig).await;
        sleep(Duration::from_millis(takes_ms)).await;
        rig.unblock_all();
        assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Stopped));
        assert_eq!((rig.ran().len(), rig.statuses().await), (2, vec![Status::Suspended]));
        assert_eq!(answer(&rig.options(), &three_writes()).await == "root(a, b, c)", is_kept);
        assert_eq!(rig.ran(), ["a", "b", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_stop_interrupted_is_not_run_again_when_the_suspension_conflicts() {
    let rig = Rig::new();
    let run = suspend_at_b(&rig).await;
    let payload = Json::from(json!({"number": 9, "approved": true, "by": "someone"}));
    let late = Change::Append(NewEvent::new(run.id().clone(), "holdAnswered", payload));
    let commit = TreeCommit::new(rig.root().as_tree()).with(late);
    rig.wire.state().ahead_of_suspension = Some(commit.into());
    assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Stopped));
    assert_eq!(rig.ran(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_returns_within_five_seconds_though_the_store_is_down() {
    let rig = Rig::new();
    let (run, stopped_at) = (suspend_at_b(&rig).await, Instant::now());
    rig.wire.go_down(Duration::from_secs(3_600));
    assert_eq!(run.wait().await.unwrap().status, Status::Suspended);
    assert!(stopped_at.elapsed() < Duration::from_secs(5) && rig.seen().busy.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_suspends_the_run_and_the_next_process_resumes_it() {
    let rig = Rig::new();
    let mut options = rig.options();
    options.limits.timeout = Some(Duration::from_secs(60));
    rig.block("root/1");
    let began = Instant::now();
    assert_eq!(run(&options, &three_writes()).await.cause, Some(SuspendCause::Limit));
    assert_eq!(began.elapsed().as_secs(), 60);
    rig.unblock_all();
    assert_eq!(answer(&options, &three_writes()).await, "root(a, b, c)");
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_run_stops_its_tool_and_cancelling_an_ended_one_changes_nothing() {
    let rig = Rig::new();
    rig.block("b");
    let run = start(&rig.options(), &three_writes()).await;
    wait_until_idle().await;
    run.cancel().await.unwrap();
    assert!(rig.seen().busy.is_empty());
    let journal = rig.journal().await;
    run.cancel().await.unwrap();
    assert_eq!(run.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(rig.journal().await, journal);
    assert_eq!(rig.store.tree(&rig.root().as_tree()).await.unwrap().unwrap().due_at, None);
}
