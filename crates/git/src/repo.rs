//! The questions that checkpoints ask of a repository.

use std::path::{Path, PathBuf};

use abide_process::git::Call;
pub(crate) use abide_process::git::{Git, Repo};

use crate::{
    error::{Error, Result, garbled},
    names::{Branch, Oid},
};

/// What is checked out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Head {
    /// `None` before the first commit.
    pub(crate) commit: Option<Oid>,
    /// `None` when detached.
    pub(crate) branch: Option<Branch>,
}

/// Returns the folder in which abide stores what it knows about a checkout.
pub(crate) fn state_dir(git_dir: &Path) -> PathBuf {
    git_dir.join("abide/checkpoints")
}

/// Runs a command that prints an object's id.
pub(crate) fn oid(call: Call<'_>) -> Result<Oid> {
    let name = call.name().to_owned();
    Oid::parse(&call.run()?).ok_or_else(|| garbled(&name))
}

/// Questions about the refs and objects that a [`Git`] can see.
pub(crate) trait Queries {
    /// Returns the commit and the branch that are checked out.
    fn head(&self) -> Result<Head>;

    /// Returns the branch that is checked out, or `None` if `HEAD` is detached.
    fn branch(&self) -> Result<Option<Branch>>;

    /// Returns the object that `name` refers to. The name must not begin with a dash.
    fn resolve(&self, name: &str) -> Result<Option<Oid>>;

    fn has_commit(&self, commit: &Oid) -> Result<bool>;

    /// Returns the tree of a commit, or the empty tree if there is no commit.
    fn tree_of(&self, commit: Option<&Oid>) -> Result<Oid>;

    /// Returns whether `earlier` is known to be `later` or an ancestor of it.
    ///
    /// `None` stands for the state before the first commit, which precedes every commit.
    fn leads_to(&self, earlier: Option<&Oid>, later: Option<&Oid>) -> bool;

    /// Returns whether `branch` is a name that git accepts and cannot mistake for an option.
    fn is_valid(&self, branch: &Branch) -> Result<bool>;
}

impl Queries for Git {
    fn head(&self) -> Result<Head> {
        Ok(Head { commit: self.resolve("HEAD^{commit}")?, branch: self.branch()? })
    }

    fn branch(&self) -> Result<Option<Branch>> {
        let name = self.call(&["symbolic-ref", "-q", "HEAD"]).ask()?;
        let name = name.as_deref().and_then(|name| name.strip_prefix(b"refs/heads/"));
        Ok(name.map(|name| Branch(String::from_utf8_lossy(name.trim_ascii()).into())))
    }

    fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let found = self.call(&["rev-parse", "-q", "--verify", name]).ask()?;
        found.map(|hex| Oid::parse(&hex).ok_or_else(|| garbled("rev-parse"))).transpose()
    }

    fn has_commit(&self, commit: &Oid) -> Result<bool> {
        Ok(self.resolve(&format!("{commit}^{{commit}}"))?.is_some())
    }

    fn tree_of(&self, commit: Option<&Oid>) -> Result<Oid> {
        match commit {
            Some(commit) => self
                .resolve(&format!("{commit}^{{tree}}"))?
                .ok_or_else(|| Error::MissingCommit(commit.to_string())),
            None => oid(self.call(&["hash-object", "-t", "tree", "--stdin"])),
        }
    }

    fn leads_to(&self, earlier: Option<&Oid>, later: Option<&Oid>) -> bool {
        let (Some(earlier), Some(later)) = (earlier, later) else { return earlier.is_none() };
        let asked = self.call(&["merge-base", "--is-ancestor", earlier.as_str(), later.as_str()]);
        earlier == later || asked.run().is_ok()
    }

    fn is_valid(&self, branch: &Branch) -> Result<bool> {
        let is_odd = branch.0.starts_with('-') || branch.0.contains('\0') || branch.0 == "HEAD";
        Ok(!is_odd && self.call(&["check-ref-format", &branch.reference()]).ask()?.is_some())
    }
}
