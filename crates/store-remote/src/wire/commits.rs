//! The body of a commit request: a JSON array of commits, followed by their blobs' bytes in order.
//!
//! Payloads are embedded in the array verbatim, so neither payloads nor blobs are ever re-encoded.

use abide_store_api::{
    AgentId, AgentRecord, BlobId, Bytes, Change, Commit, CommitId, EntryChange, EntryCommit,
    Expect, Fence, Json, NewEvent, Result, RunId, RunRecord, Seq, StoreError, Timestamp,
    TreeCommit, TreeId,
};
use serde::{Deserialize, Serialize};

use super::to_json;

/// The maximum number of commits in one request.
pub(crate) const MAX_COMMITS: usize = 256;

/// An encoded commit, which is cheap to clone for each retry.
#[derive(Clone)]
pub(crate) struct Encoded {
    json: Bytes,
    blobs: Vec<Bytes>,
}

impl Encoded {
    pub(crate) fn new(commit: Commit) -> Self {
        let mut blobs = Vec::new();
        let json = to_json(&WireCommit::detach(commit, &mut blobs)).into();
        Self { json, blobs }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.json.len() + self.blobs.iter().map(Bytes::len).sum::<usize>()
    }
}

/// Joins commits into a request body.
pub(crate) fn join(commits: &[Encoded]) -> Bytes {
    let size_bytes: usize = commits.iter().map(Encoded::size_bytes).sum();
    let mut body = Vec::with_capacity(size_bytes + commits.len() + 2);
    body.push(b'[');
    for (index, commit) in commits.iter().enumerate() {
        if index > 0 {
            body.push(b',');
        }
        body.extend_from_slice(&commit.json);
    }
    body.push(b']');
    commits.iter().flat_map(|commit| &commit.blobs).for_each(|blob| body.extend_from_slice(blob));
    body.into()
}

/// Splits a request body into its commits. Their blobs share the body's memory.
pub(crate) fn split(body: &Bytes) -> Result<Vec<Commit>> {
    let mut values = serde_json::Deserializer::from_slice(body).into_iter::<Vec<WireCommit>>();
    let commits = values.next().ok_or_else(|| malformed("it is empty"))?.map_err(malformed)?;
    if commits.len() > MAX_COMMITS {
        let (size, limit) = (commits.len() as u64, MAX_COMMITS as u64);
        return Err(StoreError::TooLarge {
            what: "a request's count of commits".into(),
            size,
            limit,
        });
    }
    let mut data = body.slice(values.byte_offset()..);
    let data_bytes = data.len();
    let commits = commits.into_iter().map(|it| it.attach(&mut data)).collect::<Result<_>>()?;
    // Allow trailing white space, because a JSON file ends in a line break. With blobs, allow no
    // extra byte, because it may mean that all the blobs are offset.
    let spare = if data.len() == data_bytes { data.trim_ascii() } else { &data };
    if !spare.is_empty() {
        return Err(malformed("it has more bytes after the array than its blobs' sizes add up to"));
    }
    Ok(commits)
}

fn malformed(why: impl std::fmt::Display) -> StoreError {
    StoreError::Invalid(format!("the request is not a list of commits: {why}"))
}

// Unknown fields are rejected, because a misspelled `fence` must not make a commit unconditional.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum WireCommit {
    Tree {
        id: CommitId,
        tree: TreeId,
        fence: Option<Fence>,
        after: Option<Seq>,
        #[serde(default)]
        skip: u64,
        changes: Vec<WireChange>,
    },
    Entries {
        id: CommitId,
        changes: Vec<WireEntryChange>,
    },
}

impl WireCommit {
    /// Converts a commit to its wire form, moving its blob data to `blobs`.
    fn detach(commit: Commit, blobs: &mut Vec<Bytes>) -> Self {
        match commit {
            Commit::Tree(TreeCommit { id, tree, fence, after, skip, changes }) => {
                let changes = changes.into_iter().map(|it| WireChange::detach(it, blobs)).collect();
                Self::Tree { id, tree, fence, after, skip, changes }
            }
            Commit::Entries(EntryCommit { id, changes }) => {
                Self::Entries { id, changes: changes.into_iter().map(Into::into).collect() }
            }
        }
    }

    /// Rebuilds the commit, taking its blob data from the front of `data`.
    fn attach(self, data: &mut Bytes) -> Result<Commit> {
        Ok(match self {
            Self::Tree { id, tree, fence, after, skip, changes } => {
                let changes = changes.into_iter().map(|it| it.attach(data));
                let changes = changes.collect::<Result<_>>()?;
                TreeCommit { id, tree, fence, after, skip, changes }.into()
            }
            Self::Entries { id, changes } => {
                EntryCommit { id, changes: changes.into_iter().map(Into::into).collect() }.into()
            }
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum WireChange {
    PutAgent { record: AgentRecord, expect: Expect },
    PutRun { record: RunRecord, expect: Expect },
    Append(NewEvent),
    PutBlob { id: BlobId, size_bytes: usize, expect: Expect },
    SetQueue(Option<String>),
    SetDue(Option<Timestamp>),
    DeleteAgent { id: AgentId, expect: Expect },
    DeleteRun { id: RunId, expect: Expect },
    DeleteEvents(RunId),
    DeleteBlob(BlobId),
    DeleteTree,
}

impl WireChange {
    fn detach(change: Change, blobs: &mut Vec<Bytes>) -> Self {
        match change {
            Change::PutAgent(record, expect) => Self::PutAgent { record, expect },
            Change::PutRun(record, expect) => Self::PutRun { record, expect },
            Change::Append(event) => Self::Append(event),
            Change::PutBlob(id, blob, expect) => {
                let size_bytes = blob.len();
                blobs.push(blob);
                Self::PutBlob { id, size_bytes, expect }
            }
            Change::SetQueue(project) => Self::SetQueue(project),
            Change::SetDue(at) => Self::SetDue(at),
            Change::DeleteAgent(id, expect) => Self::DeleteAgent { id, expect },
            Change::DeleteRun(id, expect) => Self::DeleteRun { id, expect },
            Change::DeleteEvents(run) => Self::DeleteEvents(run),
            Change::DeleteBlob(id) => Self::DeleteBlob(id),
            Change::DeleteTree => Self::DeleteTree,
        }
    }

    fn attach(self, data: &mut Bytes) -> Result<Change> {
        Ok(match self {
            Self::PutAgent { record, expect } => Change::PutAgent(record, expect),
            Self::PutRun { record, expect } => Change::PutRun(record, expect),
            Self::Append(event) => Change::Append(event),
            Self::PutBlob { id, size_bytes, expect } => {
                if size_bytes > data.len() {
                    return Err(malformed(format!("it ends within blob {:?}", id.as_str())));
                }
                Change::PutBlob(id, data.split_to(size_bytes), expect)
            }
            Self::SetQueue(project) => Change::SetQueue(project),
            Self::SetDue(at) => Change::SetDue(at),
            Self::DeleteAgent { id, expect } => Change::DeleteAgent(id, expect),
            Self::DeleteRun { id, expect } => Change::DeleteRun(id, expect),
            Self::DeleteEvents(run) => Change::DeleteEvents(run),
            Self::DeleteBlob(id) => Change::DeleteBlob(id),
            Self::DeleteTree => Change::DeleteTree,
        })
    }
}

/// A change to an entry. It has two variants instead of an optional value, because JSON `null` is a
/// valid value.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum WireEntryChange {
    Put { namespace: String, key: String, value: Json, expect: Expect },
    Delete { namespace: String, key: String, expect: Expect },
}

impl From<EntryChange> for WireEntryChange {
    fn from(EntryChange { namespace, key, value, expect }: EntryChange) -> Self {
        match value {
            Some(value) => Self::Put { namespace, key, value, expect },
            None => Self::Delete { namespace, key, expect },
        }
    }
}

impl From<WireEntryChange> for EntryChange {
    fn from(change: WireEntryChange) -> Self {
        match change {
            WireEntryChange::Put { namespace, key, value, expect } => {
                Self { namespace, key, value: Some(value), expect }
            }
            WireEntryChange::Delete { namespace, key, expect } => {
                Self { namespace, key, value: None, expect }
            }
        }
    }
}
