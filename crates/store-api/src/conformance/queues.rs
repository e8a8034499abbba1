//! Workers claim the due trees of their project, and each tree goes to one worker.

use super::support::*;

/// Claims trees until the queue has none left, and returns their ids in order.
pub(super) async fn drain(store: &Handle, queue: &str) -> Result<Vec<String>> {
    let mut trees = Vec::new();
    loop {
        let tree = match store.claim(claim_next(queue)).await? {
            Claimed::Nothing => return Ok(trees),
            claimed => granted(claimed).tree.to_string(),
        };
        assert!(!trees.contains(&tree), "tree {tree:?} was granted twice");
        trees.push(tree);
    }
}

pub(super) async fn trees_are_claimed_by_due_time_and_then_id(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.open().await, stores.open().await);
    for (tree, due_at) in [("moved", 1), ("a", 20), ("é", 20), ("B", 20), ("z", 3), ("y", -5)] {
        store.enqueue(tree, "project", Timestamp(due_at)).await?;
    }
    store.write("moved", [SetDue(Some(Timestamp(100)))]).await?;
    assert_eq!(drain(&other, "project").await?, ["y", "z", "B", "a", "é", "moved"]);
    Ok(())
}

pub(super) async fn only_due_and_free_trees_of_the_project_are_claimed(
    stores: &Stores,
) -> Result<()> {
    let (store, other) = (stores.open().await, stores.open().await);
    for tree in ["parked", "withdrawn", "moved", "held", "deleted", "wanted"] {
        store.enqueue(tree, "project", Timestamp(1)).await?;
    }
    store.enqueue("later", "project", Timestamp::now().plus(LONG)).await?;
    store.write("parked", [SetDue(None)]).await?;
    store.write("withdrawn", [SetQueue(None)]).await?;
    store.write("moved", [SetQueue(Some("Project".into()))]).await?;
    store.own("held", Tenure::Process, LONG).await?;
    store.write("deleted", [DeleteTree]).await?;

    assert_eq!(drain(&other, "project").await?, ["wanted"]);
    assert_eq!(drain(&other, "Project").await?, ["moved"]);
    assert_eq!(other.claim(claim_next("")).await?, Claimed::Nothing);
    // Each of the two settings keeps its value while the other changes.
    store.write("parked", [SetDue(Some(Timestamp(2)))]).await?;
    store.write("withdrawn", [SetQueue(Some("project".into()))]).await?;
    assert_eq!(drain(&other, "project").await?, ["withdrawn", "parked"]);
    other.own("later", Tenure::Process, LONG).await.map(drop)
}

pub(super) async fn a_tree_is_not_claimed_before_its_time(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let due_at = Timestamp::now().plus(3 * SHORT);
    store.enqueue("t", "project", due_at).await?;
    store.claim_when_free(Claim { tenure: Tenure::Timed, ..claim_next("project") }).await?;
    // The store's clock may differ from ours, so derive the time of the claim from its expiry.
    let expires_at = store.head("t").await?.holder.and_then(|holder| holder.expires_at);
    assert!(expires_at >= Some(due_at.plus(LONG)), "due at {due_at:?}, expires at {expires_at:?}");
    Ok(())
}

pub(super) async fn a_tree_returns_to_the_queue_when_its_lease_ends(stores: &Stores) -> Result<()> {
    let (store, doomed) = (stores.open().await, stores.open().await);
    store.enqueue("t", "project", Timestamp(1)).await?;
    let brief = |tenure| Claim { tenure, ttl: SHORT, ..claim_next("project") };

    let released = granted(store.claim(claim_next("project")).await?);
    store.release(&released).await?;
    let expired = granted(store.claim(brief(Tenure::Timed)).await?);
    let orphaned = doomed.claim_when_free(brief(Tenure::Process)).await?;
    drop(doomed);
    let last = store.claim_when_free(claim_next("project")).await?;

    for lease in [released, expired, orphaned] {
        assert_eq!(refusal(store.send(commit("t", []).fenced(lease.fence)).await), lost("t"));
    }
    store.send(commit("t", []).fenced(last.fence)).await.map(drop)
}
