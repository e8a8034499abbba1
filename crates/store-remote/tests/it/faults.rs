//! Lost replies, unresponsive connections, and proxies that respond instead of the server.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use abide_store_api::{
    Change, Claim, ClaimTarget, LocalAgentStore, Revision, StoreError, StoreExt, Timestamp,
    TreeCommit, Watch,
};
use abide_test_postgres::Proxy;
use axum::{
    extract::Request,
    http::StatusCode,
    middleware::{self, Next},
    response::IntoResponse,
};

use crate::support::*;

/// A server whose next replies can be replaced after it has handled the requests.
struct Tampered {
    server: Server,
    statuses: Arc<Mutex<VecDeque<u16>>>,
    watches: Arc<AtomicUsize>,
}

impl Tampered {
    async fn start() -> Self {
        let (statuses, watches) = (Arc::new(Mutex::new(VecDeque::new())), Arc::default());
        let shared: (_, Arc<AtomicUsize>) = (statuses.clone(), Arc::clone(&watches));
        let tamper = move |request: Request, next: Next| {
            shared.1.fetch_add(request.uri().path().ends_with("/watch").into(), SeqCst);
            let status = shared.0.lock().unwrap().pop_front();
            async move {
                let reply = next.run(request).await;
                status.map_or(reply, |it| StatusCode::from_u16(it).unwrap().into_response())
            }
        };
        let server = Server::behind(|routes| routes.layer(middleware::from_fn(tamper))).await;
        create_tree(&connect(server.port).await, "t").await;
        Self { server, statuses, watches }
    }

    fn answer(&self, statuses: &[u16]) {
        self.statuses.lock().unwrap().extend(statuses);
    }
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_applies_once() {
    let server = Server::start().await;
    let proxy = Proxy::new(server.port);
    let store = connect(proxy.port()).await;
    create_tree(&store, "t").await;
    let fence = granted(store.claim(claim("t", "owner")).await.unwrap()).fence;

    let blob =
        Change::PutBlob("large".into(), vec![7; 1 << 20].into(), abide_store_api::Expect::Absent);
    let commits = [
        note("t", "guarded").fenced(fence).after(Default::default()),
        note("t", "plain"),
        note("t", "large").with(blob),
    ];
    for (commit, last_seq) in commits.into_iter().zip(1..) {
        proxy.drop_reply_to(commit.id.to_string());
        assert_eq!(store.commit(commit.into()).await.unwrap().last_seq.0, last_seq);
        assert!(proxy.has_struck());
    }
    assert_eq!(notes(&store, "t").await, ["guarded", "plain", "large"]);
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_takes_one_tree() {
    let server = Server::start().await;
    let proxy = Proxy::new(server.port);
    let store = connect(proxy.port()).await;
    for tree in ["a", "b"] {
        create_tree(&store, tree).await;
        let queued = TreeCommit::new(tree.into()).with(Change::SetQueue(Some("jobs".into())));
        store.commit(queued.with(Change::SetDue(Some(Timestamp(1)))).into()).await.unwrap();
    }
    for tree in ["a", "b"] {
        let claim = Claim::new(ClaimTarget::Queue("jobs".into()), "worker", LONG);
        proxy.drop_reply_to(claim.fence.to_string());
        assert_eq!(granted(store.claim(claim).await.unwrap()).tree.as_str(), tree);
        assert!(proxy.has_struck());
    }
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let server = Server::start().await;
    let proxy = Proxy::new(server.port);
    let options = waiting(LONG, Duration::from_secs(2));
    let store = connect_with(proxy.port(), options).await;
    create_tree(&store, "t").await;
    let connections = proxy.connections();
    proxy.silence();
    store.commit(append("t", "through")).await.unwrap();
    assert!(proxy.connections() > connections);
    assert_eq!(notes(&store, "t").await, ["through"]);
}

#[tokio::test]
async fn requests_are_retried_while_a_proxy_cannot_reach_the_server() {
    let site = Tampered::start().await;
    let store = connect(site.server.port).await;
    site.answer(&[502, 503, 504, 429, 404, 200]);
    store.commit(append("t", "once")).await.unwrap();
    assert!(site.statuses.lock().unwrap().is_empty());
    assert_eq!(notes(&store, "t").await, ["once"]);
}

#[tokio::test]
async fn a_commit_that_may_have_applied_is_never_reported_as_refused() {
    let site = Tampered::start().await;
    let store = connect(site.server.port).await;
    site.answer(&[502, 401]);
    let error = store.commit(append("t", "applied")).await.unwrap_err();
    assert!(matches!(error, StoreError::Unavailable { .. }), "{error:?}");
    assert!(error.to_string().contains("refused the token"), "{error}");
}

#[tokio::test]
async fn a_proxy_s_body_limit_is_named() {
    let site = Tampered::start().await;
    let store = connect(site.server.port).await;
    site.answer(&[413]);
    let error = store.commit(append("t", "long")).await.unwrap_err();
    assert!(matches!(&error, StoreError::Invalid(it) if it.contains("body limit")), "{error:?}");
}

#[tokio::test]
async fn a_watch_continues_across_long_polls_and_outages() {
    let site = Tampered::start().await;
    let options = waiting(LONG, Duration::from_secs(1));
    let store = connect_with(site.server.port, options).await;
    site.answer(&[502]);
    let watch =
        tokio::spawn(async move { store.watch(Watch::Tree("t".into(), Revision(1))).await });
    until(|| site.watches.load(SeqCst) > 3).await;
    assert!(!watch.is_finished());
    connect(site.server.port).await.commit(append("t", "news")).await.unwrap();
    watch.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_stopping_server_ends_its_watches_and_still_commits() {
    let site = Tampered::start().await;
    let store = connect_without_retries(site.server.port).await;
    let stop = async {
        until(|| site.watches.load(SeqCst) > 0).await;
        site.server.stopping.cancel();
    };
    let (watched, ()) = tokio::join!(store.watch(Watch::Queue("idle".into())), stop);
    assert!(watched.unwrap_err().to_string().contains("the server is stopping"));
    store.commit(append("t", "last words")).await.unwrap();
    assert_eq!(store.tree(&"t".into()).await.unwrap().unwrap().last_seq.0, 1);
}

#[tokio::test]
async fn no_request_is_sent_before_retry_after_has_passed() {
    for (status, seconds) in [(429, 1), (503, 500)] {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let log = arrivals.clone();
        let limit = move |request: Request, next: Next| {
            log.lock().unwrap().push(std::time::Instant::now());
            let is_limited = log.lock().unwrap().len() == 2;
            let refusal = (StatusCode::from_u16(status).unwrap(), [("retry-after", seconds)]);
            async move {
                if is_limited {
                    return refusal.into_response();
                }
                next.run(request).await
            }
        };
        let server = Server::behind(|routes| routes.layer(middleware::from_fn(limit))).await;

        if seconds == 1 {
            connect(server.port).await.tree(&"t".into()).await.unwrap();
            let arrivals = arrivals.lock().unwrap();
            assert!(arrivals.len() == 3 && arrivals[2] - arrivals[1] >= Duration::from_secs(1));
        } else {
            let store = connect_without_retries(server.port).await;
            store.tree(&"t".into()).await.unwrap_err();
            let error = store.commit(append("t", "later")).await.unwrap_err();
            assert!(error.to_string().contains("asked for a pause"), "{error}");
            assert_eq!(arrivals.lock().unwrap().len(), 2);
        }
    }
}
