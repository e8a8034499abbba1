//! Commands that cover many agents wait for a distant database only a few times for each page.

use std::time::Duration;

use abide_test_postgres::{Cluster, Proxy, fresh_name, url};

use crate::support::*;

/// A store behind a proxy that counts round trips.
struct Distant {
    proxy: Proxy,
    schema: String,
}

impl Distant {
    fn new(sandbox: &mut Sandbox) -> Self {
        let (port, schema) = (Cluster::shared().port(), fresh_name());
        sandbox.set("ABIDE_STORE", url(port, &schema));
        let proxy = Proxy::new(port);
        proxy.delay(Duration::from_millis(25));
        Self { proxy, schema }
    }

    fn url(&self) -> String {
        url(self.proxy.port(), &self.schema)
    }

    /// Runs `command` on the store at `url`, and checks that it takes at most `limit` round trips.
    #[track_caller]
    fn run(&self, command: Invocation, url: &str, code: i32, limit: usize) -> Output {
        let before = self.proxy.sequential_round_trips();
        let output = command.env("ABIDE_STORE", url).exits(code);
        let count = self.proxy.sequential_round_trips() - before;
        assert!(count <= limit, "{count} round trips, and the limit is {limit}");
        output
    }
}

#[test]
fn waiting_subagents_are_read_a_page_at_a_time() {
    const SUBAGENTS: usize = 400;
    let mut sandbox =
        Sandbox::new(Store::Default, |request| match (request.prompt(), request.turns) {
            ("root", 0) => delegate((0..SUBAGENTS).map(|n| n.to_string())),
            (to, 0) => call("deploy", json!({"to": to})),
            _ => report(request),
        });
    sandbox.define_tool("deploy", "cat", "needs_approval = true");
    let distant = Distant::new(&mut sandbox);
    sandbox.abide(["run", "root"]).exits(3);
    let (root, mut approvals) = (sandbox.root_id(), sandbox.approvals());
    assert_eq!(approvals.len(), SUBAGENTS);
    // The run's record still lists this hold, so only the listing of events shows its answer.
    let answered = approvals.remove(SUBAGENTS / 2);
    sandbox.abide(["deny", &text(&answered, "id")]).succeeds();
    let events = sandbox.events(&root);
    for started in of_type(&events, "subagentStarted") {
        let run = events.iter().filter(|it| it["runId"] == started["childRunId"]);
        let agents: Vec<_> = run.map(|it| &it["agentId"]).collect();
        assert!(!agents.is_empty() && agents.iter().all(|it| **it == started["childAgentId"]));
    }

    // Behind a pooler, one read of each subagent would take 50 round trips on 8 connections.
    for url in [distant.url(), distant.url() + "&pgbouncer=true"] {
        let run = |args: &[&str], limit| distant.run(sandbox.abide(args), &url, 0, limit);
        assert_eq!(run(&["approvals", "--json"], 35).json(), approvals);
        assert_eq!(run(&["show", &root, "--json"], 40).json().len(), SUBAGENTS + 1);
        let shown = run(&["show", &root], 60).stdout;
        assert_eq!(shown.matches("is pending for deploy").count(), SUBAGENTS - 1);
        assert_eq!(run(&["logs", &root, "--json"], 35).json(), events);
        run(&["logs", &root, "--after", &(events.len() / 2).to_string()], 70);
    }
    distant.run(sandbox.abide(["resume", &root]), &distant.url(), 3, 120);
    assert_eq!(sandbox.approvals(), approvals);
    distant.run(sandbox.abide(["usage"]), &distant.url(), 0, 35);
    distant.run(sandbox.abide(["cancel", &root]), &distant.url(), 0, 120);
}

#[test]
fn the_reads_for_many_trees_and_many_runs_overlap() {
    const COUNT: usize = 40;
    let mut sandbox = Sandbox::new(Store::Default, |_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "cat", "needs_approval = true");
    let distant = Distant::new(&mut sandbox);
    sandbox.abide(["run", "first"]).exits(3);
    let root = sandbox.root_id();
    for n in 1..COUNT {
        sandbox.abide(["fork", &root]).succeeds();
        sandbox.abide(["submit", &n.to_string(), "--agent", &root]).succeeds();
    }
    let url = distant.url();
    let run = |args: &[&str], limit| distant.run(sandbox.abide(args), &url, 0, limit);
    assert_eq!(run(&["ls", "--json"], 35).json().len(), COUNT);
    assert_eq!(run(&["approvals", "--json"], 35).json().len(), COUNT);
    assert_eq!(of_type(&run(&["logs", &root, "--json"], 35).json(), "runQueued").len(), COUNT);
    run(&["store", "stats"], 35);
}
