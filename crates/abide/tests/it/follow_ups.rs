//! The cost of a follow-up to an agent with a long history.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use abide_test_postgres::{Cluster, Proxy, fresh_name, url};
use abide_test_provider::Usage;

use crate::support::*;

/// Takes the number of turns in `left`. Each writes a file, with `padding` bytes of text.
fn work(request: &Request, left: &AtomicUsize, padding: usize) -> Action {
    if request.tools.is_empty() || left.load(SeqCst) == 0 {
        return say("Done.");
    }
    let turn = left.fetch_sub(1, SeqCst);
    let usage = Usage { input_tokens: 1_000, ..Usage::default() };
    let input = json!({"path": format!("{}.txt", fresh_name()), "content": turn.to_string()});
    Reply::new().text("Next. ".repeat(padding / 6)).call("write", input).usage(usage).into()
}

#[test]
fn a_follow_up_on_postgres_makes_its_first_request_within_15_round_trips() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let proxy = Arc::new(Proxy::new(cluster.port()));
    let [left, reached] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (turns, counted, counter) = (left.clone(), reached.clone(), proxy.clone());
    let mut sandbox = Sandbox::new(Store::Default, move |request| {
        counted.fetch_min(counter.sequential_round_trips(), SeqCst);
        work(request, &turns, 6_000)
    });
    sandbox.set("ABIDE_STORE", url(cluster.port(), &schema)).set("ABIDE_LEASE", "5m");
    sandbox.git_init();
    // Replies are held long enough for a busy machine to send all of the reads that overlap.
    proxy.delay(Duration::from_millis(150));
    let distant = url(proxy.port(), &schema);

    sandbox.abide(["run", "Start"]).succeeds();
    let id = sandbox.root_id();
    for (turns, snapshots) in [(5, "0"), (65, "1")] {
        left.store(turns, SeqCst);
        sandbox.abide(["run", "--agent", &id, "Work", "--context-tokens", "1000"]).succeeds();
        let pointers = format!("SELECT count(*) FROM {schema}.agents WHERE body ~ '\"snapshot\"'");
        assert_eq!(cluster.sql(&pointers), snapshots);

        let before = proxy.sequential_round_trips();
        reached.store(usize::MAX, SeqCst);
        sandbox.abide(["run", "--agent", &id, "More", "--store", &distant]).succeeds();
        let round_trips = reached.load(SeqCst) - before;
        println!("{round_trips} round trips after {turns} more turns");
        assert!(round_trips <= 15, "{round_trips} round trips after {turns} more turns");
    }
    sandbox.check_store().succeeds();
}

#[test]
fn a_jsonl_store_gets_no_snapshot_because_its_events_can_be_edited() {
    let left = AtomicUsize::new(12);
    let sandbox = Sandbox::new(Store::Jsonl, move |request| work(request, &left, 40_000));
    sandbox.abide(["run", "Work", "--context-tokens", "1000"]).succeeds();
    let files = files_under(&sandbox.root).into_iter();
    let logs = files.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    let text: String = logs.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert!(text.contains("\"compacted\"") && !text.contains("\"snapshot\""));
}
