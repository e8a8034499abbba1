//! Leases. The server cannot tell when a client process dies, so every lease is timed.

use std::time::Duration;

use abide_store_api::{
    Claim, ClaimTarget, Claimed, Holder, Lease, Result, StoreError, Subject, Timestamp,
};

use crate::{
    database::Database,
    request::Request,
    value::{Columns, escape},
};

pub(crate) async fn claim(db: &Database, claim: &Claim) -> Result<Claimed> {
    let (tree, queue) = match &claim.target {
        ClaimTarget::Tree(tree) => (Some(escape(tree.as_str())), None),
        ClaimTarget::Queue(project) => (None, Some(escape(project))),
    };
    let request = Request::new("CALL abide.claim(?, ?, ?, ?, ?)")
        .bind(tree)
        .bind(queue)
        .bind(claim.fence.0.cast_signed())
        .label(&claim.holder)
        .bind(ttl_ms(claim.ttl));
    let answer = db.row(request).await?;
    if let Some(name) = answer.optional_label("rival")? {
        let expires_at = Some(Timestamp(answer.value("rival_expires_ms")?));
        return Ok(Claimed::Held(Holder { name, expires_at }));
    }
    match (answer.optional_label("found_tree")?, &claim.target) {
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

fn lease_request<'a>(lease: &'a Lease, call: &str) -> Request<'a> {
    Request::new(call).label(lease.tree.as_str()).bind(lease.fence.0.cast_signed())
}

/// Converts `ttl` to milliseconds, capped so that the server can add the time without overflow.
fn ttl_ms(ttl: Duration) -> i64 {
    ttl.as_millis().try_into().unwrap_or(i64::MAX).min(i64::MAX / 2)
}
