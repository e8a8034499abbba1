//! Puts `HEAD`, the agent's branches and the index where a checkpoint has them.

use std::fs::File;

use super::{Restorer, plan::Comparison};
use crate::{
    error::{Error, Result, corrupt},
    marker::Marker,
    names::{Branch, Change, Oid, path_list},
    repo::{Head, Queries},
    scratch::SET_ENTRIES,
    stored::{
        manifest::{Manifest, Place},
        snapshot::Layer,
    },
    workspace::Workspace,
};

const REASON: [&str; 2] = ["-m", "abide: restore a checkpoint"];

/// A move of `HEAD` and of branches that is known to lose nothing.
pub(super) struct Move<'r> {
    restorer: &'r Restorer,
    from: Head,
    /// The git tree of `from`.
    head_tree: Oid,
    pub(super) to: Head,
    /// The branches to move, each with its present tip and its new one.
    branches: Vec<(Branch, Option<Oid>, Oid)>,
    /// How the two commits differ.
    pub(super) changes: Vec<Change>,
}

impl<'r> Move<'r> {
    /// Plans the move. It writes nothing but objects.
    pub(super) fn new(found: &Comparison<'r>, marker: &Marker) -> Result<Self> {
        let &Comparison { restorer, last, head: from, .. } = found;
        let Workspace { repo, scratch, .. } = &restorer.workspace;
        let (to, branches, changes) = (destination(found, marker), Vec::new(), Vec::new());
        let head_tree = found.head_tree.clone();
        let mut planned =
            Self { restorer, from: from.clone(), head_tree, to: to.clone(), branches, changes };

        match &to.branch {
            _ if to == *from => {}
            Some(branch) => {
                if let Some(problem) = planned.add_branch(branch, to.commit.as_ref())? {
                    return Err(Error::Mismatch(format!("the branch {:?} {problem}", branch.0)));
                }
            }
            None if to.commit.is_none() => {
                return Err(Error::Mismatch("the run began before the first commit".to_owned()));
            }
            None => {}
        }
        for (branch, tip) in last.branches.iter().filter(|(it, _)| to.branch.as_ref() != Some(it)) {
            if let Some(problem) = planned.add_branch(branch, Some(tip))? {
                tracing::warn!("not restored: the branch {:?}, which {problem} here", branch.0);
            }
        }
        let new_head = to.commit.iter().filter(|_| to.commit != from.commit);
        let tips = planned.branches.iter().map(|(_, _, tip)| tip);
        for commit in new_head.chain(tips.filter(|tip| to.commit.as_ref() != Some(tip))) {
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
        planned.changes = scratch.diff(&found.head_tree, &repo.git.tree_of(to.commit.as_ref())?)?;
        Ok(planned)
    }

    /// Plans to put `branch` at `commit`, or returns why that is not safe.
    fn add_branch(
        &mut self,
        branch: &Branch,
        commit: Option<&Oid>,
    ) -> Result<Option<&'static str>> {
        let Restorer { workspace, manifests, is_workers_checkout, .. } = self.restorer;
        let Workspace { repo, scratch, .. } = workspace;
        if !repo.git.is_valid(branch)? {
            return Err(Error::Corrupt(format!("{:?} is not a branch name", branch.0)));
        }
        let tip = repo.git.resolve(&branch.reference())?;
        let was_saved = |state: &Manifest| {
            state.base == tip || state.head == tip || state.branches.get(branch) == tip.as_ref()
        };
        let is_free = *is_workers_checkout
            || commit.is_some() && manifests.0.iter().any(was_saved)
            || scratch.git.leads_to(tip.as_ref(), commit);
        if !is_free {
            return Ok(Some("has other commits"));
        }
        let is_unchanged = tip.as_ref() == commit && self.to.branch.as_ref() != Some(branch);
        if !is_unchanged && self.from.branch.as_ref() != Some(branch) {
            let listed = repo.git.call(&["worktree", "list", "--porcelain"]).run()?;
            let line = format!("branch {}", branch.reference());
            if String::from_utf8_lossy(&listed).lines().any(|it| it == line) {
                return Ok(Some("is checked out elsewhere"));
            }
        }
        let commit = commit.filter(|commit| tip.as_ref() != Some(commit));
        self.branches.extend(commit.map(|commit| (branch.clone(), tip, commit.clone())));
        Ok(None)
    }

    /// Makes the move. `HEAD` goes last, so that all of it is done again after a kill.
    pub(super) fn make(&self, lock: &File) -> Result<()> {
        let Self { restorer, from, to, branches, changes, .. } = self;
        let Workspace { repo, scratch, .. } = &restorer.workspace;
        let (git, folder) = (&repo.git, scratch.path());
        if !changes.is_empty() {
            let entries = scratch.index_info(changes.iter().map(Change::outcome));
            git.call(&SET_ENTRIES).input(&entries, folder)?.holding(lock)?.run()?;
        }
        let update = || git.call(&["update-ref", "--no-deref"]).args(REASON);
        for (branch, old, new) in branches {
            let old = old.as_ref().map_or("", Oid::as_str);
            update().args([&branch.reference(), new.as_str(), old]).holding(lock)?.run()?;
        }
        match (&to.branch, &to.commit) {
            (Some(branch), _) if to.branch != from.branch => {
                let switch = git.call(&["symbolic-ref"]).args(REASON);
                switch.args(["HEAD", &branch.reference()]).holding(lock)?.run()?;
            }
            (None, Some(commit)) if to != from => {
                update().args(["HEAD", commit.as_str()]).holding(lock)?.run()?;
            }
            _ => {}
        }
        self.track_ignored(lock)
    }

    /// Makes the user's index track the restored files that an ignore rule matches.
    ///
    /// Unless a file tool wrote it, such a file was saved only because the other index tracked it.
    fn track_ignored(&self, lock: &File) -> Result<()> {
        let Restorer { workspace, loaded, .. } = self.restorer;
        let files = loaded.snapshot.files().filter(|(_, file)| !file.is_written);
        let paths = files.map(|(path, _)| path).filter(|path| workspace.scope.contains(path));
        let paths = paths.filter(|path| workspace.disk.exists(path));
        let mut ignored = workspace.ignored(paths)?;
        // A file with other content is the user's own, which the restore has left in place.
        let found = workspace.measure(&ignored, &self.head_tree)?;
        ignored.retain(|path| found.get(path) == loaded.snapshot.get(Layer::Files, path).entry());
        if !ignored.is_empty() {
            let add = ["add", "-f", "-N", "--pathspec-from-file=-", "--pathspec-file-nul"];
            let add = workspace.repo.git.call(&add);
            add.input(&path_list(&ignored), workspace.scratch.path())?.holding(lock)?.run()?;
        }
        Ok(())
    }
}

/// Returns what should be checked out after the restore.
fn destination(found: &Comparison<'_>, marker: &Marker) -> Head {
    let &Comparison { restorer, last, head: from, .. } = found;
    let states = || restorer.manifests.0.iter();
    let is_known = states().any(|state| state.base == from.commit || state.head == from.commit);
    let stays = !is_known && !restorer.is_workers_checkout;
    let commit = if stays { from.commit.clone() } else { last.head.clone() };

    let place = from.branch.clone().map_or(Place::Detached, Place::Branch);
    let is_home = |state: &Manifest| state.home == from.branch;
    let branch = match &last.place {
        Place::Branch(branch) => Some(branch.clone()),
        Place::Detached => None,
        Place::Home if states().any(|state| state.place == place) => marker.home.clone(),
        // A branch that the tree has never worked on is the user's alone, so it does not move.
        // Format 1 did not record the branch.
        Place::Home => from
            .branch
            .clone()
            .filter(|_| commit == from.commit || last.version == 1 || states().any(is_home)),
    };
    Head { commit, branch }
}
