//! The store as a worker's token sees it: one project, without its tokens and deployments.
//!
//! A tree belongs to the project of its root agent. Another project's tree reads as if it did not
//! exist. Nothing is cached, because a tree can be deleted and its id used again.

mod entries;
mod scope;

use std::{
    collections::HashSet,
    future::{pending, ready},
    sync::Arc,
};

use abide_runner::async_trait;
use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Change, Claim, ClaimTarget,
    Claimed, Commit, Conflict, Entry, EntryQuery, Event, EventQuery, Expect, Lease,
    LocalAgentStore, Page, Receipt, Result, Revision, RunQuery, RunRecord, StoreError, StoreExt,
    Stored, Subject, TreeCommit, TreeId, TreeQuery, TreeRecord, Watch, backend::validate, overlap,
};
use futures_util::{Stream, StreamExt, TryStreamExt};

use self::scope::Scope;

/// After a listing has met this many trees of other projects, it reads the ids of all of its own
/// trees, instead of making a query for each further tree.
const MAX_FOREIGN_LOOKUPS: usize = 32;

pub(super) struct ProjectStore {
    store: Arc<dyn LocalAgentStore>,
    scope: Scope,
}

/// Whose a tree is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ownership {
    Own,
    Foreign,
    Absent,
}

impl ProjectStore {
    pub(super) fn new(store: Arc<dyn LocalAgentStore>, project: &str) -> Self {
        Self { store, scope: Scope::new(project) }
    }

    async fn ownership(&self, tree: &TreeId) -> Result<Ownership> {
        // The id may instead be that of a subagent in another tree.
        Ok(match self.store.agent(&tree.root()).await?.filter(|root| root.tree == *tree) {
            Some(root) if self.scope.contains(&root.record) => Ownership::Own,
            Some(_) => Ownership::Foreign,
            None => Ownership::Absent,
        })
    }

    async fn owns(&self, tree: &TreeId) -> Result<bool> {
        Ok(self.ownership(tree).await? == Ownership::Own)
    }

    async fn own_trees(&self) -> Result<HashSet<TreeId>> {
        let mut trees = HashSet::new();
        for query in self.scope.root_queries() {
            let mut roots = self.store.all_agents(query);
            while let Some(root) = roots.try_next().await? {
                if self.scope.contains(&root.record) {
                    trees.insert(root.tree);
                }
            }
        }
        Ok(trees)
    }

    /// Builds a page from those of `items` that are in the project's trees.
    async fn own_page<T>(
        &self,
        mut items: impl Stream<Item = Result<T>> + Unpin,
        limit: Option<usize>,
        tree_of: fn(&T) -> &TreeId,
    ) -> Result<Page<T>> {
        let (mut page, mut own, mut foreign) = (Vec::new(), HashSet::new(), HashSet::new());
        let mut has_ended = false;
        while page.len() < wanted(limit) && !has_ended {
            let size = (wanted(limit) - page.len()).min(MAX_FOREIGN_LOOKUPS);
            let group: Vec<T> = items.by_ref().take(size).try_collect().await?;
            has_ended = group.len() < size;
            if foreign.len() < MAX_FOREIGN_LOOKUPS {
                let mut unknown: HashSet<TreeId> = group.iter().map(tree_of).cloned().collect();
                unknown.retain(|tree| !own.contains(tree) && !foreign.contains(tree));
                let unknown = Vec::from_iter(unknown);
                let lookups = unknown.iter().map(|tree| self.owns(tree)).collect();
                let are_own = overlap::all(lookups).await?;
                for (tree, is_own) in unknown.into_iter().zip(are_own) {
                    let known = if is_own { &mut own } else { &mut foreign };
                    known.insert(tree);
                }
                if foreign.len() >= MAX_FOREIGN_LOOKUPS {
                    own = self.own_trees().await?;
                }
            }
            page.extend(group.into_iter().filter(|item| own.contains(tree_of(item))));
        }
        Ok(Page::take(page, limit))
    }

    async fn commit_tree(&self, mut commit: TreeCommit) -> Result<Receipt> {
        for change in &mut commit.changes {
            match change {
                Change::PutAgent(agent, _) => self.scope.to_stored(agent)?,
                Change::SetQueue(Some(queue)) => self.scope.require_project(queue)?,
                _ => {}
            }
        }
        loop {
            match self.ownership(&commit.tree).await? {
                Ownership::Own => return self.store.commit(commit.into()).await,
                Ownership::Foreign => return Err(self.scope.refusal(Subject::Tree(commit.tree))),
                Ownership::Absent => {}
            }
            match self.create_tree(commit.clone()).await {
                // The tree may have been created since it was checked.
                Err(StoreError::Conflict(Conflict::Exists(_)))
                    if self.ownership(&commit.tree).await? != Ownership::Absent => {}
                result => return result,
            }
        }
    }

    /// Commits to a tree that did not exist, without changing one that another project has created
    /// since.
    async fn create_tree(&self, mut commit: TreeCommit) -> Result<Receipt> {
        if commit.deletes_tree() {
            return Ok(Receipt::default());
        }
        if commit.fence.is_some() {
            return Err(StoreError::LeaseLost(commit.tree));
        }
        let root = commit.tree.root();
        let expect = commit.changes.iter_mut().find_map(|change| match change {
            Change::PutAgent(agent, expect) if agent.id == root => Some(expect),
            _ => None,
        });
        match expect {
            Some(expect @ (Expect::Any | Expect::Absent)) => *expect = Expect::Absent,
            Some(_) => return Err(StoreError::NotFound(Subject::Agent(root))),
            None => return Err(StoreError::NotFound(Subject::Tree(commit.tree))),
        }
        self.store.commit(commit.into()).await
    }
}

/// Returns how many items show whether a page with this `limit` has more after it.
///
/// Each page is filled after filtering, so that its size does not reveal what is hidden.
fn wanted(limit: Option<usize>) -> usize {
    Page::<()>::capacity(limit) + 1
}

#[async_trait]
impl LocalAgentStore for ProjectStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        match commit {
            Commit::Tree(commit) => self.commit_tree(commit).await,
            Commit::Entries(commit) => self.commit_entries(commit).await,
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        let limit = query.limit;
        let trees = self.store.all_trees(TreeQuery { limit: Some(wanted(limit)), ..query });
        self.own_page(trees, limit, |tree| &tree.id).await
    }

    async fn agents(&self, mut query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.scope.narrow(&mut query)?;
        let limit = query.limit;
        let agents = self.store.all_agents(AgentQuery { limit: Some(wanted(limit)), ..query });
        let own =
            agents.try_filter(|it| ready(self.scope.contains(&it.record))).take(wanted(limit));
        let mut page = Page::take(own.try_collect::<Vec<_>>().await?, limit);
        page.items.iter_mut().for_each(|it| self.scope.to_shown(&mut it.record));
        Ok(page)
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        let limit = query.limit;
        let runs = self.store.all_runs(RunQuery { limit: Some(wanted(limit)), ..query });
        self.own_page(runs, limit, |run| &run.tree).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        if self.owns(&query.tree).await? {
            self.store.events(query).await
        } else {
            Ok(Page::default())
        }
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        if self.owns(&query.tree).await? {
            self.store.blobs(query).await
        } else {
            Ok(Page::default())
        }
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        if self.owns(tree).await? { self.store.blob(tree, id).await } else { Ok(None) }
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.list_entries(query).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        match &claim.target {
            ClaimTarget::Queue(queue) => self.scope.require_project(queue)?,
            ClaimTarget::Tree(tree) if self.owns(tree).await? => {}
            ClaimTarget::Tree(tree) => {
                return Err(StoreError::NotFound(Subject::Tree(tree.clone())));
            }
        }
        self.store.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        if !self.owns(&lease.tree).await? {
            return Err(StoreError::LeaseLost(lease.tree.clone()));
        }
        self.store.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        if self.owns(&lease.tree).await? { self.store.release(lease).await } else { Ok(()) }
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        match &watch {
            Watch::Queue(queue) => self.scope.require_project(queue)?,
            // The caller is waiting for a tree to appear, and another project's tree never does.
            Watch::Tree(tree, Revision::ZERO) => {
                self.store.watch(watch.clone()).await?;
                if self.ownership(tree).await? == Ownership::Foreign {
                    pending::<()>().await;
                }
                return Ok(());
            }
            Watch::Tree(tree, _) if self.owns(tree).await? => {}
            Watch::Tree(..) => return Ok(()),
        }
        self.store.watch(watch).await
    }
}
