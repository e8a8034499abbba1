//! A commit whose reply was lost can be sent again, and is applied only once.

use super::support::*;

/// Sends one commit of each kind and then overwrites their effects, so that a test can detect any
/// of them being applied again.
async fn overwritten_commits(store: &Handle) -> Result<Vec<(Commit, Receipt)>> {
    let mut sent = Vec::new();
    for commit in [
        commit("t", [PutAgent(root("t"), Absent), PutRun(run("t", "t"), Absent)]).into(),
        commit("t", [append("t"), put_blob("blob", "old"), SetDue(Some(Timestamp(1)))]).into(),
        commit("t", [keyed("t", "key")]).after(Seq(1)).into(),
        commit("t", [DeleteEvents("t".into()), DeleteBlob("blob".into())]).into(),
        commit("t", []).into(),
        Commit::from(set("key", 1, Absent)),
        set("key", 2, Any).into(),
    ] {
        sent.push((commit.clone(), store.commit(commit).await?));
    }
    store.write("t", [append("t"), put_blob("blob", "new"), SetDue(None)]).await?;
    store.send(set("key", 3, Any)).await?;
    Ok(sent)
}

async fn assert_recognised(store: &Handle, sent: &[(Commit, Receipt)]) -> Result<()> {
    let before = store.snapshot().await?;
    for (commit, receipt) in sent {
        assert_eq!(outcome_of(store.commit(commit.clone()).await), Ok(*receipt), "{commit:?}");
    }
    assert_eq!(store.snapshot().await?, before);
    Ok(())
}

pub(super) async fn a_retry_returns_its_receipt_after_other_commits(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.open().await, stores.open().await);
    let sent = overwritten_commits(&store).await?;
    assert_recognised(&store, &sent).await?;
    assert_recognised(&other, &sent).await
}

pub(super) async fn a_retry_is_recognised_after_reopening(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let sent = overwritten_commits(&store).await?;
    assert_recognised(&stores.reopen(store).await, &sent).await
}

pub(super) async fn a_retry_is_recognised_after_its_lease_ended(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let lease = store.own("t", Tenure::Process, LONG).await?;
    let mut sent = Vec::new();
    for commit in [
        commit("t", [append("t")]).fenced(lease.fence),
        commit("t", [append("t")]).fenced(lease.fence).after(Seq(1)),
        commit("t", [SetDue(None)]).fenced(lease.fence).after(Seq(2)),
    ] {
        sent.push((commit.clone().into(), store.send(commit).await?));
    }
    store.write("t", [append("t")]).await?;
    store.release(&lease).await?;
    assert_recognised(&store, &sent).await?;

    let store = stores.reopen(store).await;
    store.take_over("t").await?;
    assert_recognised(&store, &sent).await
}

pub(super) async fn a_superseded_owner_append_never_applies_twice(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let lease = store.own("t", Tenure::Process, LONG).await?;
    let step = |after| commit("t", [append("t")]).fenced(lease.fence).after(Seq(after));
    let (first, second) = (step(0), step(1));
    store.send(first.clone()).await?;
    store.send(second.clone()).await?;

    // A store has to remember only the latest such commit. If it has forgotten the first, the
    // commit's own `after` condition rejects it.
    let again = outcome_of(store.send(first).await);
    assert!(again == Ok(receipt(2, 1)) || again == Err(behind(0, 2)), "{again:?}");
    assert_eq!(store.send(second).await?, receipt(3, 2));
    assert_eq!(store.journal("t").await?.len(), 2);
    Ok(())
}

pub(super) async fn a_refused_commit_may_be_sent_again(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let (early, early_entry) = (commit("t", [append("r")]), set("key", 2, Present));
    refusal(store.send(early.clone()).await);
    refusal(store.send(early_entry.clone()).await);
    store.write("t", [PutRun(run("r", "t"), Absent)]).await?;
    store.send(set("key", 1, Absent)).await?;
    assert_eq!(store.send(early).await?, receipt(3, 1));
    assert_eq!(store.send(early_entry).await?, receipt(2, 0));
    Ok(())
}

pub(super) async fn simultaneous_retries_apply_once(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let create = commit("t", [PutAgent(root("t"), Absent), PutRun(run("t", "t"), Absent)]);
    for (commit, expected) in [
        (Commit::from(create), receipt(1, 0)),
        (commit("t", [append("t")]).into(), receipt(2, 1)),
        (set("key", 1, Absent).into(), receipt(1, 0)),
    ] {
        let send = |store: Handle, _| {
            let commit = commit.clone();
            async move { outcome_of(store.commit(commit).await) }
        };
        assert_eq!(race(stores, 6, send).await, vec![Ok(expected); 6]);
    }
    assert_eq!(store.places("t").await?, [(1, 1)]);
    Ok(())
}
