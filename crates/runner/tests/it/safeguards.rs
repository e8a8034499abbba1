//! A run keeps the safeguards that it began with.

use std::time::Duration;

use abide_runner::{
    safeguards::{Safeguard, Safeguards},
    sandbox::Sandbox,
};

use crate::support::*;

/// Returns a prompt that makes six calls, one in each turn, and then answers.
fn six_turns() -> String {
    script("root", ["a", "b", "c", "d", "e", "f"].map(|label| vec![call("put", label)]))
}

fn with(rig: &Rig, change: impl FnOnce(&mut AgentOptions)) -> AgentOptions {
    let mut options = rig.options();
    change(&mut options);
    options
}

fn holding_reviewer() -> Rig {
    let verdict = json!({"verdict": "hold", "reason": "it writes"}).to_string();
    Rig::with(move |asked| (asked.name() == "review").then(|| Ok(saying(&verdict))))
}

/// Resumes the run with `options`, and returns why it is refused.
async fn refusal(options: &AgentOptions, prompt: &str) -> String {
    match start(options, prompt).await.wait().await {
        Err(Error::Settings(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn the_call_after_a_denial_is_reviewed_until_review_is_lifted() {
    let (rig, prompt) = (holding_reviewer(), six_turns());
    let reviewed =
        with(&rig, |it| (it.auto_review, it.review_model) = (true, Some("judge".into())));
    assert_eq!(run(&reviewed, &prompt).await.status, Status::Waiting);
    rig.decide(&rig.pending().await[0].id, false).await.unwrap();

    assert_eq!(run(&rig.options(), &prompt).await.status, Status::Waiting);
    assert!(rig.ran().is_empty());
    assert_eq!(rig.seen().requests.last().unwrap().model, "judge");

    rig.decide(&rig.pending().await[0].id, false).await.unwrap();
    answer(&with(&rig, |it| it.lifted = [Safeguard::AutoReview].into()), &prompt).await;
    assert_eq!(rig.ran(), ["c", "d", "e", "f"]);
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_keeps_its_limit_and_going_on_from_the_limit_lifts_it() {
    for later_limit in [None, Some(100)] {
        let (rig, prompt) = (Rig::new(), six_turns());
        rig.kill_at("a", &with(&rig, |it| it.limits.max_steps = Some(3)), &prompt);
        let later = with(&rig, |it| it.limits.max_steps = later_limit);

        let stopped = run(&later, &prompt).await;
        assert_eq!((stopped.cause, stopped.tree.steps), (Some(SuspendCause::Limit), 3));
        assert_eq!(run(&later, &prompt).await.status, Status::Finished);
    }
}

#[tokio::test(start_paused = true)]
async fn going_on_from_a_limit_lifts_only_that_limit() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let first = with(&rig, |it| {
        (it.limits.max_steps, it.limits.max_tokens) = (Some(5), Some(1_000_000));
        it.limits.timeout = Some(Duration::from_millis(25));
    });
    assert!(run(&first, &prompt).await.reason.unwrap().contains("time limit"));

    assert_eq!(run(&rig.options(), &prompt).await.tree.steps, 5);
    answer(&rig.options(), &prompt).await;
    let kept = inspect::safeguards(&*rig.store, &rig.root()).await.unwrap();
    assert_eq!((kept.max_steps, kept.timeout_ms, kept.max_tokens), (None, None, Some(1_000_000)));
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_keeps_its_time_limit() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let hour = Some(Duration::from_secs(3_600));
    rig.kill_at("a", &with(&rig, |it| it.limits.timeout = hour), &prompt);
    rig.block("b");
    assert!(run(&rig.options(), &prompt).await.reason.unwrap().contains("limit of 3600s"));
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_keeps_its_limits_on_subagents() {
    let child = once("child", [task(once("grandchild", [call("put", "deep")]))]);
    let prompt = script("root", [vec![call("put", "a")], vec![task(child)]]);
    let limits: [fn(&mut AgentOptions); 2] =
        [|it| it.limits.max_depth = 1, |it| it.limits.max_subagents = 1];
    for limit in limits {
        let rig = Rig::new();
        rig.kill_at("a", &with(&rig, limit), &prompt);
        assert!(answer(&rig.options(), &prompt).await.contains("No subagent was started"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_run_still_asks_about_its_interrupted_write() {
    let (rig, prompt) = (Rig::new(), once("root", [call("send", "a")]));
    rig.kill_at("a", &with(&rig, |it| it.on_interrupted = OnInterrupted::Ask), &prompt);
    assert_eq!(run(&rig.options(), &prompt).await.status, Status::Waiting);
    assert_eq!(rig.pending().await[0].cause, HoldCause::Interrupted);
}

#[tokio::test(start_paused = true)]
async fn a_sandboxed_run_and_its_fork_are_refused_outside_the_sandbox() {
    let (rig, prompt) = (Rig::new(), six_turns());
    rig.kill_at("a", &rig.options().sandbox(Sandbox::default()), &prompt);

    let why = refusal(&rig.options(), &prompt).await;
    assert!(why.contains("`--sandbox`") && why.contains("`--lift sandbox`"), "{why}");
    let fork = control::fork(&rig.store, &rig.root(), None).await.unwrap();
    let fork = Agent::resume(&fork, rig.options()).await.unwrap();
    assert!(matches!(fork.carry_on().await.unwrap().wait().await, Err(Error::Settings(_))));
    assert_eq!(rig.ran(), ["a"]);

    answer(&with(&rig, |it| it.lifted = [Safeguard::Sandbox].into()), &prompt).await;
}

#[tokio::test(start_paused = true)]
async fn a_run_that_never_started_has_its_safeguards_too() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let mut twice = rig.options().tools(rig.tools([spec("put")])).sandbox(Sandbox::default());
    twice.limits.max_steps = Some(1);
    assert!(refusal(&twice, &prompt).await.contains("put"));

    assert!(refusal(&rig.options(), &prompt).await.contains("--sandbox"));
    assert_eq!(run(&rig.options().sandbox(Sandbox::default()), &prompt).await.tree.steps, 1);
}

#[tokio::test(start_paused = true)]
async fn an_operators_list_may_narrow_but_not_widen() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let listing = |domains: Option<&[&str]>, secrets: Option<&[&str]>| {
        let mut options = rig.options().sandbox(Sandbox::default());
        let declared = &mut options.declared;
        declared.allow_domains =
            domains.map(|it| it.iter().map(|it| it.parse().unwrap()).collect());
        declared.allow_secrets = secrets.map(|it| it.iter().map(|it| (*it).to_owned()).collect());
        options
    };
    rig.kill_at("a", &listing(Some(&["*.x.test"]), Some(&[])), &prompt);

    for (options, flags) in [
        (listing(None, Some(&[])), "`--allow-domains '*.x.test'`"),
        (listing(Some(&["y.test"]), Some(&[])), "`--allow-domains '*.x.test'`"),
        (listing(Some(&[]), Some(&["TOKEN"])), "`--allow-secrets ''`"),
        (listing(Some(&[]), None), "`--allow-secrets ''`"),
    ] {
        let why = refusal(&options, &prompt).await;
        assert!(why.contains(flags), "{why}");
    }
    answer(&listing(Some(&["a.x.test"]), Some(&[])), &prompt).await;
}

#[tokio::test(start_paused = true)]
async fn a_worker_applies_the_stricter_limit() {
    let (rig, prompt) = (Rig::new(), six_turns());
    rig.kill_at("a", &with(&rig, |it| it.limits.max_steps = Some(3)), &prompt);
    Agent::resume(&rig.root(), rig.options()).await.unwrap().resubmit().await.unwrap();

    let worker = with(&rig, |it| it.limits.max_steps = Some(100));
    let assignment = queue::Queue::new(&worker).claim().await.unwrap().unwrap();
    assert_eq!(assignment.work(worker).wait().await.unwrap().tree.steps, 3);
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_every_safeguard_and_a_follow_up_all_but_the_limits() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let reviewed =
        with(&rig, |it| (it.on_interrupted, it.limits.max_steps) = (OnInterrupted::Ask, Some(50)));
    rig.kill_at("a", &reviewed, &prompt);
    control::cancel(&rig.store, &rig.root(), "tester").await.unwrap();
    let agent = Agent::resume(&rig.root(), rig.options()).await.unwrap();
    let safeguards_of = async |prompt: Prompt| {
        agent.send(prompt).await.unwrap().wait().await.unwrap();
        inspect::safeguards(&*rig.store, &rig.root()).await.unwrap()
    };

    let mut retry = Prompt::new(&prompt).key("key");
    retry.retry = true;
    assert_eq!(safeguards_of(retry).await, Safeguards::of(&reviewed));
    let kept = safeguards_of(Prompt::new(&prompt)).await;
    assert_eq!((kept.asks_when_interrupted, kept.max_steps), (true, None));
}

#[tokio::test]
async fn a_follow_up_does_not_lift_the_limit_of_the_run_before_it() {
    let (rig, prompt) = (Rig::new(), six_turns());
    run(&with(&rig, |it| it.limits.max_steps = Some(1)), &prompt).await;
    let stopped_at = rig.journal().await.last().unwrap().at;
    while abide_store_api::Timestamp::now() <= stopped_at {
        tokio::task::yield_now().await;
    }
    let agent = Agent::resume(&rig.root(), rig.options()).await.unwrap();

    let follow_up = agent.send(once("more", [call("put", "g")])).await.unwrap();
    assert_eq!(follow_up.wait().await.unwrap().cause, Some(SuspendCause::Limit));
    assert_eq!(rig.ran(), ["a"]);
    assert_eq!(agent.carry_on().await.unwrap().wait().await.unwrap().status, Status::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_to_a_sandboxed_run_needs_the_sandbox_until_it_is_lifted() {
    let rig = Rig::new();
    answer(&rig.options().sandbox(Sandbox::default()), &six_turns()).await;
    let agent = async |options| Agent::resume(&rig.root(), options).await.unwrap();
    let follow_up = async || {
        let prompt = once("more", [call("put", "g")]);
        agent(rig.options()).await.send(prompt).await.unwrap().wait().await
    };
    assert!(matches!(follow_up().await, Err(Error::Settings(why)) if why.contains("--sandbox")));

    let lifting = agent(with(&rig, |it| it.lifted = [Safeguard::Sandbox].into())).await;
    assert_eq!(lifting.carry_on().await.unwrap().wait().await.unwrap().status, Status::Finished);
    assert_eq!(follow_up().await.unwrap().status, Status::Finished);
}

#[tokio::test]
async fn a_raised_limit_is_kept_by_a_fork_and_never_exceeds_the_owners() {
    let (rig, prompt) = (Rig::new(), six_turns());
    let limited = |steps: u64| with(&rig, |it| it.limits.max_steps = Some(steps));
    let (options, run_id) = (rig.options(), run(&limited(1), &prompt).await.run_id);
    let mut raise = abide_runner::journal::Raise::by("me");
    raise.max_steps = Some(4);
    for _ in 0..2 {
        abide_runner::control::raise_limits(&options, &run_id, raise.clone()).await.unwrap();
    }
    let root = rig.root();
    let fork = abide_runner::control::fork(&options.store, &root, None).await.unwrap();

    for (id, options, steps) in [(root, limited(2), 2), (fork, options, 4)] {
        let agent = Agent::resume(&id, options).await.unwrap();
        let stopped = agent.carry_on().await.unwrap().wait().await.unwrap();
        assert_eq!((stopped.cause, stopped.tree.steps), (Some(SuspendCause::Limit), steps));
    }
}
