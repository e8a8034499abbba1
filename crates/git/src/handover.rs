//! Hands an agent's work to a person, as a patch or as a branch.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use abide_process::unblock;
use abide_runner::checkpoint::History;

use crate::{
    error::{Error, Result, corrupt},
    merge,
    names::{Branch, Change, Entry, Oid, RepoPath},
    repo::{Queries, Repo, oid},
    scratch::Scratch,
    stored::{
        load::Loaded,
        manifest::{Gap, HeadMove, Manifest, Manifests},
        snapshot::Layer,
    },
};

/// The file at the top of every JSONL store.
const STORE_MARKER: &[u8] = b"abide-store.json";

/// What an agent changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// A patch for `git apply` at the top of the checkout. It contains the agent's text, unescaped.
    pub patch: Vec<u8>,
    /// One line for each change that was not saved, and so is not in the patch.
    pub left_out: Vec<String>,
    /// One line for each file that is saved as the agent's work, but that the user may have changed.
    pub uncertain: Vec<String>,
    /// The branches that the agent committed on and left, whose commits are not in the patch.
    pub other_branches: Vec<String>,
}

/// Where an agent's work was put.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// The commit that the branch is at.
    pub commit: String,
    /// One line for each change that was not saved, and so is not on the branch.
    pub left_out: Vec<String>,
    /// One line for each file that is saved as the agent's work, but that the user may have changed.
    pub uncertain: Vec<String>,
    /// The further branches that were created, one for each of [`Diff::other_branches`].
    pub other_branches: Vec<String>,
}

/// Returns what the agent changed, committed or not, up to the last checkpoint in `history`.
///
/// `repository` is a folder in any clone that has the commit that the run began on.
///
/// # Errors
///
/// Returns [`Error::NothingSaved`] if there are no checkpoints, and [`Error::MissingCommit`] if the
/// clone lacks that commit. Also fails if the store or git does, or if a checkpoint is damaged.
pub async fn diff(history: &History, repository: &Path) -> Result<Diff> {
    let work = Work::load(history, repository).await?;
    unblock(move || {
        let command = ["diff-tree", "-p", "-M", "--binary", "--no-ext-diff", "--no-textconv"];
        let (origin, tree) = work.ends_of_diff()?;
        let trees = [origin.as_str(), tree.as_str()];
        Ok(Diff {
            patch: work.scratch.git.call(&command).args(trees).run()?,
            left_out: work.last.left_out.lines(),
            uncertain: work.last.uncertain.lines(),
            other_branches: work.other_branches().map(|(branch, _)| branch.0.clone()).collect(),
        })
    })
    .await
}

/// Creates `branch` from the agent's own commits, and one commit with `message` for the rest.
///
/// Each branch that the agent committed on and left is created too, with `branch` and a hyphen
/// before its name. The working tree, the index and `HEAD` do not change. The same work and message
/// always produce the same commit, so this is safe to repeat.
///
/// # Errors
///
/// Fails as [`diff`] does. Returns [`Error::BranchExists`], and creates nothing, if one of the
/// branches is already at another commit.
pub async fn apply(
    history: &History,
    repository: &Path,
    branch: &str,
    message: &str,
) -> Result<Applied> {
    let work = Work::load(history, repository).await?;
    let (name, message) = (branch.to_owned(), message.to_owned());
    unblock(move || {
        let (git, commit) = (&work.repo.git, work.commit_the_rest(&message)?);
        let others = work.other_branches().map(|(it, tip)| (format!("{name}-{}", it.0), tip));
        let others: Vec<_> = others.collect();
        let mut missing = Vec::new();
        for (branch, commit) in [(name, &commit)].iter().chain(&others) {
            let branch = Branch(branch.clone());
            if !git.is_valid(&branch)? {
                return Err(Error::Invalid(format!("{:?} is not a valid branch name", branch.0)));
            }
            match git.resolve(&branch.reference())? {
                Some(tip) if tip == **commit => {}
                // Creating the branch that an unborn HEAD names would change what is checked out.
                None if git.branch()?.as_ref() != Some(&branch) => missing.push((branch, *commit)),
                _ => return Err(Error::BranchExists(branch.0)),
            }
        }
        for (branch, commit) in missing {
            work.scratch.export(commit, &work.repo).map_err(corrupt)?;
            let create = ["update-ref", "--no-deref", "-m", "abide: apply"];
            git.call(&create).args([&branch.reference(), commit.as_str(), ""]).run()?;
        }
        Ok(Applied {
            commit: commit.to_string(),
            left_out: work.last.left_out.lines(),
            uncertain: work.last.uncertain.lines(),
            other_branches: others.into_iter().map(|(name, _)| name).collect(),
        })
    })
    .await
}

/// Returns the commit that the last checkpoint in `history` builds on, and can be restored on.
///
/// # Errors
///
/// Fails if that checkpoint is damaged or needs a newer release.
pub fn base_commit(history: &History) -> Result<Option<String>> {
    Ok(Manifests::of(history)?.0.pop().and_then(|last| last.base).map(|base| base.to_string()))
}

/// Returns the path from the top of the checkout to the workspace that `history` was saved in.
///
/// # Errors
///
/// Fails like [`base_commit`].
pub fn subfolder(history: &History) -> Result<PathBuf> {
    let saved = Manifests::of(history)?.0.pop().map(|last| last.folder).unwrap_or_default();
    // The store is not trusted, so the path must not lead out of the checkout.
    Ok(Path::new(&saved).components().filter(|it| matches!(it, Component::Normal(_))).collect())
}

/// Returns the commit that is checked out in `folder`, or `None` if there is none yet.
///
/// # Errors
///
/// Returns [`Error::NoRepository`] if `folder` is not in a git checkout.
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

/// A tree's last checkpoint, as git objects in a scratch space.
struct Work {
    repo: Repo,
    scratch: Scratch,
    last: Manifest,
    /// The files.
    tree: Oid,
    /// The files without the agent's work.
    origin: Oid,
}

impl Work {
    async fn load(history: &History, repository: &Path) -> Result<Self> {
        let manifests = Manifests::of(history)?;
        let last = manifests.0.last().ok_or(Error::NothingSaved)?.clone();
        let repository = repository.to_owned();
        let (scratch, repo) = unblock(move || {
            let repo = Repo::find_store(&repository)?;
            repo.refuse_links()?;
            Scratch::new(&repo).map(|scratch| (scratch, repo))
        })
        .await?;
        let (mut loaded, scratch) = Loaded::read(scratch, history, &manifests, 0).await?;
        if !loaded.has_base {
            return Err(Error::MissingCommit(last.base.unwrap_or(last.base_tree).to_string()));
        }
        unblock(move || {
            loaded.unpack_commits(&scratch)?;
            let tree = loaded.tree(&scratch, &last.base_tree, Layer::Files)?;
            let origin = loaded.tree(&scratch, &last.base_tree, Layer::Origin)?;
            Ok(Self { repo, scratch, last, tree, origin })
        })
        .await
    }

    /// Returns what the commits since the base changed, except in a JSONL store.
    ///
    /// Only a person commits a store, and a checkpoint's files say nothing about it.
    fn committed(&self, head_tree: &Oid) -> Result<Vec<Change>> {
        let mut changes = self.scratch.diff(&self.last.base_tree, head_tree)?;
        let folders = changes.iter().flat_map(|change| change.path.folders());
        let markers: BTreeSet<RepoPath> =
            folders.map(|folder| folder.join(STORE_MARKER)).filter(RepoPath::is_safe).collect();
        let found = self.scratch.entries(head_tree, &markers.iter().collect())?;
        changes.retain(|change| {
            !change.path.folders().any(|folder| found.contains_key(&folder.join(STORE_MARKER)))
        });
        Ok(changes)
    }

    /// Returns the files before and after the agent's work, which includes what its commits changed
    /// outside the workspace.
    fn ends_of_diff(&self) -> Result<(Oid, Oid)> {
        let Self { scratch, last, tree, .. } = self;
        let start = self.start_of_diff()?;
        if last.folder.is_empty() || last.head == last.base {
            return Ok((start, tree.clone()));
        }
        let head_tree = scratch.git.tree_of(last.head.as_ref())?;
        let mut committed = self.committed(&head_tree)?;
        committed.retain(|change| !change.path.as_path().starts_with(&last.folder));
        let origins = self.without_agents_commits(&committed)?;
        let origins = origins.iter().map(|(path, entry)| (path, entry.as_ref()));
        let start = scratch.patched(&start, origins).map_err(corrupt)?;
        let end = scratch.patched(tree, committed.iter().map(Change::outcome)).map_err(corrupt)?;
        Ok((start, end))
    }

    /// Returns what each path in `committed` would be if only the user had made commits.
    fn without_agents_commits(
        &self,
        committed: &[Change],
    ) -> Result<BTreeMap<RepoPath, Option<Entry>>> {
        let Self { scratch, last, .. } = self;
        let mut origins: BTreeMap<RepoPath, Option<Entry>> =
            committed.iter().map(|change| (change.path.clone(), change.old.clone())).collect();
        for HeadMove { from, to } in last.users_moves.iter().take(HeadMove::MAX_LISTED) {
            // The last chain need not have a commit that was later discarded.
            let trees = (scratch.git.tree_of(from.as_ref()), scratch.git.tree_of(to.as_ref()));
            let (Ok(from), Ok(to)) = trees else { continue };
            for change in scratch.diff(&from, &to)? {
                let Some(origin) = origins.get_mut(&change.path) else { continue };
                *origin = match (origin.take(), &change.old, &change.new) {
                    // A file that the agent created is the agent's as a whole.
                    (None, Some(_), _) => None,
                    (Some(first), Some(old), Some(new))
                        if first != *old
                            && first.mode != Entry::SUBMODULE
                            && !change.involves_submodule() =>
                    {
                        let contents = scratch.read([&first.oid, &old.oid, &new.oid])?;
                        let merged = merge::without_agents_work(
                            &contents[&first.oid],
                            &contents[&old.oid],
                            &contents[&new.oid],
                        );
                        let mode = if new.mode == old.mode { first.mode } else { new.mode };
                        let oid = Oid::of_blob(&merged, scratch.is_sha256);
                        scratch.unpack(&[merged.into()], &[])?;
                        Some(Entry { mode, oid })
                    }
                    _ => change.new.clone(),
                };
            }
        }
        Ok(origins)
    }

    /// Returns `origin` without those edits of the user's that the agent stashed or discarded.
    fn start_of_diff(&self) -> Result<Oid> {
        let Self { scratch, last, .. } = self;
        let changed = scratch.diff(&last.base_tree, &self.tree)?.into_iter();
        let changed: BTreeMap<_, _> = changed.map(|change| (change.path, change.new)).collect();
        let mut kept = scratch.diff(&last.base_tree, &self.origin)?;
        kept.retain(|change| changed.contains_key(&change.path));

        let has_stashed = last.left_out.named.iter().any(|gap| gap.why == Gap::STASHED);
        for Change { path, old, new } in &mut kept {
            let (Some(base), Some(origin), Some(saved)) = (old, new, &changed[path]) else {
                continue;
            };
            if origin.oid != saved.oid && base.mode != Entry::SUBMODULE {
                let ids = [&base.oid, &origin.oid, &saved.oid];
                let contents = scratch.read(ids)?;
                let start =
                    merge::without_undone_edits(ids.map(|id| &contents[id][..]), has_stashed);
                origin.oid = Oid::of_blob(&start, scratch.is_sha256);
                scratch.unpack(&[start.into()], &[])?;
            }
        }
        scratch.patched(&last.base_tree, kept.iter().map(Change::outcome))
    }

    /// Returns the agent's branches that have commits which its `HEAD` lacks.
    fn other_branches(&self) -> impl Iterator<Item = (&Branch, &Oid)> {
        let is_merged = |tip| self.scratch.git.leads_to(Some(tip), self.last.head.as_ref());
        self.last.branches.iter().filter(move |(_, tip)| !is_merged(tip))
    }

    /// Returns the agent's `HEAD` with its uncommitted work on top, but without the user's.
    fn commit_the_rest(&self, message: &str) -> Result<Oid> {
        let Self { scratch, last, .. } = self;
        let git = &scratch.git;
        let head_tree = git.tree_of(last.head.as_ref())?;
        if let Some(head) = &last.head {
            let walked = git.call(&["rev-list", "--quiet", head.as_str(), "--not", "--all"]).run();
            let base = last.base.as_ref().unwrap_or(head);
            walked.map_err(|_| Error::MissingCommit(base.to_string()))?;
        }
        let touched = scratch.diff(&self.origin, &self.tree)?.into_iter();
        let committed = self.committed(&head_tree)?.into_iter();
        // The checkpoint's files say nothing about paths that are outside it or were left out.
        let left_out: BTreeSet<_> = last.left_out.named.iter().map(|gap| &gap.what).collect();
        let committed = committed.filter(|change| {
            change.path.as_path().starts_with(&last.folder)
                && !change.involves_submodule()
                && !change.path.and_folders().any(|path| left_out.contains(&path.to_string()))
        });
        let paths: BTreeSet<_> = touched.chain(committed).map(|change| change.path).collect();
        let mut rest = scratch.diff(&head_tree, &self.tree)?;
        rest.retain(|change| paths.contains(&change.path));

        let mut date = "0".to_owned();
        if let Some(head) = &last.head {
            if rest.is_empty() {
                return Ok(head.clone());
            }
            let listed = git.call(&["rev-list", "--timestamp", "-1", head.as_str()]).run()?;
            let listed = String::from_utf8_lossy(&listed);
            date = listed.chars().take_while(char::is_ascii_digit).collect();
        }
        let tree = scratch.patched(&head_tree, rest.iter().map(Change::outcome))?;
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
}
