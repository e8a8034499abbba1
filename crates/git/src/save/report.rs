//! Describes what a checkpoint lacks, and what changed without the agent's doing.

use super::{
    files::{Author, Files, NESTED},
    finder::Finder,
};
use crate::{
    error::some_of,
    names::{Oid, RepoPath, commit_name},
    stored::manifest::{Gap, Gaps},
    workspace::Workspace,
};

const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// How many paths a notice to the model names.
const MAX_NAMED: usize = 50;

/// Returns a gap for each file and folder that is not saved.
pub(super) fn file_gaps(files: &Files, finder: &Finder) -> Vec<Gap> {
    let name = |path: &RepoPath| files.secrets.redact(&path.to_string());
    let retry = |path: &RepoPath| {
        String::from_utf8(path.0.clone()).ok().filter(|text| files.secrets.redact(text) == *text)
    };
    let mut gaps = Vec::new();
    for (path, left_out) in &files.left_out {
        let is_essential = match left_out.author {
            Author::User => false,
            Author::Command => files.base.entry(path).is_some() || files.is_written(path),
            Author::Tool { .. } => true,
        };
        gaps.push(Gap {
            retry: retry(path).filter(|_| left_out.author != Author::User && !left_out.is_users),
            is_lasting: left_out.is_users,
            ..Gap::new(name(path), left_out.why, is_essential)
        });
    }
    for (path, is_essential) in &finder.repositories {
        gaps.push(Gap { retry: retry(path), ..Gap::new(name(path), NESTED, *is_essential) });
    }
    for (path, _) in files.snapshot.files().filter(|(_, it)| it.content.starts_with(LFS_POINTER)) {
        let what = format!("the content of {}", name(path));
        gaps.push(Gap::new(what, "Git LFS stores it", files.snapshot.is_agents(path)));
    }
    gaps
}

/// Warns of what a restore did not bring back, and returns the same as notices for the model.
///
/// `local` are the unsaved paths of the checkout that the tree came from.
pub(super) fn missing(workspace: &Workspace, gaps: &Gaps, local: &[String]) -> Vec<String> {
    let mut notices = Vec::new();
    if !gaps.is_empty() {
        let gaps = gaps.lines().join(", ");
        tracing::warn!("not restored, because they were not saved: {gaps}");
        notices.push(format!(
            "The workspace was restored in another checkout. These changes could not be saved, so \
             they were not restored: {gaps}."
        ));
    }
    let paths = local.iter().map(|path| RepoPath(path.clone().into_bytes()));
    let absent: Vec<_> = paths.filter(|it| it.is_safe() && !workspace.disk.exists(it)).collect();
    if !absent.is_empty() {
        let some = some_of(&absent);
        tracing::info!("absent here, because untracked and ignored files are not saved: {some}");
        notices.push(format!(
            "The workspace was restored in another checkout. These untracked or ignored paths are \
             absent from it: {}.",
            list(absent.iter())
        ));
    }
    notices
}

/// Returns the notices for the model of what someone else did while no tool was running.
pub(super) fn outside_changes(files: &Files, moved_head: Option<[&Option<Oid>; 2]>) -> Vec<String> {
    let mut notices = Vec::from_iter(moved_head.map(|[from, to]| {
        let (from, to) = (commit_name(from), commit_name(to));
        format!("HEAD was moved from {from} to {to} outside this conversation.")
    }));
    let changed = files.changed.iter().filter(|(_, author)| **author == Author::User);
    let changed: Vec<_> = changed.map(|(path, _)| path).collect();
    if !changed.is_empty() {
        tracing::info!("changed since the last checkpoint, and kept: {}", some_of(&changed));
        notices.push(format!(
            "These files were changed outside this conversation, so read them again before you \
             rely on them: {}.",
            list(changed.into_iter())
        ));
    }
    notices
}

fn list<'p>(paths: impl ExactSizeIterator<Item = &'p RepoPath>) -> String {
    let more = paths.len().checked_sub(MAX_NAMED).filter(|more| *more > 0);
    let names = paths.take(MAX_NAMED).map(RepoPath::to_string);
    names.chain(more.map(|more| format!("and {more} more"))).collect::<Vec<_>>().join(", ")
}
