//! Lost replies, terminated sessions, restarts and unresponsive servers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use crate::support::*;

async fn behind_proxy(parameters: &str) -> (Store, Proxy) {
    let proxy = Proxy::new(Cluster::shared().port());
    (open(&(url(proxy.port(), &fresh_name()) + parameters)).await, proxy)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_reply_is_lost_applies_once() {
    let (store, proxy) = behind_proxy("").await;
    let lease = own(&store, "t").await;
    let value = Some(Json::encode("lost").unwrap());
    let entry =
        EntryChange { namespace: "n".into(), key: "k".into(), value, expect: Expect::Absent };
    let cases: [(Commit, _, _); 4] = [
        (append(&lease, 0, "lost append").into(), 2, 1),
        (TreeCommit::new("t".into()).with(event("t", "lost event")).into(), 3, 2),
        (creation("lost").into(), 1, 0),
        (EntryCommit::new([entry]).into(), 1, 0),
    ];
    for (commit, revision, last_seq) in cases {
        proxy.drop_reply_to("lost");
        let receipt = store.commit(commit).await.unwrap();
        assert!(proxy.has_struck());
        assert_eq!(receipt, Receipt { revision: Revision(revision), last_seq: Seq(last_seq) });
    }
    assert_eq!(texts(&store, "t").await, ["lost append", "lost event"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_whose_reply_is_lost_takes_one_tree() {
    let (store, proxy) = behind_proxy("").await;
    for tree in ["a", "b"] {
        let queued = creation(tree).with(Change::SetQueue(Some("q".into())));
        store.commit(queued.with(Change::SetDue(Some(Timestamp(1)))).into()).await.unwrap();
    }
    proxy.drop_reply_to("unlucky");
    let claimed = store.claim(Claim::new(ClaimTarget::Queue("q".into()), "unlucky", LONG)).await;
    assert!(proxy.has_struck());
    assert!(matches!(claimed, Ok(Claimed::Granted(lease)) if lease.tree.as_str() == "a"));
    assert_eq!(store.tree(&"b".into()).await.unwrap().unwrap().holder, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_connection_is_replaced() {
    let (store, proxy) = behind_proxy("&timeout=12").await;
    let lease = own(&store, "t").await;
    proxy.silence();
    store.commit(append(&lease, 0, "after the silence").into()).await.unwrap();
    assert_eq!(texts(&store, "t").await, ["after the silence"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_never_responds_is_unavailable() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url(listener.local_addr().unwrap().port(), "abide") + "&timeout=1";
    let error = with_timeout(Store::connect(&url)).await.unwrap_err();
    assert!(matches!(error, StoreError::Unavailable { .. }), "{error:?}");
    assert_contains(&error.to_string(), "no answer");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_is_reported_as_unavailable_and_the_handle_recovers() {
    let cluster = Cluster::new("");
    let store = open(&(cluster.fresh_url() + "&timeout=6")).await;
    let lease = own(&store, "t").await;
    let commit = append(&lease, 0, "patient");
    cluster.stop();
    let (committed, watched) = tokio::join!(
        with_timeout(store.commit(commit.clone().into())),
        with_timeout(store.watch(Watch::Tree("t".into(), Revision(1)))),
    );
    for error in [committed.unwrap_err(), watched.unwrap_err()] {
        assert!(matches!(error, StoreError::Unavailable { .. }), "{error:?}");
        assert!(!format!("{error} {error:?} {store:?}").contains(PASSWORD));
    }
    cluster.start();
    assert_eq!(store.commit(commit.into()).await.unwrap().last_seq, Seq(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_survives_a_crash_though_the_default_is_not_to_sync() {
    // With these settings, no background process flushes an unsynced commit before the crash.
    let cluster =
        Cluster::new("synchronous_commit = off\nwal_writer_delay = 10s\nautovacuum = off");
    let store = open(&cluster.fresh_url()).await;
    let crash = || {
        cluster.crash();
        cluster.start();
    };
    create_tree(&store, "t").await;
    crash();
    let lease = acquire(&store, "t", LONG).await;
    crash();
    store.commit(append(&lease, 0, "kept").into()).await.unwrap();
    crash();
    assert_eq!(texts(&store, "t").await, ["kept"]);
    assert!(matches!(store.claim(claim("t", LONG)).await, Ok(Claimed::Held(_))));
    store.renew(&lease).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_writers_on_two_pooled_connections_lose_and_repeat_nothing() {
    let cluster = Cluster::new("");
    let pooler = PgBouncer::new(&cluster, 2);
    let proxy = Proxy::new(pooler.port());
    let url = url(proxy.port(), "abide") + "&timeout=120";
    let handles = [Arc::new(open(&url).await), Arc::new(open(&url).await)];
    let done = Arc::new(AtomicBool::new(false));
    let counts: Arc<[AtomicUsize; 8]> = Arc::default();

    let mut writers = Vec::new();
    for n in 0..8 {
        let (store, done, counts) = (handles[n % 2].clone(), done.clone(), counts.clone());
        writers.push(tokio::spawn(async move {
            let lease = own(&store, &format!("tree {n}")).await;
            let mut written = Vec::new();
            while !done.load(SeqCst) {
                let (at, text) = (written.len() as u64, format!("step {}", written.len()));
                let mut commit = append(&lease, at, &text);
                // Every third commit is unconditional, so it takes the general path and stores a
                // receipt.
                commit.after.take_if(|_| at % 3 == 0);
                assert_eq!(store.commit(commit.into()).await.unwrap().last_seq, Seq(at + 1));
                written.push(text);
                counts[n].fetch_add(1, SeqCst);
            }
            assert_eq!(texts(&store, lease.tree.as_str()).await, written);
        }));
    }
    let drop_a_reply = || {
        proxy.drop_reply_to("step");
        wait_until("a reply is dropped", || proxy.has_struck());
    };
    let faults: [&dyn Fn(); 5] =
        [&|| {}, &|| cluster.end_backends(), &drop_a_reply, &|| cluster.restart(), &|| {
            (cluster.crash(), cluster.start()).1
        }];
    for fault in faults {
        fault();
        for (count, writer) in counts.iter().zip(&writers) {
            let goal = count.load(SeqCst) + 5;
            wait_until("a writer goes on", || count.load(SeqCst) >= goal || writer.is_finished());
        }
    }
    done.store(true, SeqCst);
    for writer in writers {
        writer.await.unwrap();
    }
}
