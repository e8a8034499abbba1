//! A tree has one owner at a time, and a former owner cannot commit.

use std::time::Duration;

use super::support::*;

const TENURES: [Tenure; 2] = [Tenure::Process, Tenure::Timed];

async fn commit_as(store: &Handle, lease: &Lease) -> Result<Receipt> {
    store.send(commit(lease.tree.as_str(), [append(lease.tree.as_str())]).fenced(lease.fence)).await
}

async fn assert_lost(store: &Handle, lease: &Lease) {
    assert_eq!(refusal(commit_as(store, lease).await), lost(lease.tree.as_str()));
    assert_eq!(refusal(store.renew(lease).await), lost(lease.tree.as_str()));
}

async fn wait_until_free(store: &Handle, tree: &str) -> Result<()> {
    let free = async || Ok(store.head(tree).await?.holder.is_none().then_some(()));
    eventually("the holder to be gone", free).await
}

pub(super) async fn a_tree_has_one_owner(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t", "u"]).await?, stores.open().await);
    for tenure in TENURES {
        let request = Claim { tenure, ..claim("t", "first") };
        let lease = granted(store.claim(request.clone()).await?);
        assert_eq!((&lease.tree, lease.fence), (&"t".into(), request.fence));
        assert!(lease.ttl == Some(LONG) || (lease.ttl, tenure) == (None, Tenure::Process));
        for rival in [&store, &other] {
            let holder = held(rival.claim(claim("t", "first")).await?);
            assert_eq!(holder.name, "first");
            assert_eq!(holder.expires_at.is_some(), lease.ttl.is_some());
            assert_eq!(rival.head("t").await?.holder, Some(holder));
            assert_eq!(rival.head("u").await?.holder, None);
        }
        store.release(&lease).await?;
        assert_eq!(other.head("t").await?.holder, None);
    }
    other.own("t", Tenure::Process, LONG).await.map(drop)
}

pub(super) async fn only_the_latest_fence_commits(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t", "u"]).await?, stores.open().await);
    for tenure in TENURES {
        let lease = store.own("t", tenure, LONG).await?;
        commit_as(&store, &lease).await?;
        store.renew(&lease).await?;
        other.write("t", [append("t")]).await?;
        commit_as(&store, &lease).await?;
        assert_lost(&store, &Lease { fence: Fence::random(), ..lease.clone() }).await;
        assert_lost(&store, &Lease { tree: "u".into(), ..lease.clone() }).await;
        assert_lost(&store, &Lease { tree: "missing".into(), ..lease.clone() }).await;
        store.release(&lease).await?;
        assert_lost(&store, &lease).await;
    }
    assert_eq!(store.head("t").await?.last_seq, Seq(6));
    Ok(())
}

pub(super) async fn a_claim_may_be_sent_again(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    // Every value is a valid fence, even one that overflows a signed column or equals a default.
    for (tenure, fence) in TENURES.into_iter().zip([Fence(0), Fence(u64::MAX)]) {
        let request = Claim { tenure, fence, ..claim("t", "owner") };
        let lease = granted(store.claim(request.clone()).await?);
        assert_eq!(granted(store.claim(request).await?), lease);
        commit_as(&store, &lease).await?;
        store.release(&lease).await?;
        assert_lost(&store, &lease).await;
    }
    Ok(())
}

pub(super) async fn an_ended_lease_does_not_affect_its_successor(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t"]).await?, stores.open().await);
    for (tenure, successor) in TENURES.into_iter().flat_map(|it| [(it, &store), (it, &other)]) {
        let old = store.own("t", tenure, LONG).await?;
        store.release(&old).await?;
        store.release(&old).await?;
        let new = successor.own("t", tenure, LONG).await?;
        store.release(&old).await?;
        store.release(&Lease { tree: "missing".into(), ..new.clone() }).await?;
        assert_lost(&store, &old).await;
        held(store.claim(claim("t", "third")).await?);
        commit_as(successor, &new).await?;
        successor.release(&new).await?;
    }
    Ok(())
}

pub(super) async fn an_expired_lease_works_until_the_tree_is_claimed_again(
    stores: &Stores,
) -> Result<()> {
    let (store, other) = (stores.with(&["t"]).await?, stores.open().await);
    for ttl in [SHORT, Duration::ZERO] {
        let old = store.own("t", Tenure::Timed, ttl).await?;
        wait_until_free(&other, "t").await?;
        commit_as(&store, &old).await?;
        store.renew(&old).await?;

        let new = other.take_over("t").await?;
        assert_lost(&store, &old).await;
        other.release(&new).await?;
        assert_lost(&store, &old).await;
    }
    Ok(())
}

pub(super) async fn renewal_moves_the_expiry(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t"]).await?, stores.open().await);
    let expiry = async || {
        let holder = other.head("t").await?.holder;
        Ok::<_, StoreError>(holder.and_then(|it| it.expires_at).expect("the lease is in force"))
    };
    let lease = store.own("t", Tenure::Timed, LONG).await?;
    let first = expiry().await?;
    let renewed = async || {
        store.renew(&lease).await?;
        Ok(Some(expiry().await?).filter(|later| *later > first))
    };
    let later = eventually("a renewal to move the expiry", renewed).await?;
    assert!(later.since(first) < LONG, "a renewal counts from now, not from the last expiry");
    Ok(())
}

pub(super) async fn a_timed_lease_outlives_its_handle(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let lease = store.own("t", Tenure::Timed, LONG).await?;
    let store = stores.reopen(store).await;
    assert_eq!(held(store.claim(claim("t", "rival")).await?).name, "owner");
    commit_as(&store, &lease).await?;
    store.renew(&lease).await?;
    store.release(&lease).await?;
    store.own("t", Tenure::Timed, LONG).await.map(drop)
}

pub(super) async fn a_dead_owner_is_replaced_without_force(stores: &Stores) -> Result<()> {
    let (store, doomed) = (stores.with(&["t", "u"]).await?, stores.open().await);
    let bystander = store.own("u", Tenure::Process, LONG).await?;
    let old = doomed.own("t", Tenure::Process, SHORT).await?;
    drop(doomed);
    wait_until_free(&store, "t").await?;
    let new = store.own("t", Tenure::Process, LONG).await?;
    assert_lost(&store, &old).await;
    commit_as(&store, &new).await?;
    held(store.claim(claim("u", "rival")).await?);
    commit_as(&store, &bystander).await.map(drop)
}

pub(super) async fn a_lease_needs_renewal_only_if_it_has_a_ttl(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t", "clock"]).await?, stores.open().await);
    let lease = store.own("t", Tenure::Process, Duration::from_millis(1)).await?;
    store.own("clock", Tenure::Timed, SHORT).await?;
    wait_until_free(&other, "clock").await?;
    let claimed = other.claim(claim("t", "rival")).await?;
    assert_eq!(matches!(claimed, Claimed::Held(_)), lease.ttl.is_none(), "{lease:?}, {claimed:?}");
    Ok(())
}

pub(super) async fn leases_do_not_change_a_trees_history(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    store.populate("t").await?;
    let before = store.snapshot().await?;
    for tenure in TENURES {
        let lease = granted(store.claim(Claim { tenure, ..claim_next("project") }).await?);
        store.renew(&lease).await?;
        store.release(&lease).await?;
    }
    assert_eq!(store.snapshot().await?, before);
    Ok(())
}
