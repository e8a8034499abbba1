//! Errands at a time limit or a stall.

use super::*;

async fn is_due(rig: &Rig) -> bool {
    rig.store.tree(&rig.root().as_tree()).await.unwrap().unwrap().due_at.is_some()
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_does_not_interrupt_the_errands_of_a_run_that_has_its_answer() {
    let (_, recorder, mut options) = set_up();
    options.limits.timeout = Some(Duration::from_secs(5));
    agent(&options).submit(event("1", "hello")).await.unwrap();
    assert_eq!(work(&options).await.text, "hello()");
    assert_eq!(recorder.names(), ["greet", "post", "close"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_is_reported_despite_an_outage_and_only_then_parks_the_run() {
    let (rig, recorder, mut options) = set_up();
    options.limits.timeout = Some(Duration::from_secs(5));
    rig.block("hello/0");
    recorder.fail("explain", ErrandError::Unavailable("503".into()));
    agent(&options).submit(event("1", "hello")).await.unwrap();
    assert_eq!(
        (work(&options).await.cause, is_due(&rig).await),
        (Some(SuspendCause::Outage), true)
    );

    // The next owner has a fresh time limit, but must use it only to report the stall.
    rig.unblock_all();
    assert_eq!(
        (work(&options).await.cause, is_due(&rig).await),
        (Some(SuspendCause::Limit), false)
    );
    let [first, second] = &recorder.all("explain")[..] else { panic!("{:?}", recorder.names()) };
    assert!(first.call_id == second.call_id && second.is_repeat);
    assert!(matches!(&second.news, News::Stalled(why) if why.reason.contains("time limit of 5s")));
    assert_eq!(rig.asked(), ["hello/0"]);
    assert_eq!(work(&options).await.text, "hello()");
}

#[tokio::test(start_paused = true)]
async fn each_stall_is_reported_and_a_cancel_during_one_ends_the_run() {
    let (rig, recorder, mut options) = set_up();
    options.limits.max_steps = Some(1);
    agent(&options).submit(event("1", &once("root", [task("child".into())]))).await.unwrap();
    assert_eq!(work(&options).await.cause, Some(SuspendCause::Limit));

    let run = agent(&options).carry_on().await.unwrap();
    while recorder.all("explain").len() < 2 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    run.cancel().await.unwrap();
    assert_eq!(run.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(recorder.names(), ["greet", "explain", "explain", "post", "close"]);
    assert_ne!(recorder.all("explain")[0].call_id, recorder.all("explain")[1].call_id);
    assert_eq!(rig.asked(), ["root/0"]);
}
