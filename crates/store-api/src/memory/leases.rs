//! Claims, and the conditions that a watch waits for.

use std::convert::Infallible;

use super::data::{Data, Tree};
use crate::{
    Claim, ClaimTarget, Claimed, Holder, Lease, Result, Revision, StoreError, Subject, Timestamp,
    TreeId, Watch,
    backend::{LeaseState, PresenceId},
};

impl Data {
    pub(super) fn claim(&mut self, claim: &Claim, presence: PresenceId) -> Result<Claimed> {
        let rival =
            |tree: &Tree| self.holder(tree).filter(|_| tree.head().fence != Some(claim.fence));
        let id = match &claim.target {
            ClaimTarget::Tree(id) => match self.trees.get(id).and_then(rival) {
                Some(holder) => return Ok(Claimed::Held(holder)),
                None => id.clone(),
            },
            ClaimTarget::Queue(queue) => match self.due(queue).find(|it| rival(it.1).is_none()) {
                Some((id, _)) => id.clone(),
                None => return Ok(Claimed::Nothing),
            },
        };
        let Some(tree) = self.trees.get_mut(&id) else {
            return Err(StoreError::NotFound(Subject::Tree(id)));
        };
        let (state, lease) = LeaseState::grant(claim, id, presence);
        tree.lease = Some(state);
        Ok(Claimed::Granted(lease))
    }

    pub(super) fn renew(&mut self, lease: &Lease) -> Result<()> {
        let state = (self.trees.get_mut(&lease.tree).and_then(|tree| tree.lease.as_mut()))
            .filter(|state| state.fence == lease.fence)
            .filter(|state| state.presence.is_none_or(|id| self.handles.contains(&id)))
            .ok_or_else(|| StoreError::LeaseLost(lease.tree.clone()))?;
        if let (Some(expires_at), Some(ttl)) = (&mut state.expires_at, lease.ttl) {
            *expires_at = Timestamp::now().plus(ttl);
        }
        Ok(())
    }

    pub(super) fn release(&mut self, lease: &Lease) {
        if let Some(tree) = self.trees.get_mut(&lease.tree) {
            tree.lease.take_if(|state| state.fence == lease.fence);
        }
    }

    pub(super) fn satisfies(&self, watch: &Watch) -> bool {
        match watch {
            Watch::Tree(id, seen) => {
                self.trees.get(id).map_or(Revision::ZERO, |tree| tree.revision) != *seen
            }
            Watch::Queue(queue) => self.due(queue).any(|(_, tree)| self.holder(tree).is_none()),
        }
    }

    pub(super) fn holder(&self, tree: &Tree) -> Option<Holder> {
        let is_alive = |id| Ok::<_, Infallible>(self.handles.contains(&id));
        let Ok(holder) = tree.lease.as_ref()?.live_holder(is_alive);
        holder
    }

    /// Returns the due trees of `queue` in claim order, including those that have an owner.
    fn due<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = (&'a TreeId, &'a Tree)> {
        let now = Timestamp::now();
        (self.queued.range((queue.to_owned(), Timestamp(i64::MIN), TreeId::from(""))..))
            .take_while(move |(name, due_at, _)| name == queue && *due_at <= now)
            .map(|(_, _, id)| (id, &self.trees[id]))
    }
}
