//! Queries, and the pages that they return.
//!
//! A record must match every filter that is set. A query's `after` is a position in the sort order,
//! so paging continues correctly even if the record at that position has been deleted.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentRecord, BlobId, Entry, Revision, RunId, RunRecord, Seq, Stored, Timestamp,
    TreeId,
    limits::{MAX_PAGE_ITEMS, PAGE_PAYLOAD_BYTES},
};

/// One page of a listing.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The items, in the listing's order.
    pub items: Vec<T>,
    /// Whether more items follow this page.
    pub more: bool,
}

impl<T> Page<T> {
    /// Returns the maximum number of items in a page, given a query's `limit`.
    pub fn capacity(limit: Option<usize>) -> usize {
        limit.map_or(MAX_PAGE_ITEMS, |limit| limit.min(MAX_PAGE_ITEMS))
    }

    /// Builds the first page of `items`, consuming at most one item more than the page contains.
    pub fn take(items: impl IntoIterator<Item = T>, limit: Option<usize>) -> Self {
        Self::take_sized(items, limit, |_| 0)
    }

    /// Builds a page like [`take`](Self::take), but also ends it once the items' total size reaches
    /// [`PAGE_PAYLOAD_BYTES`].
    pub fn take_sized(
        items: impl IntoIterator<Item = T>,
        limit: Option<usize>,
        size_bytes: impl Fn(&T) -> usize,
    ) -> Self {
        let capacity = Self::capacity(limit);
        let mut page = Self::default();
        let mut total_bytes = 0;
        for item in items {
            if page.items.len() == capacity || total_bytes >= PAGE_PAYLOAD_BYTES {
                page.more = true;
                break;
            }
            total_bytes += size_bytes(&item);
            page.items.push(item);
        }
        page
    }
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), more: false }
    }
}

/// Selects trees, in ascending order of id.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeQuery {
    /// Only this tree.
    pub id: Option<TreeId>,
    /// Continue after this id.
    pub after: Option<TreeId>,
    /// The maximum number of items to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl TreeQuery {
    /// Returns whether the query selects the tree `id`.
    pub fn matches(&self, id: &TreeId) -> bool {
        unset_or(&self.id, id) && self.after.as_ref().is_none_or(|after| id > after)
    }
}

/// Selects agents, in descending order of `updated_at` and then of id.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentQuery {
    /// Only this agent.
    pub id: Option<AgentId>,
    /// Only agents whose id starts with this.
    pub id_prefix: Option<String>,
    /// Only agents of this tree.
    pub tree: Option<TreeId>,
    /// Only agents with no parent.
    pub roots_only: bool,
    /// Only agents of this origin.
    pub origin: Option<String>,
    /// Only agents of this project.
    pub project: Option<String>,
    /// Only agents with one of these statuses. An empty list matches every status.
    pub statuses: Vec<String>,
    /// Continue after this `updated_at` and id.
    pub after: Option<(Timestamp, AgentId)>,
    /// The maximum number of items to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl AgentQuery {
    /// Returns whether the query selects `agent`.
    pub fn matches(&self, agent: &Stored<AgentRecord>) -> bool {
        let Stored { tree, record, .. } = agent;
        unset_or(&self.id, &record.id)
            && self.id_prefix.as_ref().is_none_or(|prefix| record.id.as_str().starts_with(prefix))
            && unset_or(&self.tree, tree)
            && (!self.roots_only || record.parent.is_none())
            && unset_or(&self.origin, &record.origin)
            && unset_or(&self.project, &record.project)
            && (self.statuses.is_empty() || self.statuses.contains(&record.status))
            && self
                .after
                .as_ref()
                .is_none_or(|(at, id)| (record.updated_at, &record.id) < (*at, id))
    }
}

/// Selects runs, in ascending order of turn and then of id.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunQuery {
    /// Only this run.
    pub id: Option<RunId>,
    /// Only runs of this tree.
    pub tree: Option<TreeId>,
    /// Only runs of this agent.
    pub agent: Option<AgentId>,
    /// Continue after this turn and id.
    pub after: Option<(i64, RunId)>,
    /// The maximum number of items to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl RunQuery {
    /// Returns whether the query selects `run`.
    pub fn matches(&self, run: &Stored<RunRecord>) -> bool {
        let Stored { tree, record, .. } = run;
        unset_or(&self.id, &record.id)
            && unset_or(&self.tree, tree)
            && unset_or(&self.agent, &record.agent)
            && self.after.as_ref().is_none_or(|(turn, id)| (record.turn, &record.id) > (*turn, id))
    }
}

/// Selects events of one tree, oldest first. An unknown tree or run yields an empty page.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventQuery {
    /// The tree.
    pub tree: TreeId,
    /// The events to select.
    pub range: EventRange,
    /// The maximum number of items to return. See [`Page::take_sized`].
    pub limit: Option<usize>,
}

/// The part of a tree's events to read.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EventRange {
    /// The events of all runs, after this sequence number.
    After(Seq),
    /// The events of one run, after this [index](crate::Event::index).
    Run(RunId, u64),
    /// The event that has this key in this run.
    Key(RunId, String),
}

/// Selects the blobs of one tree, in ascending order of id.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobQuery {
    /// The tree.
    pub tree: TreeId,
    /// Continue after this id.
    pub after: Option<BlobId>,
    /// The maximum number of items to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

/// Selects entries, in ascending order of namespace and then of key.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryQuery {
    /// Only entries in this namespace.
    pub namespace: Option<String>,
    /// Only entries with this key.
    pub key: Option<String>,
    /// Continue after this namespace and key.
    pub after: Option<(String, String)>,
    /// The maximum number of items to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl EntryQuery {
    /// Returns whether the query selects `entry`.
    pub fn matches(&self, entry: &Entry) -> bool {
        let position = (&entry.namespace, &entry.key);
        unset_or(&self.namespace, &entry.namespace)
            && unset_or(&self.key, &entry.key)
            && self.after.as_ref().is_none_or(|(namespace, key)| position > (namespace, key))
    }
}

/// A condition to wait for.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Watch {
    /// The tree's revision differs from this one. A tree that does not exist is at revision zero.
    Tree(TreeId, Revision),
    /// This project's queue contains a tree that can be claimed.
    Queue(String),
}

fn unset_or<T: PartialEq>(filter: &Option<T>, value: &T) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}
