//! Keeps the user's credentials and denied files out of the store, under any name.

use super::{
    files::{Author, Candidate, Files},
    users::{self, Sign},
};
use crate::{
    error::Result,
    names::{Entry, Oid, RepoPath},
    workspace::Workspace,
};

impl Files {
    /// Returns why a changed file must not be stored, if it came from such a file of the user's.
    pub(super) fn withhold(
        &mut self,
        workspace: &Workspace,
        Candidate { path, author, stat }: &Candidate,
        entry: &Entry,
        content: &[u8],
    ) -> Result<Option<&'static str>> {
        if !self.has_user {
            return Ok(None);
        }
        let on_disk = match content.len() as u64 == stat.stamp.bytes {
            true => Some(entry.oid.clone()),
            false => users::hash(workspace, path, stat.stamp),
        };
        let mut signs = vec![Sign::Stamp(stat.stamp)];
        signs.extend(on_disk.filter(|_| !content.is_empty()).map(Sign::Content));
        let find_source = |signs: &[Sign]| {
            let names = signs.iter().flat_map(|sign| self.users.names(sign));
            names.filter(|name| *name != path).find_map(|name| self.judge(workspace, name, content))
        };
        let may_be_users = match author {
            Author::User => true,
            _ if self.has(path) => self.users.lists(path),
            Author::Command | Author::Tool { is_new: false } => self.users.may_include(path, *stat),
            Author::Tool { is_new: true } => false,
        };
        let (by_path, copy) = ([Sign::Path(path.clone())], find_source(&signs));
        let itself = may_be_users.then(|| self.judge(workspace, path, content)).flatten();
        let found = itself.or_else(|| copy.clone()).or_else(|| find_source(&by_path));
        let Some((why, name)) = found else { return Ok(None) };

        self.base.look_up(&workspace.scratch, [path])?;
        match self.base.entry(path) {
            // A tracked file is withheld only while it is a copy of another file.
            Some(base) if base == entry || copy.is_none() => return Ok(None),
            Some(_) => {}
            None => self.users.withhold(
                signs.into_iter().chain(by_path.into_iter().filter(|_| name != *path)),
                &name,
            ),
        }
        Ok(Some(why))
    }

    /// Returns whether a blob in a commit came from a file of the user's that must not be stored.
    pub(super) fn withholds_blob(
        &self,
        workspace: &Workspace,
        (path, oid): (&RepoPath, &Oid),
        content: &[u8],
    ) -> bool {
        let is_users = self.users.had(path)
            || self.left_out.get(path).is_some_and(|left_out| left_out.is_users);
        let signs = [Sign::Path(path.clone()), Sign::Content(oid.clone())];
        let names = signs.iter().flat_map(|sign| self.users.names(sign));
        let mut names = names.chain(is_users.then_some(path));
        self.has_user && names.any(|name| self.judge(workspace, name, content).is_some())
    }

    fn judge(
        &self,
        workspace: &Workspace,
        name: &RepoPath,
        content: &[u8],
    ) -> Option<(&'static str, RepoPath)> {
        Some((self.secrets.judge_users_file(workspace, name, content)?, name.clone()))
    }
}
