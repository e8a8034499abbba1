//! Leases. A row records who claimed a tree, and a lock file or the clock determines whether the
//! lease is still valid.

use std::{collections::HashMap, path::PathBuf};

use abide_store_api::{
    Claim, ClaimTarget, Claimed, Fence, Holder, Lease, Result, StoreError, Subject, Timestamp,
    TreeId,
    backend::{LeaseState, Presence, PresenceId},
};
use rusqlite::Row;

use crate::db::{Db, id, parse_error};

/// Builds a query for trees and their leases that selects the columns that [`candidate`] reads.
macro_rules! select_candidates {
    ($condition:literal) => {
        concat!(
            "SELECT id, fence, holder, presence, expires_at
             FROM trees LEFT JOIN leases ON tree = n WHERE ",
            $condition
        )
    };
}

pub(crate) fn claim(db: &Db, claim: &Claim, presence: PresenceId) -> Result<Claimed> {
    let fence = claim.fence.to_string();
    let tree = match &claim.target {
        ClaimTarget::Tree(tree) => {
            let (tree, lease) = db
                .row(select_candidates!("id = ?"), [tree.as_str()], candidate)?
                .ok_or_else(|| StoreError::NotFound(Subject::Tree(tree.clone())))?;
            let rival = lease.filter(|lease| lease.fence != claim.fence);
            if let Some(holder) = LeaseChecker::new(db).holder(rival)? {
                return Ok(Claimed::Held(holder));
            }
            tree
        }
        ClaimTarget::Queue(queue) => {
            // A retried claim must get the same tree as before, not a second one.
            let sql = "SELECT id FROM leases CROSS JOIN trees ON n = tree WHERE fence = ?";
            let held = db.row(sql, [&fence], |row| id(row, 0))?;
            match held.map_or_else(|| next_in_queue(db, queue), |tree| Ok(Some(tree)))? {
                Some(tree) => tree,
                None => return Ok(Claimed::Nothing),
            }
        }
    };
    let (state, lease) = LeaseState::grant(claim, tree, presence);
    db.execute(
        "INSERT OR REPLACE INTO leases (tree, fence, holder, presence, expires_at)
         SELECT n, ?, ?, ?, ? FROM trees WHERE id = ?",
        (
            fence,
            state.holder,
            state.presence.map(|id| id.to_string()),
            state.expires_at.map(|at| at.0),
            lease.tree.as_str(),
        ),
    )?;
    Ok(Claimed::Granted(lease))
}

pub(crate) fn renew(db: &Db, lease: &Lease) -> Result<()> {
    let lost = || StoreError::LeaseLost(lease.tree.clone());
    let found = db.row(select_candidates!("id = ?"), [lease.tree.as_str()], candidate)?;
    let state = found.and_then(|(_, state)| state).filter(|state| state.fence == lease.fence);
    let state = state.ok_or_else(lost)?;
    if state.presence.is_some() {
        return LeaseChecker::new(db).holder(Some(state))?.map(drop).ok_or_else(lost);
    }
    lease.ttl.map_or(Ok(()), |ttl| {
        db.execute(
            "UPDATE leases SET expires_at = ? WHERE tree = (SELECT n FROM trees WHERE id = ?)",
            (Timestamp::now().plus(ttl).0, lease.tree.as_str()),
        )
    })
}

pub(crate) fn release(db: &Db, lease: &Lease) -> Result<()> {
    db.execute(
        "DELETE FROM leases WHERE tree = (SELECT n FROM trees WHERE id = ?) AND fence = ?",
        (lease.tree.as_str(), lease.fence.to_string()),
    )
}

/// Returns the tree that a claim on `queue` would get.
pub(crate) fn next_in_queue(db: &Db, queue: &str) -> Result<Option<TreeId>> {
    let sql = select_candidates!("queue = ? AND due_at <= ? ORDER BY due_at, id");
    let mut checker = LeaseChecker::new(db);
    db.rows(sql, (queue, Timestamp::now().0), candidate, |due| {
        for (tree, lease) in due {
            if checker.holder(lease)?.is_none() {
                return Ok(Some(tree));
            }
        }
        Ok(None)
    })?
}

/// Determines which leases are valid, testing each handle's lock file at most once.
pub(crate) struct LeaseChecker<'a> {
    db: &'a Db,
    locks: PathBuf,
    alive: HashMap<PresenceId, bool>,
}

impl<'a> LeaseChecker<'a> {
    pub(crate) fn new(db: &'a Db) -> Self {
        Self { db, locks: db.location.locks(), alive: HashMap::new() }
    }

    pub(crate) fn holder(&mut self, lease: Option<LeaseState>) -> Result<Option<Holder>> {
        lease.map_or(Ok(None), |lease| lease.live_holder(|id| self.is_alive(id)))
    }

    fn is_alive(&mut self, id: PresenceId) -> Result<bool> {
        if let Some(&alive) = self.alive.get(&id) {
            return Ok(alive);
        }
        let alive = Presence::is_alive(&self.locks, id);
        let alive = alive.map_err(|error| self.db.location.io_error(error))?
            || self.db.location.may_have_lost_lock(id);
        self.alive.insert(id, alive);
        Ok(alive)
    }
}

/// Reads a row that starts with `id, fence, holder, presence, expires_at`.
pub(crate) fn candidate(row: &Row) -> rusqlite::Result<(TreeId, Option<LeaseState>)> {
    let lease = match token(row, 1)? {
        Some(fence) => Some(LeaseState {
            fence,
            holder: row.get(2)?,
            presence: token(row, 3)?,
            expires_at: row.get::<_, Option<_>>(4)?.map(Timestamp),
        }),
        None => None,
    };
    Ok((id(row, 0)?, lease))
}

/// Reads a fence or a presence id, which may be null.
pub(crate) fn token(row: &Row, column: usize) -> rusqlite::Result<Option<Fence>> {
    let hex = row.get_ref(column)?.as_str_or_null()?;
    hex.map(str::parse).transpose().map_err(|error| parse_error(column, error))
}
