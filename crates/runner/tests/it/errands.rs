//! Runs that an event started, and their errands.

mod stalls;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use abide_runner::{origin::*, queue::Queue};
use abide_simulation::{Tap, Tapped};
use abide_store_api::{
    self as store, Claim, Claimed, Commit, Lease, MemoryLocalAgentStore, Receipt, Timestamp,
};

use crate::support::*;

fn origin() -> Origin {
    Origin::new("test", "desk", json!({"thread": 7}))
        .errand(Moment::Start, "greet", Effect::Write)
        .errand(Moment::Hold, "announce", Effect::Idempotent)
        .errand(Moment::Stall, "explain", Effect::Idempotent)
        .errand(Moment::End, "post", Effect::Idempotent)
        .errand(Moment::End, "close", Effect::Write)
}

fn event(key: &str, text: &str) -> Prompt {
    let mut prompt = Prompt::new(text).key(key);
    prompt.origin = Some(origin());
    prompt
}

/// Records the errands that it is asked to make. An errand with a queued error fails once.
#[derive(Default)]
struct ErrandRecorder {
    made: Mutex<Vec<Errand>>,
    errors: Mutex<Vec<(&'static str, ErrandError)>>,
}

#[async_trait]
impl Errands for ErrandRecorder {
    async fn run(&self, errand: Errand) -> Result<String, ErrandError> {
        self.made.lock().unwrap().push(errand.clone());
        let is_slow = matches!(errand.news, News::Stalled(_) | News::Ended { .. });
        tokio::time::sleep(Duration::from_millis(if is_slow { 20_000 } else { 10 })).await;
        let mut errors = self.errors.lock().unwrap();
        match errors.iter().position(|(name, _)| *name == errand.name) {
            Some(at) => Err(errors.remove(at).1),
            None => Ok(format!("errand {}", errand.name)),
        }
    }
}

impl ErrandRecorder {
    fn names(&self) -> Vec<String> {
        self.made.lock().unwrap().iter().map(|it| it.name.clone()).collect()
    }

    fn all(&self, name: &str) -> Vec<Errand> {
        self.made.lock().unwrap().iter().filter(|it| it.name == name).cloned().collect()
    }

    fn fail(&self, name: &'static str, error: ErrandError) {
        self.errors.lock().unwrap().push((name, error));
    }
}

fn set_up() -> (Rig, Arc<ErrandRecorder>, AgentOptions) {
    let (rig, recorder) = (Rig::new(), Arc::new(ErrandRecorder::default()));
    let mut options = rig.options();
    options.errands = Some(recorder.clone());
    (rig, recorder, options)
}

fn agent(options: &AgentOptions) -> Agent {
    Agent::keyed("key", options.clone())
}

async fn work(options: &AgentOptions) -> Outcome {
    agent(options).carry_on().await.unwrap().wait().await.unwrap()
}

/// Returns the status, answer and reason that an errand reports at the end of a run.
fn ending(news: &News) -> (Status, &str, Option<&str>) {
    let News::Ended { status, answer, reason, .. } = news else { panic!("{news:?}") };
    (*status, answer, reason.as_deref())
}

/// Allows some commits, and then hangs its process for ever just before or after the next.
struct CrashTap {
    left: AtomicUsize,
    lets_the_last_through: bool,
}

#[async_trait]
impl Tap for CrashTap {
    async fn commit(&self, store: &dyn LocalAgentStore, commit: Commit) -> store::Result<Receipt> {
        match self.left.try_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)) {
            Ok(2..) => return store.commit(commit).await,
            Ok(_) if self.lets_the_last_through => _ = store.commit(commit).await,
            _ => {}
        }
        std::future::pending().await
    }

    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> store::Result<Claimed> {
        store.claim(claim).await
    }

    async fn renew(&self, store: &dyn LocalAgentStore, lease: &Lease) -> store::Result<()> {
        store.renew(lease).await
    }
}

/// Runs `life` in its own runtime, which is destroyed when it can make no more progress.
fn process<T>(life: impl Future<Output = T>) -> Option<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        tokio::select! {
            result = life => Some(result),
            () = wait_until_idle() => None,
        }
    })
}

/// Sends an event, and resolves its subagent's hold by approving it or by cancelling the run.
async fn run_to_end(options: &AgentOptions, approves: bool) -> Outcome {
    let prompt = once("root", [task(once("child", [call("deploy", "a")]))]);
    agent(options).submit(event("1", &prompt)).await.unwrap();
    loop {
        let outcome = work(options).await;
        let pending = approvals::pending(&*options.store, Default::default()).await.unwrap();
        match pending.first() {
            None if !outcome.status.is_unfinished() => return outcome,
            None => {}
            Some(held) if approves => {
                let answer = Answer::approve("me");
                approvals::answer(&*options.store, &held.id, answer).await.unwrap();
            }
            Some(_) => _ = control::cancel(&options.store, &outcome.agent_id, "me").await.unwrap(),
        }
    }
}

#[test]
fn a_crash_at_any_commit_loses_no_errand_and_repeats_no_write() {
    let (mut repeats, mut interruptions) = (0, 0);
    for (approves, is_after) in [(true, true), (true, false), (false, true), (false, false)] {
        for commit in 1.. {
            let ((rig, recorder, mut options), memory) = (set_up(), MemoryLocalAgentStore::new());
            let tap = Arc::new(CrashTap { left: commit.into(), lets_the_last_through: is_after });
            options.store = Arc::new(Tapped { store: Arc::new(memory.reopen()), tap });
            let has_crashed = process(run_to_end(&options, approves)).is_none();
            options.store = Arc::new(memory.reopen());
            let outcome = process(run_to_end(&options, approves)).unwrap();
            let mut log =
                inspect::Log::new(options.store.clone(), &outcome.agent_id, store::Seq::ZERO);
            let journal = process(log.read()).unwrap().unwrap();
            process(inspect::verify(&options.store, &outcome.agent_id)).unwrap().unwrap();

            let case = format!("commit {commit}, after: {is_after}, approves: {approves}");
            assert_eq!(outcome.status, if approves { Status::Finished } else { Status::Cancelled });
            assert!(matches!(journal.last().unwrap().event, Event::RunEnded { .. }), "{case}");
            let results: Vec<_> = journal
                .iter()
                .filter_map(|record| match &record.event {
                    Event::ErrandFinished(result) => Some(result),
                    _ => None,
                })
                .collect();
            let names: Vec<_> = results.iter().map(|it| it.name.as_str()).collect();
            assert_eq!(names, ["greet", "announce", "post", "close"], "{case}");
            for result in results {
                let made = recorder.all(&result.name);
                assert!(made.iter().all(|it| it.call_id == result.call), "{case}");
                assert!(made.iter().skip(1).all(|it| it.is_repeat), "{case}");
                match (result.name.as_str(), result.outcome, made.len()) {
                    (_, CallOutcome::Ok, 1) => {}
                    ("announce" | "post", CallOutcome::Ok, 2) => repeats += 1,
                    ("greet" | "close", CallOutcome::Interrupted, 0 | 1) => interruptions += 1,
                    wrong => panic!("{case}: {wrong:?}"),
                }
            }
            let news = (outcome.status, &*outcome.text, outcome.reason.as_deref());
            assert!(recorder.all("post").iter().all(|it| ending(&it.news) == news), "{case}");
            assert!(!format!("{:?}", rig.seen().requests).contains("errand"), "{case}");
            if !has_crashed {
                break;
            }
        }
    }
    assert!(repeats >= 4 && interruptions >= 8, "{repeats} and {interruptions}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_errand_fails_the_run_and_a_failed_end_errand_changes_nothing() {
    let (rig, recorder, options) = set_up();
    recorder.fail("greet", ErrandError::Failed("no such ticket".into()));
    agent(&options).submit(event("1", "first")).await.unwrap();
    assert_eq!(work(&options).await.status, Status::Failed);
    assert_eq!(
        ending(&recorder.all("post")[0].news),
        (Status::Failed, "", Some("greet failed: no such ticket"))
    );
    assert!(rig.asked().is_empty());

    recorder.fail("post", ErrandError::Failed("the thread is locked".into()));
    agent(&options).submit(event("2", "second")).await.unwrap();
    assert_eq!(work(&options).await.text, "second()");
    let earlier = &recorder.all("close")[1].earlier;
    assert_eq!(
        earlier.iter().map(|it| it.outcome).collect::<Vec<_>>(),
        [CallOutcome::Ok, CallOutcome::Error]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_suspends_and_the_answer_is_posted_later_without_a_model() {
    let (rig, recorder, mut options) = set_up();
    for name in ["greet", "post"] {
        recorder.fail(name, ErrandError::Unavailable("503".into()));
    }
    agent(&options).submit(event("1", "hello")).await.unwrap();
    for reason in ["greet: 503", "post: 503"] {
        let outcome = work(&options).await;
        assert_eq!(
            (outcome.cause, outcome.reason.as_deref()),
            (Some(SuspendCause::Outage), Some(reason))
        );
        assert!(rig.store.tree(&rig.root().as_tree()).await.unwrap().unwrap().due_at.is_some());
    }
    options.models = Arc::new(|_: &str| Err(ModelError::Settings("no key".to_owned())));
    assert_eq!(work(&options).await.text, "hello()");
    assert_eq!(recorder.names(), ["greet", "greet", "post", "post", "close"]);
    assert_eq!(rig.asked(), ["hello/0"]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_cannot_be_announced_can_still_be_answered() {
    let (rig, recorder, options) = set_up();
    recorder.fail("announce", ErrandError::Unavailable("503".into()));
    agent(&options).submit(event("1", &once("root", [call("deploy", "a")]))).await.unwrap();
    assert_eq!(work(&options).await.cause, Some(SuspendCause::Outage));
    let id = rig.pending().await.remove(0).id;
    let announced = &recorder.all("announce")[0].news;
    assert!(matches!(announced, News::Held { approval_id, .. } if *approval_id == id));
    rig.decide(&id, true).await.unwrap();
    assert_eq!(work(&options).await.text, "root(a)");
    assert_eq!(recorder.names(), ["greet", "announce", "post", "close"]);
}

#[tokio::test(start_paused = true)]
async fn cancels_with_no_owner_are_reported_in_order_by_a_worker_that_needs_no_workspace() {
    let (rig, recorder, options) = set_up();
    for key in ["1", "2"] {
        agent(&options).submit(event(key, key)).await.unwrap();
    }
    assert_eq!(control::cancel(&rig.store, &rig.root(), "me").await.unwrap(), 2);
    assert_eq!((rig.statuses().await, recorder.names().len()), (vec![Status::Suspended], 0));
    while let Some(assignment) = Queue::new(&options).claim().await.unwrap() {
        assert!(assignment.is_concluded() && assignment.origin() == Some(&origin()));
        assignment.work(options.clone()).wait().await.unwrap();
    }
    assert_eq!(recorder.names(), ["post", "close", "post", "close"]);
    assert_eq!(
        ending(&recorder.all("post")[1].news),
        (Status::Cancelled, "", Some("cancelled by me"))
    );
    assert_eq!((rig.statuses().await, rig.asked().len()), (vec![Status::Cancelled], 0));
}

#[tokio::test(start_paused = true)]
async fn a_live_owner_reports_a_cancel_and_lets_the_running_errand_finish() {
    let (rig, recorder, options) = set_up();
    let run = agent(&options).send(event("1", "hello")).await.unwrap();
    while recorder.names().is_empty() {
        tokio::task::yield_now().await;
    }
    run.cancel().await.unwrap();
    assert_eq!(run.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(recorder.names(), ["greet", "post", "close"]);
    assert_eq!(recorder.all("post")[0].earlier[0].outcome, CallOutcome::Ok);
    assert!(rig.asked().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_event_runs_once_through_an_edit_an_archive_and_a_prune() {
    let (rig, _, options) = set_up();
    let deliver =
        async |key, text| agent(&options).submit(event(key, text)).await.unwrap().is_new();
    assert!(deliver("1", "first").await && !deliver("1", "edited").await);
    assert_eq!(rig.wire.state().commits.len(), 1);
    work(&options).await;

    control::archive(&rig.store, &rig.root()).await.unwrap();
    assert!(!deliver("1", "first").await && deliver("2", "second").await);
    work(&options).await;
    assert_eq!(rig.request("second/0").request.messages.len(), 3);

    assert!(control::prune(&rig.store, &rig.root(), Timestamp(i64::MAX)).await.unwrap());
    assert!(!deliver("1", "edited").await && !deliver("2", "second").await);
    assert!(deliver("3", "third").await);
    work(&options).await;
    assert_eq!(rig.asked(), ["first/0", "second/0", "third/0"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_takes_one_event_at_a_time_and_a_follow_up_keeps_the_last_origin() {
    let (_, _, options) = set_up();
    for number in [1, 2] {
        let mut prompt = event(&number.to_string(), "hello");
        prompt.origin.as_mut().unwrap().data = json!(number);
        agent(&options).submit(prompt).await.unwrap();
    }
    agent(&options).submit("and then?").await.unwrap();
    let mut seen = Vec::new();
    while let Some(assignment) = Queue::new(&options).claim().await.unwrap() {
        seen.push(assignment.origin().unwrap().data.clone());
        assignment.work(options.clone()).wait().await.unwrap();
    }
    assert_eq!(seen, [1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_and_an_eval_make_no_errand_and_a_process_that_cannot_is_refused() {
    let (rig, recorder, options) = set_up();
    agent(&options).submit(event("1", "hello")).await.unwrap();
    let refusal = agent(&rig.options()).carry_on().await.unwrap().wait().await.unwrap_err();
    assert!(refusal.to_string().contains("test desk") && rig.asked().is_empty(), "{refusal}");
    work(&options).await;

    for record in rig.journal().await {
        let fork = control::fork(&rig.store, &rig.root(), Some(record.seq)).await.unwrap();
        assert_eq!(
            Agent::resume(&fork, options.clone())
                .await
                .unwrap()
                .carry_on()
                .await
                .unwrap()
                .wait()
                .await
                .unwrap()
                .text,
            "hello()"
        );
    }
    let mut trial = options;
    trial.purpose = Purpose::Eval;
    let run = Agent::new(trial).send(event("1", "hello")).await.unwrap();
    assert_eq!(run.wait().await.unwrap().text, "hello()");
    assert_eq!(recorder.names(), ["greet", "post", "close"]);
}
