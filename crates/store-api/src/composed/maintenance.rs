//! Upkeep of both stores, and of the pointers from one to the other.

use async_trait::async_trait;
use futures_util::TryStreamExt;

use super::{
    ComposedLocalAgentStore,
    shelf::{self, Label},
};
use crate::{
    AgentQuery, Damage, LocalAgentStore, Maintenance, Repair, Result, StoreError, StoreExt, TreeId,
    TreeQuery,
};

#[async_trait]
impl<R, B> Maintenance for ComposedLocalAgentStore<R, B>
where
    R: LocalAgentStore + Maintenance + ?Sized,
    B: LocalAgentStore + Maintenance + ?Sized,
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
        Ok(repairs)
    }

    /// Bytes of trees that the record store does not have are left alone: they may belong to
    /// another branch, or to another record store that shares the blob store.
    async fn reclaim(&self) -> Result<()> {
        let query = AgentQuery { origin: Some(shelf::ORIGIN.into()), ..AgentQuery::default() };
        let mut shelves = self.blobs.all_agents(query);
        while let Some(root) = shelves.try_next().await? {
            let Label { tree } = shelf::decode(&root.record.body, root.record.id.as_str())?;
            if self.records.tree(&tree).await?.is_some() {
                self.sweep(&tree).await?;
            }
        }
        self.records.reclaim().await?;
        self.blobs.reclaim().await
    }

    async fn size_bytes(&self) -> Result<u64> {
        Ok(self.records.size_bytes().await? + self.blobs.size_bytes().await?)
    }
}

impl<R: LocalAgentStore + ?Sized, B: LocalAgentStore + ?Sized> ComposedLocalAgentStore<R, B> {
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
