//! Works out which branches, detached commits and stash entries are the agent's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, garbled},
    names::{Branch, Oid},
    repo::Head,
    stored::manifest::{HeadMove, Manifest, Place},
    workspace::Workspace,
};

/// A commit that was left on no branch is treated as a branch whose name has this prefix.
const DETACHED: &str = "detached-";
/// How many entries of `HEAD`'s reflog a scan reads.
const REFLOG_ENTRIES: &str = "--max-count=200";

/// The refs of the workspace's repository, as of the last scan.
pub(super) struct Refs {
    /// What is checked out.
    pub(super) head: Head,
    /// The branches to save, with their tips.
    pub(super) branches: BTreeMap<Branch, Oid>,
    /// See [`Manifest::users_moves`].
    pub(super) users_moves: Vec<HeadMove>,
    owners: Owners,
    /// Where a copy of `owners` is stored for the next process that works in this checkout.
    path: PathBuf,
    /// Whether `owners` lists the user's refs. If not, nothing can be recognised as new.
    is_complete: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owners {
    /// The branches that the agent created or moved.
    agents: BTreeMap<Branch, Oid>,
    /// Where each of the user's branches was before the agent moved it, if the agent did.
    users: BTreeMap<Branch, Oid>,
    /// The stash's entries, and whether the agent made each.
    stashes: BTreeMap<Oid, bool>,
}

impl Refs {
    /// Continues from the checkpoint `last`, and from the copy at `path` if the tree `has_stayed`.
    pub(super) fn new(path: PathBuf, last: &Manifest, has_stayed: bool) -> Self {
        let json = has_stayed.then(|| fs::read(&path).ok()).flatten();
        let stored = json.and_then(|json| serde_json::from_slice(&json).ok());
        let is_complete = stored.is_some();
        let owners = stored.unwrap_or_else(|| Owners::of(last));
        let (head, branches) = (Head::default(), BTreeMap::new());
        Self { head, branches, users_moves: last.users_moves.clone(), owners, path, is_complete }
    }

    /// Counts a move of `HEAD` to `head` as the user's. Call this before [`scan`](Self::scan).
    pub(super) fn note_users_move(&mut self, head: &Head, last: &Manifest) {
        let is_scanned = self.head != Head::default();
        let from = if is_scanned { &self.head.commit } else { &last.head };
        // A checkpoint that lacks some of the agent's work may not show where the agent left `HEAD`.
        let is_known = is_scanned || !last.left_out.named.iter().any(|gap| gap.is_essential);
        if !is_known || *from == head.commit {
            return;
        }
        let (from, to) = (from.clone(), head.commit.clone());
        let continued = self.users_moves.last_mut().filter(|it| it.to == from || it.from == from);
        if let Some(previous) = continued {
            previous.to = to;
        } else if self.users_moves.len() < HeadMove::MAX_LISTED {
            self.users_moves.push(HeadMove { from, to });
        }
    }

    /// Returns the stash entries that the agent made.
    pub(super) fn stashes(&self) -> impl Iterator<Item = &Oid> {
        self.owners.stashes.iter().filter_map(|(entry, is_agents)| is_agents.then_some(entry))
    }

    /// Returns where the user's branches were before the agent moved any.
    pub(super) fn users_tips(&self) -> Vec<Oid> {
        self.owners.users.values().cloned().collect()
    }

    /// Returns whether `tip` leads to a commit that is neither the user's nor on a remote.
    pub(super) fn has_agents_commits(
        &self,
        workspace: &Workspace,
        tip: &Oid,
        base: Option<&Oid>,
    ) -> Result<bool> {
        let known = self.owners.users.values().chain(base);
        Ok(!unreachable(workspace, [tip].into_iter(), known, &[])?.is_empty())
    }

    /// Reads the refs. Those that have changed are the agent's if `is_agents_turn`.
    pub(super) fn scan(
        &mut self,
        workspace: &Workspace,
        (head, base): (Head, Option<&Oid>),
        is_agents_turn: bool,
    ) -> Result<()> {
        let Listing { branches, elsewhere, stashes } = Listing::read(workspace)?;
        let (old, mut new) = (&self.owners, Owners::default());
        let is_agents_turn = is_agents_turn && self.is_complete;

        let mut tips = old.agents.clone();
        tips.retain(|branch, _| branch.0.starts_with(DETACHED));
        if head.commit.is_some() {
            tips.extend(left_detached(workspace)?);
        }
        tips.extend(branches.clone());
        for (branch, tip) in tips {
            let users_tip = old.users.get(&branch);
            let is_agents = match old.agents.get(&branch) {
                _ if users_tip == Some(&tip) => false,
                // A user who moves their own branch again has taken it back.
                Some(agents_tip) => is_agents_turn || users_tip.is_none() || *agents_tip == tip,
                None => is_agents_turn && !elsewhere.contains(&branch),
            };
            if is_agents {
                new.users.extend(users_tip.map(|tip| (branch.clone(), tip.clone())));
                new.agents.insert(branch, tip);
            } else {
                new.users.insert(branch, tip);
            }
        }
        for entry in stashes {
            let is_agents = old.stashes.get(&entry).copied().unwrap_or(is_agents_turn);
            new.stashes.insert(entry, is_agents);
        }

        let detached = new.agents.iter().filter(|(branch, _)| !branches.contains_key(branch));
        let known = head.commit.iter().chain(base);
        let lost = unreachable(workspace, detached.map(|(_, tip)| tip), known, &["--branches"])?;
        self.branches = new.agents.clone();
        self.branches.retain(|branch, tip| branches.contains_key(branch) || lost.contains(tip));

        if !self.is_complete || new != *old {
            let json = serde_json::to_vec(&new).expect("a list of refs is plain data");
            if fs::write(&self.path, json).is_err() {
                let _ = fs::remove_file(&self.path);
            }
        }
        (self.head, self.owners, self.is_complete) = (head, new, true);
        Ok(())
    }
}

impl Owners {
    /// Returns as much as a checkpoint records.
    fn of(last: &Manifest) -> Self {
        let mut owners = Self { agents: last.branches.clone(), ..Self::default() };
        let Some(head) = last.head.clone().filter(|_| last.head != last.base) else {
            return owners;
        };
        match (&last.place, &last.home) {
            (Place::Home, Some(home)) => {
                owners.users.extend(last.base.clone().map(|base| (home.clone(), base)));
                owners.agents.insert(home.clone(), head);
            }
            // Format 1 recorded only the current branch.
            (Place::Branch(branch), _) if last.version == 1 => {
                owners.agents.insert(branch.clone(), head);
            }
            _ => {}
        }
        owners
    }
}

#[derive(Default)]
struct Listing {
    branches: BTreeMap<Branch, Oid>,
    /// The branches that are checked out in linked worktrees, where another agent may be working.
    elsewhere: BTreeSet<Branch>,
    stashes: Vec<Oid>,
}

impl Listing {
    fn read(workspace: &Workspace) -> Result<Self> {
        let (git, mut listing) = (&workspace.repo.git, Self::default());
        let format = "--format=%(objectname) %(refname) %(HEAD)%(worktreepath)";
        let listed = git.call(&["for-each-ref", format, "refs/heads", "refs/stash"]).run()?;
        for line in String::from_utf8_lossy(&listed).lines() {
            let [tip, name, checkout] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return Err(garbled("for-each-ref"));
            };
            let Some(branch) = name.strip_prefix("refs/heads/").map(|it| Branch(it.into())) else {
                listing.stashes = ids(&git.call(&["rev-list", "-g", name, "--"]).run()?);
                continue;
            };
            listing.elsewhere.extend(checkout.starts_with(" /").then(|| branch.clone()));
            let tip = Oid::parse(tip.as_bytes()).ok_or_else(|| garbled("for-each-ref"))?;
            listing.branches.insert(branch, tip);
        }
        Ok(listing)
    }
}

/// Returns the commits that a detached `HEAD` was switched away from, each with a branch's name.
///
/// Only the reflog can tell such a commit from one that an amend, a reset or a rebase discarded.
fn left_detached(workspace: &Workspace) -> Result<Vec<(Branch, Oid)>> {
    let command =
        ["log", "-g", REFLOG_ENTRIES, "--no-show-signature", "--format=%gs", "HEAD", "--"];
    let listed = workspace.repo.git.call(&command).run()?;
    let left = |line: &str| {
        let (from, _) = line.strip_prefix("checkout: moving from ")?.split_once(' ')?;
        let commit = Oid::parse(from.as_bytes())?;
        Some((Branch(format!("{DETACHED}{}", commit.short())), commit))
    };
    Ok(String::from_utf8_lossy(&listed).lines().filter_map(left).collect())
}

/// Returns the commits that `tips` reach, but `known`, `more` and the remotes' branches do not.
fn unreachable<'o>(
    workspace: &Workspace,
    tips: impl Iterator<Item = &'o Oid>,
    known: impl Iterator<Item = &'o Oid>,
    more: &[&str],
) -> Result<Vec<Oid>> {
    let mut input: String = tips.map(|tip| format!("{tip}\n")).collect();
    if input.is_empty() {
        return Ok(Vec::new());
    }
    input.extend(known.map(|commit| format!("^{commit}\n")));
    let command = [&["rev-list", "--ignore-missing", "--stdin", "--not", "--remotes"], more];
    Ok(ids(&workspace.scratch.feed(&command.concat(), input.as_bytes())?))
}

fn ids(lines: &[u8]) -> Vec<Oid> {
    lines.split(|&byte| byte == b'\n').filter_map(Oid::parse).collect()
}
