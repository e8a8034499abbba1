//! Nested trees on four workers, which are killed and frozen while Postgres restarts.
//!
//! Set `ABIDE_SOAK_TREES=1000` for the long version of the test.

use std::{
    collections::HashSet,
    env,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use abide::{
    Agent, AgentOptions, Prompt, Status,
    inspect::{self, Log},
    journal::{CallOutcome, Event},
    models::Providers,
    postgres::PostgresLocalAgentStore,
    queue::Submission,
    store::{LocalAgentStore, Seq},
    tools::checkpoint,
};
use abide_test_postgres::Cluster;

use crate::{clones::*, support::*};

const WORKERS: usize = 4;
const LEVELS: [&str; 3] = ["root", "child", "leaf"];
/// How many requests a tree makes if nothing goes wrong.
const REQUESTS: usize = 8;
const LEASE: Duration = Duration::from_secs(3);

/// A model that appends each agent's prompt to a file, and then delegates to the next level. After
/// an interrupted write, it checks the file before writing again, as a careful model would.
fn model(request: &Request) -> Action {
    let name = request.prompt();
    let mark = format!("echo {name} {} >> $MARKS/ran", request.turns);
    let Some(last) = request.results.last() else {
        return shell(format!("{mark}; echo {name} >> trail"));
    };
    if last.is_error {
        assert_contains(&last.output, "interrupted");
        return shell(format!("{mark}; grep -qsx '{name}' trail || echo {name} >> trail"));
    }
    let (tree, level) = name.split_once(' ').unwrap();
    match LEVELS.iter().skip_while(|it| **it != level).nth(1) {
        Some(below) if last.name == "shell" => delegate([format!("{tree} {below}")]),
        _ => say(name),
    }
}

#[derive(Debug, Default)]
struct Counts {
    kills: usize,
    restarts: usize,
    freezes: usize,
    takeovers: usize,
    writes: usize,
    interrupted_writes: usize,
    replies: usize,
}

#[test]
fn every_tree_finishes_with_its_files_and_no_write_runs_twice() {
    let trees = env::var("ABIDE_SOAK_TREES").map_or(20, |trees| trees.parse().unwrap());
    let cluster = Cluster::new("");
    let mut sandbox = repository(Store::Default, "", model);
    sandbox.set("ABIDE_STORE", cluster.fresh_url()).set("ABIDE_LEASE", format!("{LEASE:?}"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (store, submissions) = runtime.block_on(submit(&sandbox, trees));

    let machines: Vec<_> =
        (0..WORKERS).map(|n| clone(&sandbox, &format!("machine-{n}"), "")).collect();
    let start = |number: usize| sandbox.abide(["worker"]).in_dir(&machines[number]).spawn();
    let (began, mut counts) = (Instant::now(), Counts::default());
    let mut workers: Vec<_> = (0..WORKERS).map(start).collect();
    // Faults are scheduled by progress, not time, so a slow machine gets as many as a fast one.
    let faults = (trees / 12).max(6);
    for fault in 1..=faults {
        let due = fault * trees * REQUESTS / (faults + 1);
        while let asked = sandbox.requests().len()
            && asked < due
        {
            workers[0].runs_until(|_| sandbox.requests().len() > asked);
        }
        let victim = fastrand::usize(..WORKERS);
        match fault % 3 {
            1 => {
                std::mem::replace(&mut workers[victim], start(victim)).kill();
                counts.kills += 1;
            }
            2 => {
                workers[victim].signal(Signal::STOP);
                thread::sleep(LEASE + Duration::from_secs(1));
                workers[victim].signal(Signal::CONT);
                counts.freezes += 1;
            }
            _ => {
                if counts.restarts % 2 == 0 {
                    cluster.crash()
                } else {
                    cluster.stop()
                }
                cluster.start();
                counts.restarts += 1;
            }
        }
    }
    for (tree, submission) in submissions.iter().enumerate() {
        let ended =
            async { tokio::time::timeout(Duration::from_secs(300), submission.wait()).await };
        let outcome = runtime.block_on(ended).expect("it ends").unwrap();
        assert_eq!(outcome.status, Status::Finished, "{outcome:?}");
        assert_eq!(outcome.text, format!("{tree} root"));
    }
    let took = began.elapsed();
    workers.iter_mut().for_each(|it| assert!(!it.has_ended(), "{}", it.printed()));
    drop(workers);

    for (tree, submission) in submissions.iter().enumerate() {
        runtime.block_on(check(&sandbox, &store, tree, submission, &mut counts));
    }
    let ran = sandbox.marks("ran");
    assert_eq!(ran.iter().collect::<HashSet<_>>().len(), ran.len(), "a write ran twice");
    assert!((counts.writes - counts.interrupted_writes..=counts.writes).contains(&ran.len()));
    assert!(counts.takeovers > 0, "no fault interrupted a tree");
    let requests = sandbox.requests().len();
    println!(
        "{trees} trees in {took:.0?}: {counts:?}, {} writes ran, {requests} requests",
        ran.len()
    );
}

async fn submit(sandbox: &Sandbox, trees: usize) -> (Arc<dyn LocalAgentStore>, Vec<Submission>) {
    let store: Arc<dyn LocalAgentStore> =
        Arc::new(PostgresLocalAgentStore::connect(sandbox.var("ABIDE_STORE")).await.unwrap());
    let options = AgentOptions::new(store.clone(), Providers::new(), "");
    let commit = checkpoint::head_commit(&sandbox.project).await.unwrap();
    let mut submissions = Vec::new();
    for tree in 0..trees {
        let mut prompt = Prompt::new(format!("{tree} root"));
        prompt.base_commit.clone_from(&commit);
        submissions.push(Agent::new(options.clone()).submit(prompt).await.unwrap());
    }
    (store, submissions)
}

async fn check(
    sandbox: &Sandbox,
    store: &Arc<dyn LocalAgentStore>,
    tree: usize,
    submission: &Submission,
    counts: &mut Counts,
) {
    let id = submission.agent_id();
    inspect::verify(store, id).await.unwrap();
    let history = inspect::checkpoints(store, id).await.unwrap();
    let patch = checkpoint::diff(&history, &sandbox.project).await.unwrap().patch;
    let patch = String::from_utf8(patch).unwrap();
    let lines = LEVELS.map(|level| format!("+{tree} {level}\n")).concat();
    let is_right = patch.ends_with(&format!("+++ b/trail\n@@ -0,0 +1,3 @@\n{lines}"));
    assert!(is_right && patch.matches("diff --git").count() == 1, "{patch}");

    let mut log = Log::new(store.clone(), id, Seq::ZERO);
    while let records = log.read().await.unwrap()
        && !records.is_empty()
    {
        for record in records {
            match record.event {
                Event::Claimed { .. } => counts.takeovers += 1,
                Event::CallStarted { .. } => counts.writes += 1,
                Event::ModelReplied(_) => counts.replies += 1,
                Event::CallFinished(it) if it.outcome == CallOutcome::Interrupted => {
                    counts.interrupted_writes += 1;
                }
                _ => {}
            }
        }
    }
    // The first claim is not a takeover.
    counts.takeovers -= 1;
}
