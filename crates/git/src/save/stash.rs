//! Decides whether a stash entry that the agent made contains work that would be lost.

use std::{collections::HashMap, sync::Arc};

use super::files::Files;
use crate::{
    error::Result,
    names::{Change, Oid},
    repo::Queries,
    stored::snapshot::{Layer, Version},
    workspace::Workspace,
};

/// The changes in each stash entry that has been examined.
#[derive(Clone, Default)]
pub(super) struct Stashes(HashMap<Oid, Arc<[Change]>>);

impl Stashes {
    /// Returns whether `entry` has a change that is neither the user's nor among the saved files.
    pub(super) fn has_unsaved_work(
        &mut self,
        workspace: &Workspace,
        files: &Files,
        entry: &Oid,
    ) -> Result<bool> {
        if !self.0.contains_key(entry) {
            self.0.insert(entry.clone(), changes(workspace, entry)?.into());
        }
        let is_covered = |Change { path, new, .. }: &Change| {
            let is_in = |layer| match files.snapshot.get(layer, path) {
                Version::Base => false,
                version => version.entry() == new.as_ref(),
            };
            is_in(Layer::Origin)
                || is_in(Layer::Files)
                || new.as_ref().is_some_and(|new| files.users.had_content(path, &new.oid))
        };
        Ok(!self.0[entry].iter().all(is_covered))
    }
}

/// Lists the changes in `entry`. Its third parent, if it has one, contains the untracked files.
fn changes(workspace: &Workspace, entry: &Oid) -> Result<Vec<Change>> {
    let Workspace { repo, scratch, .. } = workspace;
    let parent = |number: u8| repo.git.resolve(&format!("{entry}^{number}"));
    let mut changes = scratch.diff(&repo.git.tree_of(parent(1)?.as_ref())?, entry)?;
    if let Some(untracked) = parent(3)? {
        changes.extend(scratch.diff(&repo.git.tree_of(None)?, &untracked)?);
    }
    Ok(changes)
}
