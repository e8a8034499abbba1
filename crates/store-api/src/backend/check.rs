//! Checks a commit's preconditions. The order of the checks decides which failure is reported.

use std::collections::HashSet;

use crate::{
    AgentId, BlobId, Change, Conflict, EntryCommit, Expect, Fence, Receipt, Result, Revision,
    RunId, Seq, StoreError, Subject, TreeCommit, TreeId,
};

/// A tree's counters and fence.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// [`TreeRecord::revision`](crate::TreeRecord::revision).
    pub revision: Revision,
    /// [`TreeRecord::last_seq`](crate::TreeRecord::last_seq).
    pub last_seq: Seq,
    /// The fence of the tree's latest lease, or `None` if that lease was released.
    pub fence: Option<Fence>,
}

/// The lookups that [`check_tree`] needs from a backend.
///
/// Each method describes the store as it is before the commit. `check_tree` returns a method's
/// error unchanged.
pub trait TreeView {
    /// Returns the tree and version of an agent, searching all trees.
    fn agent(&self, id: &AgentId) -> Result<Option<(TreeId, Revision)>>;
    /// Returns the tree and version of a run, searching all trees.
    fn run(&self, id: &RunId) -> Result<Option<(TreeId, Revision)>>;
    /// Returns whether `run` is in the commit's tree and has an event with this key.
    fn has_event(&self, run: &RunId, key: &str) -> Result<bool>;
    /// Returns whether the commit's tree has this blob.
    fn has_blob(&self, id: &BlobId) -> Result<bool>;
}

/// Checks the preconditions of a tree commit, and returns the receipt that applying it produces.
///
/// The commit must have passed [`validate`](fn@super::validate). `head` is the tree's current
/// state, or `None` if the tree does not exist.
///
/// # Errors
///
/// Returns [`LeaseLost`](StoreError::LeaseLost), [`NotFound`](StoreError::NotFound) or
/// [`Conflict`](StoreError::Conflict) for the first precondition that fails, or an error from
/// `view`.
pub fn check_tree(
    commit: &TreeCommit,
    head: Option<Head>,
    view: &impl TreeView,
) -> Result<Receipt> {
    if head.is_none() && commit.deletes_tree() {
        return Ok(Receipt::default());
    }
    let check = Check::new(commit, view);
    let Head { revision, last_seq, fence } = head.unwrap_or_default();
    if commit.fence.is_some() && commit.fence != fence {
        return Err(StoreError::LeaseLost(commit.tree.clone()));
    }
    if head.is_none() && !check.put_agents.contains(&commit.tree.root()) {
        return Err(StoreError::NotFound(Subject::Tree(commit.tree.clone())));
    }
    if let Some(expected) = commit.after.filter(|after| *after != last_seq) {
        return Err(Conflict::Behind { expected, actual: last_seq }.into());
    }
    if commit.deletes_tree() {
        return Ok(Receipt::default());
    }
    commit.changes.iter().try_for_each(|change| check.change(change))?;
    let last_seq = Seq(last_seq.0 + commit.skip + commit.events().count() as u64);
    Ok(Receipt { revision: revision.next(), last_seq })
}

/// Checks the preconditions of an entry commit, and returns the receipt that applying it produces.
///
/// The commit must have passed [`validate`](fn@super::validate). `revision` is the current revision
/// of the entries, and `version` looks up an entry's version by namespace and key.
///
/// # Errors
///
/// Returns [`NotFound`](StoreError::NotFound) or [`Conflict`](StoreError::Conflict) for the first
/// precondition that fails, or an error from `version`.
pub fn check_entries(
    commit: &EntryCommit,
    revision: Revision,
    version: impl Fn(&str, &str) -> Result<Option<Revision>>,
) -> Result<Receipt> {
    for change in &commit.changes {
        let subject = Subject::Entry(change.namespace.clone(), change.key.clone());
        check_expect(change.expect, version(&change.namespace, &change.key)?, subject)?;
    }
    Ok(Receipt { revision: revision.next(), last_seq: Seq::ZERO })
}

struct Check<'a, V> {
    tree: &'a TreeId,
    view: &'a V,
    put_agents: HashSet<&'a AgentId>,
    put_runs: HashSet<&'a RunId>,
}

type Found = Option<(TreeId, Revision)>;

impl<'a, V: TreeView> Check<'a, V> {
    fn new(commit: &'a TreeCommit, view: &'a V) -> Self {
        let (mut put_agents, mut put_runs) = (HashSet::new(), HashSet::new());
        for change in &commit.changes {
            match change {
                Change::PutAgent(agent, _) => put_agents.extend([&agent.id]),
                Change::PutRun(run, _) => put_runs.extend([&run.id]),
                _ => {}
            }
        }
        Self { tree: &commit.tree, view, put_agents, put_runs }
    }

    fn change(&self, change: &Change) -> Result<()> {
        let view = self.view;
        match change {
            Change::PutAgent(agent, expect) => {
                self.put(*expect, view.agent(&agent.id)?, Subject::Agent(agent.id.clone()))
            }
            Change::PutRun(run, expect) => {
                self.put(*expect, view.run(&run.id)?, Subject::Run(run.id.clone()))?;
                if self.put_agents.contains(&run.agent) {
                    return Ok(());
                }
                let agent = self.version_in_tree(view.agent(&run.agent)?);
                check_expect(Expect::Present, agent, Subject::Agent(run.agent.clone()))
            }
            Change::Append(event) => {
                if !self.put_runs.contains(&event.run) {
                    let run = self.version_in_tree(view.run(&event.run)?);
                    check_expect(Expect::Present, run, Subject::Run(event.run.clone()))?;
                }
                match &event.key {
                    Some(key) if view.has_event(&event.run, key)? => {
                        Err(Conflict::Exists(Subject::Event(event.run.clone(), key.clone())).into())
                    }
                    _ => Ok(()),
                }
            }
            Change::PutBlob(id, _, expect) if *expect != Expect::Any => {
                let found = view.has_blob(id)?.then_some(Revision::ZERO);
                check_expect(*expect, found, Subject::Blob(id.clone()))
            }
            Change::DeleteAgent(id, expect) => check_expect(
                *expect,
                self.version_in_tree(view.agent(id)?),
                Subject::Agent(id.clone()),
            ),
            Change::DeleteRun(id, expect) => {
                check_expect(*expect, self.version_in_tree(view.run(id)?), Subject::Run(id.clone()))
            }
            Change::PutBlob(..)
            | Change::SetQueue(_)
            | Change::SetDue(_)
            | Change::DeleteEvents(_)
            | Change::DeleteBlob(_)
            | Change::DeleteTree => Ok(()),
        }
    }

    fn put(&self, expect: Expect, found: Found, subject: Subject) -> Result<()> {
        match found {
            Some((tree, _)) if tree != *self.tree => Err(Conflict::Exists(subject).into()),
            found => check_expect(expect, self.version_in_tree(found), subject),
        }
    }

    /// Returns the version of a record, if the record is in the commit's tree.
    fn version_in_tree(&self, found: Found) -> Option<Revision> {
        found.filter(|(tree, _)| tree == self.tree).map(|(_, version)| version)
    }
}

fn check_expect(expect: Expect, version: Option<Revision>, subject: Subject) -> Result<()> {
    match (expect, version) {
        (Expect::Absent, Some(_)) => Err(Conflict::Exists(subject).into()),
        (Expect::Present | Expect::Version(_), None) => Err(StoreError::NotFound(subject)),
        (Expect::Version(wanted), Some(version)) if wanted != version => {
            Err(Conflict::Changed(subject).into())
        }
        _ => Ok(()),
    }
}
