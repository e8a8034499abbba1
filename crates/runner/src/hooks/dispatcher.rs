//! Finds the trees that have events to deliver, and runs one dispatcher task for each.

use std::{
    collections::hash_map::Entry,
    sync::{Arc, PoisonError},
};

use abide_store_api::{AgentId, EventRange, StoreError, StoreExt};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::Notify;

use super::{
    Hook, Reach, Shared,
    delivery::{self, Delivery},
    outbox::{self, Outbox},
};
use crate::{Error, Result, driver::LeaseGuard, journal::format, update::Updates};

impl Shared {
    /// Wakes the dispatcher of `root`'s tree, or starts one.
    pub(super) fn wake(self: &Arc<Self>, root: AgentId) {
        if self.reach().is_none() || self.closing().is_cancelled() {
            return;
        }
        self.dispatchers.send_modify(|dispatchers| match dispatchers.entry(root.clone()) {
            Entry::Occupied(wakeup) => wakeup.get().notify_one(),
            Entry::Vacant(place) => {
                tokio::spawn(self.clone().dispatch(root, place.insert(Arc::default()).clone()));
            }
        });
    }

    /// Wakes a dispatcher for every tree within reach whose outbox needs attention.
    pub(super) async fn sweep(self: &Arc<Self>) {
        let hooks = self.hooks();
        let Some(reach) = self.reach().filter(|_| !hooks.is_empty()) else { return };
        let mut outboxes = Outbox::all(&*self.store, &self.project);
        while let Some(outbox) = outboxes.next().await {
            let looked = async {
                let outbox = outbox?;
                let tree = self.store.tree(&outbox.root.as_tree()).await?;
                let is_ours = reach == Reach::Project || tree.is_none_or(|it| it.queue.is_none());
                if is_ours && self.needs_attention(&outbox, &hooks).await? {
                    self.wake(outbox.root);
                }
                Ok(())
            };
            looked.await.unwrap_or_else(|error| self.report(error));
        }
    }

    async fn dispatch(self: Arc<Self>, root: AgentId, wakeup: Arc<Notify>) {
        loop {
            if let Some(Ok(_slot)) = self.closing().run_until_cancelled(self.slots.acquire()).await
            {
                self.deliver(&root, &wakeup).await.unwrap_or_else(|error| self.report(error));
            }
            // This runs under the lock that `wake` takes, so no wake-up is lost between the check
            // and the removal.
            let has_left = self.dispatchers.send_if_modified(|dispatchers| {
                wakeup.notified().now_or_never().is_none() && dispatchers.remove(&root).is_some()
            });
            if has_left {
                return;
            }
        }
    }

    async fn deliver(&self, root: &AgentId, wakeup: &Notify) -> Result<()> {
        let (store, hooks) = (&*self.store, self.hooks());
        if Outbox::read(store, root).await?.is_none() {
            outbox::open(store, &self.project, root).await?;
        }
        let mut is_first = true;
        // Another process that finds the outbox leased relies on this one, so check again after
        // each delivery.
        while let Some(outbox) = Outbox::read(store, root).await? {
            let is_needed = match std::mem::take(&mut is_first) {
                true => self.needs_attention(&outbox, &hooks).await?,
                false => {
                    self.has_undelivered_events(&outbox, &hooks).await?
                        || delivery::has_no_work_left(store, root).await?
                }
            };
            if !is_needed || hooks.is_empty() {
                break;
            }
            let (id, updates) = (outbox::id(root), Updates::default());
            let taking = LeaseGuard::acquire(&self.store, &id, self.lease, &updates);
            let Some(guard) = self.closing().run_until_cancelled(taking).await.transpose()? else {
                tracing::warn!(
                    "the hooks of a later run will get the remaining events of agent {root}"
                );
                break;
            };
            let mut lease_status = guard.lease_status.clone();
            let result = tokio::select! {
                result = Delivery::run(self, &guard.lease, root, &hooks, wakeup) => result,
                () = lease_status.lost() => Ok(()),
                () = self.abandoned().cancelled_owned() => Ok(()),
            };
            guard.release().await;
            result?;
        }
        Ok(())
    }

    /// Returns whether a cursor is behind the tree's last event, or the outbox can be deleted.
    async fn needs_attention(&self, outbox: &Outbox, hooks: &[Hook]) -> Result<bool> {
        let Some(tree) = self.store.tree(&outbox.root.as_tree()).await? else { return Ok(true) };
        format::check(&*self.store, &tree.id).await?;
        Ok(hooks.iter().any(|hook| outbox.cursor(&hook.name).after < tree.last_seq)
            || delivery::has_no_work_left(&*self.store, &outbox.root).await?)
    }

    /// Returns whether there is an undelivered event that one of the hooks wants.
    async fn has_undelivered_events(&self, outbox: &Outbox, hooks: &[Hook]) -> Result<bool> {
        for hook in hooks {
            let range = EventRange::After(outbox.cursor(&hook.name).after);
            let events = self.store.all_events(outbox.root.as_tree(), range);
            if events.try_any(|event| std::future::ready(hook.wants(&event.kind))).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Logs a failure to deliver. A later sweep tries again.
    fn report(&self, error: Error) {
        match error {
            // Another process is delivering, or the tree has been deleted.
            Error::Owned { .. }
            | Error::NotFound(_)
            | Error::Store(StoreError::LeaseLost(_) | StoreError::NotFound(_)) => {}
            Error::Store(StoreError::NewerFormat { ref place, .. }) => {
                let mut reported =
                    self.reported_newer.lock().unwrap_or_else(PoisonError::into_inner);
                if reported.insert(place.clone()) {
                    tracing::warn!("leaving events for the hooks of a newer abide: {error}");
                }
            }
            error => tracing::warn!("cannot deliver events to hooks, and will try again: {error}"),
        }
    }
}
