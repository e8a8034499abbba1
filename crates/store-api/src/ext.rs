use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};

use crate::{
    AgentId, AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Entry, EntryQuery, Event,
    EventQuery, EventRange, LocalAgentStore, Page, Result, RunId, RunQuery, RunRecord, StoreError,
    Stored, TreeId, TreeQuery, TreeRecord, is_blob_pointer,
};

/// Convenience methods for every [`LocalAgentStore`], to read single records and whole listings.
///
/// The `all_*` methods return streams that read one page at a time as they are polled. The query's
/// `limit` sets the page size, not the total. Each method returns the errors of the listing method
/// that it calls.
///
/// # Examples
///
/// ```
/// use abide_store_api::{MemoryLocalAgentStore, StoreExt, TreeQuery};
/// use futures_util::TryStreamExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> abide_store_api::Result<()> {
/// let store = MemoryLocalAgentStore::new();
/// assert!(store.tree(&"reviewer".into()).await?.is_none());
///
/// let mut trees = store.all_trees(TreeQuery::default());
/// while let Some(tree) = trees.try_next().await? {
///     println!("{} has had {} commits", tree.id, tree.revision);
/// }
/// # Ok(())
/// # }
/// ```
pub trait StoreExt: LocalAgentStore {
    /// Reads one tree.
    fn tree(&self, id: &TreeId) -> impl Future<Output = Result<Option<TreeRecord>>> + Send {
        first(self.trees(TreeQuery { id: Some(id.clone()), ..TreeQuery::default() }))
    }

    /// Reads one agent.
    fn agent(
        &self,
        id: &AgentId,
    ) -> impl Future<Output = Result<Option<Stored<AgentRecord>>>> + Send {
        first(self.agents(AgentQuery { id: Some(id.clone()), ..AgentQuery::default() }))
    }

    /// Reads a blob in order to use its bytes.
    ///
    /// Unlike [`blob`](LocalAgentStore::blob), this fails with [`Invalid`](StoreError::Invalid) if
    /// the store contains only a [pointer](is_blob_pointer) to them.
    #[allow(clippy::manual_async_fn, reason = "an async fn here could not promise Send")]
    fn blob_contents(
        &self,
        tree: &TreeId,
        id: &BlobId,
    ) -> impl Future<Output = Result<Option<Bytes>>> + Send {
        async move {
            match self.blob(tree, id).await? {
                Some(bytes) if is_blob_pointer(&bytes) => Err(StoreError::Invalid(format!(
                    "the blobs of agent {tree} are in a separate store: name it with --blobs"
                ))),
                bytes => Ok(bytes),
            }
        }
    }

    /// Reads one run.
    fn run(&self, id: &RunId) -> impl Future<Output = Result<Option<Stored<RunRecord>>>> + Send {
        first(self.runs(RunQuery { id: Some(id.clone()), ..RunQuery::default() }))
    }

    /// Reads the first event in `range`.
    fn event(
        &self,
        tree: &TreeId,
        range: EventRange,
    ) -> impl Future<Output = Result<Option<Event>>> + Send {
        first(self.events(EventQuery { tree: tree.clone(), range, limit: Some(1) }))
    }

    /// Reads one entry.
    fn entry(
        &self,
        namespace: &str,
        key: &str,
    ) -> impl Future<Output = Result<Option<Entry>>> + Send {
        let (namespace, key) = (Some(namespace.to_owned()), Some(key.to_owned()));
        first(self.entries(EntryQuery { namespace, key, ..EntryQuery::default() }))
    }

    /// Streams every tree that `query` selects.
    fn all_trees(&self, query: TreeQuery) -> impl Stream<Item = Result<TreeRecord>> + Send + Unpin {
        pages(query, |query| self.trees(query), |query, last| query.after = Some(last.id.clone()))
    }

    /// Streams every agent that `query` selects.
    fn all_agents(
        &self,
        query: AgentQuery,
    ) -> impl Stream<Item = Result<Stored<AgentRecord>>> + Send + Unpin {
        pages(
            query,
            |query| self.agents(query),
            |query, last| query.after = Some((last.record.updated_at, last.record.id.clone())),
        )
    }

    /// Streams every run that `query` selects.
    fn all_runs(
        &self,
        query: RunQuery,
    ) -> impl Stream<Item = Result<Stored<RunRecord>>> + Send + Unpin {
        pages(
            query,
            |query| self.runs(query),
            |query, last| query.after = Some((last.record.turn, last.record.id.clone())),
        )
    }

    /// Streams every event of `tree` in `range`.
    fn all_events(
        &self,
        tree: TreeId,
        range: EventRange,
    ) -> impl Stream<Item = Result<Event>> + Send + Unpin {
        pages(
            EventQuery { tree, range, limit: None },
            |query| self.events(query),
            |query, last| match &mut query.range {
                EventRange::After(seq) => *seq = last.seq,
                EventRange::Run(_, index) => *index = last.index,
                EventRange::Key(..) => {}
            },
        )
    }

    /// Streams the id and size of every blob of `tree`.
    fn all_blobs(&self, tree: TreeId) -> impl Stream<Item = Result<BlobInfo>> + Send + Unpin {
        pages(
            BlobQuery { tree, after: None, limit: None },
            |query| self.blobs(query),
            |query, last| query.after = Some(last.id.clone()),
        )
    }

    /// Streams every entry that `query` selects.
    fn all_entries(&self, query: EntryQuery) -> impl Stream<Item = Result<Entry>> + Send + Unpin {
        pages(
            query,
            |query| self.entries(query),
            |query, last| query.after = Some((last.namespace.clone(), last.key.clone())),
        )
    }
}

impl<S: LocalAgentStore + ?Sized> StoreExt for S {}

async fn first<T>(page: impl Future<Output = Result<Page<T>>>) -> Result<Option<T>> {
    Ok(page.await?.items.into_iter().next())
}

fn pages<Q: Clone + Send, T: Send, F: Future<Output = Result<Page<T>>> + Send>(
    query: Q,
    read: impl Fn(Q) -> F + Send,
    advance: fn(&mut Q, &T),
) -> impl Stream<Item = Result<T>> + Send + Unpin {
    let pages = stream::try_unfold(Some(query), move |query| {
        let reading = query.map(|query| (read(query.clone()), query));
        async move {
            let Some((page, mut query)) = reading else { return Ok::<_, StoreError>(None) };
            let Page { items, more } = page.await?;
            let next = items.last().filter(|_| more).map(|last| {
                advance(&mut query, last);
                query
            });
            Ok(Some((stream::iter(items.into_iter().map(Ok)), next)))
        }
    });
    Box::pin(pages.try_flatten())
}
