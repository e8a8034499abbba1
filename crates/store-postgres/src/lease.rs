//! Leases. The server cannot tell when a client process dies, so every lease is timed. Another
//! process on the same machine can tell, and [ends the lease early](crate::handles).

use std::time::Duration;

use abide_store_api::{
    Claim, ClaimTarget, Claimed, Fence, Holder, Lease, Result, StoreError, Subject, Tenure,
    Timestamp,
};
use futures_util::future::try_join_all;

use crate::{
    database::Database,
    handles::{Handles, unmarked},
    request::Request,
    value::{Columns, escape},
};

pub(crate) async fn claim(db: &Database, handles: &Handles, claim: &Claim) -> Result<Claimed> {
    handles.release_dead().await?;
    let holder = match claim.tenure {
        Tenure::Process => handles.mark(claim).await,
        Tenure::Timed => claim.holder.clone(),
    };
    let (tree, queue) = match &claim.target {
        ClaimTarget::Tree(tree) => (Some(escape(tree.as_str())), None),
        ClaimTarget::Queue(project) => (None, Some(escape(project))),
    };
    let request = Request::new("CALL abide.claim(?, ?, ?, ?, ?)")
        .bind(tree)
        .bind(queue)
        .bind(claim.fence.0.cast_signed())
        .label(&holder)
        .bind(ttl_ms(claim.ttl));
    let answer = db.row(request).await?;
    let rival = answer.optional_label("rival")?.map(unmarked);
    let found_tree = answer.optional_label("found_tree")?;
    if rival.is_some() || found_tree.is_none() {
        handles.forget(claim.fence);
    }
    if let Some(name) = rival {
        let expires_at = Some(Timestamp(answer.value("rival_expires_ms")?));
        return Ok(Claimed::Held(Holder { name, expires_at }));
    }
    match (found_tree, &claim.target) {
        (Some(tree), _) => {
            Ok(Claimed::Granted(Lease { tree, fence: claim.fence, ttl: Some(claim.ttl) }))
        }
        (None, ClaimTarget::Tree(tree)) => Err(StoreError::NotFound(Subject::Tree(tree.clone()))),
        (None, ClaimTarget::Queue(_)) => Ok(Claimed::Nothing),
    }
}

pub(crate) async fn renew(db: &Database, lease: &Lease) -> Result<()> {
    let request = lease_request(lease, "CALL abide.renew(?, ?, ?)").bind(lease.ttl.map(ttl_ms));
    let held: bool = db.row(request).await?.value("held")?;
    if held { Ok(()) } else { Err(StoreError::LeaseLost(lease.tree.clone())) }
}

pub(crate) async fn release(db: &Database, lease: &Lease) -> Result<()> {
    db.rows(lease_request(lease, "CALL abide.release(?, ?)")).await.map(drop)
}

/// Releases every lease whose holder ends in one of `marks`, which all have the same length.
pub(crate) async fn release_marked(db: &Database, marks: Vec<&str>) -> Result<()> {
    let request = Request::new(
        "SELECT id, fence FROM abide.trees
         WHERE fence IS NOT NULL AND right(holder, length(?)) = ANY (?)",
    );
    let rows = db.rows(request.bind(marks.first().copied()).bind(marks)).await?;
    let mut leases = Vec::new();
    for row in rows {
        leases.push(Lease {
            tree: row.label("id")?,
            fence: Fence(row.counter("fence")?),
            ttl: None,
        });
    }
    let releases: Vec<_> = leases.iter().map(|lease| release(db, lease)).collect();
    try_join_all(releases).await.map(drop)
}

fn lease_request(lease: &Lease, call: &str) -> Request<'static> {
    Request::new(call).label(lease.tree.as_str()).bind(lease.fence.0.cast_signed())
}

/// Converts `ttl` to milliseconds, capped so that the server can add the time without overflow.
fn ttl_ms(ttl: Duration) -> i64 {
    ttl.as_millis().try_into().unwrap_or(i64::MAX).min(i64::MAX / 2)
}
