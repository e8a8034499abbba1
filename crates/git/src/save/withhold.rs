//! Keeps the user's credentials and denied files out of the store, under any name.

use std::collections::HashSet;

use memchr::memmem;

use super::{
    files::{Author, Candidate, Files},
    secrets::{self, CREDENTIAL},
    users::{self, Sign},
};
use crate::{
    error::Result,
    names::{Entry, Oid, RepoPath},
    stored::snapshot::Layer,
    workspace::{Workspace, disk::Found},
};

/// Why a file must not be stored, and the name of the file that it came from.
type Verdict = Option<(&'static str, RepoPath)>;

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
        let by_path = [Sign::Path(path.clone())];
        let may_be_users = match author {
            Author::User => true,
            _ if self.has(path) => self.users.lists(path),
            Author::Command | Author::Tool { is_new: false } => {
                self.users.may_include(path, *stat) || !self.users.names(&by_path[0]).is_empty()
            }
            Author::Tool { is_new: true } => false,
        };
        let mut copy = find_source(&signs);
        let itself = may_be_users.then(|| self.judge(workspace, path, content)).flatten();
        let mut found = itself.or_else(|| copy.clone()).or_else(|| find_source(&by_path));
        // A file tool may have edited an ignored file that a command made.
        let is_edit = *author == Author::Tool { is_new: false } && !self.has(path);
        if found.is_none() && (*author == Author::Command || is_edit) {
            copy = self.judge_unknown(workspace, (path, &entry.oid), content, is_edit)?;
            found.clone_from(&copy);
        }
        let Some((why, name)) = found else { return Ok(None) };

        self.base.look_up(&workspace.scratch, [path])?;
        match self.base.entry(path) {
            // A tracked file is withheld only while it is a copy of another file.
            Some(base) if base == entry || copy.is_none() => return Ok(None),
            Some(_) => {}
            None => self.users.withhold(signs.into_iter().chain(by_path), &name),
        }
        Ok(Some(why))
    }

    /// Returns whether a blob in a commit came from a file of the user's that must not be stored.
    pub(super) fn withholds_blob(
        &mut self,
        workspace: &Workspace,
        (path, oid): (&RepoPath, &Oid),
        content: &[u8],
    ) -> Result<bool> {
        if !self.has_user {
            return Ok(false);
        }
        let is_users = self.users.had(path)
            || self.left_out.get(path).is_some_and(|left_out| left_out.is_users);
        let signs = [Sign::Path(path.clone()), Sign::Content(oid.clone())];
        let names = signs.iter().flat_map(|sign| self.users.names(sign));
        let mut names = names.chain(is_users.then_some(path));
        if names.any(|name| self.judge(workspace, name, content).is_some()) {
            return Ok(true);
        }
        // A commit has no path, and a tree has the path of its folder.
        let is_file = !path.0.is_empty() && !matches!(workspace.disk.find(path), Ok(Found::Folder));
        Ok(is_file && self.judge_unknown(workspace, (path, oid), content, false)?.is_some())
    }

    fn judge(&self, workspace: &Workspace, name: &RepoPath, content: &[u8]) -> Verdict {
        Some((self.secrets.judge_users_file(workspace, name, content)?, name.clone()))
    }

    /// Judges content that a command may have copied from anywhere, and may have edited.
    ///
    /// If a file tool made the last edit, as `is_edit` says, then the file's name does not count,
    /// and a tracked file is not judged.
    fn judge_unknown(
        &mut self,
        workspace: &Workspace,
        (path, oid): (&RepoPath, &Oid),
        content: &[u8],
        is_edit: bool,
    ) -> Result<Verdict> {
        let sources = self.users.samples().sources(content);
        let is_suspect = !self.has(path)
            && !content.is_empty()
            && (!is_edit && secrets::is_credential_store(path)
                || secrets::is_key_file(path, content));
        if sources.is_empty() && !is_suspect {
            return Ok(None);
        }
        self.base.look_up(&workspace.scratch, [path])?;
        let is_tracked = self.base.entry(path).is_some();
        if is_tracked && is_edit {
            return Ok(None);
        }
        let saved = self.snapshot.get(Layer::Files, path).file().map_or(&[][..], |it| &it.content);
        let is_private = |line: &&[u8]| {
            memmem::find(saved, line).is_none() && !self.secrets.is_public(workspace, line)
        };
        let verdict = match sources.iter().find(|(_, lines)| lines.iter().any(is_private)) {
            Some((name, _)) => self.judge(workspace, name, content),
            None => (is_suspect && !is_tracked).then(|| (CREDENTIAL, path.clone())),
        };
        Ok(if verdict.is_none() || self.is_harmless(workspace, oid)? { None } else { verdict })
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
