//! Makes every [`LocalAgentStore`] a [`BlobStore`].
//!
//! Each tree in the record store has a *blob tree* in the blob store, whose blobs are named by
//! their hashes. Bytes are uploaded before the pointer to them is committed. To protect them in the
//! meantime, an upload creates a *pin*: a run that lists the uploaded hashes. The pin is deleted
//! once the outcome of the pointer's commit is known.
//!
//! A *sweep* deletes unused bytes. It reads the pins first and the pointers second, so it always
//! finds one or the other for bytes that are in use. Each upload also advances the blob tree's
//! sequence number, which makes the commit of any sweep that began earlier fail.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{TryStreamExt, future::BoxFuture, stream::BoxStream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    AgentQuery, AgentRecord, BlobId, Change, Claim, Claimed, CommitId, Expect, Json,
    LocalAgentStore, Result, RunQuery, RunRecord, Seq, StoreError, StoreExt, Timestamp, TreeCommit,
    TreeId,
    blob_store::{BlobStore, Upload},
    limits::{MAX_CHANGES, RETRY_WINDOW},
};

/// The origin of the trees in which a composed store saves the bytes of blobs.
pub const ORIGIN: &str = "abide-blobs";

/// The body of a blob tree's root agent.
#[derive(Serialize, Deserialize)]
struct RootBody {
    tree: TreeId,
}

#[async_trait]
impl<S: LocalAgentStore + ?Sized> BlobStore for S {
    async fn upload(&self, tree: &TreeId, blobs: BTreeMap<BlobId, Bytes>) -> Result<Upload> {
        TreeBlobs::of(tree, self).upload(blobs).await
    }

    async fn unpin(&self, tree: &TreeId, upload: Upload) -> Result<()> {
        let unpin = Change::DeleteRun(upload.pin.into(), Expect::Any);
        self.commit(TreeCommit::new(blob_tree(tree)).with(unpin).into()).await.map(drop)
    }

    async fn download(&self, tree: &TreeId, hash: &BlobId) -> Result<Option<Bytes>> {
        self.blob(&blob_tree(tree), hash).await
    }

    async fn hashes(&self, tree: &TreeId) -> Result<HashSet<BlobId>> {
        self.all_blobs(blob_tree(tree)).map_ok(|blob| blob.id).try_collect().await
    }

    async fn trees_with_bytes(&self, _: BoxStream<'_, Result<TreeId>>) -> Result<Vec<TreeId>> {
        let query = AgentQuery { origin: Some(ORIGIN.into()), ..AgentQuery::default() };
        let (mut roots, mut trees) = (self.all_agents(query), Vec::new());
        while let Some(root) = roots.try_next().await? {
            let RootBody { tree } = decode(&root.record.body, root.record.id.as_str())?;
            trees.push(tree);
        }
        Ok(trees)
    }

    async fn sweep(
        &self,
        tree: &TreeId,
        in_use: BoxFuture<'_, Result<HashSet<BlobId>>>,
    ) -> Result<()> {
        TreeBlobs::of(tree, self).sweep(in_use).await
    }

    async fn upload_count(&self, tree: &TreeId) -> Result<Seq> {
        Ok(self.tree(&blob_tree(tree)).await?.map_or(Seq::ZERO, |tree| tree.last_seq))
    }
}

/// Returns the id of a tree's blob tree. It is not the tree's own id, because the blob store may
/// also contain an ordinary tree with that id.
fn blob_tree(owner: &TreeId) -> TreeId {
    format!("blobs-1-{}", hex::encode(Sha256::digest(owner.as_str()))).into()
}

/// The blob tree that contains the bytes of one tree.
struct TreeBlobs<'a, B: ?Sized> {
    store: &'a B,
    /// The tree in the record store that the bytes belong to.
    owner: TreeId,
    id: TreeId,
}

impl<'a, B: LocalAgentStore + ?Sized> TreeBlobs<'a, B> {
    fn of(owner: &TreeId, store: &'a B) -> Self {
        Self { store, owner: owner.clone(), id: blob_tree(owner) }
    }

    async fn upload(&self, blobs: BTreeMap<BlobId, Bytes>) -> Result<Upload> {
        let now = Timestamp::now();
        let root = AgentRecord {
            id: self.id.root(),
            parent: None,
            origin: ORIGIN.into(),
            project: String::new(),
            status: "blobs".into(),
            updated_at: now,
            body: encode(&RootBody { tree: self.owner.clone() }),
        };
        let pin = RunRecord {
            id: format!("pin-{}", CommitId::random()).into(),
            agent: self.id.root(),
            turn: now.0,
            status: "pinned".into(),
            body: encode(&blobs.keys().collect::<Vec<_>>()),
        };
        let pin_id = pin.id.to_string();
        let puts = blobs.into_iter().map(|(hash, bytes)| Change::PutBlob(hash, bytes, Expect::Any));
        let changes = [Change::PutAgent(root, Expect::Any), Change::PutRun(pin, Expect::Any)];
        let changes = changes.into_iter().chain(puts).collect();
        let template = TreeCommit { skip: 1, ..TreeCommit::new(self.id.clone()) };
        Ok(Upload { pin: pin_id, count: self.commit_all(template, changes).await? })
    }

    /// Deletes the bytes that are neither pinned nor in use, and the blob tree itself if no bytes
    /// remain.
    ///
    /// `in_use` is awaited only after the pins have been read. If an upload or another sweep runs
    /// concurrently, this sweep stops without an error.
    async fn sweep(&self, in_use: BoxFuture<'_, Result<HashSet<BlobId>>>) -> Result<()> {
        // Use a fence, because a sequence number alone could also match a blob tree that was
        // deleted and recreated.
        let lease = match self.store.claim(Claim::non_blocking(self.id.clone(), "a sweep")).await {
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
            let present = self.store.hashes(&self.owner).await?;
            deletes.extend(present.difference(&wanted).cloned().map(Change::DeleteBlob));
        }
        let guarded = TreeCommit::new(self.id.clone()).fenced(lease.fence).after(head.last_seq);
        match self.commit_all(guarded, deletes).await {
            Err(StoreError::Conflict(_) | StoreError::LeaseLost(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Returns the pinned hashes, and the changes that delete expired pins left behind by crashes.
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

    /// Commits `changes` in order, split across as many copies of `template` as the limit requires.
    ///
    /// Returns the sequence number after the last commit.
    async fn commit_all(&self, template: TreeCommit, changes: Vec<Change>) -> Result<Seq> {
        let mut last_seq = Seq::ZERO;
        for changes in changes.chunks(MAX_CHANGES) {
            let (id, changes) = (CommitId::random(), changes.to_vec());
            let commit = TreeCommit { id, changes, ..template.clone() };
            last_seq = self.store.commit(commit.into()).await?.last_seq;
        }
        Ok(last_seq)
    }
}

fn encode(ids: &impl Serialize) -> Json {
    Json::encode(ids).expect("ids can be written as JSON")
}

fn decode<'a, T: Deserialize<'a>>(body: &'a Json, record: &str) -> Result<T> {
    let place = || format!("record {record:?} of the blob store");
    body.decode().map_err(|problem| StoreError::corrupt(place(), problem))
}
