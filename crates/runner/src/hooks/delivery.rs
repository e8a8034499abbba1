//! Delivering from one outbox, under its lease.

use std::{panic::AssertUnwindSafe, time::Duration};

use abide_store_api::{
    self as store, AgentId, Change, EventRange, Lease, LocalAgentStore, StoreExt, TreeCommit,
};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};

use super::{
    Hook, Shared,
    outbox::{Cursor, Outbox},
};
use crate::{
    Result,
    driver::read_run,
    journal::{Record, codec, format},
    records::AgentRow,
    retry,
};

/// How often a hook is given one event.
const MAX_ATTEMPTS: u32 = 3;
/// The pause after a first failure. It grows with each.
const PAUSE: Duration = Duration::from_millis(500);

/// Whether `root`'s tree has no work left, or is gone.
pub(super) async fn has_no_work_left(store: &dyn LocalAgentStore, root: &AgentId) -> Result<bool> {
    let row = store.agent(root).await?.map(|it| AgentRow::read(&it.record)).transpose()?;
    Ok(row.is_none_or(|row| !row.status.is_unfinished()))
}

pub(super) struct Delivery<'a> {
    shared: &'a Shared,
    lease: &'a Lease,
    root: &'a AgentId,
    outbox: Mutex<Outbox>,
}

impl<'a> Delivery<'a> {
    /// Brings every hook up to date, and deletes the outbox if its tree has no work left.
    pub(super) async fn run(
        shared: &'a Shared,
        lease: &'a Lease,
        root: &'a AgentId,
        hooks: &[Hook],
        wakeup: &Notify,
    ) -> Result<()> {
        let Some(outbox) = Outbox::read(&*shared.store, root).await? else { return Ok(()) };
        let delivery = Self { shared, lease, root, outbox: Mutex::new(outbox) };
        let deliver_all =
            |at: usize| delivery.deliver_all(&hooks[at]).map(move |result| result.map(|()| at));
        let mut busy: FuturesUnordered<_> = (0..hooks.len()).map(deliver_all).collect();
        let mut waiting = Vec::new();
        loop {
            tokio::select! {
                result = busy.next() => match result {
                    Some(at) => waiting.push(at?),
                    None => break,
                },
                // A slow hook keeps no other from what is new.
                () = wakeup.notified(), if !waiting.is_empty() => {
                    busy.extend(waiting.drain(..).map(deliver_all));
                }
            }
        }
        if !delivery.delete_if_done(hooks).await? {
            delivery.save().await?;
        }
        Ok(())
    }

    /// Gives `hook` its events, until there are no more or the process is closing.
    async fn deliver_all(&self, hook: &Hook) -> Result<()> {
        let mut cursor = self.outbox.lock().await.cursor(&hook.name);
        let (store, id) = (&*self.shared.store, self.root.as_tree());
        let Some(tree) = store.tree(&id).await? else { return Ok(()) };
        // In a newer tree, this release would drop unknown fields and skip unknown kinds of event.
        // The check covers only the events that were stored before it.
        format::check(store, &id).await?;
        let mut events = store.all_events(id, EventRange::After(cursor.after));
        while let Some(event) = events.try_next().await?.filter(|it| it.seq <= tree.last_seq) {
            let is_wanted = hook.wants(&event.kind);
            if is_wanted && !self.deliver_event(hook, &event, cursor).await? {
                break;
            }
            // Failures are counted for the next event that it wants, however far on that is.
            cursor =
                Cursor { after: event.seq, failures: if is_wanted { 0 } else { cursor.failures } };
            self.outbox.lock().await.set_cursor(&hook.name, cursor);
            if is_wanted {
                self.save().await?;
            }
        }
        Ok(())
    }

    /// Returns whether `hook` is done with `event`, by success or by its last failure.
    async fn deliver_event(
        &self,
        hook: &Hook,
        event: &store::Event,
        mut cursor: Cursor,
    ) -> Result<bool> {
        let (store, closing) = (&*self.shared.store, &self.shared.closing);
        let record = Record {
            seq: event.seq,
            at: event.at,
            agent: read_run(store, &event.run).await?.agent,
            run: event.run.clone(),
            event: codec::decode(store, &self.root.as_tree(), event).await?,
        };
        while !closing.is_cancelled() {
            let handling = AssertUnwindSafe(hook.handler.handle(self.root, &record)).catch_unwind();
            let Err(error) = handling.await.unwrap_or_else(|_| Err("it panicked".into())) else {
                return Ok(true);
            };
            cursor.failures = cursor.failures.saturating_add(1);
            let is_last = cursor.failures >= MAX_ATTEMPTS;
            tracing::warn!(
                "hook {} failed on event {} ({}) of agent {}, {}: {error}",
                hook.name,
                event.seq,
                event.kind,
                self.root,
                if is_last { "and goes on without it" } else { "and will get it again" },
            );
            if is_last {
                return Ok(true);
            }
            // So that short-lived processes too get past an event that it always fails on.
            self.outbox.lock().await.set_cursor(&hook.name, cursor);
            self.save().await?;
            closing.run_until_cancelled(sleep(PAUSE * cursor.failures)).await;
        }
        Ok(false)
    }

    async fn save(&self) -> Result<()> {
        // The lock is held until it is stored, so that no earlier state lands after a later one.
        let outbox = self.outbox.lock().await;
        retry::commit(&*self.shared.store, outbox.save(&self.shared.project, self.lease)).await?;
        Ok(())
    }

    /// The reads are in this order so that a run which they miss has yet to
    /// [keep](super::outbox::retain) the outbox, and that either fails the deletion or opens another.
    async fn delete_if_done(&self, hooks: &[Hook]) -> Result<bool> {
        let (store, Lease { tree: id, fence, .. }) = (&*self.shared.store, self.lease);
        let Some(own) = store.tree(id).await? else { return Ok(true) };
        if !has_no_work_left(store, self.root).await? {
            return Ok(false);
        }
        if let Some(tree) = store.tree(&self.root.as_tree()).await? {
            let outbox = self.outbox.lock().await;
            if hooks.iter().any(|hook| outbox.cursor(&hook.name).after < tree.last_seq) {
                return Ok(false);
            }
        }
        let commit = TreeCommit::new(id.clone()).fenced(*fence).after(own.last_seq);
        Ok(retry::commit_unless_conflict(store, commit.with(Change::DeleteTree)).await?)
    }
}
