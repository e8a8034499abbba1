//! Checks on a request that do not depend on the contents of the store.

use std::collections::HashSet;

use crate::{
    Change, Claim, Commit, EntryCommit, Expect, Result, StoreError, Subject, TreeCommit,
    limits::{
        MAX_CHANGES, MAX_COMMIT_BLOB_BYTES, MAX_COMMIT_JSON_BYTES, MAX_ENTRY_BYTES, MAX_ID_BYTES,
        MAX_SKIP,
    },
};

/// Checks that a commit is well formed and within the [limits](crate::limits).
///
/// # Errors
///
/// Returns [`Invalid`](StoreError::Invalid) if the commit is malformed, and
/// [`TooLarge`](StoreError::TooLarge) if it exceeds a limit.
pub fn validate(commit: &Commit) -> Result<()> {
    let mut validator = Validator::default();
    match commit {
        Commit::Tree(commit) => validator.tree(commit)?,
        Commit::Entries(commit) => validator.entries(commit)?,
    }
    check_limit("a commit's JSON in bytes", validator.json_bytes, MAX_COMMIT_JSON_BYTES)?;
    check_limit("a commit's blob data in bytes", validator.blob_bytes, MAX_COMMIT_BLOB_BYTES)
}

/// Checks that a claim is within the [limits](crate::limits).
///
/// # Errors
///
/// Returns [`TooLarge`](StoreError::TooLarge) if [`Claim::holder`] is too long.
pub fn validate_claim(claim: &Claim) -> Result<()> {
    check_labels([claim.holder.as_str()])
}

#[derive(Default)]
struct Validator {
    json_bytes: usize,
    blob_bytes: usize,
    changed: HashSet<Subject>,
    writes_records: bool,
    deletes_records: bool,
}

impl Validator {
    fn tree(&mut self, commit: &TreeCommit) -> Result<()> {
        check_labels([commit.tree.as_str()])?;
        check_limit("the number of changes in a commit", commit.changes.len(), MAX_CHANGES)?;
        if commit.skip > MAX_SKIP {
            let what = "a commit's skip".to_owned();
            return Err(StoreError::TooLarge { what, size: commit.skip, limit: MAX_SKIP });
        }
        for change in &commit.changes {
            self.change(commit, change)?;
        }
        require(
            !(self.writes_records && self.deletes_records),
            "a commit that deletes agents, runs or events cannot also put or append any",
        )
    }

    fn change(&mut self, commit: &TreeCommit, change: &Change) -> Result<()> {
        match change {
            Change::PutAgent(agent, _) => {
                check_labels([agent.id.as_str(), &agent.origin, &agent.project, &agent.status])?;
                check_labels(agent.parent.iter().map(|parent| parent.as_str()))?;
                require(
                    agent.parent.is_none() == (agent.id == commit.tree.root()),
                    "a tree's root agent must have no parent, and every other agent must have one",
                )?;
                self.write(agent.body.as_str());
                self.mark_changed(Subject::Agent(agent.id.clone()))
            }
            Change::PutRun(run, _) => {
                check_labels([run.id.as_str(), run.agent.as_str(), &run.status])?;
                self.write(run.body.as_str());
                self.mark_changed(Subject::Run(run.id.clone()))
            }
            Change::Append(event) => {
                check_labels([event.run.as_str(), &event.kind])?;
                check_labels(event.key.as_deref())?;
                self.write(event.payload.as_str());
                let key = event.key.clone();
                key.map_or(Ok(()), |key| self.mark_changed(Subject::Event(event.run.clone(), key)))
            }
            Change::PutBlob(id, data, expect) => {
                check_labels([id.as_str()])?;
                require(!matches!(expect, Expect::Version(_)), "blobs have no versions")?;
                self.blob_bytes += data.len();
                self.mark_changed(Subject::Blob(id.clone()))
            }
            Change::SetQueue(project) => check_labels(project.as_deref()),
            Change::SetDue(_) => Ok(()),
            Change::DeleteAgent(id, _) => {
                check_labels([id.as_str()])?;
                require(*id != commit.tree.root(), "cannot delete a root agent: delete its tree")?;
                self.deletes_records = true;
                self.mark_changed(Subject::Agent(id.clone()))
            }
            Change::DeleteRun(id, _) | Change::DeleteEvents(id) => {
                check_labels([id.as_str()])?;
                self.deletes_records = true;
                self.mark_changed(Subject::Run(id.clone()))
            }
            Change::DeleteBlob(id) => {
                check_labels([id.as_str()])?;
                self.mark_changed(Subject::Blob(id.clone()))
            }
            Change::DeleteTree => {
                require(commit.deletes_tree(), "deleting a tree must be a commit's only change")
            }
        }
    }

    fn entries(&mut self, commit: &EntryCommit) -> Result<()> {
        check_limit("the number of changes in a commit", commit.changes.len(), MAX_CHANGES)?;
        for change in &commit.changes {
            check_labels([change.namespace.as_str(), &change.key])?;
            let size_bytes = change.value.as_ref().map_or(0, |value| value.as_str().len());
            check_limit("an entry's value in bytes", size_bytes, MAX_ENTRY_BYTES)?;
            self.json_bytes += size_bytes;
            self.mark_changed(Subject::Entry(change.namespace.clone(), change.key.clone()))?;
        }
        Ok(())
    }

    fn write(&mut self, json: &str) {
        self.writes_records = true;
        self.json_bytes += json.len();
    }

    fn mark_changed(&mut self, subject: Subject) -> Result<()> {
        match self.changed.replace(subject) {
            Some(subject) => Err(StoreError::Invalid(format!("a commit changes {subject} twice"))),
            None => Ok(()),
        }
    }
}

fn check_labels<'a>(labels: impl IntoIterator<Item = &'a str>) -> Result<()> {
    labels
        .into_iter()
        .try_for_each(|it| check_limit("an id or label in bytes", it.len(), MAX_ID_BYTES))
}

fn check_limit(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(StoreError::TooLarge { what: what.to_owned(), size: size as u64, limit: limit as u64 })
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(StoreError::Invalid(rule.to_owned())) }
}
