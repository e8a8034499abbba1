//! Leases. Each is stored as the note in its tree's lock file.

use std::collections::HashSet;

use abide_store_api::{
    Claim, ClaimTarget, Claimed, Fence, Holder, Lease, Result, StoreError, Subject, Timestamp,
    backend::{LeaseState, Presence, PresenceId},
};

use crate::{
    disk::IoContext,
    engine::{Session, is_unreadable, locked},
    layout::TreeName,
    lock::{LOCK_TIMEOUT, Lock},
    tree::Tree,
};

impl Session<'_> {
    /// Returns the holder of `lease`, if the lease is still live.
    pub(crate) fn holder(&self, lease: Option<&LeaseState>) -> Result<Option<Holder>> {
        let Some(lease) = lease else { return Ok(None) };
        lease.live_holder(|id| {
            if locked(&self.engine.presence).as_ref().is_some_and(|own| own.id() == id) {
                return Ok(true);
            }
            let dir = self.local.presences();
            Presence::is_alive(&dir, id).doing("read", &dir)
        })
    }

    /// Reads a tree's lease without waiting for the tree's lock.
    pub(crate) fn peek_lease(&self, name: &TreeName) -> Result<Option<LeaseState>> {
        Lock::peek(&self.local.tree_lock(name))
    }

    fn announce(&self) -> Result<PresenceId> {
        let (mut presence, dir) = (locked(&self.engine.presence), self.local.presences());
        if let Some(id) = presence.as_ref().map(Presence::id)
            && Presence::is_alive(&dir, id).doing("read", &dir)?
        {
            return Ok(id);
        }
        Ok(presence.insert(Presence::announce(&dir).doing("write in", &dir)?).id())
    }

    pub(crate) fn claim(&self, claim: &Claim) -> Result<Claimed> {
        match &claim.target {
            ClaimTarget::Tree(id) => self
                .with_existing(&TreeName::of(id), |tree| grant(tree, claim))?
                .ok_or_else(|| StoreError::NotFound(Subject::Tree(id.clone()))),
            ClaimTarget::Queue(project) => {
                let granted =
                    self.with_claimable(project, Some(claim.fence), |tree| grant(tree, claim))?;
                Ok(granted.unwrap_or(Claimed::Nothing))
            }
        }
    }

    pub(crate) fn has_claimable(&self, project: &str) -> Result<bool> {
        Ok(self.with_claimable(project, None, |_| Ok(()))?.is_some())
    }

    /// Calls `take` with the tree that is already leased under `fence`, or else with the first
    /// claimable tree in a project's queue.
    fn with_claimable<T>(
        &self,
        project: &str,
        fence: Option<Fence>,
        take: impl Fn(&mut Tree<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let take_if = |name: &TreeName, fits: &dyn Fn(&Tree<'_>) -> bool| match self
            .with_existing(name, |tree| fits(tree).then(|| take(tree)).transpose())
        {
            Err(error) if is_unreadable(&error) => Ok(None),
            taken => taken.map(Option::flatten),
        };
        let mut held = HashSet::new();
        for name in TreeName::all_in(&self.local.mirrors())? {
            let Some(lease) = self.peek_lease(&name)? else { continue };
            if Some(lease.fence) == fence
                && let Some(taken) = take_if(&name, &|tree| holds(tree, lease.fence))?
            {
                return Ok(Some(taken));
            }
            held.extend(self.holder(Some(&lease))?.map(|_| name));
        }
        let is_claimable = |tree: &Tree<'_>| {
            tree.record().is_some_and(|record| {
                record.holder.is_none()
                    && record.queue.as_deref() == Some(project)
                    && record.due_at.is_some_and(|due_at| due_at <= Timestamp::now())
            })
        };
        self.find_due(project, |name| match held.contains(name) {
            true => Ok(None),
            false => take_if(name, &is_claimable),
        })
    }

    pub(crate) fn renew(&self, lease: &Lease) -> Result<()> {
        let name = TreeName::of(&lease.tree);
        self.with_lock(&self.engine.slot(&name), LOCK_TIMEOUT, |tree| {
            // Renew a live lease without reading the log, which a tool may have stashed
            // temporarily.
            let is_current = holds(tree, lease.fence)
                && (tree.holder.is_some() || tree.refresh().map(|()| tree.record().is_some())?);
            match (tree.lease.clone().filter(|_| is_current), lease.ttl) {
                (Some(state), Some(ttl)) if state.expires_at.is_some() => {
                    tree.set_lease(LeaseState {
                        expires_at: Some(Timestamp::now().plus(ttl)),
                        ..state
                    })
                }
                (Some(_), _) if tree.holder.is_some() => Ok(()),
                _ => Err(StoreError::LeaseLost(lease.tree.clone())),
            }
        })
    }

    pub(crate) fn release(&self, lease: &Lease) -> Result<()> {
        let name = TreeName::of(&lease.tree);
        self.with_lock(&self.engine.slot(&name), LOCK_TIMEOUT, |tree| {
            if !holds(tree, lease.fence) {
                return Ok(());
            }
            // This is the last chance to restore files from the mirror, so check the blobs again.
            tree.cached.blobs_checked = None;
            match tree.refresh() {
                Err(error) if !is_unreadable(&error) => Err(error),
                _ => tree.end_lease(),
            }
        })
    }
}

fn holds(tree: &Tree<'_>, fence: Fence) -> bool {
    tree.lease.as_ref().is_some_and(|lease| lease.fence == fence)
}

fn grant(tree: &mut Tree<'_>, claim: &Claim) -> Result<Claimed> {
    let Some(record) = tree.record() else { return Ok(Claimed::Nothing) };
    if let Some(holder) = record.holder.filter(|_| !holds(tree, claim.fence)) {
        return Ok(Claimed::Held(holder));
    }
    let replaces_timed = tree.lease.as_ref().is_some_and(|lease| lease.expires_at.is_some());
    let (state, lease) = LeaseState::grant(claim, record.id, tree.session.announce()?);
    tree.set_lease(state)?;
    // Sync timed leases, because the owner may be on another machine and survive a power loss on
    // this one.
    if replaces_timed || lease.ttl.is_some() {
        tree.lock.sync()?;
    }
    Ok(Claimed::Granted(lease))
}
