//! The rules that a request must meet whatever the store holds.

use std::collections::HashSet;

use crate::{
    Change, Claim, Commit, EntryCommit, Expect, Result, StoreError, Subject, TreeCommit,
    limits::{
        MAX_CHANGES, MAX_COMMIT_BLOB_BYTES, MAX_COMMIT_JSON_BYTES, MAX_ENTRY_BYTES, MAX_ID_BYTES,
        MAX_SKIP,
    },
};

/// Refuses a commit that is malformed or passes a [limit](crate::limits).
pub fn validate(commit: &Commit) -> Result<()> {
    let mut tally = Tally::default();
    match commit {
        Commit::Tree(commit) => tally.tree(commit)?,
        Commit::Entries(commit) => tally.entries(commit)?,
    }
    within("a commit's JSON in bytes", tally.json_bytes, MAX_COMMIT_JSON_BYTES)?;
    within("a commit's blob data in bytes", tally.blob_bytes, MAX_COMMIT_BLOB_BYTES)
}

/// Refuses a claim that passes a [limit](crate::limits).
pub fn validate_claim(claim: &Claim) -> Result<()> {
    labels([claim.holder.as_str()])
}

#[derive(Default)]
struct Tally {
    json_bytes: usize,
    blob_bytes: usize,
    named: HashSet<Subject>,
    writes_records: bool,
    deletes_records: bool,
}

impl Tally {
    fn tree(&mut self, commit: &TreeCommit) -> Result<()> {
        labels([commit.tree.as_str()])?;
        within("a commit's count of changes", commit.changes.len(), MAX_CHANGES)?;
        if commit.skip > MAX_SKIP {
            let what = "a commit's skip".to_owned();
            return Err(StoreError::TooLarge { what, size: commit.skip, limit: MAX_SKIP });
        }
        for change in &commit.changes {
            self.change(commit, change)?;
        }
        require(
            !(self.writes_records && self.deletes_records),
            "a commit that deletes agents, runs or events cannot also write any",
        )
    }

    fn change(&mut self, commit: &TreeCommit, change: &Change) -> Result<()> {
        match change {
            Change::PutAgent(agent, _) => {
                labels([agent.id.as_str(), &agent.origin, &agent.project, &agent.status])?;
                labels(agent.parent.iter().map(|parent| parent.as_str()))?;
                require(
                    agent.parent.is_none() == (agent.id == commit.tree.root()),
                    "the agent with the tree's id has no parent, and every other agent has one",
                )?;
                self.write(agent.body.as_str());
                self.name(Subject::Agent(agent.id.clone()))
            }
            Change::PutRun(run, _) => {
                labels([run.id.as_str(), run.agent.as_str(), &run.status])?;
                self.write(run.body.as_str());
                self.name(Subject::Run(run.id.clone()))
            }
            Change::Append(event) => {
                labels([event.run.as_str(), &event.kind])?;
                labels(event.key.as_deref())?;
                self.write(event.payload.as_str());
                let key = event.key.clone();
                key.map_or(Ok(()), |key| self.name(Subject::Event(event.run.clone(), key)))
            }
            Change::PutBlob(id, data, expect) => {
                labels([id.as_str()])?;
                require(!matches!(expect, Expect::Version(_)), "blobs have no versions")?;
                self.blob_bytes += data.len();
                self.name(Subject::Blob(id.clone()))
            }
            Change::SetQueue(project) => labels(project.as_deref()),
            Change::SetDue(_) => Ok(()),
            Change::DeleteAgent(id, _) => {
                labels([id.as_str()])?;
                require(*id != commit.tree.root(), "a root agent goes only with its tree")?;
                self.deletes_records = true;
                self.name(Subject::Agent(id.clone()))
            }
            Change::DeleteRun(id, _) | Change::DeleteEvents(id) => {
                labels([id.as_str()])?;
                self.deletes_records = true;
                self.name(Subject::Run(id.clone()))
            }
            Change::DeleteBlob(id) => {
                labels([id.as_str()])?;
                self.name(Subject::Blob(id.clone()))
            }
            Change::DeleteTree => {
                require(commit.deletes_tree(), "deleting a tree must be a commit's only change")
            }
        }
    }

    fn entries(&mut self, commit: &EntryCommit) -> Result<()> {
        within("a commit's count of changes", commit.changes.len(), MAX_CHANGES)?;
        for change in &commit.changes {
            labels([change.namespace.as_str(), &change.key])?;
            let size_bytes = change.value.as_ref().map_or(0, |value| value.as_str().len());
            within("an entry's value in bytes", size_bytes, MAX_ENTRY_BYTES)?;
            self.json_bytes += size_bytes;
            self.name(Subject::Entry(change.namespace.clone(), change.key.clone()))?;
        }
        Ok(())
    }

    fn write(&mut self, json: &str) {
        self.writes_records = true;
        self.json_bytes += json.len();
    }

    fn name(&mut self, subject: Subject) -> Result<()> {
        match self.named.replace(subject) {
            Some(subject) => Err(StoreError::Invalid(format!("a commit names {subject} twice"))),
            None => Ok(()),
        }
    }
}

fn labels<'a>(labels: impl IntoIterator<Item = &'a str>) -> Result<()> {
    labels.into_iter().try_for_each(|it| within("an id or label in bytes", it.len(), MAX_ID_BYTES))
}

fn within(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(StoreError::TooLarge { what: what.to_owned(), size: size as u64, limit: limit as u64 })
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(StoreError::Invalid(rule.to_owned())) }
}
