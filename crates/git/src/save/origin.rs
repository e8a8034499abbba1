//! Maintains the [origin layer](Layer::Origin), which separates the user's edits from the agent's.

use std::{collections::BTreeSet, sync::Arc};

use super::{base::Base, files::Files};
use crate::{
    error::Result,
    merge,
    names::{Entry, Oid, RepoPath},
    stored::snapshot::{File, Layer, Version},
    workspace::Workspace,
};

impl Files {
    /// Returns what `path` would be without the agent's work, once the user has made it `edited`.
    pub(super) fn origin_after(
        &mut self,
        workspace: &Workspace,
        path: &RepoPath,
        edited: &Version,
    ) -> Result<Version> {
        let Some(new) = edited.file().filter(|_| self.snapshot.is_agents(path)) else {
            return Ok(edited.clone());
        };
        let base = self.base.read(&workspace.scratch, vec![path])?.remove(path);
        let file = |layer| match self.snapshot.get(layer, path) {
            Version::Base => Some((self.base.entry(path)?.mode, &base.as_ref()?.1)),
            version => version.file().map(|file| (file.entry.mode, &file.content)),
        };
        let (mode, content) = match (file(Layer::Origin), file(Layer::Files)) {
            // The user has brought back a file that the agent deleted.
            (_, None) => return Ok(edited.clone()),
            // A file that the agent created is the agent's as a whole.
            (None, _) => return Ok(self.snapshot.get(Layer::Origin, path).clone()),
            (Some((mode, origin)), Some((saved_mode, saved))) => (
                if new.entry.mode == saved_mode { mode } else { new.entry.mode },
                merge::without_agents_work(origin, saved, &new.content),
            ),
        };
        let entry = Entry { mode, oid: Oid::of_blob(&content, workspace.repo.is_sha256) };
        Ok(match self.base.matches(path, Some(&entry)) {
            true => Version::Base,
            false => Version::File(File { entry, content: Arc::new(content), is_written: false }),
        })
    }

    /// Makes `tree` the base. The agent's work is then whatever part of it the new base lacks.
    pub(super) fn rebase(&mut self, workspace: &Workspace, tree: Oid) -> Result<()> {
        let (mut base, paths) = (Base::new(tree), self.snapshot.paths().cloned());
        let paths: BTreeSet<_> = paths.collect();
        base.look_up(&workspace.scratch, &paths)?;
        // `git gc` may have pruned the old base, and then none of its entries is known.
        let _ = self.base.look_up(&workspace.scratch, &paths);
        for path in &paths {
            let has_new_entry = !self.base.matches(path, base.entry(path));
            let is_in_base = base.matches(path, self.snapshot.get(Layer::Files, path).entry());
            if is_in_base || has_new_entry && self.snapshot.is_agents(path) {
                self.snapshot.set(Layer::Origin, path, Version::Base);
            }
            if is_in_base {
                self.snapshot.set(Layer::Files, path, Version::Base);
            }
        }
        self.settled.clear();
        self.base = base;
        Ok(())
    }
}
