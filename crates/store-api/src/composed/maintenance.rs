//! Upkeep of both stores, and of the pointers from one to the other.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use futures_util::TryStreamExt;

use super::{
    ComposedLocalAgentStore,
    shelf::{self, Label},
};
use crate::{
    AgentQuery, BlobId, Damage, LocalAgentStore, Maintenance, Repair, Result, StoreError, StoreExt,
    Subject, TreeId, TreeQuery,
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
        repairs.extend(self.fill_shelves().await?);
        Ok(repairs)
    }

    /// Bytes of trees that the record store does not have are left alone: they may belong to
    /// another branch, or to another record store that shares the blob store.
    async fn reclaim(&self) -> Result<()> {
        if !self.has_branches {
            for tree in self.shelved_trees().await? {
                if self.records.tree(&tree).await?.is_some() {
                    self.sweep(&tree).await?;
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

impl<R: LocalAgentStore + ?Sized, B: LocalAgentStore + ?Sized> ComposedLocalAgentStore<R, B> {
    /// The trees that have bytes in the blob store.
    async fn shelved_trees(&self) -> Result<Vec<TreeId>> {
        let query = AgentQuery { origin: Some(shelf::ORIGIN.into()), ..AgentQuery::default() };
        let (mut shelves, mut trees) = (self.blobs.all_agents(query), Vec::new());
        while let Some(root) = shelves.try_next().await? {
            let Label { tree } = shelf::decode(&root.record.body, root.record.id.as_str())?;
            trees.push(tree);
        }
        Ok(trees)
    }

    /// Gives each tree the bytes that it lacks and another has, as when a repair has split it off.
    async fn fill_shelves(&self) -> Result<Vec<Repair>> {
        let mut lacking = self.lacking().await?;
        let mut repairs = Vec::new();
        for giver in self.shelved_trees().await? {
            if lacking.is_empty() {
                break;
            }
            let (source, mut takers) = (self.shelf(&giver), BTreeMap::<TreeId, u64>::new());
            for hash in source.hashes().await? {
                let Some(trees) = lacking.remove(&hash) else { continue };
                let Some(bytes) = source.get(&hash).await? else { continue };
                for tree in trees {
                    let shelf = self.shelf(&tree);
                    let pin = shelf.upload([(hash.clone(), bytes.clone())].into()).await?;
                    shelf.unpin(pin).await?;
                    *takers.entry(tree).or_default() += 1;
                }
            }
            let giver = Subject::Tree(giver);
            repairs.extend(takers.into_iter().map(|(tree, count)| Repair {
                place: Subject::Tree(tree).to_string(),
                action: format!("copied {count} of its blobs from {giver}"),
                backup: "the blob store still".to_owned(),
            }));
        }
        Ok(repairs)
    }

    /// For each hash, the readable trees that point to it and do not have its bytes.
    async fn lacking(&self) -> Result<HashMap<BlobId, Vec<TreeId>>> {
        let mut lacking = HashMap::<BlobId, Vec<TreeId>>::new();
        let mut trees = self.records.all_trees(TreeQuery::default());
        while let Some(tree) = trees.try_next().await? {
            let wanted = match self.pointed_to(&tree.id).await {
                Err(StoreError::Corrupt { .. }) => continue,
                wanted => wanted?,
            };
            let held = self.shelf(&tree.id).hashes().await?;
            for hash in wanted.difference(&held) {
                lacking.entry(hash.clone()).or_default().push(tree.id.clone());
            }
        }
        Ok(lacking)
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
