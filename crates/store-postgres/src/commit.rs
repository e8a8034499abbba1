//! The general path, which sends any commit as one call.
//!
//! Calling [`check_tree`](abide_store_api::backend::check_tree) would need an extra round trip
//! while the tree is locked. Instead, its preconditions are sent with the commit as a list of
//! guards in the same order, and the server reports the first guard that fails.

use std::collections::HashSet;

use abide_store_api::{
    Change, Conflict, EntryCommit, Expect, Receipt, Result, Revision, Seq, StoreError, Subject,
    TreeCommit,
};
use serde_json::{Value, json};
use tokio_postgres::Row;

use crate::{
    database::Database,
    replication,
    request::Request,
    value::{Columns, counter, escape},
};

/// The timeout for a commit that deletes records is calculated as if they had this size.
const DELETION_WORK_BYTES: usize = 64 << 20;

/// Applies a valid commit to a tree. `in_doubt` means that a batch may already have applied it.
pub(crate) async fn tree(db: &Database, commit: &TreeCommit, in_doubt: bool) -> Result<Receipt> {
    let guards = guards(commit);
    let mut changes: Vec<_> = commit.changes.iter().collect();
    changes.sort_by_key(|change| order(change));
    let mut blobs = Vec::new();
    let changes: Value = changes.iter().filter_map(|change| encode(change, &mut blobs)).collect();

    let mut request = Request::new("CALL abide.commit_tree(?, ?, ?, ?, ?, ?, ?, ?, ?)")
        .label(commit.tree.as_str())
        .bind(commit.id.0.cast_signed())
        .bind(kind(commit))
        .bind(commit.fence.map(|fence| fence.0.cast_signed()))
        .bind(commit.after.map(|after| counter(after.0)))
        .bind(counter(commit.skip))
        .bind(guards.iter().map(Guard::encode).collect::<Value>())
        .bind(changes)
        .bind(blobs)
        .work_bytes(work_bytes(commit))
        .sent_bytes(written_bytes(commit));
    request.in_doubt = in_doubt;

    let answer = send(db, request).await?;
    match answer.value("outcome")? {
        "lease_lost" => Err(StoreError::LeaseLost(commit.tree.clone())),
        "no_tree" => Err(StoreError::NotFound(Subject::Tree(commit.tree.clone()))),
        "behind" => {
            let actual = Seq(answer.counter("new_seq")?);
            Err(Conflict::Behind { expected: commit.after.unwrap_or_default(), actual }.into())
        }
        _ => receipt_or_error(db, &answer, guards),
    }
}

/// Applies a valid commit of entries.
pub(crate) async fn entries(db: &Database, commit: &EntryCommit) -> Result<Receipt> {
    let (mut guards, mut changes, mut work_bytes) = (Vec::new(), Vec::new(), 0);
    for change in &commit.changes {
        let subject = Subject::Entry(change.namespace.clone(), change.key.clone());
        guards.push(Guard::new(subject, change.expect));
        let (namespace, key) = (escape(&change.namespace), escape(&change.key));
        let value = change.value.as_ref().map(|value| value.as_str());
        work_bytes += value.map_or(0, str::len);
        changes.push(json!({ "namespace": namespace, "key": key, "value": value }));
    }
    let request = Request::new("CALL abide.commit_entries(?, ?, ?)")
        .bind(commit.id.0.cast_signed())
        .bind(guards.iter().map(Guard::encode).collect::<Value>())
        .bind(Value::from(changes))
        .work_bytes(work_bytes)
        .sent_bytes(work_bytes);
    receipt_or_error(db, &send(db, request).await?, guards)
}

/// Sends a commit, and returns the procedure's answer.
async fn send(db: &Database, mut request: Request<'_>) -> Result<Row> {
    let answer = db.repeatable_row(&request).await?;
    // A procedure that finds an earlier attempt's receipt checks no guard, and writes nothing.
    let is_repeat = answer.value::<&str>("outcome")? == "done"
        && answer.value::<Option<i32>>("guard")?.is_none();
    if !is_repeat {
        return Ok(answer);
    }
    replication::wait_for_standbys(db).await?;
    // A failover may have come before that wait, so the receipt has to be found again.
    request.in_doubt = true;
    db.row(request).await
}

/// Estimates how many bytes the server must process for `commit`.
pub(crate) fn work_bytes(commit: &TreeCommit) -> usize {
    let deletes = commit.changes.iter().any(|change| size_bytes(change).is_none());
    // Each row costs the server about as much as one KiB of data.
    written_bytes(commit)
        + usize::from(deletes) * DELETION_WORK_BYTES
        + (commit.changes.len() << 10)
}

/// Returns the size of the bodies, payloads and blobs in `commit`.
pub(crate) fn written_bytes(commit: &TreeCommit) -> usize {
    commit.changes.iter().filter_map(size_bytes).sum()
}

/// Returns the size of the data that `change` writes, or `None` if it is a deletion.
fn size_bytes(change: &Change) -> Option<usize> {
    match change {
        Change::PutAgent(agent, _) => Some(agent.body.as_str().len()),
        Change::PutRun(run, _) => Some(run.body.as_str().len()),
        Change::Append(event) => Some(event.payload.as_str().len()),
        Change::PutBlob(_, data, _) => Some(data.len()),
        Change::SetQueue(_) | Change::SetDue(_) => Some(0),
        _ => None,
    }
}

fn receipt_or_error(db: &Database, answer: &Row, guards: Vec<Guard>) -> Result<Receipt> {
    let outcome = answer.value("outcome")?;
    if outcome == "done" {
        let revision = Revision(answer.counter("new_revision")?);
        return Ok(Receipt { revision, last_seq: Seq(answer.counter("new_seq")?) });
    }
    let unmet = guards.into_iter().nth(answer.value::<i32>("guard")? as usize);
    Err(match (outcome, unmet.map(|guard| guard.subject)) {
        ("exists", Some(subject)) => Conflict::Exists(subject).into(),
        ("changed", Some(subject)) => Conflict::Changed(subject).into(),
        ("missing", Some(subject)) => StoreError::NotFound(subject),
        _ => StoreError::corrupt(&db.place, format_args!("unexpected commit outcome {outcome:?}")),
    })
}

fn kind(commit: &TreeCommit) -> &'static str {
    let puts_root =
        |change: &Change| matches!(change, Change::PutAgent(a, _) if a.parent.is_none());
    if commit.deletes_tree() {
        "delete"
    } else if commit.guards_itself() {
        "append"
    } else if commit.changes.iter().any(puts_root) {
        "create"
    } else {
        "change"
    }
}

/// A commit's precondition on one record.
struct Guard {
    subject: Subject,
    expect: Expect,
    /// Whether the commit writes the record, in which case the id must not exist in another tree.
    puts: bool,
}

impl Guard {
    fn new(subject: Subject, expect: Expect) -> Self {
        Self { subject, expect, puts: false }
    }

    fn put(subject: Subject, expect: Expect) -> Self {
        Self { subject, expect, puts: true }
    }

    fn encode(&self) -> Value {
        let (subject, id, key) = match &self.subject {
            Subject::Agent(id) => ("agent", id.as_str(), ""),
            Subject::Run(id) => ("run", id.as_str(), ""),
            Subject::Event(run, key) => ("event", run.as_str(), key.as_str()),
            Subject::Blob(id) => ("blob", id.as_str(), ""),
            Subject::Entry(namespace, key) => ("entry", namespace.as_str(), key.as_str()),
            other => unreachable!("no guard is made for {other}"),
        };
        let (expect, version) = match self.expect {
            Expect::Any => ("any", None),
            Expect::Absent => ("absent", None),
            Expect::Present => ("present", None),
            Expect::Version(version) => ("present", Some(counter(version.0))),
        };
        json!({
            "subject": subject, "id": escape(id), "key": escape(key),
            "expect": expect, "version": version, "puts": self.puts,
        })
    }
}

fn guards(commit: &TreeCommit) -> Vec<Guard> {
    // Records that need no further existence check: the commit puts them, or a guard requires them.
    let mut known_to_exist: HashSet<_> = (commit.changes.iter())
        .filter_map(|change| match change {
            Change::PutAgent(agent, _) => Some(Subject::Agent(agent.id.clone())),
            Change::PutRun(run, _) => Some(Subject::Run(run.id.clone())),
            _ => None,
        })
        .collect();
    let mut require = |subject: Subject| {
        known_to_exist.insert(subject.clone()).then(|| Guard::new(subject, Expect::Present))
    };

    let mut guards = Vec::new();
    for change in &commit.changes {
        match change {
            Change::PutAgent(agent, expect) => {
                guards.push(Guard::put(Subject::Agent(agent.id.clone()), *expect));
            }
            Change::PutRun(run, expect) => {
                guards.push(Guard::put(Subject::Run(run.id.clone()), *expect));
                guards.extend(require(Subject::Agent(run.agent.clone())));
            }
            Change::Append(event) => {
                guards.extend(require(Subject::Run(event.run.clone())));
                let keyed = event.key.clone().map(|key| Subject::Event(event.run.clone(), key));
                guards.extend(keyed.map(|subject| Guard::new(subject, Expect::Absent)));
            }
            Change::PutBlob(id, _, expect) if *expect != Expect::Any => {
                guards.push(Guard::new(Subject::Blob(id.clone()), *expect));
            }
            Change::DeleteAgent(id, expect) => {
                guards.push(Guard::new(Subject::Agent(id.clone()), *expect));
            }
            Change::DeleteRun(id, expect) => {
                guards.push(Guard::new(Subject::Run(id.clone()), *expect));
            }
            _ => {}
        }
    }
    guards
}

/// Returns a change's sort key. Runs are inserted before their events, and ids are inserted in a
/// fixed order so that concurrent commits to different trees cannot deadlock.
fn order(change: &Change) -> (u8, &str) {
    match change {
        Change::PutAgent(agent, _) => (0, agent.id.as_str()),
        Change::PutRun(run, _) => (1, run.id.as_str()),
        _ => (2, ""),
    }
}

/// Encodes a change for the SQL function `apply`. A blob's data is pushed to `blobs`.
fn encode<'a>(change: &'a Change, blobs: &mut Vec<&'a [u8]>) -> Option<Value> {
    let deletion = |op: &str, id| json!({ "op": op, "id": escape(id) });
    Some(match change {
        Change::PutAgent(agent, _) => json!({
            "op": "put_agent", "id": escape(agent.id.as_str()),
            "parent": agent.parent.as_ref().map(|parent| escape(parent.as_str())),
            "origin": escape(&agent.origin), "project": escape(&agent.project),
            "status": escape(&agent.status), "at_ms": agent.updated_at, "body": agent.body.as_str(),
        }),
        Change::PutRun(run, _) => json!({
            "op": "put_run", "id": escape(run.id.as_str()), "agent": escape(run.agent.as_str()),
            "turn": run.turn, "status": escape(&run.status), "body": run.body.as_str(),
        }),
        Change::Append(event) => json!({
            "op": "append", "id": escape(event.run.as_str()), "kind": escape(&event.kind),
            "key": event.key.as_deref().map(escape), "at_ms": event.at,
            "body": event.payload.as_str(),
        }),
        Change::PutBlob(id, data, _) => {
            blobs.push(data);
            json!({ "op": "put_blob", "id": escape(id.as_str()), "blob": blobs.len() })
        }
        Change::SetQueue(project) => {
            json!({ "op": "set_queue", "project": project.as_deref().map(escape) })
        }
        Change::SetDue(at) => json!({ "op": "set_due", "at_ms": at }),
        Change::DeleteAgent(id, _) => deletion("delete_agent", id.as_str()),
        Change::DeleteRun(id, _) => deletion("delete_run", id.as_str()),
        Change::DeleteEvents(id) => deletion("delete_events", id.as_str()),
        Change::DeleteBlob(id) => deletion("delete_blob", id.as_str()),
        Change::DeleteTree => return None,
    })
}
