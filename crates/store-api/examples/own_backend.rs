//! A complete backend that uses only the public API.
//!
//! A few maps behind one lock take the place of your database, and every listing is a full scan.
//! [`abide_store_api::backend`] implements the commit rules, so the backend only has to store and
//! fetch data.
//!
//! `cargo test --example own_backend` runs the conformance suite on this backend.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use abide_store_api::{backend::*, *};

#[derive(Clone, Default)]
struct MapStore {
    tables: Arc<Mutex<Tables>>,
    watchers: Arc<Watchers>,
}

#[derive(Default)]
struct Tables {
    trees: BTreeMap<TreeId, Tree>,
    agents: HashMap<AgentId, Stored<AgentRecord>>,
    runs: HashMap<RunId, Stored<RunRecord>>,
    entries: BTreeMap<(String, String), Entry>,
    entries_revision: Revision,
    entry_receipts: HashMap<CommitId, Receipt>,
}

#[derive(Default)]
struct Tree {
    head: Head,
    /// The owner that `head.fence` belongs to. This backend grants only timed leases.
    owner: Option<Holder>,
    queue: Option<String>,
    due_at: Option<Timestamp>,
    events: Vec<Event>,
    blobs: BTreeMap<BlobId, Bytes>,
    receipts: HashMap<CommitId, Receipt>,
}

impl Tree {
    fn holder(&self) -> Option<Holder> {
        self.owner.clone().filter(|owner| owner.expires_at > Some(Timestamp::now()))
    }

    fn append(&mut self, event: NewEvent) {
        let previous = self.events.iter().rfind(|it| it.run == event.run);
        let index = previous.map_or(1, |it| it.index + 1);
        self.head.last_seq = self.head.last_seq.next();
        self.events.push(event.placed(self.head.last_seq, index));
    }
}

/// Provides the lookups that [`check_tree`] needs.
struct View<'a>(&'a Tables, Option<&'a Tree>);

impl TreeView for View<'_> {
    fn agent(&self, id: &AgentId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.0.agents.get(id).map(|it| (it.tree.clone(), it.version)))
    }

    fn run(&self, id: &RunId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.0.runs.get(id).map(|it| (it.tree.clone(), it.version)))
    }

    fn has_event(&self, run: &RunId, key: &str) -> Result<bool> {
        let mut events = self.1.iter().flat_map(|tree| &tree.events);
        Ok(events.any(|event| event.run == *run && event.key.as_deref() == Some(key)))
    }

    fn has_blob(&self, id: &BlobId) -> Result<bool> {
        Ok(self.1.is_some_and(|tree| tree.blobs.contains_key(id)))
    }
}

impl Tables {
    fn write_tree(&mut self, commit: TreeCommit) -> Result<Receipt> {
        let found = self.trees.get(&commit.tree);
        if let Some(earlier) = found.and_then(|tree| tree.receipts.get(&commit.id)) {
            return Ok(*earlier);
        }
        let receipt = check_tree(&commit, found.map(|tree| tree.head), &View(self, found))?;

        let (id, version) = (&commit.tree, receipt.revision);
        let Self { trees, agents, runs, .. } = self;
        let tree = trees.entry(id.clone()).or_default();
        tree.head.revision = version;
        tree.head.last_seq.0 += commit.skip;
        tree.receipts.insert(commit.id, receipt);
        for change in commit.changes {
            match change {
                Change::PutAgent(record, _) => {
                    agents.insert(record.id.clone(), Stored { tree: id.clone(), version, record });
                }
                Change::PutRun(record, _) => {
                    runs.insert(record.id.clone(), Stored { tree: id.clone(), version, record });
                }
                Change::Append(event) => tree.append(event),
                Change::PutBlob(blob, bytes, _) => drop(tree.blobs.insert(blob, bytes)),
                Change::SetQueue(queue) => tree.queue = queue,
                Change::SetDue(due_at) => tree.due_at = due_at,
                Change::DeleteAgent(agent, _) => {
                    agents.retain(|_, it| it.tree != *id || it.record.id != agent);
                    runs.retain(|_, it| it.tree != *id || it.record.agent != agent);
                    tree.events.retain(|event| runs.contains_key(&event.run));
                }
                Change::DeleteRun(run, _) => {
                    runs.retain(|_, it| it.tree != *id || it.record.id != run);
                    tree.events.retain(|event| event.run != run);
                }
                Change::DeleteEvents(run) => tree.events.retain(|event| event.run != run),
                Change::DeleteBlob(blob) => drop(tree.blobs.remove(&blob)),
                Change::DeleteTree => {
                    agents.retain(|_, it| it.tree != *id);
                    runs.retain(|_, it| it.tree != *id);
                    trees.remove(id);
                    break;
                }
            }
        }
        Ok(receipt)
    }

    fn write_entries(&mut self, commit: EntryCommit) -> Result<Receipt> {
        if let Some(earlier) = self.entry_receipts.get(&commit.id) {
            return Ok(*earlier);
        }
        let version_of = |namespace: &str, key: &str| {
            Ok(self.entries.get(&(namespace.into(), key.into())).map(|entry| entry.version))
        };
        let receipt = check_entries(&commit, self.entries_revision, version_of)?;

        self.entries_revision = receipt.revision;
        self.entry_receipts.insert(commit.id, receipt);
        for EntryChange { namespace, key, value, .. } in commit.changes {
            let name = (namespace.clone(), key.clone());
            self.entries.remove(&name);
            if let Some(value) = value {
                self.entries
                    .insert(name, Entry { namespace, key, version: receipt.revision, value });
            }
        }
        Ok(receipt)
    }

    fn next_in(&self, queue: &str) -> Option<TreeId> {
        let is_claimable = |tree: &Tree| {
            tree.queue.as_deref() == Some(queue)
                && tree.due_at.is_some_and(|due_at| due_at <= Timestamp::now())
                && tree.holder().is_none()
        };
        let claimable = self.trees.iter().filter(|(_, tree)| is_claimable(tree));
        claimable.min_by_key(|(_, tree)| tree.due_at).map(|(id, _)| id.clone())
    }

    fn owned_by(&mut self, lease: &Lease) -> Option<&mut Tree> {
        self.trees.get_mut(&lease.tree).filter(|tree| tree.head.fence == Some(lease.fence))
    }
}

impl MapStore {
    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().expect("nothing panics while it holds the lock")
    }
}

#[async_trait]
impl LocalAgentStore for MapStore {
    /// A real backend would commit in a transaction, and sync to disk before returning.
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        match commit {
            Commit::Tree(commit) => self.lock().write_tree(commit),
            Commit::Entries(commit) => self.lock().write_entries(commit),
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        let tables = self.lock();
        let selected = tables.trees.iter().filter(|(id, _)| query.matches(id));
        let records = selected.map(|(id, tree)| TreeRecord {
            id: id.clone(),
            holder: tree.holder(),
            revision: tree.head.revision,
            last_seq: tree.head.last_seq,
            queue: tree.queue.clone(),
            due_at: tree.due_at,
        });
        Ok(Page::take(records, query.limit))
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        let tables = self.lock();
        let mut agents: Vec<_> = tables.agents.values().filter(|it| query.matches(it)).collect();
        agents.sort_by_key(|it| Reverse((it.record.updated_at, &it.record.id)));
        Ok(Page::take(agents.into_iter().cloned(), query.limit))
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        let tables = self.lock();
        let mut runs: Vec<_> = tables.runs.values().filter(|it| query.matches(it)).collect();
        runs.sort_by_key(|it| (it.record.turn, &it.record.id));
        Ok(Page::take(runs.into_iter().cloned(), query.limit))
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        let tables = self.lock();
        let events = tables.trees.get(&query.tree).into_iter().flat_map(|tree| &tree.events);
        let selected = events.filter(|event| match &query.range {
            EventRange::After(seq) => event.seq > *seq,
            EventRange::Run(run, index) => event.run == *run && event.index > *index,
            EventRange::Key(run, key) => event.run == *run && event.key.as_ref() == Some(key),
        });
        Ok(Page::take_sized(selected.cloned(), query.limit, |event| event.payload.as_str().len()))
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        let tables = self.lock();
        let blobs = tables.trees.get(&query.tree).into_iter().flat_map(|tree| &tree.blobs);
        let infos = (blobs.filter(|(id, _)| Some(*id) > query.after.as_ref()))
            .map(|(id, bytes)| BlobInfo { id: id.clone(), size_bytes: bytes.len() as u64 });
        Ok(Page::take(infos, query.limit))
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        Ok(self.lock().trees.get(tree).and_then(|tree| tree.blobs.get(id).cloned()))
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        Ok(Page::take(
            self.lock().entries.values().filter(|it| query.matches(it)).cloned(),
            query.limit,
        ))
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        let mut tables = self.lock();
        let wanted = match claim.target {
            ClaimTarget::Tree(id) => Some(id),
            ClaimTarget::Queue(queue) => tables.next_in(&queue),
        };
        let Some(id) = wanted else { return Ok(Claimed::Nothing) };
        let missing = || StoreError::NotFound(Subject::Tree(id.clone()));
        let tree = tables.trees.get_mut(&id).ok_or_else(missing)?;
        if let Some(holder) = tree.holder().filter(|_| tree.head.fence != Some(claim.fence)) {
            return Ok(Claimed::Held(holder));
        }
        let expires_at = Some(Timestamp::now().plus(claim.ttl));
        tree.owner = Some(Holder { name: claim.holder, expires_at });
        tree.head.fence = Some(claim.fence);
        Ok(Claimed::Granted(Lease { tree: id, fence: claim.fence, ttl: Some(claim.ttl) }))
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        let mut tables = self.lock();
        let owner = tables.owned_by(lease).and_then(|tree| tree.owner.as_mut());
        let owner = owner.ok_or_else(|| StoreError::LeaseLost(lease.tree.clone()))?;
        owner.expires_at = Some(Timestamp::now().plus(lease.ttl.unwrap_or_default()));
        Ok(())
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        if let Some(tree) = self.lock().owned_by(lease) {
            (tree.head.fence, tree.owner) = (None, None);
        }
        Ok(())
    }

    /// Polling alone is correct. Calling [`Watchers::wake`] after each commit would lower the
    /// latency.
    async fn watch(&self, watch: Watch) -> Result<()> {
        let holds = || async {
            let tables = self.lock();
            Ok(match &watch {
                Watch::Tree(id, seen) => {
                    *seen != tables.trees.get(id).map(|it| it.head.revision).unwrap_or_default()
                }
                Watch::Queue(queue) => tables.next_in(queue).is_some(),
            })
        };
        self.watchers.wait(Topic::from(&watch), Duration::from_millis(50), holds).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = MapStore::default();
    let (namespace, key) = ("example".into(), "greeting".into());
    let value = Some(Json::encode("hello")?);
    let put = EntryChange { namespace, key, value, expect: Expect::Absent };
    store.commit(EntryCommit::new([put]).into()).await?;
    println!("{:?}", store.entry("example", "greeting").await?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::MapStore;

    impl abide_store_api::conformance::Fixture for MapStore {
        type Store = Self;

        async fn open(&self) -> Self {
            self.clone()
        }
    }

    abide_store_api::conformance!(MapStore::default());
}
