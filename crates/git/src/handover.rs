//! Hands an agent's work to a person, as a patch or as a branch.

use std::{collections::BTreeSet, path::Path};

use abide_process::unblock;
use abide_runner::checkpoint::History;

use crate::{
    error::{Error, Result, corrupt},
    manifest::{Manifest, Manifests},
    names::{Branch, Oid},
    pack,
    repo::{Queries, Repo, oid},
    scratch::Scratch,
};

/// What an agent changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// A patch for `git apply` at the top of the checkout. It is the agent's text, unescaped.
    pub patch: Vec<u8>,
    /// What was not saved, and so is not in the patch: one line for each.
    pub left_out: Vec<String>,
}

/// Where an agent's work was put.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// The commit that the branch is at.
    pub commit: String,
    /// What was not saved, and so is not on the branch: one line for each.
    pub left_out: Vec<String>,
}

/// What the agent changed, committed or not, up to the last checkpoint in `history`.
///
/// `repository` is a folder in any clone that has the commit that the run began on.
pub async fn diff(history: &History, repository: &Path) -> Result<Diff> {
    let (_, scratch, last) = open(history, repository).await?;
    unblock(move || {
        let command = ["diff-tree", "-p", "-M", "--binary", "--no-ext-diff", "--no-textconv"];
        let trees = [last.origin.as_str(), last.tree.as_str()];
        let patch = scratch.git.call(&command).args(trees).run()?;
        Ok(Diff { patch, left_out: last.left_out.lines() })
    })
    .await
}

/// Makes `branch` of the agent's own commits, and then one with `message` for the rest of its work.
///
/// The work tree, the index and `HEAD` stay as they are. The same work and message always make the
/// same commit, so it is safe to repeat. A branch that is elsewhere is not moved.
pub async fn apply(
    history: &History,
    repository: &Path,
    branch: &str,
    message: &str,
) -> Result<Applied> {
    let (repo, scratch, last) = open(history, repository).await?;
    let (branch, message) = (Branch(branch.to_owned()), message.to_owned());
    unblock(move || {
        if !repo.git.is_valid(&branch)? {
            return Err(Error::Invalid(format!("{:?} is not a valid branch name", branch.0)));
        }
        let commit = commit_the_rest(&scratch, &last, &message)?;
        match repo.git.resolve(&branch.reference())? {
            Some(tip) if tip == commit => {}
            Some(_) => return Err(Error::BranchExists(branch.0)),
            // To create the branch that an unborn HEAD names would change what is checked out.
            None if repo.git.head()?.branch.as_ref() == Some(&branch) => {
                return Err(Error::BranchExists(branch.0));
            }
            None => {
                scratch.export(&commit, &repo).map_err(corrupt)?;
                let create = ["update-ref", "--no-deref", "-m", "abide: apply"];
                repo.git.call(&create).args([&branch.reference(), commit.as_str(), ""]).run()?;
            }
        }
        Ok(Applied { commit: commit.to_string(), left_out: last.left_out.lines() })
    })
    .await
}

/// The commit that the last checkpoint in `history` builds on, and so can be restored on.
pub fn base_commit(history: &History) -> Result<Option<String>> {
    Ok(Manifests::of(history)?.0.pop().and_then(|last| last.base).map(|base| base.to_string()))
}

/// The commit that is checked out in `folder`, or `None` if there is none yet.
pub async fn head_commit(folder: &Path) -> Result<Option<String>> {
    let folder = folder.to_owned();
    let head = unblock(move || {
        let repo = Repo::find(&folder)?;
        repo.refuse_links()?;
        repo.git.resolve("HEAD^{commit}")
    })
    .await?;
    Ok(head.map(|commit| commit.to_string()))
}

async fn open(history: &History, repository: &Path) -> Result<(Repo, Scratch, Manifest)> {
    let manifests = Manifests::of(history)?;
    let last = manifests.0.last().ok_or(Error::NothingSaved)?.clone();
    let repository = repository.to_owned();
    let (scratch, repo) = unblock(move || {
        let repo = Repo::find_store(&repository)?;
        repo.refuse_links()?;
        Scratch::new(&repo).map(|scratch| (scratch, repo))
    })
    .await?;
    match pack::load(scratch, history, &manifests).await? {
        (scratch, true) => Ok((repo, scratch, last)),
        (_, false) => Err(Error::MissingCommit(last.base.unwrap_or(last.base_tree).to_string())),
    }
}

/// The agent's head with its uncommitted work on top, but not the user's.
fn commit_the_rest(scratch: &Scratch, last: &Manifest, message: &str) -> Result<Oid> {
    let git = &scratch.git;
    let head_tree = git.tree_of(last.head.as_ref())?;
    if let Some(head) = &last.head {
        let walked = git.call(&["rev-list", "--quiet", head.as_str(), "--not", "--all"]).run();
        walked.map_err(|_| Error::MissingCommit(last.base.as_ref().unwrap_or(head).to_string()))?;
    }
    let touched = scratch.diff(&last.origin, &last.tree)?.into_iter();
    let committed = scratch.diff(&last.base_tree, &head_tree)?.into_iter();
    // The checkpoint's files say nothing of what is outside the workspace, or was left out.
    let committed = committed.filter(|change| {
        let is_within = change.path.as_path().starts_with(&last.folder);
        is_within && !change.involves_submodule() && !last.left_out.names(&change.path)
    });
    let paths: BTreeSet<_> = touched.chain(committed).map(|change| change.path).collect();
    let mut rest = scratch.diff(&head_tree, &last.tree)?;
    rest.retain(|change| paths.contains(&change.path));

    let mut date = "0".to_owned();
    if let Some(head) = &last.head {
        if rest.is_empty() {
            return Ok(head.clone());
        }
        let listed = git.call(&["rev-list", "--timestamp", "-1", head.as_str()]).run()?;
        date = String::from_utf8_lossy(&listed).chars().take_while(char::is_ascii_digit).collect();
    }
    let tree = scratch.patched(&head_tree, &rest)?;
    let mut git = git.clone().settings(&["i18n.commitEncoding=UTF-8"]);
    for role in ["AUTHOR", "COMMITTER"] {
        git = git
            .env(&format!("GIT_{role}_NAME"), "abide")
            .env(&format!("GIT_{role}_EMAIL"), "abide@localhost")
            .env(&format!("GIT_{role}_DATE"), format!("@{date} +0000"));
    }
    let parent = last.head.iter().flat_map(|head| ["-p", head.as_str()]);
    let commit = git.call(&["commit-tree", "--no-gpg-sign", tree.as_str()]).args(parent);
    let message = format!("{}\n", message.replace('\0', " ").trim_end());
    oid(commit.input(message.as_bytes(), scratch.path())?)
}
