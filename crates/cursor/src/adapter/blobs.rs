use std::collections::BTreeSet;

use abide_frameworks::{Result, object::Object, records::encode};
use abide_store_api::{AgentId, BlobId, BlobQuery, Change, Expect, Json, StoreExt};
use futures_util::stream;
use serde_json::json;

use super::{
    Adapter, delete_filter,
    page::{self, Page},
};
use crate::record;

impl Adapter {
    pub(super) async fn get_blob(&self, input: &Object<'_>) -> Result<Json> {
        let id = input.required("blobId")?;
        let data = match self.agent(&input.required("agentId")?).await? {
            Some(agent) => self.store.blob_contents(&agent.id.as_tree(), &id).await?,
            None => None,
        };
        Ok(encode(&match data {
            Some(data) => json!({ "found": true, "data": record::blob_text(&data) }),
            None => json!({ "found": false }),
        }))
    }

    pub(super) async fn put_blob(&self, input: &Object<'_>, expect: Expect) -> Result<()> {
        let put = Change::PutBlob(input.required("blobId")?, record::blob(input, "data")?, expect);
        let agent = self.require_agent(&input.required("agentId")?).await?;
        self.commit(&agent.id, vec![put]).await?;
        Ok(())
    }

    /// Lists blob ids. An id that several agents share is listed once, so the last id of a page is
    /// sufficient as a cursor.
    pub(super) async fn list_blobs(&self, input: &Object<'_>) -> Result<Json> {
        let filter: Object = input.or_empty("filter")?;
        let limit = page::limit(&filter, page::DEFAULT_ITEMS)?;
        let after = filter.optional::<BlobId>("cursor")?.filter(|id| !id.as_str().is_empty());
        let wanted = BTreeSet::from_iter(filter.or_empty::<Vec<BlobId>>("blobIds")?);
        let mut ids = BTreeSet::new();
        for agent in self.select_agents(filter.or_empty("agentIds")?).await? {
            ids.extend(self.select_blobs(&agent.id, &wanted, after.clone(), limit + 1).await?);
        }
        let items = ids.into_iter().map(|id| Ok((encode(&id), id.to_string())));
        Ok(encode(&Page::take(stream::iter(items), limit).await?))
    }

    pub(super) async fn delete_blobs(&self, input: &Object<'_>) -> Result<()> {
        let filter = delete_filter(input, &["agentIds", "blobIds"])?;
        let wanted = BTreeSet::from_iter(filter.or_empty::<Vec<BlobId>>("blobIds")?);
        for agent in self.select_agents(filter.or_empty("agentIds")?).await? {
            let ids = self.select_blobs(&agent.id, &wanted, None, usize::MAX).await?;
            self.remove(&agent.id, ids.into_iter().map(Change::DeleteBlob).collect()).await?;
        }
        Ok(())
    }

    /// Returns at least the first `count` of an agent's blob ids that follow `after`, or all of
    /// them if there are fewer. If `wanted` is not empty, only those ids are included.
    async fn select_blobs(
        &self,
        agent: &AgentId,
        wanted: &BTreeSet<BlobId>,
        mut after: Option<BlobId>,
        count: usize,
    ) -> Result<Vec<BlobId>> {
        let limit = wanted.is_empty().then_some(count);
        let mut ids = Vec::new();
        loop {
            let page = self.store.blobs(BlobQuery { tree: agent.as_tree(), after, limit }).await?;
            after = page.items.last().map(|blob| blob.id.clone());
            let found = page.items.into_iter().map(|blob| blob.id);
            ids.extend(found.filter(|id| wanted.is_empty() || wanted.contains(id)));
            if !page.more || ids.len() >= count {
                return Ok(ids);
            }
        }
    }
}
