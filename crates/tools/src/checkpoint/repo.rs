//! The user's repository: where it is, and what it holds.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abide_runner::Session;

use super::{
    error::{At, Error, Result},
    git::{Git, garbled},
    links,
    names::{Branch, Oid, RepoPath, records},
    paths::GitPaths,
};
use crate::sandbox::GitSandbox;

/// A checkout and its repository.
#[derive(Clone)]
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
}

/// Where git's settings are.
pub(super) struct Settings {
    /// The files that hold them, and the folder of its hooks.
    pub(super) paths: Vec<PathBuf>,
    /// The user's own lists of ignored files and of attributes.
    pub(super) patterns: Vec<PathBuf>,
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
    /// The checkout of the session's workspace, with a git that gets none of the session's secrets
    /// and runs in its sandbox.
    pub(super) fn of(session: &Session) -> Result<Self> {
        let folder = &*session.workspace;
        let mut repo = Self::find(folder)?;
        if session.sandbox.is_some() {
            let paths = GitPaths::within(&repo, &folder.canonicalize().at(folder)?)?;
            let paths = paths.ok_or_else(|| Error::NoRepository {
                folder: folder.to_owned(),
                why: format!("a sandbox is not shown the repository in {}", repo.top.display()),
            })?;
            repo.git = repo.git.within(GitSandbox::new(session, paths).at(folder)?);
        } else {
            links::refuse(&repo)?;
        }
        repo.git = repo.git.hiding(session.secrets.names());
        Ok(repo)
    }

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
        let places = ["--git-dir", "--git-common-dir", "--git-path", "hooks"];
        let ask = || {
            let asked = git.call(&["rev-parse", "--path-format=absolute", top]).args(places);
            asked.args(["--show-object-format"]).run()
        };
        let answer = match ask() {
            // The last sandbox to end has removed that file just as git had found it.
            Err(Error::Git { message, .. }) if message.contains("commondir") => ask(),
            answer => answer,
        };
        let output = answer.map_err(|error| match error {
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

    /// Asks git where its settings are.
    pub(super) fn settings(&self) -> Result<Settings> {
        let listed = self.git.call(&["config", "--list", "--show-origin", "-z"]).run()?;
        let home = env::home_dir();
        let own = env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
        let own = own.or_else(|| Some(home.as_ref()?.join(".config")));
        let mut patterns = ["git/ignore", "git/attributes"].map(|it| Some(own.as_ref()?.join(it)));
        let mut paths = vec![self.hooks_dir.clone()];
        let mut records = records(&listed);
        while let (Some(origin), Some(setting)) = (records.next(), records.next()) {
            let file = origin.strip_prefix(b"file:").map(|it| self.top.join(OsStr::from_bytes(it)));
            let setting = String::from_utf8_lossy(setting);
            let (key, value) = setting.split_once('\n').unwrap_or_default();
            let named_from = |folder: &Path| match value.strip_prefix("~/").zip(home.as_ref()) {
                Some((rest, home)) => home.join(rest),
                None => folder.join(value),
            };
            match key {
                "core.excludesfile" => patterns[0] = Some(named_from(&self.top)),
                "core.attributesfile" => patterns[1] = Some(named_from(&self.top)),
                // A file that is included counts even if it does not exist yet.
                _ if key.starts_with("include") && key.ends_with(".path") => {
                    paths.extend(file.as_deref().and_then(Path::parent).map(named_from));
                }
                _ => {}
            }
            paths.extend(file);
        }
        paths.sort();
        paths.dedup();
        Ok(Settings { paths, patterns: patterns.into_iter().flatten().collect() })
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
