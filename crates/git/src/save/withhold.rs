//! Keeps the user's credentials and denied files out of the store, under any name.
//!
//! Withholding a file by mistake loses the agent's work, so a file is never withheld because it
//! merely resembles a credential in its name or in some of its lines.

use std::collections::HashSet;

use super::{
    files::{Author, Candidate, Files},
    secrets::KEY,
    users::{self, Sign},
};
use crate::{
    error::Result,
    names::{Entry, Oid, RepoPath},
    workspace::{Workspace, disk::Found},
};

/// The decision not to store a file.
pub(super) struct Withheld {
    pub(super) why: &'static str,
    /// Whether the file is untracked, and is the user's own or an exact copy of it. Any other
    /// withheld file is unsaved work of the agent's.
    pub(super) is_users: bool,
}

/// The contents that are safe to store under any name.
#[derive(Default)]
pub(super) struct Harmless {
    /// The versions that earlier checkpoints saved.
    pub(super) saved: HashSet<Oid>,
    /// The tips of the user's branches.
    tips: Vec<Oid>,
    /// The objects of the base, of `tips` and of the remotes' branches, once they are needed.
    committed: Option<HashSet<Oid>>,
}

impl Harmless {
    /// Notes that git's refs may have changed, and that the user's branches are now at `tips`.
    pub(super) fn set_tips(&mut self, tips: Vec<Oid>) {
        (self.tips, self.committed) = (tips, None);
    }
}

impl Files {
    /// Decides whether a changed file must not be stored.
    pub(super) fn withhold(
        &mut self,
        workspace: &Workspace,
        Candidate { path, author, stat }: &Candidate,
        entry: &Entry,
        content: &[u8],
    ) -> Result<Option<Withheld>> {
        if !self.has_user {
            return Ok(None);
        }
        let on_disk = match content.len() as u64 == stat.stamp.bytes {
            true => Some(entry.oid.clone()),
            false => users::hash(workspace, path, stat.stamp),
        };
        let by_content = on_disk.filter(|_| !content.is_empty()).map(Sign::Content);
        let (by_stamp, by_path) = (Sign::Stamp(stat.stamp), Sign::Path(path.clone()));
        let judge = |name: &RepoPath| {
            Some((self.secrets.judge_users_file(workspace, name, content)?, name.clone()))
        };
        let source =
            |sign: &Sign| self.users.names(sign).iter().filter(|it| *it != path).find_map(judge);
        let (renamed, copied) = (source(&by_stamp), by_content.as_ref().and_then(source));
        let is_copy = renamed.is_some() || copied.is_some();
        let was_users = self.users.had(path) || !self.users.names(&by_path).is_empty();
        let may_be_users = match author {
            Author::User => true,
            _ if self.has(path) => self.users.lists(path),
            Author::Tool { is_new: true } => false,
            _ => was_users || self.users.may_predate_run(*stat),
        };
        let itself = may_be_users.then(|| judge(path)).flatten();
        let original = itself.or(renamed).or_else(|| source(&by_path));
        // A file tool may have edited an ignored file that a command made.
        let is_commands = matches!(author, Author::Command | Author::Tool { is_new: false });
        let is_key = is_commands
            && !(is_copy || was_users && original.is_some())
            && self.is_new_key_file(workspace, path, content)?;

        let found = original.as_ref().or(copied.as_ref());
        let Some(why) = is_key.then_some(KEY).or(found.map(|(why, _)| *why)) else {
            return Ok(None);
        };
        self.base.look_up(&workspace.scratch, [path])?;
        let is_tracked = self.base.entry(path).is_some();
        if is_tracked && !is_copy || self.is_harmless(workspace, &entry.oid)? {
            return Ok(None);
        }
        let is_users = !is_tracked && !is_key;
        if let Some((_, name)) = found.filter(|_| is_users) {
            // The user's file stays withheld through edits. An edited copy is the agent's work.
            let identity = original.is_some().then_some([by_stamp, by_path]);
            self.users.withhold(identity.into_iter().flatten().chain(by_content), name);
        }
        Ok(Some(Withheld { why, is_users }))
    }

    /// Returns why an object in a commit must not be stored, if there is a reason.
    pub(super) fn withhold_object(
        &mut self,
        workspace: &Workspace,
        (path, oid): (&RepoPath, &Oid),
        content: &[u8],
    ) -> Result<Option<&'static str>> {
        if !self.has_user {
            return Ok(None);
        }
        // A commit has no path, and a tree has the path of its folder.
        let is_file = !path.0.is_empty() && !matches!(workspace.disk.find(path), Ok(Found::Folder));
        let signs = [Sign::Path(path.clone()), Sign::Content(oid.clone())];
        let names = signs.iter().flat_map(|sign| self.users.names(sign));
        let mut names = names.chain((is_file && self.users.had(path)).then_some(path));
        let mut why = names.find_map(|it| self.secrets.judge_users_file(workspace, it, content));
        if why.is_none() && is_file && self.is_new_key_file(workspace, path, content)? {
            why = Some(KEY);
        }
        Ok(if why.is_none() || self.is_harmless(workspace, oid)? { None } else { why })
    }

    /// Returns whether a file is neither saved nor tracked, and has a key that may be real.
    fn is_new_key_file(
        &mut self,
        workspace: &Workspace,
        path: &RepoPath,
        content: &[u8],
    ) -> Result<bool> {
        if self.has(path) || !self.secrets.is_key_file(workspace, path, content) {
            return Ok(false);
        }
        self.base.look_up(&workspace.scratch, [path])?;
        Ok(self.base.entry(path).is_none())
    }

    /// Returns whether a checkpoint or one of the user's commits already has this content.
    fn is_harmless(&mut self, workspace: &Workspace, oid: &Oid) -> Result<bool> {
        let Harmless { saved, tips, committed } = &mut self.harmless;
        if saved.contains(oid) || self.snapshot.all_files().any(|file| file.entry.oid == *oid) {
            return Ok(true);
        }
        if committed.is_none() {
            let input: String =
                tips.iter().chain([&self.base.tree]).map(|it| format!("{it}\n")).collect();
            let list = ["rev-list", "--objects", "--no-object-names", "--ignore-missing"];
            let command = [&list[..], &["--no-walk", "--remotes", "--stdin"]].concat();
            let listed = workspace.scratch.feed(&command, input.as_bytes())?;
            *committed = Some(listed.split(|&byte| byte == b'\n').filter_map(Oid::parse).collect());
        }
        Ok(committed.as_ref().is_some_and(|committed| committed.contains(oid)))
    }
}
