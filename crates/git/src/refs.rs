//! Puts `HEAD`, the agent's branch and the index where a checkpoint has them.

use std::{collections::BTreeSet, fs::File};

use crate::{
    error::{Error, Result, corrupt},
    manifest::{Manifest, Manifests, Place},
    marker::Marker,
    names::{Branch, Change, Oid, RepoPath, path_list},
    repo::{Head, Queries},
    scan::Scanner,
    scratch::{SET_ENTRIES, index_info},
};

/// A move of `HEAD` that has been found to lose nothing.
pub(crate) struct Move<'s> {
    scanner: &'s Scanner,
    from: Head,
    pub(crate) to: Head,
    /// Where the branch that it goes to is now.
    tip: Option<Oid>,
    /// How the two commits differ.
    pub(crate) changes: Vec<Change>,
}

impl<'s> Move<'s> {
    /// Plans the move to the head of `last`. It writes nothing but objects.
    pub(crate) fn new(
        scanner: &'s Scanner,
        from: &Head,
        (manifests, last): (&Manifests, &Manifest),
        marker: &Marker,
        is_disposable: bool,
    ) -> Result<Self> {
        let (repo, scratch) = (&scanner.repo, &scanner.scratch);
        let is_known = |commit: &Option<Oid>| {
            manifests.0.iter().any(|state| state.base == *commit || state.head == *commit)
        };
        let is_agents = |branch: &Option<Branch>| {
            let place = branch.clone().map_or(Place::Detached, Place::Branch);
            manifests.0.iter().any(|state| state.place == place)
        };
        let stays = !is_known(&from.commit) && !is_disposable;
        let commit = if stays { from.commit.clone() } else { last.head.clone() };
        let branch = match &last.place {
            Place::Branch(branch) => Some(branch.clone()),
            Place::Detached => None,
            Place::Home if is_agents(&from.branch) => marker.home.clone(),
            Place::Home => from.branch.clone(),
        };
        let to = Head { commit, branch };
        let mut planned = Self { scanner, from: from.clone(), to, tip: None, changes: Vec::new() };
        let Self { from, to, tip, changes, .. } = &mut planned;
        if from == to {
            return Ok(planned);
        }

        if let Some(branch) = &to.branch {
            if !repo.git.is_valid(branch)? {
                return Err(Error::Corrupt(format!("{:?} is not a branch name", branch.0)));
            }
            *tip = repo.git.resolve(&branch.reference())?;
            let is_behind = || scratch.git.leads_to(tip.as_ref(), to.commit.as_ref());
            let is_free = is_disposable || to.commit.is_some() && is_known(tip) || is_behind();
            if !is_free || to.branch != from.branch && is_taken(scanner, branch)? {
                let problem =
                    if is_free { "is checked out elsewhere" } else { "has other commits" };
                return Err(Error::Mismatch(format!("the branch {:?} {problem}", branch.0)));
            }
        } else if to.commit.is_none() {
            return Err(Error::Mismatch("the run began before the first commit".to_owned()));
        }
        if let Some(commit) = to.commit.as_ref().filter(|_| to.commit != from.commit) {
            let walk = ["rev-list", "--quiet", commit.as_str(), "--not", "--all"];
            if !scratch.git.has_commit(commit)? || scratch.git.call(&walk).run().is_err() {
                let base = last.base.as_ref().unwrap_or(commit);
                return Err(Error::Mismatch(format!(
                    "this repository lacks commit {} or history before it (git fetch --unshallow)",
                    base.short()
                )));
            }
            scratch.export(commit, repo).map_err(corrupt)?;
        }
        let tree = |head: &Head| repo.git.tree_of(head.commit.as_ref());
        *changes = scratch.diff(&tree(from)?, &tree(to)?)?;
        Ok(planned)
    }

    /// Makes the move. `HEAD` goes last, so that all of it is done again after a kill.
    pub(crate) fn make(&self, lock: &File) -> Result<()> {
        let (git, folder) = (&self.scanner.repo.git, self.scanner.scratch.path());
        let Self { from, to, tip, changes, .. } = self;
        if !changes.is_empty() {
            git.call(&SET_ENTRIES).input(&index_info(changes), folder)?.holding(lock)?.run()?;
        }
        if from == to {
            return Ok(());
        }
        let reason = ["-m", "abide: restore a checkpoint"];
        let name = to.branch.as_ref().map_or("HEAD".to_owned(), Branch::reference);
        if let Some(commit) = &to.commit {
            let update = git.call(&["update-ref", "--no-deref"]).args(reason);
            let expected = to.branch.as_ref().map(|_| tip.as_ref().map_or("", Oid::as_str));
            update.args([&name, commit.as_str()]).args(expected).holding(lock)?.run()?;
        }
        if to.branch.is_some() && to.branch != from.branch {
            git.call(&["symbolic-ref"]).args(reason).args(["HEAD", &name]).holding(lock)?.run()?;
        }
        Ok(())
    }

    /// Has the user's index track the restored files that an ignore rule matches, as the index
    /// that they were saved from did. Our own index must hold the checkpoint's tree.
    pub(crate) fn track_ignored(&self, written: &BTreeSet<RepoPath>, lock: &File) -> Result<()> {
        let Scanner { repo, scratch, .. } = self.scanner;
        let ignored = &scratch.git.listed_but_ignored()? & written;
        if !ignored.is_empty() {
            let add = ["add", "-f", "-N", "--pathspec-from-file=-", "--pathspec-file-nul"];
            repo.git
                .call(&add)
                .input(&path_list(&ignored), scratch.path())?
                .holding(lock)?
                .run()?;
        }
        Ok(())
    }
}

/// Whether a worktree of the repository has `branch` checked out.
fn is_taken(scanner: &Scanner, branch: &Branch) -> Result<bool> {
    let listed = scanner.repo.git.call(&["worktree", "list", "--porcelain"]).run()?;
    let line = format!("branch {}", branch.reference());
    Ok(String::from_utf8_lossy(&listed).lines().any(|it| it == line))
}
