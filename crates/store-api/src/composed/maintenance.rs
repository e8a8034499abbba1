//! Maintenance of both stores, and of the pointers from the record store to the blob store.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use futures_util::TryStreamExt;

use super::ComposedLocalAgentStore;
use crate::{
    BlobId, Damage, LocalAgentStore, Maintenance, Repair, Result, StoreError, StoreExt, Subject,
    TreeId, TreeQuery, blob_store::BlobStore,
};

#[async_trait]
impl<R, B> Maintenance for ComposedLocalAgentStore<R, B>
where
    R: LocalAgentStore + Maintenance + ?Sized,
    B: BlobStore + Maintenance + ?Sized,
{
    async fn check(&self) -> Result<Vec<Damage>> {
        let mut found = self.records.check().await?;
        let unreadable: Vec<_> = found.iter().map(|damage| damage.tree.clone()).collect();
        found.extend(self.blobs.check().await?);
        if unreadable.contains(&None) {
            return Ok(found);
        }
        let mut trees = self.records.all_trees(TreeQuery::default());
        while let Some(tree) = trees.try_next().await? {
            if !unreadable.iter().flatten().any(|id| *id == tree.id) {
                self.check_pointers(&tree.id, &mut found).await?;
            }
        }
        Ok(found)
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        let mut repairs = self.records.repair().await?;
        repairs.extend(self.blobs.repair().await?);
        repairs.extend(self.restore_missing_blobs().await?);
        Ok(repairs)
    }

    /// Does not free the bytes of trees that are missing from the record store. Those trees may
    /// belong to another branch, or to another record store that shares the blob store.
    async fn reclaim(&self) -> Result<()> {
        if !self.has_branches {
            for tree in self.trees_with_blobs().await? {
                if self.records.tree(&tree).await?.is_some() {
                    self.blobs.sweep(&tree, Box::pin(self.referenced_hashes(&tree))).await?;
                }
            }
        }
        self.records.reclaim().await?;
        self.blobs.reclaim().await
    }

    async fn size_bytes(&self) -> Result<u64> {
        Ok(self.records.size_bytes().await? + self.blobs.size_bytes().await?)
    }
}

impl<R: LocalAgentStore + ?Sized, B: BlobStore + ?Sized> ComposedLocalAgentStore<R, B> {
    /// Returns the trees that have bytes in the blob store.
    async fn trees_with_blobs(&self) -> Result<Vec<TreeId>> {
        let known = self.records.all_trees(TreeQuery::default()).map_ok(|tree| tree.id);
        self.blobs.trees_with_bytes(Box::pin(known)).await
    }

    /// Copies bytes that a tree is missing from any other tree that has them.
    ///
    /// This is needed when a repair of the record store splits one tree off from another.
    async fn restore_missing_blobs(&self) -> Result<Vec<Repair>> {
        let mut missing_blobs = self.missing_blobs().await?;
        let mut repairs = Vec::new();
        for source_tree in self.trees_with_blobs().await? {
            if missing_blobs.is_empty() {
                break;
            }
            let mut copied_per_tree = BTreeMap::<TreeId, u64>::new();
            for hash in self.blobs.hashes(&source_tree).await? {
                let Some(trees) = missing_blobs.remove(&hash) else { continue };
                let Some(bytes) = self.blobs.download(&source_tree, &hash).await? else { continue };
                for tree in trees {
                    let blobs = [(hash.clone(), bytes.clone())].into();
                    let upload = self.blobs.upload(&tree, blobs).await?;
                    self.blobs.unpin(&tree, upload).await?;
                    *copied_per_tree.entry(tree).or_default() += 1;
                }
            }
            let source_tree = Subject::Tree(source_tree);
            repairs.extend(copied_per_tree.into_iter().map(|(tree, count)| Repair {
                place: Subject::Tree(tree).to_string(),
                action: format!("copied {count} of its blobs from {source_tree}"),
                backup: "the blob store".to_owned(),
            }));
        }
        Ok(repairs)
    }

    /// Maps each hash to the readable trees that point to it but do not have its bytes.
    async fn missing_blobs(&self) -> Result<HashMap<BlobId, Vec<TreeId>>> {
        let mut missing_blobs = HashMap::<BlobId, Vec<TreeId>>::new();
        let mut trees = self.records.all_trees(TreeQuery::default());
        while let Some(tree) = trees.try_next().await? {
            let wanted = match self.referenced_hashes(&tree.id).await {
                Err(StoreError::Corrupt { .. }) => continue,
                wanted => wanted?,
            };
            let present = self.blobs.hashes(&tree.id).await?;
            for hash in wanted.difference(&present) {
                missing_blobs.entry(hash.clone()).or_default().push(tree.id.clone());
            }
        }
        Ok(missing_blobs)
    }

    async fn check_pointers(&self, tree: &TreeId, found: &mut Vec<Damage>) -> Result<()> {
        let mut blobs = self.records.all_blobs(tree.clone());
        while let Some(blob) = blobs.try_next().await? {
            match self.blob(tree, &blob.id).await {
                Ok(_) => {}
                Err(StoreError::Corrupt { place, problem }) => {
                    found.push(Damage { tree: Some(tree.clone()), place, problem });
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
