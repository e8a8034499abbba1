//! Checks costs by counting round trips, transactions, bytes and rows, because timing is
//! unreliable.

use std::time::Duration;

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_is_one_round_trip_directly_and_through_a_pooler() {
    let pooler = PgBouncer::new(Cluster::shared(), 2);
    for port in [Cluster::shared().port(), pooler.port()] {
        let proxy = Proxy::new(port);
        let store = open(&(url(proxy.port(), &fresh_name()) + "&pool_size=1")).await;
        create_tree(&store, "prepares the statement").await;
        let before = proxy.round_trips();
        for n in 0..20 {
            create_tree(&store, &n.to_string()).await;
        }
        assert_eq!(proxy.round_trips() - before, 20);
    }
}

#[tokio::test]
async fn opening_a_store_is_one_round_trip_after_the_login_and_so_is_a_first_request() {
    let (proxy, schema) = (Proxy::new(Cluster::shared().port()), fresh_name());
    Store::migrate(&url(Cluster::shared().port(), &schema)).await.unwrap();
    proxy.delay(Duration::from_millis(50));
    let store = open(&url(proxy.port(), &schema)).await;
    // The login asks for TLS, starts the session and sends the password.
    assert_eq!(proxy.sequential_round_trips(), 3 + 1);
    create_tree(&store, "t").await;
    assert!(store.tree(&"t".into()).await.unwrap().is_some());
    assert_eq!(proxy.sequential_round_trips(), 3 + 1 + 2);
}

#[tokio::test]
async fn reads_that_start_together_overlap_and_survive_a_lost_connection() {
    let proxy = Proxy::new(Cluster::shared().port());
    let store = open(&(url(proxy.port(), &fresh_name()) + "&pool_size=1")).await;
    let ids: Vec<_> = (0..100).map(|n| TreeId::from(format!("tree {n}"))).collect();
    join_all(ids.iter().map(|id| create_tree(&store, id.as_str()))).await;
    let read_all = async || {
        let trees = join_all(ids.iter().map(|id| store.tree(id))).await;
        assert!(trees.into_iter().map(|it| it.unwrap().unwrap().id).eq(ids.iter().cloned()));
    };
    proxy.delay(Duration::from_millis(50));
    let before = proxy.sequential_round_trips();
    read_all().await;
    // A busy machine may split the reads into a few groups.
    assert!(proxy.sequential_round_trips() - before <= 10);

    proxy.drop_reply_to("tree 50");
    read_all().await;
    assert!(proxy.has_struck());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_append_is_one_statement_which_is_prepared_unless_there_is_a_pooler() {
    let cluster = Cluster::new("log_statement = all");
    let pooler = PgBouncer::new(&cluster, 2);
    for (port, statement) in [(cluster.port(), "execute s"), (pooler.port(), "execute <unnamed>")] {
        let store = open(&(url(port, &fresh_name()) + "&pool_size=1")).await;
        let lease = own(&store, "t").await;
        store.commit(append(&lease, 0, "prepares the statement").into()).await.unwrap();
        let before = cluster.log().len();
        for at in 1..=20 {
            store.commit(append(&lease, at, "").into()).await.unwrap();
        }
        let log = cluster.log().split_off(before);
        let sent = log.lines().filter(|line| line.contains("LOG:  execute "));
        let sent: Vec<_> = sent.filter(|line| !line.contains("pg_notify")).collect();
        assert_eq!(sent.len(), 20, "{sent:?}");
        assert!(
            sent.iter().all(|it| it.contains(statement) && it.contains(".append(")),
            "{sent:?}"
        );
    }
}

#[tokio::test]
async fn appends_that_wait_together_share_a_transaction() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let store = open(&url(cluster.port(), &schema)).await;
    let leases = join_all((0..32).map(async |n| own(&store, &format!("{n}")).await)).await;
    // The runtime has one thread, so all the commits are queued before any is sent.
    let receipts = join_all(leases.iter().map(|it| store.commit(append(it, 0, "").into()))).await;
    assert!(receipts.iter().all(Result::is_ok));
    let counts = format!("SELECT count(*), count(DISTINCT xmin::text) FROM {schema}.events");
    assert_eq!(cluster.sql(&counts), "32|1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_turns_take_little_more_than_their_payloads() {
    // Use a private cluster, because other tests' transactions would keep old row versions alive.
    let cluster = Cluster::new("");
    let store = open(&cluster.fresh_url()).await;
    let lease = own(&store, &"long id ".repeat(8)).await;
    for at in 0..2_000 {
        let length = if at % 2 == 0 { 250 } else { 1_150 };
        let text: String = (0..length).map(|_| fastrand::digit(16)).collect();
        store.commit(append(&lease, at, &text).into()).await.unwrap();
    }
    let size_bytes = store.size_bytes().await.unwrap();
    println!("2,000 events with 1.4 MB of payload take {size_bytes} bytes");
    assert!((1_400_000..2_400_000).contains(&size_bytes), "{size_bytes}");
}

/// Creates many small trees, and the large tree `1`.
const BULK_DATA: &str = "
    SET search_path = abide;
    SELECT setval('trees_no_seq', 1, false), setval('runs_no_seq', 1, false);
    CREATE TEMP VIEW n AS SELECT n, n::text AS id FROM generate_series(1, 5000) n;
    INSERT INTO trees (id, revision, last_seq, queue, due_ms, fence, expires_ms)
        SELECT id, 1, 5000, 'q', n, CASE WHEN n % 2 = 0 THEN n END, 0 FROM n;
    INSERT INTO agents SELECT id, id, 1, NULL, 'abide', 'p' || n % 500, 's' || n % 500, n, '1' FROM n;
    INSERT INTO agents SELECT 'sub' || id, '1', 1, '1', 'abide', 'p', 's', 5000 + n, '1' FROM n;
    INSERT INTO runs (id, tree, version, agent, turn, status, body)
        SELECT id, id, 1, id, 1, 's', '1' FROM n;
    INSERT INTO runs (id, tree, version, agent, turn, status, body)
        SELECT 'sub' || id, '1', 1, 'sub' || id, n, 's', '1' FROM n;
    INSERT INTO events SELECT 1, n, 1, n, 0, 'k', id, '1' FROM n;
    INSERT INTO events SELECT n, 1, n, 1, 0, 'k', id, '1' FROM n WHERE n > 1;
    INSERT INTO blobs SELECT '1', id, ''::bytea FROM n UNION ALL SELECT id, 'b', '' FROM n;
    INSERT INTO entries SELECT 'n' || n % 50, id, 1, '1' FROM n;
    INSERT INTO receipts SELECT 'tree:' || id, n, 1, 1 FROM n";

/// Opens a store with one connection, on a server that logs every query plan.
async fn explained() -> (Cluster, Store) {
    let cluster = Cluster::new("shared_preload_libraries = auto_explain\nautovacuum = off");
    let explain = ["log_min_duration=0", "log_analyze=on", "log_nested_statements=on"];
    let explain = explain.map(|setting| format!("-c%20auto_explain.{setting}%20")).concat();
    let url = format!("{}&pool_size=1&options={explain}", url(cluster.port(), "abide"));
    (cluster, open(&url).await)
}

/// More than five, because the server switches to generic plans after five executions.
const ROUNDS: u64 = 7;

#[track_caller]
fn assert_efficient_plans(log: &str) {
    assert_contains(log, "events_by_run");
    for plan in log.split("LOG:  duration") {
        let counts = plan.lines().filter_map(|line| {
            let after_actual = line.split_once("(actual").and_then(|it| it.1.split_once("rows="));
            let (_, count) = after_actual.or(line.split_once("Removed by Filter: "))?;
            count.split([' ', '.']).next()?.parse::<u32>().ok()
        });
        assert!(counts.max() <= Some(100) && !plan.contains("Seq Scan"), "{plan}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_scans_more_rows_than_it_needs() -> Result<()> {
    let (cluster, store) = explained().await;
    cluster.sql(&format!("{BULK_DATA}; ANALYZE"));
    let before = cluster.log().len();
    for round in 0..ROUNDS {
        read_every_way(&store).await?;
        write_every_way(&store, round).await?;
    }
    assert_efficient_plans(&cluster.log()[before..]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_for_writes_that_were_made_on_an_empty_store_suit_a_full_one() -> Result<()> {
    for statistics in ["SELECT", "VACUUM ANALYZE"] {
        let (cluster, store) = explained().await;
        cluster.sql(statistics);
        for _ in 0..ROUNDS {
            let lease = own(&store, "t").await;
            store.commit(append(&lease, 0, "").into()).await?;
            store.commit(TreeCommit::new("t".into()).with(keyed("t", "key")).into()).await?;
            store.commit(TreeCommit::new("t".into()).with(Change::DeleteTree).into()).await?;
        }
        cluster.sql(BULK_DATA);
        let before = cluster.log().len();
        write_every_way(&store, 0).await?;
        assert_efficient_plans(&cluster.log()[before..]);
    }
    Ok(())
}

fn keyed(run: &str, key: &str) -> Change {
    Change::Append(NewEvent {
        key: Some(key.into()),
        ..NewEvent::new(run.into(), "", Json::default())
    })
}

async fn read_every_way(store: &Store) -> Result<()> {
    let (limit, tree) = (Some(10), TreeId::from("1"));
    store.tree(&tree).await?;
    store.trees(TreeQuery { after: Some("3".into()), limit, id: None }).await?;
    let agents: [fn(&mut AgentQuery); 9] = [
        |_| {},
        |it| it.id = Some("7".into()),
        |it| it.id_prefix = Some("123".into()),
        |it| it.tree = Some("7".into()),
        |it| it.roots_only = true,
        |it| it.project = Some("p7".into()),
        |it| it.statuses = vec!["s7".into()],
        |it| it.statuses = vec!["s7".into(), "s8".into()],
        |it| it.after = Some((Timestamp(2_000), "2000".into())),
    ];
    for narrow in agents {
        let mut query = AgentQuery { limit, ..AgentQuery::default() };
        narrow(&mut query);
        store.agents(query).await?;
    }
    let runs = RunQuery { limit, ..RunQuery::default() };
    store.run(&"7".into()).await?;
    store.runs(RunQuery { tree: Some("7".into()), ..runs.clone() }).await?;
    store.runs(RunQuery { agent: Some("7".into()), ..runs.clone() }).await?;
    store.runs(RunQuery { after: Some((2_000, "7".into())), ..runs }).await?;
    let by_key = EventRange::Key("1".into(), "2000".into());
    for range in [EventRange::After(Seq(2_000)), EventRange::Run("1".into(), 2_000), by_key] {
        store.events(EventQuery { tree: tree.clone(), range, limit }).await?;
    }
    store.blobs(BlobQuery { tree: tree.clone(), after: Some("3".into()), limit }).await?;
    store.blob(&tree, &"3".into()).await?;
    store.entry("n7", "7").await?;
    let entries = EntryQuery { limit, ..EntryQuery::default() };
    store.entries(EntryQuery { namespace: Some("n7".into()), ..entries.clone() }).await?;
    store.entries(EntryQuery { key: Some("7".into()), ..entries }).await?;
    store.watch(Watch::Tree(tree, Revision::ZERO)).await?;
    store.watch(Watch::Queue("q".into())).await
}

async fn write_every_way(store: &Store, round: u64) -> Result<()> {
    let lease = acquire(store, "1", LONG).await;
    store.commit(append(&lease, 5_000 + 2 * round, "").into()).await?;
    store.renew(&lease).await?;
    store.release(&lease).await?;
    store.claim(Claim::new(ClaimTarget::Queue("q".into()), "", Duration::ZERO)).await?;

    let id = |n: u64| format!("sub{}", 10 * round + n);
    let blob = Change::PutBlob(id(0).into(), Bytes::new(), Expect::Absent);
    let commit = || TreeCommit::new("1".into());
    let (namespace, value) = ("n1".to_owned(), None);
    let commits: [Commit; 5] = [
        creation(&format!("new {round}")).into(),
        commit().with(agent("1", None)).with(keyed("1", &id(0))).with(blob).into(),
        (commit().with(Change::DeleteAgent(id(1).into(), Expect::Present)))
            .with(Change::DeleteRun(id(2).into(), Expect::Present))
            .with(Change::DeleteEvents(id(3).into()))
            .with(Change::DeleteBlob(id(0).into()))
            .into(),
        TreeCommit::new(format!("{}", 100 + round).into()).with(Change::DeleteTree).into(),
        EntryCommit::new([EntryChange { namespace, key: id(0), value, expect: Expect::Absent }])
            .into(),
    ];
    for commit in commits {
        store.commit(commit).await?;
    }
    Ok(())
}
