//! What hooks are given, through stops, failures and rivals.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use abide_runner::hooks::{Handler, Hook, Hooks, Reach};
use abide_store_api::TreeQuery;
use tokio::time::{Instant, sleep};

use crate::support::*;

const GRACE: Duration = Duration::from_secs(10);

/// A hook that keeps what it is given.
#[derive(Clone, Default)]
struct Ear {
    heard: Arc<Mutex<Vec<Record>>>,
    takes: Duration,
    fails_on: &'static str,
}

fn kind(record: &Record) -> String {
    json!(record)["type"].as_str().unwrap().to_owned()
}

#[async_trait]
impl Handler for Ear {
    async fn handle(&self, _: &AgentId, record: &Record) -> Result<(), ToolError> {
        self.heard.lock().unwrap().push(record.clone());
        sleep(self.takes).await;
        if kind(record) == self.fails_on { Err("no".into()) } else { Ok(()) }
    }
}

impl Ear {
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

/// A process that has `hooks`, but has not begun to deliver.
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
    let (rig, all, ends) = (Rig::new(), Ear::default(), Ear::default());
    let (options, hooks) =
        process(&rig, [all.hook("all", Event::TYPES), ends.hook("ends", &["runEnded"])]);
    answer(&options, &nested()).await;
    hooks.finish(GRACE).await;
    assert_eq!(all.heard(), rig.journal().await);
    assert_eq!(ends.kinds(), ["runEnded", "runEnded"]);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn what_a_process_never_delivered_is_delivered_once_by_rivals_that_come_later() {
    let (rig, ear) = (Rig::new(), Ear { takes: Duration::from_secs(1), ..Ear::default() });
    answer(&idle_process(&rig, [ear.hook("all", Event::TYPES)]).0, &nested()).await;
    assert_eq!(ear.heard(), []);

    let _rivals = [(); 3].map(|()| process(&rig, [ear.hook("all", Event::TYPES)]));
    stillness().await;
    assert_eq!(ear.heard(), rig.journal().await);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn only_the_event_in_hand_is_repeated_after_a_stop() {
    let (rig, ear) = (Rig::new(), Ear { takes: Duration::from_secs(2), ..Ear::default() });
    let (options, hooks) = process(&rig, [ear.hook("all", Event::TYPES)]);
    answer(&options, &nested()).await;
    sleep(Duration::from_secs(5)).await;
    hooks.abandon().await;
    let before = ear.heard().len();

    let _later = process(&rig, [ear.hook("all", Event::TYPES)]);
    stillness().await;
    let journal = rig.journal().await;
    assert_eq!(ear.heard(), [&journal[..before], &journal[before - 1..]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_slow_hook_holds_up_neither_the_run_nor_another_hook() {
    let (rig, quick) = (Rig::new(), Ear::default());
    let slow = Ear { takes: Duration::from_secs(3_600), ..Ear::default() };
    let (options, _hooks) =
        process(&rig, [slow.hook("slow", Event::TYPES), quick.hook("quick", Event::TYPES)]);
    let began = Instant::now();
    answer(&options, &nested()).await;
    assert!(began.elapsed() < Duration::from_secs(1));
    stillness().await;
    assert_eq!((slow.heard().len(), quick.heard()), (1, rig.journal().await));
}

#[tokio::test(start_paused = true)]
async fn up_to_32_trees_are_served_at_once() {
    let (rig, ear) = (Rig::new(), Ear { takes: Duration::from_secs(1_000), ..Ear::default() });
    let (options, _hooks) = process(&rig, [ear.hook("slow", &["runEnded"])]);
    for _ in 0..33 {
        Agent::new(options.clone()).send("go").await.unwrap().wait().await.unwrap();
    }
    for heard in [32, 33] {
        stillness().await;
        assert_eq!(ear.heard().len(), heard);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_hook_gets_an_event_three_times_however_many_processes_share_them() {
    let rig = Rig::new();
    let ear = Ear { takes: GRACE * 2, fails_on: "runStarted", ..Ear::default() };
    let hook = || [ear.hook("flaky", &["runStarted", "runEnded"])];
    answer(&idle_process(&rig, hook()).0, "hello").await;
    for attempts in 1..=4 {
        process(&rig, hook()).1.finish(GRACE).await;
        assert_eq!(ear.heard().len(), attempts);
    }
    assert_eq!(ear.kinds(), ["runStarted", "runStarted", "runStarted", "runEnded"]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_is_added_later_hears_nothing_of_runs_that_have_ended() {
    let (rig, ear) = (Rig::new(), Ear::default());
    answer(&rig.options(), &nested()).await;
    let history = rig.journal().await.len();
    assert_eq!(trees(&rig).await, 1);

    let (options, hooks) = process(&rig, [ear.hook("new", Event::TYPES)]);
    let agent = Agent::resume(&rig.root(), options).await.unwrap();
    agent.send(Prompt::new("again")).await.unwrap().wait().await.unwrap();
    hooks.finish(GRACE).await;
    assert_eq!(ear.heard(), rig.journal().await[history..]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_from_a_process_with_no_hooks_is_delivered() {
    let (rig, ear) = (Rig::new(), Ear::default());
    let (options, _hooks) = process(&rig, [ear.hook("all", Event::TYPES)]);
    let outcome = run(&options, &once("root", [call("deploy", "it")])).await;
    assert_eq!(outcome.status, Status::Waiting);
    stillness().await;
    control::cancel(&rig.store, &rig.root(), "tester").await.unwrap();
    stillness().await;
    assert_eq!(ear.heard(), rig.journal().await);
    assert_eq!(trees(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_submitted_tree_that_no_worker_ever_had_is_delivered_by_workers_alone() {
    let (rig, ear) = (Rig::new(), Ear::default());
    let hook = || [ear.hook("all", Event::TYPES)];
    Agent::keyed("key", rig.options()).submit(Prompt::new("hello")).await.unwrap();
    control::cancel(&idle_process(&rig, hook()).0.store, &rig.root(), "tester").await.unwrap();

    let (_, local) = idle_process(&rig, hook());
    local.start(Reach::Unqueued);
    local.finish(GRACE).await;
    assert_eq!(ear.heard(), []);
    process(&rig, hook()).1.finish(GRACE).await;
    assert_eq!(ear.kinds(), ["runQueued", "cancelRequested", "runEnded"]);
}

#[tokio::test(start_paused = true)]
async fn removing_a_tree_removes_what_its_hooks_had_left() {
    let rig = Rig::new();
    answer(&idle_process(&rig, [Ear::default().hook("all", Event::TYPES)]).0, "hello").await;
    assert_eq!(trees(&rig).await, 2);
    control::remove(&rig.store, &rig.root()).await.unwrap();
    assert_eq!(trees(&rig).await, 0);
}

#[tokio::test(start_paused = true)]
async fn no_hook_hears_of_an_eval() {
    let (rig, ear) = (Rig::new(), Ear::default());
    let (mut options, hooks) = process(&rig, [ear.hook("all", Event::TYPES)]);
    options.purpose = Purpose::Eval;
    answer(&options, &nested()).await;
    hooks.finish(GRACE).await;
    assert_eq!((ear.heard(), trees(&rig).await), (vec![], 1));
}

#[test]
fn the_list_of_types_names_every_event() {
    let error = serde_json::from_value::<Event>(json!({"?": {}})).unwrap_err().to_string();
    let named: Vec<_> = error.split('`').skip(3).step_by(2).collect();
    assert_eq!(named, Event::TYPES);
}
