//! The events that hooks receive, despite stops, failures and competing processes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use abide_runner::hooks::{Handler, Hook, Hooks, Reach};
use abide_store_api::TreeQuery;
use tokio::time::{Instant, sleep};

use crate::support::*;

const GRACE: Duration = Duration::from_secs(10);

/// A handler that records the events that it receives.
#[derive(Clone, Default)]
struct Recorder {
    heard: Arc<Mutex<Vec<Record>>>,
    takes: Duration,
    fails_on: &'static str,
}

fn kind(record: &Record) -> String {
    json!(record)["type"].as_str().unwrap().to_owned()
}

#[async_trait]
impl Handler for Recorder {
    async fn handle(&self, _: &AgentId, record: &Record) -> Result<(), ToolError> {
        self.heard.lock().unwrap().push(record.clone());
        sleep(self.takes).await;
        if kind(record) == self.fails_on { Err("no".into()) } else { Ok(()) }
    }
}

impl Recorder {
    fn hook(&self, name: &str, types: &[&str]) -> Hook {
        Hook::new(name, types.iter().copied(), self.clone())
    }

    fn heard(&self) -> Vec<Record> {
        self.heard.lock().unwrap().clone()
    }

    fn kinds(&self) -> Vec<String> {
        self.heard().iter().map(kind).collect()
    }
}

/// Returns a process that has `hooks`, but has not started delivering.
fn idle_process(rig: &Rig, hooks: impl IntoIterator<Item = Hook>) -> (AgentOptions, Hooks) {
    let mut options = rig.options();
    let attached = Hooks::attach(&mut options);
    attached.set(hooks);
    (options, attached)
}

fn process(rig: &Rig, hooks: impl IntoIterator<Item = Hook>) -> (AgentOptions, Hooks) {
    let (options, hooks) = idle_process(rig, hooks);
    hooks.start(Reach::Project);
    (options, hooks)
}

async fn trees(rig: &Rig) -> usize {
    rig.store.trees(TreeQuery::default()).await.unwrap().items.len()
}

fn nested() -> String {
    once("root", [call("send", "a"), task(once("child", [call("look", "b")]))])
}

#[tokio::test(start_paused = true)]
async fn each_hook_gets_its_events_of_the_whole_tree_in_order_and_nothing_is_left() {
    let (rig, all, ends) = (Rig::new(), Recorder::default(), Recorder::default());
    let (options, hooks) =
        process(&rig, [all.hook("all", Event::TYPES), ends.hook("ends", &["runEnded"])]);
    answer(&options, &nested()).await;
    hooks.finish(GRACE).await;
    assert_eq!(all.heard(), rig.journal().await);
    assert_eq!(ends.kinds(), ["runEnded", "runEnded"]);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn undelivered_events_are_delivered_once_by_later_competing_processes() {
    let (rig, recorder) =
        (Rig::new(), Recorder { takes: Duration::from_secs(1), ..Recorder::default() });
    answer(&idle_process(&rig, [recorder.hook("all", Event::TYPES)]).0, &nested()).await;
    assert_eq!(recorder.heard(), []);

    let _competitors = [(); 3].map(|()| process(&rig, [recorder.hook("all", Event::TYPES)]));
    wait_until_idle().await;
    assert_eq!(recorder.heard(), rig.journal().await);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn only_the_event_being_handled_is_repeated_after_a_stop() {
    let (rig, recorder) =
        (Rig::new(), Recorder { takes: Duration::from_secs(2), ..Recorder::default() });
    let (options, hooks) = process(&rig, [recorder.hook("all", Event::TYPES)]);
    answer(&options, &nested()).await;
    sleep(Duration::from_secs(5)).await;
    hooks.abandon().await;
    let before = recorder.heard().len();

    let _later = process(&rig, [recorder.hook("all", Event::TYPES)]);
    wait_until_idle().await;
    let journal = rig.journal().await;
    assert_eq!(recorder.heard(), [&journal[..before], &journal[before - 1..]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_slow_hook_delays_neither_the_run_nor_another_hook() {
    let (rig, quick) = (Rig::new(), Recorder::default());
    let slow = Recorder { takes: Duration::from_secs(3_600), ..Recorder::default() };
    let (options, _hooks) =
        process(&rig, [slow.hook("slow", Event::TYPES), quick.hook("quick", Event::TYPES)]);
    let began = Instant::now();
    answer(&options, &nested()).await;
    assert!(began.elapsed() < Duration::from_secs(1));
    wait_until_idle().await;
    assert_eq!((slow.heard().len(), quick.heard()), (1, rig.journal().await));
}

#[tokio::test(start_paused = true)]
async fn up_to_32_trees_are_served_concurrently() {
    let (rig, recorder) =
        (Rig::new(), Recorder { takes: Duration::from_secs(1_000), ..Recorder::default() });
    let (options, _hooks) = process(&rig, [recorder.hook("slow", &["runEnded"])]);
    for _ in 0..33 {
        Agent::new(options.clone()).send("go").await.unwrap().wait().await.unwrap();
    }
    for heard in [32, 33] {
        wait_until_idle().await;
        assert_eq!(recorder.heard().len(), heard);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_hook_gets_an_event_three_times_however_many_processes_share_them() {
    let rig = Rig::new();
    let recorder = Recorder { takes: GRACE * 2, fails_on: "runStarted", ..Recorder::default() };
    let hook = || [recorder.hook("flaky", &["runStarted", "runEnded"])];
    answer(&idle_process(&rig, hook()).0, "hello").await;
    for attempts in 1..=4 {
        process(&rig, hook()).1.finish(GRACE).await;
        assert_eq!(recorder.heard().len(), attempts);
    }
    assert_eq!(recorder.kinds(), ["runStarted", "runStarted", "runStarted", "runEnded"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_is_added_later_gets_no_events_of_runs_that_have_ended() {
    let (rig, recorder) = (Rig::new(), Recorder::default());
    answer(&rig.options(), &nested()).await;
    let history = rig.journal().await.len();
    assert_eq!(trees(&rig).await, 1);

    let (options, hooks) = process(&rig, [recorder.hook("new", Event::TYPES)]);
    let agent = Agent::resume(&rig.root(), options).await.unwrap();
    agent.send(Prompt::new("again")).await.unwrap().wait().await.unwrap();
    hooks.finish(GRACE).await;
    assert_eq!(recorder.heard(), rig.journal().await[history..]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_from_a_process_with_no_hooks_is_delivered() {
    let (rig, recorder) = (Rig::new(), Recorder::default());
    let (options, _hooks) = process(&rig, [recorder.hook("all", Event::TYPES)]);
    let outcome = run(&options, &once("root", [call("deploy", "it")])).await;
    assert_eq!(outcome.status, Status::Waiting);
    wait_until_idle().await;
    control::cancel(&rig.store, &rig.root(), "tester").await.unwrap();
    wait_until_idle().await;
    assert_eq!(recorder.heard(), rig.journal().await);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_submitted_tree_that_no_worker_ever_had_is_delivered_by_workers_alone() {
    let (rig, recorder) = (Rig::new(), Recorder::default());
    let hook = || [recorder.hook("all", Event::TYPES)];
    Agent::keyed("key", rig.options()).submit(Prompt::new("hello")).await.unwrap();
    control::cancel(&idle_process(&rig, hook()).0.store, &rig.root(), "tester").await.unwrap();

    let (_, local) = idle_process(&rig, hook());
    local.start(Reach::Unqueued);
    local.finish(GRACE).await;
    assert_eq!(recorder.heard(), []);
    process(&rig, hook()).1.finish(GRACE).await;
    assert_eq!(recorder.kinds(), ["runQueued", "cancelRequested", "runEnded"]);
}

#[tokio::test(start_paused = true)]
async fn removing_a_tree_removes_what_its_hooks_had_left() {
    let rig = Rig::new();
    answer(&idle_process(&rig, [Recorder::default().hook("all", Event::TYPES)]).0, "hello").await;
    assert_eq!(trees(&rig).await, 2);
    control::remove(&rig.store, &rig.root()).await.unwrap();
    assert_eq!(trees(&rig).await, 0);
}

#[tokio::test(start_paused = true)]
async fn no_hook_gets_the_events_of_an_eval() {
    let (rig, recorder) = (Rig::new(), Recorder::default());
    let (mut options, hooks) = process(&rig, [recorder.hook("all", Event::TYPES)]);
    options.purpose = Purpose::Eval;
    answer(&options, &nested()).await;
    hooks.finish(GRACE).await;
    assert_eq!((recorder.heard(), trees(&rig).await), (vec![], 1));
}

#[test]
fn the_list_of_types_names_every_event() {
    let error = serde_json::from_value::<Event>(json!({"?": {}})).unwrap_err().to_string();
    let named: Vec<_> = error.split('`').skip(3).step_by(2).collect();
    assert_eq!(named, Event::TYPES);
}
