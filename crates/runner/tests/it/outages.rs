//! Providers, stores and leases that fail.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use abide_store_api::{Claim, ClaimTarget, Claimed, Tenure, Timestamp};
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// Returns a rig whose model fails `times` times, each time asking for this wait.
fn failing(times: usize, retry_after: Option<Duration>) -> Rig {
    Rig::with(move |asked| {
        let error = ModelError::Transient { message: "busy".into(), retry_after };
        (asked.repeats < times).then_some(Err(error))
    })
}

fn waits(rig: &Rig) -> Vec<Duration> {
    rig.seen().requests.windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

#[tokio::test(start_paused = true)]
async fn a_request_is_sent_again_six_times_with_growing_waits_and_no_more() {
    let rig = failing(6, None);
    assert_eq!(run(&rig.options(), "go").await.tree.steps, 1);
    let waits = waits(&rig);
    assert!(waits.len() == 6 && waits[0] < SECOND && waits[5] >= 8 * SECOND, "{waits:?}");

    let rig = failing(7, None);
    assert_eq!(run(&rig.options(), "go").await.cause, Some(SuspendCause::Outage));
    assert_eq!(rig.asked().len(), 7);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_up_to_five_minutes() {
    let rig = failing(1, Some(300 * SECOND));
    answer(&rig.options(), "go").await;
    assert_eq!(waits(&rig)[0].as_secs(), 300);

    let rig = failing(1, Some(301 * SECOND));
    assert_eq!(run(&rig.options(), "go").await.cause, Some(SuspendCause::Outage));
}

async fn due_in(rig: &Rig) -> Duration {
    let tree = rig.store.tree(&rig.root().as_tree()).await.unwrap().unwrap();
    tree.due_at.unwrap().since(Timestamp::now())
}

#[tokio::test(start_paused = true)]
async fn a_provider_s_delay_postpones_workers_for_up_to_a_day() {
    for (asked, expected) in [(3_600 * SECOND, 3_600), (Duration::MAX, 86_400)] {
        let rig = failing(1, Some(asked));
        assert_eq!(run(&rig.options(), "go").await.cause, Some(SuspendCause::Outage));
        assert!((expected - 100..=expected).contains(&due_in(&rig).await.as_secs()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_is_stopped_during_a_delay_passes_the_rest_of_it_on() {
    let rig = failing(1, Some(280 * SECOND));
    let run = start(&rig.options(), "go").await;
    sleep(80 * SECOND).await;
    run.suspend();
    assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Stopped));
    assert!((100..=200).contains(&due_in(&rig).await.as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_one_agent_is_given_applies_to_the_others() {
    let is_busy = AtomicBool::new(true);
    let rig = Rig::with(move |asked| {
        let error =
            ModelError::Transient { message: "busy".into(), retry_after: Some(60 * SECOND) };
        (asked.prompt == "first" && is_busy.swap(false, Relaxed)).then_some(Err(error))
    });
    let second = once("second", [call("look", "a")]);
    answer(&rig.options(), &once("root", [task("first".into()), task(second)])).await;
    assert!(rig.request("second/1").at - rig.request("second/0").at >= 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_outage_a_bad_key_or_a_clients_panic_suspends_the_tree_and_fails_no_child() {
    for (error, cause) in [
        (Some(ModelError::transient("busy")), SuspendCause::Outage),
        (Some(ModelError::Settings("bad key".into())), SuspendCause::Settings),
        (None, SuspendCause::Settings),
    ] {
        let rig = Rig::with(move |asked| {
            (asked.prompt == "child" && asked.repeats == 0).then(|| Err(error.clone().unwrap()))
        });
        let (mut options, prompt) = (rig.options(), once("root", [task("child".into())]));
        options.limits.max_retries = 0;
        assert_eq!(run(&options, &prompt).await.cause, Some(cause));
        assert_eq!(rig.statuses().await, [Status::Suspended; 2]);
        assert_eq!(answer(&options, &prompt).await, "root(child())");
    }
}

/// Starts a run of two writes, and returns while the first is blocked.
async fn mid_write(rig: &Rig) -> (Run, String) {
    let prompt = once("root", [call("send", "a"), call("send", "b")]);
    rig.block("a");
    let run = start(&rig.options(), &prompt).await;
    wait_until_idle().await;
    (run, prompt)
}

#[tokio::test(start_paused = true)]
async fn a_store_outage_of_under_fifteen_seconds_is_retried_and_a_longer_one_suspends() {
    for (outage, cause) in [(14 * SECOND, None), (17 * SECOND, Some(SuspendCause::Store))] {
        let rig = Rig::new();
        let (run, prompt) = mid_write(&rig).await;
        rig.wire.go_down(outage);
        rig.unblock_all();
        let outcome = run.wait().await.unwrap();
        assert_eq!(outcome.cause, cause);
        let steps = if cause.is_some() { 1 } else { 2 };
        assert_eq!((outcome.tree.steps, outcome.tree.usage.total_tokens()), (steps, 10 * steps));
        wait_until_idle().await;
        answer(&rig.options(), &prompt).await;
        assert_eq!(rig.ran(), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_part_of_the_store_is_recorded_and_workers_try_again() {
    let rig = Rig::new();
    let (run, prompt) = mid_write(&rig).await;
    rig.wire.state().failing_kind = Some("callFinished");
    rig.unblock_all();
    assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Store));
    assert_eq!(rig.statuses().await, [Status::Suspended]);
    assert!(due_in(&rig).await <= 60 * SECOND);

    rig.wire.state().failing_kind = None;
    answer(&rig.options(), &prompt).await;
    assert_eq!(rig.ran(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_while_the_owner_catches_up_stops_no_tool() {
    let rig = Rig::new();
    let (run, _) = mid_write(&rig).await;
    let mut elsewhere = rig.options();
    elsewhere.store = rig.store.clone();
    rig.wire.go_down(5 * SECOND);
    Agent::keyed("key", elsewhere).send("next").await.unwrap().suspend();
    wait_until_idle().await;
    rig.unblock_all();
    assert_eq!(run.wait().await.unwrap().text, "root(a, b)");
}

#[tokio::test(start_paused = true)]
async fn a_prompt_whose_commit_lost_its_reply_is_stored_once() {
    let rig = Rig::new();
    rig.wire.state().loses_reply = true;
    Agent::keyed("key", rig.options()).send("go").await.unwrap().wait().await.unwrap();
    assert_eq!(rig.request("go/0").request.messages.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_second_process_is_told_who_owns_the_tree_and_disturbs_nothing() {
    let rig = Rig::new();
    let (first, prompt) = mid_write(&rig).await;
    let second = run(&rig.options(), &prompt).await;
    assert_eq!((second.cause, second.tree.steps), (Some(SuspendCause::Owned), 1));
    assert!(second.reason.unwrap().contains(&std::process::id().to_string()));
    assert!(matches!(control::remove(&rig.store, &rig.root()).await, Err(Error::Owned { .. })));
    rig.unblock_all();
    assert_eq!(first.wait().await.unwrap().text, "root(a, b)");
}

#[tokio::test(start_paused = true)]
async fn an_owner_whose_lease_is_taken_or_runs_out_stops_its_tools_and_commits_nothing() {
    for (is_taken, within) in [(true, 6 * SECOND), (false, 16 * SECOND)] {
        let rig = Rig::new();
        rig.wire.state().is_timed = true;
        let (run, _) = mid_write(&rig).await;
        assert_eq!(rig.seen().busy, ["a"], "renewals keep it in force");
        let (journal, began) = (rig.journal().await, Instant::now());
        let lease = rig.wire.state().lease.clone().unwrap();
        if is_taken {
            rig.store.release(&lease).await.unwrap();
        } else {
            rig.wire.go_down(60 * SECOND);
        }
        assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Owned));
        assert!(began.elapsed() <= within && rig.seen().busy.is_empty());
        assert_eq!(rig.journal().await, journal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_granted_after_a_stop_is_released() {
    let rig = Rig::new();
    rig.wire.state().claim_delay = 2 * SECOND;
    let run = start(&rig.options(), "go").await;
    sleep(SECOND).await;
    run.suspend();
    assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Stopped));
    wait_until_idle().await;
    assert_eq!(answer(&rig.options(), "go").await, "go()");
}

#[tokio::test(start_paused = true)]
async fn a_timed_lease_that_nobody_renews_is_waited_out() {
    let rig = Rig::new();
    rig.kill_at("go/0", &rig.options(), "go");
    let tree = ClaimTarget::Tree(rig.root().as_tree());
    let long = Claim { tenure: Tenure::Timed, ..Claim::new(tree, "the dead", 3_600 * SECOND) };
    rig.store.claim(long.clone()).await.unwrap();
    let mut run = start(&rig.options(), "go").await;
    let update = run.update().await;
    assert!(matches!(update, Some(Update::AwaitingLease { holder, .. }) if holder == "the dead"));
    wait_until_idle().await;
    assert_eq!(rig.asked().len(), 1);
    // The store does not use the paused clock, so expire the lease explicitly.
    rig.store.claim(Claim { ttl: Duration::ZERO, ..long }).await.unwrap();
    assert_eq!(run.wait().await.unwrap().text, "go()");
}

#[tokio::test(start_paused = true)]
async fn resuming_a_tree_ends_the_delay_that_its_owner_is_waiting_out() {
    let rig = failing(1, Some(200 * SECOND));
    let agent = Agent::keyed("key", rig.options());
    let prompt = || Prompt::new("go").key("key");
    agent.submit(prompt()).await.unwrap();
    let assignment = queue::Queue::new(&rig.options()).claim().await.unwrap().unwrap();
    let run = assignment.work(rig.options());

    // Neither the same submission nor a follow-up asks for a retry.
    sleep(10 * SECOND).await;
    agent.submit(prompt()).await.unwrap();
    agent.submit("more").await.unwrap();
    sleep(10 * SECOND).await;
    agent.resubmit().await.unwrap();

    assert_eq!(run.wait().await.unwrap().status, Status::Finished);
    assert_eq!(waits(&rig)[0].as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_begins_before_a_suspended_tree_is_released_ends_with_the_release() {
    let rig = failing(usize::MAX, None);
    let options = rig.options();
    let run = start(&options, "go").await;
    let id = run.id().clone();
    assert_eq!(run.wait().await.unwrap().status, Status::Suspended);
    wait_until_idle().await;
    let claim = Claim::new(ClaimTarget::Tree(rig.root().as_tree()), "the owner", 3_600 * SECOND);
    let Claimed::Granted(lease) = rig.store.claim(claim).await.unwrap() else {
        panic!("the tree still has an owner");
    };
    let submission = queue::Submission::find(&options.store, &id).await.unwrap();
    let mut waiting = std::pin::pin!(submission.wait());
    assert!(timeout(SECOND, &mut waiting).await.is_err());

    rig.store.release(&lease).await.unwrap();
    let outcome = timeout(SECOND, waiting).await.expect("the wait ends").unwrap();
    assert_eq!(outcome.status, Status::Suspended);
}
