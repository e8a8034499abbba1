//! The user's repository: where it is, and what it holds.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    error::{At, Error, Result},
    git::{Git, garbled},
    names::{Branch, Oid, RepoPath, records},
};

/// A checkout and its repository.
#[derive(Clone, Debug)]
pub(super) struct Repo {
    /// Runs at the top, on the user's own index and objects.
    pub(super) git: Git,
    pub(super) top: PathBuf,
    /// This checkout's own git directory.
    pub(super) git_dir: PathBuf,
    /// The one that it shares with its linked worktrees.
    pub(super) common_dir: PathBuf,
    pub(super) hooks_dir: PathBuf,
    pub(super) is_sha256: bool,
    /// Whether to look for changes in the repositories inside it. Git then runs the filters that
    /// their own settings name, which a sandboxed process may have written.
    pub(super) enters_submodules: bool,
}

/// What is checked out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Head {
    /// `None` before the first commit.
    pub(super) commit: Option<Oid>,
    /// `None` when detached.
    pub(super) branch: Option<Branch>,
}

impl Repo {
    /// The checkout that `folder` is in.
    pub(super) fn find(folder: &Path) -> Result<Self> {
        // Ordinary files can pass for a bare repository, whose settings could name any checkout.
        Self::describe(folder, "--show-toplevel", &["safe.bareRepository=explicit"])
    }

    /// The repository that `folder` is in, which may be bare. Its `top` is its git directory.
    pub(super) fn find_store(folder: &Path) -> Result<Self> {
        Self::describe(folder, "--git-common-dir", &[])
    }

    fn describe(folder: &Path, top: &str, settings: &[&'static str]) -> Result<Self> {
        let missing = |why| Error::NoRepository { folder: folder.to_owned(), why };
        folder.metadata().map_err(|error| missing(error.to_string()))?;
        let git = Git::new(folder).settings(settings);
        let asked = git.call(&["rev-parse", "--path-format=absolute", top]).args([
            "--git-dir",
            "--git-common-dir",
            "--git-path",
            "hooks",
            "--show-object-format",
        ]);
        let output = asked.run().map_err(|error| match error {
            Error::Git { message, .. } => missing(message),
            other => other,
        })?;
        let lines = output.trim_ascii_end().split(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.map(|line| Path::new(OsStr::from_bytes(line))).collect();
        let [top, git_dir, common_dir, hooks_dir, format] = lines[..] else {
            return Err(missing("it takes git 2.31 or later, and a path on one line".to_owned()));
        };
        Ok(Self {
            git: Git::new(top).without_hooks().settings(settings),
            top: top.canonicalize().at(top)?,
            git_dir: git_dir.to_owned(),
            common_dir: common_dir.to_owned(),
            hooks_dir: hooks_dir.to_owned(),
            is_sha256: format == "sha256",
            enters_submodules: true,
        })
    }

    /// Where this checkout keeps what we know about it.
    pub(super) fn state_dir(&self) -> PathBuf {
        state_dir(&self.git_dir)
    }

    pub(super) fn head(&self) -> Result<Head> {
        let name = self.git.call(&["symbolic-ref", "-q", "HEAD"]).ask()?;
        let name = name.as_deref().and_then(|name| name.strip_prefix(b"refs/heads/"));
        let branch = name.map(|name| Branch(String::from_utf8_lossy(name.trim_ascii()).into()));
        Ok(Head { commit: self.git.resolve("HEAD^{commit}")?, branch })
    }

    /// The files that git reads its settings from, and the folder of its hooks.
    pub(super) fn settings_paths(&self) -> Result<Vec<PathBuf>> {
        let listed = self.git.call(&["config", "--list", "--show-origin", "-z"]).run()?;
        let mut paths = vec![self.hooks_dir.clone()];
        let mut records = records(&listed);
        while let (Some(origin), Some(setting)) = (records.next(), records.next()) {
            let Some(file) = origin.strip_prefix(b"file:") else { continue };
            let file = self.top.join(OsStr::from_bytes(file));
            // A file that is included counts even if it does not exist yet.
            let setting = String::from_utf8_lossy(setting);
            if let (Some((key, value)), Some(folder)) = (setting.split_once('\n'), file.parent())
                && key.starts_with("include")
                && key.ends_with(".path")
            {
                let in_home = value.strip_prefix("~/").zip(std::env::home_dir());
                paths.push(in_home.map_or(folder.join(value), |(rest, home)| home.join(rest)));
            }
            paths.push(file);
        }
        paths.sort();
        paths.dedup();
        Ok(paths)
    }
}

pub(super) fn state_dir(git_dir: &Path) -> PathBuf {
    git_dir.join("abide/checkpoints")
}

/// Questions about whichever index and objects git is pointed at.
impl Git {
    /// The object that `name` names. It must not begin with a dash.
    pub(super) fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let found = self.call(&["rev-parse", "-q", "--verify", name]).ask()?;
        found.map(|hex| Oid::parse(&hex).ok_or_else(|| garbled("rev-parse"))).transpose()
    }

    pub(super) fn has_commit(&self, commit: &Oid) -> Result<bool> {
        Ok(self.resolve(&format!("{commit}^{{commit}}"))?.is_some())
    }

    /// The files of a commit, or none at all.
    pub(super) fn tree_of(&self, commit: Option<&Oid>) -> Result<Oid> {
        match commit {
            Some(commit) => self
                .resolve(&format!("{commit}^{{tree}}"))?
                .ok_or_else(|| Error::MissingCommit(commit.to_string())),
            None => self.call(&["hash-object", "-t", "tree", "--stdin"]).oid(),
        }
    }

    /// Whether `later` is known to be `earlier` or to come after it. All come after no commit.
    pub(super) fn leads_to(&self, earlier: Option<&Oid>, later: Option<&Oid>) -> bool {
        let (Some(earlier), Some(later)) = (earlier, later) else { return earlier.is_none() };
        let asked = self.call(&["merge-base", "--is-ancestor", earlier.as_str(), later.as_str()]);
        earlier == later || asked.run().is_ok()
    }

    pub(super) fn is_valid(&self, branch: &Branch) -> Result<bool> {
        let is_odd = branch.0.starts_with('-') || branch.0.contains('\0') || branch.0 == "HEAD";
        Ok(!is_odd && self.call(&["check-ref-format", &branch.reference()]).ask()?.is_some())
    }

    /// The files in the index that an ignore rule matches.
    pub(super) fn listed_but_ignored(&self) -> Result<BTreeSet<RepoPath>> {
        let listed = self.call(&["ls-files", "-z", "-ci", "--exclude-standard"]).run()?;
        Ok(records(&listed).map(|path| RepoPath(path.to_vec())).collect())
    }
}
