//! A watch ends when its condition becomes true, whichever handle causes that, and not before.

use tokio::task::JoinHandle;

use super::support::*;

/// A watch that is running in a task.
struct Watching(JoinHandle<Result<()>>);

impl Watching {
    async fn start(store: &Handle, watch: Watch) -> Self {
        let store = store.clone();
        let mut watching = Self(tokio::spawn(async move { store.watch(watch).await }));
        watching.assert_pending().await;
        watching
    }

    /// Waiting is the only way to show that nothing happens. A slow machine may hide a bug here,
    /// but cannot cause a false failure.
    async fn assert_pending(&mut self) {
        let outcome = tokio::time::timeout(SHORT, &mut self.0).await;
        assert!(outcome.is_err(), "the watch ended before its condition held: {outcome:?}");
    }

    async fn end(self) -> Result<()> {
        with_timeout("the watch to end", self.0).await.expect("the watch does not panic")
    }
}

fn tree_at(revision: u64) -> Watch {
    Watch::Tree("t".into(), Revision(revision))
}

fn queue() -> Watch {
    Watch::Queue("project".into())
}

pub(super) async fn a_watch_returns_if_its_condition_is_already_true(
    stores: &Stores,
) -> Result<()> {
    let store = stores.open().await;
    store.enqueue("t", "project", Timestamp(1)).await?;
    let missing = Watch::Tree("missing".into(), Revision(1));
    for watch in [tree_at(0), tree_at(1), tree_at(3), tree_at(u64::MAX), missing, queue()] {
        with_timeout(&format!("{watch:?}"), store.watch(watch)).await?;
    }
    Ok(())
}

pub(super) async fn a_tree_watch_waits_for_a_commit_to_that_tree(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t", "u"]).await?, stores.open().await);
    let mut near = Watching::start(&store, tree_at(1)).await;
    let mut far = Watching::start(&other, tree_at(1)).await;
    Watching::start(&store, tree_at(1)).await.0.abort();

    store.write("u", [append("u")]).await?;
    store.send(set("t", 1, Any)).await?;
    store.own("t", Tenure::Timed, LONG).await?;
    refusal(store.write("t", [append("nowhere")]).await);
    near.assert_pending().await;
    far.assert_pending().await;

    store.write("t", []).await?;
    near.end().await?;
    far.end().await
}

pub(super) async fn a_tree_watch_sees_creation_and_deletion(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.open().await, stores.open().await);
    let creation = Watching::start(&other, tree_at(0)).await;
    store.create_tree("t").await?;
    creation.end().await?;
    let deletion = Watching::start(&other, tree_at(1)).await;
    store.write("t", [DeleteTree]).await?;
    deletion.end().await
}

pub(super) async fn a_queue_watch_waits_for_a_claimable_tree(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t"]).await?, stores.open().await);
    let mut watching = Watching::start(&other, queue()).await;
    store.enqueue("elsewhere", "other", Timestamp(1)).await?;
    store.enqueue("later", "project", Timestamp::now().plus(LONG)).await?;
    let lease = store.own("t", Tenure::Process, LONG).await?;
    store.populate("t").await?;
    watching.assert_pending().await;
    store.release(&lease).await?;
    watching.end().await?;

    store.write("t", [SetDue(None)]).await?;
    let watching = Watching::start(&other, queue()).await;
    store.write("t", [SetDue(Some(Timestamp(1)))]).await?;
    watching.end().await
}

pub(super) async fn a_queue_watch_sees_time_pass_and_owners_die(stores: &Stores) -> Result<()> {
    let (store, doomed) = (stores.open().await, stores.open().await);
    store.enqueue("t", "project", Timestamp::now().plus(3 * SHORT)).await?;
    with_timeout("the tree to fall due", store.watch(queue())).await?;

    let brief = |tenure| Claim { tenure, ttl: 3 * SHORT, ..claim_next("project") };
    granted(store.claim(brief(Tenure::Timed)).await?);
    with_timeout("the lease to run out", store.watch(queue())).await?;

    granted(doomed.claim(brief(Tenure::Process)).await?);
    let death = async {
        tokio::time::sleep(SHORT).await;
        drop(doomed);
    };
    with_timeout("the owner's death", futures_util::future::join(store.watch(queue()), death))
        .await
        .0?;
    granted(store.claim(claim_next("project")).await?);
    Ok(())
}
