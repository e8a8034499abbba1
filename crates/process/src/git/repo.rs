//! Locates the user's repository and its configuration.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abide_core::Session;

use super::{Error, Git, GitPaths, Result, at, records};
use crate::sandbox::GitSandbox;

/// A checkout and its repository.
#[derive(Clone)]
pub struct Repo {
    /// Runs git in the top folder, with the user's own index and objects.
    pub git: Git,
    /// The top folder of the checkout.
    pub top: PathBuf,
    /// This checkout's own git directory.
    pub git_dir: PathBuf,
    /// The git directory that the checkout shares with its linked worktrees.
    pub common_dir: PathBuf,
    /// The folder that git looks for hooks in.
    pub hooks_dir: PathBuf,
    /// Whether objects are named by SHA-256 instead of SHA-1.
    pub is_sha256: bool,
}

/// The locations of git's configuration.
pub struct Settings {
    /// The configuration files and the hooks folder.
    pub paths: Vec<PathBuf>,
    /// The user's global ignore and attributes files.
    pub patterns: Vec<PathBuf>,
}

impl Repo {
    /// Finds the checkout that contains the session's workspace. Its git commands inherit none of
    /// the session's secrets, and run in the session's sandbox.
    pub(crate) fn of(session: &Session) -> Result<Self> {
        let folder = &*session.workspace;
        let mut repo = Self::find(folder)?;
        if session.sandbox.is_some() {
            let paths = GitPaths::within(&repo, &folder.canonicalize().map_err(at(folder))?)?;
            let paths = paths.ok_or_else(|| Error::NoRepository {
                folder: folder.to_owned(),
                why: format!(
                    "the sandbox does not expose the repository in {}",
                    repo.top.display()
                ),
            })?;
            repo.git = repo.git.within(GitSandbox::new(session, paths).map_err(at(folder))?);
        } else {
            repo.refuse_links()?;
        }
        repo.git = repo.git.hiding(session.secrets.names());
        Ok(repo)
    }

    /// Finds the checkout that contains `folder`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::NoRepository`] if `folder` is not in a checkout, or if git 2.31 or later is
    /// not installed.
    pub fn find(folder: &Path) -> Result<Self> {
        // Do not let git discover a bare repository. A tool can imitate one with ordinary files,
        // and its configuration could point git at any checkout.
        Self::describe(folder, "--show-toplevel", &["safe.bareRepository=explicit"])
    }

    /// Finds the repository that contains `folder`, which may be bare. The result's `top` is the
    /// common git directory.
    ///
    /// # Errors
    ///
    /// Returns [`Error::NoRepository`] if `folder` is not in a repository, or if git 2.31 or later
    /// is not installed.
    pub fn find_store(folder: &Path) -> Result<Self> {
        Self::describe(folder, "--git-common-dir", &[])
    }

    fn describe(folder: &Path, top: &str, settings: &[&'static str]) -> Result<Self> {
        let missing = |why| Error::NoRepository { folder: folder.to_owned(), why };
        folder.metadata().map_err(|error| missing(error.to_string()))?;
        // `refused_folder` parses git's message, so the message must be in English.
        let git = Git::with_configured_hooks(folder).settings(settings).env("LANGUAGE", "en");
        let places = ["--git-dir", "--git-common-dir", "--git-path", "hooks"];
        let ask = || {
            let asked = git.call(&["rev-parse", "--path-format=absolute", top]).args(places);
            asked.args(["--show-object-format"]).run()
        };
        let answer = match ask() {
            // Retry, because the last sandbox to exit may have removed its `commondir` placeholder
            // just after git found it.
            Err(Error::Failed { message, .. }) if message.contains("commondir") => ask(),
            answer => answer,
        };
        let output = answer.map_err(|error| match error {
            Error::Failed { message, .. } => match refused_folder(&message) {
                Some(folder) => {
                    let word = format!("'{}'", folder.replace('\'', r"'\''"));
                    Error::OtherOwner { folder: folder.into(), word }
                }
                None => missing(message),
            },
            other => other,
        })?;
        let lines = output.trim_ascii_end().split(|&byte| byte == b'\n');
        let lines: Vec<_> = lines.map(|line| Path::new(OsStr::from_bytes(line))).collect();
        let [top, git_dir, common_dir, hooks_dir, format] = lines[..] else {
            return Err(missing(
                "git must be 2.31 or later, and paths must have no line breaks".into(),
            ));
        };
        Ok(Self {
            // `safe.directory` names a checkout, so git may refuse to run in its git directory.
            git: Git::new(if top == common_dir { folder } else { top }).settings(settings),
            top: top.canonicalize().map_err(at(top))?,
            git_dir: git_dir.to_owned(),
            common_dir: common_dir.to_owned(),
            hooks_dir: hooks_dir.to_owned(),
            is_sha256: format == "sha256",
        })
    }

    /// Returns the locations of git's configuration.
    ///
    /// # Errors
    ///
    /// Fails if `git config` fails.
    pub fn settings(&self) -> Result<Settings> {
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
                // List an included file even if it does not exist yet.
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

/// Returns the repository that git's `message` names, if git refused it for having another owner.
fn refused_folder(message: &str) -> Option<&str> {
    let (_, rest) = (message.split_once("dubious ownership in repository at '"))
        .or_else(|| message.split_once("unsafe repository ('"))?;
    ["'; ", "' is owned"].iter().find_map(|end| Some(rest.split_once(end)?.0))
}
