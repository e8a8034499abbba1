//! How watchers are notified of commits.

use std::{future::poll_fn, sync::Arc};

use futures_util::FutureExt;
use tokio_postgres::{AsyncMessage, NoTls};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_change_that_a_watcher_waits_for_is_announced() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let store = open(&url(cluster.port(), &schema)).await;
    let (client, mut connection) = config(cluster.port()).connect(NoTls).await.unwrap();
    let (heard, mut announcements) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message {
                heard.send(notification.payload().to_owned()).ok();
            }
        }
    });
    client.batch_execute(&format!("LISTEN {schema}")).await.unwrap();
    let mut next = async || with_timeout(announcements.recv()).await.unwrap();

    store.commit(creation("t").with(Change::SetDue(Some(Timestamp(1)))).into()).await.unwrap();
    assert_eq!([next().await, next().await], ["tree:t", "queues"]);
    let lease = acquire(&store, "t", LONG).await;
    store.commit(append(&lease, 0, "").into()).await.unwrap();
    assert_eq!(next().await, "tree:t");
    store.release(&lease).await.unwrap();
    assert_eq!(next().await, "queues");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watcher_listens_again_after_its_session_ends_and_needs_no_announcement() {
    let cluster = Cluster::new("");
    let store = Arc::new(open(&url(cluster.port(), "abide")).await);
    create_tree(&store, "t").await;
    let watcher = store.clone();
    let watch =
        tokio::spawn(async move { watcher.watch(Watch::Tree("t".into(), Revision(1))).await });
    let listener =
        || cluster.sql("SELECT max(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
    wait_until("it listens", || !listener().is_empty());
    let first = listener();
    cluster.end_backends();
    wait_until("it listens again", || ![first.as_str(), ""].contains(&listener().as_str()));
    assert!(!watch.is_finished());

    cluster.sql("UPDATE abide.trees SET revision = 2");
    with_timeout(watch).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_watch_in_flight_costs_no_connection() {
    let proxy = Proxy::new(Cluster::shared().port());
    let store = open(&(url(proxy.port(), &fresh_name()) + "&pool_size=1&pgbouncer=true")).await;
    for _ in 0..20 {
        assert!(store.watch(Watch::Tree("t".into(), Revision::ZERO)).now_or_never().is_none());
        assert_eq!(store.tree(&"t".into()).await.unwrap(), None);
    }
    assert_eq!(proxy.connections(), 1);
}
