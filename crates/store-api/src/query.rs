//! Reads. Every filter that is set must match, and a page goes on after a position in the order,
//! whether or not a record still stands there.

use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentRecord, BlobId, Entry, Revision, RunId, RunRecord, Seq, Stored, Timestamp,
    TreeId,
    limits::{MAX_PAGE_ITEMS, PAGE_PAYLOAD_BYTES},
};

/// Part of a listing.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    /// The items, in the listing's order.
    pub items: Vec<T>,
    /// Whether any item follows them.
    pub more: bool,
}

impl<T> Page<T> {
    /// How many items a page holds for a query's `limit`.
    pub fn capacity(limit: Option<usize>) -> usize {
        limit.map_or(MAX_PAGE_ITEMS, |limit| limit.min(MAX_PAGE_ITEMS))
    }

    /// The first page of `items`. It draws at most one item more than it keeps.
    pub fn take(items: impl IntoIterator<Item = T>, limit: Option<usize>) -> Self {
        Self::take_sized(items, limit, |_| 0)
    }

    /// As [`take`](Self::take), but it also ends at [`PAGE_PAYLOAD_BYTES`].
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

/// Selects trees, by id ascending.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeQuery {
    /// Only this tree.
    pub id: Option<TreeId>,
    /// Go on after this id.
    pub after: Option<TreeId>,
    /// The most to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl TreeQuery {
    /// Whether the tree `id` is selected.
    pub fn matches(&self, id: &TreeId) -> bool {
        unset_or(&self.id, id) && self.after.as_ref().is_none_or(|after| id > after)
    }
}

/// Selects agents, by `updated_at` and then id, both descending.
///
/// Closed on purpose: a backend must handle all of it.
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
    /// Only agents with one of these statuses, unless it is empty.
    pub statuses: Vec<String>,
    /// Go on after this `updated_at` and id.
    pub after: Option<(Timestamp, AgentId)>,
    /// The most to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl AgentQuery {
    /// Whether `agent` is selected.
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

/// Selects runs, by turn and then id, both ascending.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunQuery {
    /// Only this run.
    pub id: Option<RunId>,
    /// Only runs of this tree.
    pub tree: Option<TreeId>,
    /// Only runs of this agent.
    pub agent: Option<AgentId>,
    /// Go on after this turn and id.
    pub after: Option<(i64, RunId)>,
    /// The most to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl RunQuery {
    /// Whether `run` is selected.
    pub fn matches(&self, run: &Stored<RunRecord>) -> bool {
        let Stored { tree, record, .. } = run;
        unset_or(&self.id, &record.id)
            && unset_or(&self.tree, tree)
            && unset_or(&self.agent, &record.agent)
            && self.after.as_ref().is_none_or(|(turn, id)| (record.turn, &record.id) > (*turn, id))
    }
}

/// Selects events of one tree, oldest first. An unknown tree or run has none.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventQuery {
    /// The tree.
    pub tree: TreeId,
    /// Which of its events.
    pub range: EventRange,
    /// The most to return. See [`Page::take_sized`].
    pub limit: Option<usize>,
}

/// Which of a tree's events to read.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EventRange {
    /// Those of every run, after this sequence number.
    After(Seq),
    /// Those of one run, after this [index](crate::Event::index).
    Run(RunId, u64),
    /// The one that has this key in this run.
    Key(RunId, String),
}

/// Selects the blobs of one tree, by id ascending.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobQuery {
    /// The tree.
    pub tree: TreeId,
    /// Go on after this id.
    pub after: Option<BlobId>,
    /// The most to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

/// Selects entries, by namespace and then key, both ascending.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryQuery {
    /// Only entries in this namespace.
    pub namespace: Option<String>,
    /// Only entries with this key.
    pub key: Option<String>,
    /// Go on after this namespace and key.
    pub after: Option<(String, String)>,
    /// The most to return. See [`Page::capacity`].
    pub limit: Option<usize>,
}

impl EntryQuery {
    /// Whether `entry` is selected.
    pub fn matches(&self, entry: &Entry) -> bool {
        let position = (&entry.namespace, &entry.key);
        unset_or(&self.namespace, &entry.namespace)
            && unset_or(&self.key, &entry.key)
            && self.after.as_ref().is_none_or(|(namespace, key)| position > (namespace, key))
    }
}

/// A condition to wait for.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Watch {
    /// The tree is not at this revision. A tree that does not exist is at revision zero.
    Tree(TreeId, Revision),
    /// This project's queue holds a tree that could be claimed.
    Queue(String),
}

fn unset_or<T: PartialEq>(filter: &Option<T>, value: &T) -> bool {
    filter.as_ref().is_none_or(|wanted| wanted == value)
}
