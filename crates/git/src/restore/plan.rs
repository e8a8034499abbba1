//! Decides what a restore would have to write, and whether that would lose anything.

use std::collections::{BTreeSet, HashSet};

use super::Restorer;
use crate::{
    error::{Error, Result, some_of},
    names::{Change, Oid, RepoPath, commit_name},
    repo::{Head, Queries},
    stored::{manifest::Manifest, snapshot::Layer},
};

/// A checkout that a tree has come to, and the checkpoint to restore in it.
pub(super) struct Comparison<'a> {
    pub(super) restorer: &'a Restorer,
    pub(super) last: &'a Manifest,
    pub(super) head: &'a Head,
    pub(super) head_tree: Oid,
}

impl Comparison<'_> {
    /// Returns whether a clean-up such as `git reset --hard` or `git clean` has removed the agent's
    /// work. Some of the agent's new files may have survived it.
    pub(super) fn is_wiped(&self) -> Result<bool> {
        let Restorer { workspace, loaded, .. } = self.restorer;
        if !loaded.has_base || self.head.commit != self.last.base {
            return Ok(false);
        }
        let saved = loaded.snapshot.layer(Layer::Files);
        let paths = saved.keys().filter(|path| loaded.snapshot.is_agents(path)).collect();
        let tracked = workspace.scratch.entries(&self.head_tree, &paths)?;
        let found = workspace.measure(paths.iter().copied(), &self.head_tree)?;
        let (removed, left): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| found.get(path) == tracked.get(path));
        let is_survivor = |path: &&RepoPath| {
            !tracked.contains_key(path) && found.get(path) == saved[path].entry()
        };
        if !left.iter().all(is_survivor) {
            return Ok(false);
        }
        let was_reset = self.last.head != self.last.base || !tracked.is_empty();
        // `git clean` leaves only ignored files. If others are left, single files were deleted.
        Ok(was_reset
            || !removed.is_empty() && workspace.ignored(left.iter().copied())?.len() == left.len())
    }

    /// Returns whether `HEAD` can go to the checkpoint's commit, or can stay where it is, without
    /// losing the user's commits or undoing their changes.
    pub(super) fn is_head_known(&self) -> bool {
        let Restorer { workspace, manifests, loaded, .. } = self.restorer;
        let (last, head, git) = (self.last, &self.head.commit, &workspace.scratch.git);
        let is_at = |manifest: &&Manifest| manifest.base == *head || manifest.head == *head;
        let mut matching = manifests.0.iter().filter(is_at).peekable();
        let is_earlier = matching.peek().is_some();
        loaded.has_base
            && (matching.any(|manifest| manifest.base == last.base)
                || is_earlier && git.leads_to(head.as_ref(), last.head.as_ref())
                // A pull request's merge commit is created again for each attempt.
                || last.head == last.base && self.head_tree == last.base_tree
                || self.adds_only_the_store())
    }

    /// Returns whether `HEAD` is the checkpoint's commit with only the store committed on top.
    fn adds_only_the_store(&self) -> bool {
        let (scope, scratch) = (&self.restorer.workspace.scope, &self.restorer.workspace.scratch);
        let saved = self.last.head.as_ref();
        let since = || scratch.diff(&scratch.git.tree_of(saved)?, &self.head_tree);
        scratch.git.leads_to(saved, self.head.commit.as_ref())
            && since().is_ok_and(|changes| changes.iter().all(|it| scope.excludes(&it.path)))
    }

    /// Returns whether the checkout already has the agent's work, on a commit of its own.
    pub(super) fn has_the_work(&self) -> Result<bool> {
        let Restorer { loaded, .. } = self.restorer;
        if self.last.tree.as_ref() == Some(&self.head_tree) && !loaded.has_base {
            return Ok(true);
        }
        let mut paths = loaded.snapshot.layer(Layer::Files).keys();
        Ok(paths.any(|path| loaded.snapshot.is_agents(path)) && !self.lacks_work()?)
    }

    /// Returns whether any of the agent's files or commits is not in the checkout.
    pub(super) fn lacks_work(&self) -> Result<bool> {
        let (Restorer { workspace, loaded, .. }, last) = (self.restorer, self.last);
        let saved = loaded.snapshot.layer(Layer::Files);
        let mut paths = saved.keys().filter(|path| loaded.snapshot.is_agents(path));
        let found = workspace.measure(paths.clone(), &self.head_tree)?;
        let has_commits = !loaded.has_base
            || last.head == last.base
            || workspace.scratch.git.leads_to(last.head.as_ref(), self.head.commit.as_ref());
        Ok(!has_commits || paths.any(|path| found.get(path) != saved[path].entry()))
    }

    pub(super) fn wrong_commit(&self) -> Error {
        let (here, base) = (commit_name(&self.head.commit), commit_name(&self.last.base));
        Error::Mismatch(match self.restorer.loaded.has_base {
            true => format!("this checkout is at {here}, but the run began on {base}"),
            false => format!("this repository lacks {base}"),
        })
    }

    /// Returns the changes that give the workspace the files of `target`, a git tree.
    ///
    /// A file is overwritten only if `HEAD` or a checkpoint has its present content. The exception
    /// is a worker's checkout, which has nothing of the user's.
    pub(super) fn changes(&self, target: &Oid) -> Result<Vec<Change>> {
        let Restorer { workspace, loaded, is_workers_checkout, .. } = self.restorer;
        let (scratch, snapshot) = (&workspace.scratch, &loaded.snapshot);
        let from_head = scratch.diff(&self.head_tree, target)?;
        let status =
            is_workers_checkout.then(|| workspace.status()).transpose()?.unwrap_or_default();
        let mut paths: BTreeSet<&RepoPath> = from_head.iter().map(|it| &it.path).collect();
        paths.extend(snapshot.paths().chain(loaded.known.iter().map(|(path, _)| path)));
        paths.extend(status.changed.iter().chain(&status.untracked));
        paths.retain(|path| path.is_safe() && workspace.scope.contains(path));

        let mut found = workspace.measure(paths.iter().copied(), &self.head_tree)?;
        let at_head = scratch.entries(&self.head_tree, &paths)?;
        let mut wanted = scratch.entries(target, &paths)?;
        // Where case is ignored, a file whose name changes only in case is also found under its new
        // name. It has to be written there after its old name is removed.
        let removed = found.iter().filter(|(path, _)| !wanted.contains_key(path));
        let removed: HashSet<_> =
            removed.map(|(path, entry)| (path.0.to_ascii_lowercase(), entry.clone())).collect();
        found.retain(|path, entry| {
            let is_new = wanted.contains_key(path) && !at_head.contains_key(path);
            !(is_new && removed.contains(&(path.0.to_ascii_lowercase(), entry.clone())))
        });
        let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
        for path in paths {
            let (old, new) = (found.remove(path), wanted.remove(path));
            let change = Change { path: path.clone(), old, new };
            if change.old == change.new || change.involves_submodule() {
                continue;
            }
            let is_saved = change.old.as_ref() == at_head.get(path)
                || loaded.known.contains(&(path.clone(), change.old.clone()));
            // This checkout's own version of a file prevails over the user's from another checkout.
            let is_users =
                snapshot.layer(Layer::Origin).contains_key(path) && !snapshot.is_agents(path);
            match &change.old {
                _ if is_saved || *is_workers_checkout => changes.push(change),
                _ if is_users || change.new.as_ref() == at_head.get(path) => {}
                None => changes.push(change),
                Some(_) => conflicts.push(path),
            }
        }
        if conflicts.is_empty() {
            return Ok(changes);
        }
        Err(Error::Mismatch(format!("this checkout has other changes, to {}", some_of(conflicts))))
    }
}
