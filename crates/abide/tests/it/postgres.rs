//! Postgres in production setups.

use abide_test_postgres::{Cluster, PASSWORD, PgBouncer, Proxy, USER, fresh_name, url};

use crate::support::*;

#[test]
fn eight_runs_on_two_pooled_connections_survive_lost_backends_lost_replies_and_a_restart() {
    const RUNS: usize = 8;
    let cluster = Cluster::new("");
    let pooler = PgBouncer::new(&cluster, 2);
    let proxy = Proxy::new(pooler.port());
    let gates = [(); 3].map(|()| Gate::new());
    let held = gates.clone();
    let mut sandbox = Sandbox::new(Store::Default, move |request| {
        let step = format!("{}-step-{}", request.prompt(), request.turns);
        match held.get(request.turns) {
            Some(gate) => gate.hold(shell(format!("echo {step} | tee -a $MARKS/ran"))),
            None => report(request),
        }
    });
    sandbox.set("ABIDE_STORE", url(proxy.port(), "abide")).set("ABIDE_LEASE", "1m");
    let mut runs: Vec<_> =
        (0..RUNS).map(|n| sandbox.abide(["run", &n.to_string(), "--json"]).spawn()).collect();
    let mut all_reach = |turn: usize| {
        for (n, run) in runs.iter_mut().enumerate() {
            let is_it = |it: &Request| it.turns == turn && it.prompt() == n.to_string();
            run.runs_until(|_| sandbox.requests().iter().any(|request| is_it(request)));
        }
    };

    all_reach(0);
    gates[0].open();
    cluster.end_backends();
    all_reach(1);
    proxy.drop_reply_to("-step-1");
    gates[1].open();
    all_reach(2);
    assert!(proxy.has_struck());
    cluster.stop();
    gates[2].open();
    cluster.start();

    for (n, run) in runs.into_iter().enumerate() {
        let result = run.exits(0).result();
        assert_eq!(result["text"], format!("{n}-step-0\n{n}-step-1\n{n}-step-2"));
        let events = sandbox.events(&text(&result, "agentId"));
        let counts = ["modelReplied", "callFinished"].map(|kind| of_type(&events, kind).len());
        assert_eq!(counts, [4, 3]);
    }
    assert_eq!((sandbox.requests().len(), sandbox.marks("ran").len()), (RUNS * 4, RUNS * 3));
    sandbox.abide(["store", "check"]).succeeds();
}

#[test]
fn a_role_without_ddl_rights_works_once_the_store_is_migrated() {
    let (cluster, schema, role) = (Cluster::shared(), fresh_name(), fresh_name());
    cluster.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
    let as_owner = url(cluster.port(), &schema);
    let mut sandbox = Sandbox::new(Store::Default, |_| say("done"));
    sandbox.set("ABIDE_STORE", as_owner.replace(USER, &role));
    sandbox.abide(["run", "Work"]).is_refused("store migrate");

    sandbox.abide(["store", "migrate", "--store", &as_owner]).succeeds();
    cluster.sql(&format!(
        "GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"
    ));

    assert_eq!(sandbox.abide(["run", "Work"]).succeeds().stdout, "done\n");
    sandbox.abide(["store", "prune", "--older-than", "0s"]).succeeds();
    assert!(sandbox.agents().is_empty());
}
