//! Decides, by content, what to do with the checkout that a tree finds.

use std::collections::BTreeSet;

use crate::{
    error::{Error, Result, corrupt, some_of},
    manifest::{Manifest, Manifests},
    marker::Marker,
    names::{Change, Oid, RepoPath},
    repo::{Head, Queries},
    scan::Scanner,
};

/// What a checkout calls for.
pub(crate) enum Plan {
    /// The tree last worked here, so whatever differs is its own or the user's doing.
    Stay { changes: Vec<Change> },
    /// The checkout holds the work already, on a commit that the checkpoints do not know.
    Adopt,
    /// Bring it up to the last checkpoint.
    Roll {
        /// The trees that the files are from.
        from: Vec<Oid>,
        changes: Vec<Change>,
    },
}

/// A checkout, and a tree that has come to it.
pub(crate) struct Arrival<'a> {
    pub(crate) scanner: &'a mut Scanner,
    pub(crate) head: &'a Head,
    pub(crate) marker: &'a Marker,
    pub(crate) manifests: &'a Manifests,
    pub(crate) last: &'a Manifest,
    /// Whether the last chain's objects are at hand.
    pub(crate) is_loaded: bool,
    /// Whether nothing in the checkout is anyone's but this tree's.
    pub(crate) is_disposable: bool,
}

impl Arrival<'_> {
    pub(crate) fn plan(&mut self) -> Result<Plan> {
        let (last, folder) = (self.last, self.scanner.scope.name());
        if last.folder != folder {
            let problem = format!("they were in \"./{}\"", last.folder.escape_debug());
            return Err(Error::Mismatch(format!("{problem} of the checkout, not \"./{folder}\"")));
        }
        let last_here = self.marker.last_here(self.manifests);
        let is_current = last_here.is_some_and(|(_, is_current)| is_current);
        let head_tree = self.scanner.repo.git.tree_of(self.head.commit.as_ref())?;
        if self.is_loaded {
            self.scanner.reset(&last.tree).map_err(corrupt)?;
        } else {
            self.scanner.reset(&head_tree)?;
        }
        let scan = self.scanner.scan()?;
        let found = self.scanner.measure(&scan)?;
        if !self.is_loaded {
            return match found == last.tree {
                _ if is_current => Ok(Plan::Stay { changes: Vec::new() }),
                true => Ok(Plan::Adopt),
                false => {
                    Err(Error::Mismatch(format!("this repository lacks {}", name(&last.base))))
                }
            };
        }

        let changes = self.differences(&found, &last.tree)?;
        // Where the tree has stayed, to go back to an earlier run's base is to leave it.
        let states = if is_current { self.manifests.chain() } else { &self.manifests.0[..] };
        let is_head_known = self.is_head_known(states, &head_tree)
            || !is_current && self.adds_only_history(&head_tree);
        if changes.is_empty() && is_current && self.head.commit == last.head {
            return Ok(Plan::Stay { changes });
        }
        if is_head_known {
            if let Some(from) = self.source(states, &found, &head_tree, &changes)? {
                return Ok(Plan::Roll { from, changes });
            }
        } else if changes.is_empty() && !is_current {
            let git = &self.scanner.scratch.git;
            if last.head == last.base || git.leads_to(last.head.as_ref(), self.head.commit.as_ref())
            {
                return Ok(Plan::Adopt);
            }
        }
        if is_current {
            return Ok(Plan::Stay { changes });
        }
        if self.is_disposable {
            return Ok(Plan::Roll { from: Vec::new(), changes });
        }
        Err(Error::Mismatch(if is_head_known {
            let nearest = last_here.map_or(&head_tree, |(manifest, _)| &manifest.tree);
            let own = self.differences(&found, nearest).unwrap_or(changes);
            format!("this checkout has other changes, to {}", some_of(own.iter().map(|c| &c.path)))
        } else {
            let (here, base) = (name(&self.head.commit), name(&last.base));
            format!("this checkout is at {here}, but the run began on {base}")
        }))
    }

    /// Whether `HEAD` can go to the last checkpoint's without leaving the user's commits behind.
    fn is_head_known(&self, states: &[Manifest], head_tree: &Oid) -> bool {
        let (last, head) = (self.last, &self.head.commit);
        let is_at = |manifest: &Manifest| manifest.base == *head || manifest.head == *head;
        let git = &self.scanner.scratch.git;
        self.manifests.chain().iter().any(is_at)
            || states.iter().any(is_at) && git.leads_to(head.as_ref(), last.head.as_ref())
            // A pull request's merge commit is made anew for each attempt. HEAD then stays.
            || last.head == last.base && *head_tree == last.base_tree
    }

    /// Whether `HEAD` is the last checkpoint's with only the store committed on top. It then stays.
    fn adds_only_history(&self, head_tree: &Oid) -> bool {
        let Scanner { scope, scratch, .. } = &*self.scanner;
        let saved = self.last.head.as_ref();
        let since = || scratch.diff(&scratch.git.tree_of(saved)?, head_tree);
        scratch.git.leads_to(saved, self.head.commit.as_ref())
            && since().is_ok_and(|changes| changes.iter().all(|it| scope.excludes(&it.path)))
    }

    /// The saved trees that account for every file that was found, if any do.
    fn source(
        &self,
        states: &[Manifest],
        found: &Oid,
        head_tree: &Oid,
        changes: &[Change],
    ) -> Result<Option<Vec<Oid>>> {
        if changes.is_empty() || states.iter().any(|state| state.tree == *found) {
            return Ok(Some(vec![found.clone()]));
        }
        if self.differences(found, head_tree)?.is_empty() {
            return Ok(Some(vec![head_tree.clone()]));
        }
        let mut unexplained: BTreeSet<&RepoPath> = changes.iter().map(|it| &it.path).collect();
        for tree in &self.marker.mixture {
            if let Ok(differences) = self.differences(found, tree) {
                let differing: BTreeSet<_> = differences.iter().map(|it| &it.path).collect();
                unexplained.retain(|path| differing.contains(path));
            }
        }
        Ok(unexplained.is_empty().then(|| self.marker.mixture.clone()).or_else(|| {
            let (here, _) = self.marker.last_here(self.manifests)?;
            self.differences(found, &here.tree).ok()?.is_empty().then(|| vec![here.tree.clone()])
        }))
    }

    /// How the workspace differs from `tree`, but for files that were left out of a checkpoint here
    /// and that no later one has touched.
    fn differences(&self, found: &Oid, tree: &Oid) -> Result<Vec<Change>> {
        let scratch = &self.scanner.scratch;
        let mut changes = scratch.diff(found, tree)?;
        changes.retain(|it| self.scanner.scope.contains(&it.path) && !it.involves_submodule());
        if let Some((here, _)) = self.marker.last_here(self.manifests)
            && !here.left_out.is_empty()
            && let Ok(since) = scratch.diff(&here.tree, &self.last.tree)
        {
            let is_touched = |path: &RepoPath| since.iter().any(|change| change.path == *path);
            changes.retain(|it| !here.left_out.names(&it.path) || is_touched(&it.path));
        }
        Ok(changes)
    }
}

pub(crate) fn name(commit: &Option<Oid>) -> String {
    commit.as_ref().map_or("no commit".to_owned(), |commit| format!("commit {}", commit.short()))
}
