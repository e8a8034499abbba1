use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use abide_store_api::{
    AgentId, EventQuery, EventRange, LocalAgentStore, Page, RunId, Seq, StoreExt, TreeId, Watch,
    limits::{MAX_PAGE_ITEMS, PAGE_PAYLOAD_BYTES},
};

use crate::{
    Error, Result, bulk,
    journal::{Event, Record, codec, format},
    load,
};

/// Reads a tree's journal in order, a page at a time.
pub struct Log {
    store: Arc<dyn LocalAgentStore>,
    tree: TreeId,
    after: Seq,
    agents: HashMap<RunId, AgentId>,
}

impl Log {
    /// Creates a reader for the events in `root`'s tree that follow `after`.
    pub fn new(store: Arc<dyn LocalAgentStore>, root: &AgentId, after: Seq) -> Self {
        Self { store, tree: root.as_tree(), after, agents: HashMap::new() }
    }

    /// Returns the next events, or an empty list if every stored event has been read.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`](crate::Error::Store) if the store fails, an event is damaged, or
    /// the tree needs a newer release.
    pub async fn read(&mut self) -> Result<Vec<Record>> {
        Ok(self.page(MAX_PAGE_ITEMS).await?.items)
    }

    /// Like [`read`](Self::read), but returns at most `limit` events, and whether more follow.
    /// A page also ends once its events reach [`PAGE_PAYLOAD_BYTES`].
    ///
    /// # Errors
    ///
    /// Fails like [`read`](Self::read).
    pub async fn page(&mut self, limit: usize) -> Result<Page<Record>> {
        let (store, range) = (&*self.store, EventRange::After(self.after));
        let page =
            store.events(EventQuery { tree: self.tree.clone(), range, limit: Some(limit) }).await?;
        if !page.items.is_empty() {
            format::check(store, &self.tree).await?;
        }
        let (mut events, mut unread) = (Vec::new(), page.items.into_iter());
        let mut total_bytes = 0;
        // The store's limit on a page does not count the payloads that are stored as blobs.
        while total_bytes < PAGE_PAYLOAD_BYTES
            && let Some(stored) = unread.next()
        {
            let (event, size_bytes) = codec::decode_sized(store, &self.tree, &stored).await?;
            total_bytes += size_bytes;
            events.push((stored, event));
        }
        let (mut unknown, mut seen) = (Vec::new(), HashSet::new());
        for (stored, event) in &events {
            if !self.agents.contains_key(&stored.run) && seen.insert(&stored.run) {
                unknown.push(stored.run.clone());
            }
            if let Event::SubagentStarted { child_agent_id, child_run_id, .. } = event {
                self.agents.insert(child_run_id.clone(), child_agent_id.clone());
            }
        }
        let runs = bulk::runs(store, &self.tree, &unknown).await?;
        self.agents.extend(runs.into_iter().map(|(id, run)| (id, run.record.agent)));

        let mut records = Vec::with_capacity(events.len());
        for (stored, event) in events {
            let Some(agent) = self.agents.get(&stored.run).cloned() else {
                return Err(Error::NotFound(format!("there is no run {}", stored.run)));
            };
            records.push(Record { seq: stored.seq, at: stored.at, agent, run: stored.run, event });
        }
        self.after = records.last().map_or(self.after, |record| record.seq);
        Ok(Page { items: records, more: page.more || unread.len() > 0 })
    }

    /// Like [`read`](Self::read), but waits for events while the tree has work left.
    ///
    /// # Errors
    ///
    /// Fails like [`read`](Self::read).
    pub async fn follow(&mut self) -> Result<Vec<Record>> {
        self.wait_for_events(true).await
    }

    /// Like [`read`](Self::read), but waits for events while the tree exists.
    ///
    /// # Errors
    ///
    /// Fails like [`read`](Self::read).
    pub async fn tail(&mut self) -> Result<Vec<Record>> {
        self.wait_for_events(false).await
    }

    async fn wait_for_events(&mut self, stops_when_finished: bool) -> Result<Vec<Record>> {
        loop {
            let Some(tree) = self.store.tree(&self.tree).await? else { return Ok(Vec::new()) };
            let is_finished = stops_when_finished
                && !load::agent(&*self.store, &self.tree.root()).await?.1.status.is_unfinished();
            if is_finished || tree.last_seq > self.after {
                let records = self.read().await?;
                if is_finished || !records.is_empty() {
                    return Ok(records);
                }
            }
            self.store.watch(Watch::Tree(self.tree.clone(), tree.revision)).await?;
        }
    }
}
