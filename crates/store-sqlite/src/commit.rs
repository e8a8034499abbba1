//! Checks a commit's preconditions and writes it, inside the writer's transaction.

use std::{cell::RefCell, collections::HashMap};

use abide_store_api::{
    AgentId, AgentRecord, BlobId, Change, Commit, CommitId, EntryChange, EntryCommit, Receipt,
    Result, Revision, RunId, RunRecord, Seq, TreeCommit, TreeId,
    backend::{Head, TreeView, check_entries, check_tree},
};

use crate::{
    db::{Db, id},
    events::{self, RunNumber, Tail, TreeNumber},
    lease::token,
    receipts::{self, NO_TREE},
};

/// Applies a validated commit. If the commit is rejected, nothing has been written.
pub(crate) fn apply(db: &Db, commit: &Commit) -> Result<Receipt> {
    match commit {
        Commit::Tree(commit) if commit.deletes_tree() => {
            once(db, commit.id, || delete_tree(db, commit))
        }
        Commit::Tree(commit) => change_tree(db, commit),
        Commit::Entries(commit) => once(db, commit.id, || change_entries(db, commit)),
    }
}

/// Applies a commit whose receipt belongs to no tree, unless the commit has already been applied.
fn once(db: &Db, commit: CommitId, apply: impl FnOnce() -> Result<Receipt>) -> Result<Receipt> {
    if let Some(receipt) = receipts::find(db, NO_TREE, commit)? {
        return Ok(receipt);
    }
    let receipt = apply()?;
    receipts::save(db, NO_TREE, commit, receipt)?;
    Ok(receipt)
}

fn change_entries(db: &Db, commit: &EntryCommit) -> Result<Receipt> {
    let revision = db.value("SELECT revision FROM entries_head", [])?;
    let revision = revision.ok_or_else(|| db.location.damaged("entries_head is empty"))?;
    let receipt = check_entries(commit, Revision(revision), |namespace, key| {
        let sql = "SELECT version FROM entries WHERE namespace = ? AND key = ?";
        Ok(db.value(sql, (namespace, key))?.map(Revision))
    })?;
    for EntryChange { namespace, key, value, .. } in &commit.changes {
        match value {
            Some(value) => db.execute(
                "INSERT INTO entries (namespace, key, version, value) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET version = ?3, value = ?4",
                (namespace, key, receipt.revision.0, value.as_str()),
            ),
            None => {
                db.execute("DELETE FROM entries WHERE namespace = ? AND key = ?", (namespace, key))
            }
        }?;
    }
    db.execute("UPDATE entries_head SET revision = ?", [receipt.revision.0])?;
    Ok(receipt)
}

fn delete_tree(db: &Db, commit: &TreeCommit) -> Result<Receipt> {
    let (head, tail) = find_tree(db, &commit.tree)?.unzip();
    let receipt = check_tree(commit, head, &View::new(db))?;
    if let Some(Tail { tree, .. }) = tail {
        db.execute("DELETE FROM events WHERE place BETWEEN ? AND ?", tree.places())?;
        for table in ["runs", "agents", "blobs", "leases", "receipts"] {
            db.execute(&format!("DELETE FROM {table} WHERE tree = ?"), [tree])?;
        }
        db.execute("DELETE FROM trees WHERE n = ?", [tree])?;
    }
    Ok(receipt)
}

fn change_tree(db: &Db, commit: &TreeCommit) -> Result<Receipt> {
    let (head, tail) = find_tree(db, &commit.tree)?.unzip();
    let view = View { tree: tail.map(|tail| tail.tree), ..View::new(db) };
    let checked = check_tree(commit, head, &view);
    let earlier = match view.tree {
        Some(tree) if !commit.guards_itself() => receipts::find(db, tree, commit.id)?,
        // A self-guarding commit cannot pass its checks twice, so it can be a retry only if it
        // failed them.
        Some(tree) if checked.is_err() => receipts::find_guarded(db, tree, commit)?,
        _ => None,
    };
    if let Some(receipt) = earlier {
        return Ok(receipt);
    }
    let receipt = checked?;
    let tail = tail.map_or_else(|| unused_tail(db), Ok)?;
    tail.tree.check_room(receipt.last_seq)?;
    if head.is_none() {
        let sql = "INSERT INTO trees (n, id, revision, last_seq) VALUES (?, ?, 0, 0)";
        db.execute(sql, (tail.tree, commit.tree.as_str()))?;
    }
    Write { db, view, commit, receipt, tail }.all()?;
    Ok(receipt)
}

fn find_tree(db: &Db, tree: &TreeId) -> Result<Option<(Head, Tail)>> {
    let sql = "SELECT n, revision, last_seq, fence, last_run, last_idx
               FROM heads LEFT JOIN leases ON tree = n WHERE id = ?";
    db.row(sql, [tree.as_str()], |row| {
        let seq = Seq(row.get(2)?);
        let head = Head { revision: Revision(row.get(1)?), last_seq: seq, fence: token(row, 3)? };
        let event = row.get::<_, Option<u64>>(4)?.map(RunNumber).zip(row.get(5)?);
        Ok((head, Tail { tree: TreeNumber(row.get(0)?), seq, event }))
    })
}

fn unused_tail(db: &Db) -> Result<Tail> {
    let last: Option<u64> = db.value("SELECT n FROM trees ORDER BY n DESC LIMIT 1", [])?;
    Ok(Tail { tree: TreeNumber(last.unwrap_or(0) + 1), seq: Seq::ZERO, event: None })
}

/// The state of the store before a commit is applied.
struct View<'a> {
    db: &'a Db,
    tree: Option<TreeNumber>,
    /// A cache of runs, so that each run is polled up once however many events it has in the
    /// commit.
    runs: RefCell<HashMap<RunId, FoundRun>>,
}

#[derive(Clone)]
struct FoundRun {
    number: RunNumber,
    tree: TreeId,
    version: Revision,
}

impl<'a> View<'a> {
    fn new(db: &'a Db) -> Self {
        Self { db, tree: None, runs: RefCell::default() }
    }

    fn find_run(&self, run: &RunId) -> Result<Option<FoundRun>> {
        if let Some(found) = self.runs.borrow().get(run) {
            return Ok(Some(found.clone()));
        }
        let found = self.db.row(
            "SELECT r.n, t.id, r.version FROM runs r LEFT JOIN trees t ON t.n = r.tree
             WHERE r.id = ?",
            [run.as_str()],
            |row| {
                let (number, version) = (RunNumber(row.get(0)?), Revision(row.get(2)?));
                Ok(FoundRun { number, tree: id(row, 1)?, version })
            },
        )?;
        self.runs.borrow_mut().extend(found.clone().map(|found| (run.clone(), found)));
        Ok(found)
    }
}

impl TreeView for View<'_> {
    fn agent(&self, agent: &AgentId) -> Result<Option<(TreeId, Revision)>> {
        self.db.row(
            "SELECT t.id, a.version FROM agents a LEFT JOIN trees t ON t.n = a.tree WHERE a.id = ?",
            [agent.as_str()],
            |row| Ok((id(row, 0)?, Revision(row.get(1)?))),
        )
    }

    fn run(&self, run: &RunId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.find_run(run)?.map(|found| (found.tree, found.version)))
    }

    fn has_event(&self, run: &RunId, key: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM runs r JOIN events e ON e.run = r.n
                   WHERE r.id = ? AND r.tree = ? AND e.key = ?";
        Ok(self.db.value(sql, (run.as_str(), self.tree, key))?.unwrap_or(false))
    }

    fn has_blob(&self, blob: &BlobId) -> Result<bool> {
        let sql = "SELECT 1 FROM blobs WHERE tree = ? AND id = ?";
        Ok(self.db.value(sql, (self.tree, blob.as_str()))?.unwrap_or(false))
    }
}

/// Writes a commit that has passed its checks.
struct Write<'a> {
    db: &'a Db,
    view: View<'a>,
    commit: &'a TreeCommit,
    receipt: Receipt,
    tail: Tail,
}

impl Write<'_> {
    fn all(mut self) -> Result<()> {
        let Self { db, commit, receipt, tail: Tail { tree, .. }, .. } = self;
        let guarded = commit.guards_itself();
        if commit.changes.iter().any(deletes_events) {
            receipts::preserve_latest(db, tree)?;
        }
        commit.changes.iter().try_for_each(|change| self.change(change))?;

        // Write the events last, because a commit may append to a run before it puts that run.
        self.tail.skip(commit.skip);
        for event in commit.events() {
            let run = self.view.find_run(&event.run)?;
            let run = run.ok_or_else(|| db.location.damaged("a run is missing from its index"))?;
            let is_receipt = guarded && self.tail.seq.next() == receipt.last_seq;
            let id = is_receipt.then_some(commit.id);
            self.tail.append(db, run.number, event, receipt.revision, id)?;
        }
        if commit.events().next().is_none() {
            let sql = "UPDATE trees SET revision = ?, last_seq = ? WHERE n = ?";
            db.execute(sql, (receipt.revision.0, receipt.last_seq.0, tree))?;
        }
        if guarded { Ok(()) } else { receipts::save(db, tree, commit.id, receipt) }
    }

    fn change(&self, change: &Change) -> Result<()> {
        let (db, tree) = (self.db, self.tail.tree);
        match change {
            Change::PutAgent(agent, _) => self.put_agent(agent),
            Change::PutRun(run, _) => self.put_run(run),
            Change::PutBlob(blob, data, _) => db.execute(
                "INSERT INTO blobs (tree, id, data) VALUES (?, ?, ?)
                 ON CONFLICT DO UPDATE SET data = excluded.data",
                (tree, blob.as_str(), &data[..]),
            ),
            Change::SetQueue(queue) => db.execute(
                "UPDATE trees SET queue = ?2 WHERE n = ?1 AND queue IS NOT ?2",
                (tree, queue),
            ),
            Change::SetDue(due_at) => db.execute(
                "UPDATE trees SET due_at = ?2 WHERE n = ?1 AND due_at IS NOT ?2",
                (tree, due_at.map(|at| at.0)),
            ),
            Change::DeleteAgent(agent, _) => self.delete_agent(agent),
            Change::DeleteRun(run, _) => {
                events::find_run(db, tree, run)?.map_or(Ok(()), |run| self.delete_run(run))
            }
            Change::DeleteEvents(run) => {
                events::find_run(db, tree, run)?.map_or(Ok(()), |run| events::delete(db, run))
            }
            Change::DeleteBlob(blob) => {
                db.execute("DELETE FROM blobs WHERE tree = ? AND id = ?", (tree, blob.as_str()))
            }
            Change::Append(_) | Change::DeleteTree => Ok(()),
        }
    }

    fn put_agent(&self, agent: &AgentRecord) -> Result<()> {
        self.db.execute(
            "INSERT INTO agents (id, tree, parent, origin, project, status, updated_at, version, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT DO UPDATE SET parent = ?3, origin = ?4, project = ?5, status = ?6,
                                       updated_at = ?7, version = ?8, body = ?9",
            (
                agent.id.as_str(),
                self.tail.tree,
                agent.parent.as_ref().map(AgentId::as_str),
                &agent.origin,
                &agent.project,
                &agent.status,
                agent.updated_at.0,
                self.receipt.revision.0,
                agent.body.as_str(),
            ),
        )
    }

    fn put_run(&self, run: &RunRecord) -> Result<()> {
        self.db.execute(
            "INSERT INTO runs (id, tree, agent, turn, status, version, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET agent = ?3, turn = ?4, status = ?5, version = ?6, body = ?7",
            (
                run.id.as_str(),
                self.tail.tree,
                run.agent.as_str(),
                run.turn,
                &run.status,
                self.receipt.revision.0,
                run.body.as_str(),
            ),
        )
    }

    fn delete_agent(&self, agent: &AgentId) -> Result<()> {
        let agent = (agent.as_str(), self.tail.tree);
        let runs: Vec<_> = self.db.rows(
            "SELECT n FROM runs INDEXED BY runs_by_agent WHERE agent = ? AND tree = ?",
            agent,
            |row| row.get(0).map(RunNumber),
            |runs| runs.collect(),
        )?;
        runs.into_iter().try_for_each(|run| self.delete_run(run))?;
        self.db.execute("DELETE FROM agents WHERE id = ? AND tree = ?", agent)
    }

    fn delete_run(&self, run: RunNumber) -> Result<()> {
        events::delete(self.db, run)?;
        self.db.execute("DELETE FROM runs WHERE n = ?", [run])
    }
}

fn deletes_events(change: &Change) -> bool {
    matches!(change, Change::DeleteAgent(..) | Change::DeleteRun(..) | Change::DeleteEvents(_))
}
