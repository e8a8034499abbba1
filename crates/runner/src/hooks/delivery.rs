//! Delivers the events of one tree, while this process has the lease on its outbox.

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

/// How many times a hook is called for one event.
const MAX_ATTEMPTS: u32 = 3;
/// The pause after a first failure. The pause grows with each further failure.
const PAUSE: Duration = Duration::from_millis(500);

/// Returns whether `root`'s tree has no work left, or has been deleted.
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
                // A slow hook must not delay new events for the other hooks.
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

    /// Delivers events to `hook` until there are no more or the process is closing.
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
            // Failures belong to the next event that the hook wants, so skipped events do not reset
            // them.
            cursor =
                Cursor { after: event.seq, failures: if is_wanted { 0 } else { cursor.failures } };
            self.outbox.lock().await.set_cursor(&hook.name, cursor);
            if is_wanted {
                self.save().await?;
            }
        }
        Ok(())
    }

    /// Returns whether `hook` is done with `event`, because it succeeded or used its last attempt.
    async fn deliver_event(
        &self,
        hook: &Hook,
        event: &store::Event,
        mut cursor: Cursor,
    ) -> Result<bool> {
        let (store, closing) = (&*self.shared.store, self.shared.closing());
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
                if is_last { "and will skip that event" } else { "and will retry" },
            );
            if is_last {
                return Ok(true);
            }
            // Store the count, so that short-lived processes also get past an event that always
            // fails.
            self.outbox.lock().await.set_cursor(&hook.name, cursor);
            self.save().await?;
            closing.run_until_cancelled(sleep(PAUSE * cursor.failures)).await;
        }
        Ok(false)
    }

    async fn save(&self) -> Result<()> {
        // Hold the lock during the commit, so that an older state never overwrites a newer one.
        let outbox = self.outbox.lock().await;
        retry::commit(&*self.shared.store, outbox.save(&self.shared.project, self.lease)).await?;
        Ok(())
    }

    /// Deletes the outbox if its tree has no work left and every event has been delivered.
    ///
    /// The order of the reads matters. A run that they miss has not yet called
    /// [`retain`](super::outbox::retain), and that call will either fail the deletion or open a new
    /// outbox.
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
