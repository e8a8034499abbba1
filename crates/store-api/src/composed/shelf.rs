//! Where one tree's bytes are in the blob store, and how they come and go.
//!
//! A shelf is a tree in the blob store whose blobs are named by their hashes. Bytes arrive before
//! the pointer to them is committed, so an upload leaves a *pin*, a run that lists its hashes, until
//! that commit is answered. A sweep reads the pins and then the pointers, and so finds one or the
//! other. Each upload also moves the shelf's sequence number, which refuses a sweep that began
//! before it.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    AgentRecord, BlobId, Change, Claim, Claimed, CommitId, Expect, Json, LocalAgentStore, Result,
    RunId, RunQuery, RunRecord, StoreError, StoreExt, Timestamp, TreeCommit, TreeId,
    limits::{MAX_CHANGES, RETRY_WINDOW},
};

/// The origin of a shelf's root agent.
pub(super) const ORIGIN: &str = "abide-blobs";

/// The body of a shelf's root agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    pub tree: TreeId,
}

pub(super) struct Shelf<'a, B: ?Sized> {
    store: &'a B,
    /// The tree whose bytes it holds.
    owner: TreeId,
    id: TreeId,
}

impl<'a, B: LocalAgentStore + ?Sized> Shelf<'a, B> {
    pub(super) fn of(owner: &TreeId, store: &'a B) -> Self {
        // It has a name of its own, as the blob store may hold a real tree with the owner's id.
        let id = format!("blobs-1-{}", hex::encode(Sha256::digest(owner.as_str()))).into();
        Self { store, owner: owner.clone(), id }
    }

    pub(super) async fn get(&self, hash: &BlobId) -> Result<Option<Bytes>> {
        self.store.blob(&self.id, hash).await
    }

    pub(super) async fn hashes(&self) -> Result<HashSet<BlobId>> {
        self.store.all_blobs(self.id.clone()).map_ok(|blob| blob.id).try_collect().await
    }

    /// Stores `blobs` by hash, and returns the pin that keeps them.
    pub(super) async fn upload(&self, blobs: BTreeMap<BlobId, Bytes>) -> Result<RunId> {
        let now = Timestamp::now();
        let root = AgentRecord {
            id: self.id.root(),
            parent: None,
            origin: ORIGIN.into(),
            project: String::new(),
            status: "blobs".into(),
            updated_at: now,
            body: encode(&Label { tree: self.owner.clone() }),
        };
        let pin = RunRecord {
            id: format!("pin-{}", CommitId::random()).into(),
            agent: self.id.root(),
            turn: now.0,
            status: "pinned".into(),
            body: encode(&blobs.keys().collect::<Vec<_>>()),
        };
        let pin_id = pin.id.clone();
        let puts = blobs.into_iter().map(|(hash, bytes)| Change::PutBlob(hash, bytes, Expect::Any));
        let changes = [Change::PutAgent(root, Expect::Any), Change::PutRun(pin, Expect::Any)];
        let changes = changes.into_iter().chain(puts).collect();
        self.commit_all(TreeCommit { skip: 1, ..TreeCommit::new(self.id.clone()) }, changes)
            .await?;
        Ok(pin_id)
    }

    pub(super) async fn unpin(&self, pin: RunId) -> Result<()> {
        let unpin = TreeCommit::new(self.id.clone()).with(Change::DeleteRun(pin, Expect::Any));
        self.store.commit(unpin.into()).await.map(drop)
    }

    /// Deletes the bytes that are neither pinned nor among those that `in_use` goes on to find, and
    /// the shelf itself if none are left. It gives way to an upload or another sweep.
    pub(super) async fn sweep(
        &self,
        in_use: impl Future<Output = Result<HashSet<BlobId>>>,
    ) -> Result<()> {
        // Unlike a sequence number, a fence cannot match a shelf that was deleted and made again.
        let lease = match self.store.claim(Claim::yielding(self.id.clone(), "a sweep")).await {
            Ok(Claimed::Granted(lease)) => lease,
            Ok(_) | Err(StoreError::NotFound(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        let Some(head) = self.store.tree(&self.id).await? else { return Ok(()) };
        let (mut wanted, mut deletes) = self.pins().await?;
        wanted.extend(in_use.await?);
        if wanted.is_empty() {
            deletes = vec![Change::DeleteTree];
        } else {
            let held = self.hashes().await?;
            deletes.extend(held.difference(&wanted).cloned().map(Change::DeleteBlob));
        }
        let guarded = TreeCommit::new(self.id.clone()).fenced(lease.fence).after(head.last_seq);
        match self.commit_all(guarded, deletes).await {
            Err(StoreError::Conflict(_) | StoreError::LeaseLost(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// The hashes that are pinned, and changes that delete the pins that crashes left long ago.
    async fn pins(&self) -> Result<(HashSet<BlobId>, Vec<Change>)> {
        let (mut pinned, mut expired) = (HashSet::new(), Vec::new());
        let cutoff = Timestamp::now().minus(RETRY_WINDOW);
        let query = RunQuery { tree: Some(self.id.clone()), ..RunQuery::default() };
        let mut pins = self.store.all_runs(query);
        while let Some(pin) = pins.try_next().await?.map(|stored| stored.record) {
            if Timestamp(pin.turn) < cutoff {
                expired.push(Change::DeleteRun(pin.id, Expect::Any));
            } else {
                pinned.extend(decode::<Vec<BlobId>>(&pin.body, pin.id.as_str())?);
            }
        }
        Ok((pinned, expired))
    }

    /// Commits `changes` in order, in as many commits like `template` as they need.
    async fn commit_all(&self, template: TreeCommit, changes: Vec<Change>) -> Result<()> {
        for changes in changes.chunks(MAX_CHANGES) {
            let (id, changes) = (CommitId::random(), changes.to_vec());
            self.store.commit(TreeCommit { id, changes, ..template.clone() }.into()).await?;
        }
        Ok(())
    }
}

fn encode(ids: &impl Serialize) -> Json {
    Json::encode(ids).expect("ids can be written as JSON")
}

pub(super) fn decode<'a, T: Deserialize<'a>>(body: &'a Json, record: &str) -> Result<T> {
    let place = || format!("record {record:?} of the blob store");
    body.decode().map_err(|problem| StoreError::corrupt(place(), problem))
}
