//! The clones that runs' checkouts are made from.

use std::{
    env,
    ffi::OsStr,
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use abide_process::{
    git::{self, Repo},
    unblock,
};
use abide_project::{Project, triggers};
use abide_runner::Session;
use sha2::{Digest, Sha256};
use tokio::{fs, time::sleep};

use crate::context::TriggerContext;

const GIT_TIMEOUT: Duration = Duration::from_secs(600);
const SETUP_TIMEOUT: Duration = Duration::from_secs(20 * 60);
pub(crate) const LOCK_POLL: Duration = Duration::from_millis(50);
/// In git's directory, shows that a clone of ours has yet to pass its setup script.
const NEEDS_SETUP: &str = ".git/abide-needs-setup";
/// Where a fetch leaves the remote's `HEAD`.
const LATEST: &str = "refs/abide/latest";

/// Why a repository is not ready.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RepositoryError {
    /// The project has none of this alias.
    #[error("there is no [repositories.{0}] in abide.toml")]
    Unknown(String),
    /// A stored commit or ref is not in a form that is safe to give to git.
    #[error("{0:?} is not a commit's id or a ref")]
    Misnamed(String),
    /// Git or a setup script failed.
    #[error("{program} failed: {why}")]
    Program {
        /// What was run.
        program: String,
        /// What it said, and how it ended.
        why: String,
    },
    /// A file could not be used.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

type Result<T> = std::result::Result<T, RepositoryError>;

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> RepositoryError {
    move |source| RepositoryError::Io { path: path.to_owned(), source }
}

/// A project's `[repositories]` on this machine. Any number of processes can share them.
#[derive(Clone)]
pub struct Repositories(pub(crate) Arc<TriggerContext>);

impl Repositories {
    /// Those of `project`. What git and scripts say is cleared of `secrets`.
    pub fn new(project: &Project, session: &Session) -> Self {
        Self(Arc::new(TriggerContext::new(project, session)))
    }

    /// The folder of the repository `alias`, which is cloned and set up first if need be.
    ///
    /// A clone appears whole or not at all, and its setup script runs until it has succeeded once.
    pub async fn open(&self, alias: &str) -> Result<PathBuf> {
        let settings = self.0.settings.repositories.get(alias);
        let settings = settings.ok_or_else(|| RepositoryError::Unknown(alias.to_owned()))?;
        let folder = self.folder(alias, settings);
        let (is_cloned, marker) = (|| folder.join(".git").exists(), folder.join(NEEDS_SETUP));
        if is_cloned() && !marker.exists() {
            return Ok(folder);
        }
        let _lock = lock(&beside(&folder, "lock"), || {}).await?;
        if !is_cloned() {
            let draft = beside(&folder, "draft");
            // It is what a killed clone left, if it is there at all.
            fs::remove_dir_all(&draft).await.ok();
            let places = [settings.remote.as_ref(), draft.as_os_str()];
            self.git(&self.0.dir, &["clone", "-q", "--"], &places).await?;
            fs::write(draft.join(NEEDS_SETUP), "").await.map_err(at(&draft))?;
            fs::rename(&draft, &folder).await.map_err(at(&folder))?;
        }
        if marker.exists() {
            if let Some(script) = &settings.setup_script {
                let spec = self.0.spec(folder.join(script), &[]);
                self.0.launcher(&folder).stdout(spec, SETUP_TIMEOUT).await.map_err(|why| {
                    RepositoryError::Program { program: script.display().to_string(), why }
                })?;
            }
            fs::remove_file(&marker).await.map_err(at(&marker))?;
        }
        Ok(folder)
    }

    fn folder(&self, alias: &str, settings: &triggers::Repository) -> PathBuf {
        match (&settings.path, &self.0.settings.workspace_dir) {
            (Some(path), _) => self.0.path(path),
            (None, Some(all)) => self.0.path(all).join(alias),
            (None, None) => {
                let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
                let data = data.filter(|it| it.is_absolute());
                // Projects share the folder, and may give one alias to different remotes.
                let remote = Some(self.0.dir.join(&settings.remote)).filter(|it| it.exists());
                let remote = remote.unwrap_or_else(|| settings.remote.clone().into());
                let digest =
                    hex::encode(&Sha256::digest(remote.as_os_str().as_encoded_bytes())[..4]);
                data.unwrap_or_else(|| self.0.path(Path::new("~/.local/share")))
                    .join(format!("abide/repositories/{alias}-{digest}"))
            }
        }
    }

    /// Fetches the branches of the clone in `folder`, and gives the commit at its remote's `HEAD`.
    pub async fn latest(&self, folder: &Path) -> Result<String> {
        let _lock = self.lock_refs(folder).await?;
        let (branches, head) = ("+refs/heads/*:refs/remotes/origin/*", format!("+HEAD:{LATEST}"));
        self.git_fetch(folder, &["--prune", "origin", branches, &head]).await?;
        self.git(folder, &["rev-parse", "--verify", LATEST], &[]).await
    }

    /// Brings the branches that the repository in `folder` tracks of `remote` up to date.
    pub async fn refresh(&self, folder: &Path, remote: &str) -> Result<()> {
        let _lock = self.lock_refs(folder).await?;
        self.git_fetch(folder, &["--no-tags", "--", remote]).await
    }

    /// Two fetches at once would fail on each other's locks.
    async fn lock_refs(&self, folder: &Path) -> Result<File> {
        lock(&self.state_dir(folder).await?.join("fetch.lock"), || {}).await
    }

    /// Fetches `commit` into the repository in `folder` unless it is there: by its id, or if the
    /// remote will not give it so, by way of `reference`.
    pub async fn fetch(
        &self,
        folder: &Path,
        remote: &str,
        commit: &str,
        reference: Option<&str>,
    ) -> Result<()> {
        if !matches!(commit.len(), 40 | 64) || !commit.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(RepositoryError::Misnamed(commit.to_owned()));
        }
        let is_ref = |name: &str| name.starts_with("refs/") && !name.contains([':', '*']);
        if let Some(name) = reference.filter(|name| !is_ref(name)) {
            return Err(RepositoryError::Misnamed(name.to_owned()));
        }
        let has_it = async || self.git(folder, &["cat-file", "-e", commit], &[]).await.is_ok();
        let mut result = Ok(());
        for wanted in [commit].into_iter().chain(reference) {
            if has_it().await {
                return Ok(());
            }
            result = self.git_fetch(folder, &["--no-tags", "--", remote, wanted]).await;
        }
        result
    }

    /// The folder in git's directory for our own files.
    pub(crate) async fn state_dir(&self, folder: &Path) -> Result<PathBuf> {
        let git_dir = self.git(folder, &["rev-parse", "--absolute-git-dir"], &[]).await?;
        Ok(Path::new(&git_dir).join("abide"))
    }

    /// It needs the user's network and credentials, so it cannot run in a sandbox.
    async fn git_fetch(&self, folder: &Path, words: &[&str]) -> Result<()> {
        let owned = folder.to_owned();
        let checked = unblock(move || Repo::find_store(&owned)?.refuse_links()).await;
        checked.map_err(|error| git_error("fetch", error))?;
        // A submodule has settings of its own, which a sandboxed process may have written.
        let fetch = ["fetch", "-q", "--no-write-fetch-head", "--no-recurse-submodules"];
        self.git(folder, &[&fetch, words].concat(), &[]).await.map(drop)
    }

    async fn git(&self, folder: &Path, words: &[&str], paths: &[&OsStr]) -> Result<String> {
        let git = self.0.git(folder);
        let call = git.call(words).args(paths);
        let output = call.run_unconfined(GIT_TIMEOUT, &self.0.session.secrets).await;
        let output = output.map_err(|error| git_error(words[0], error))?;
        Ok(String::from_utf8_lossy(&output).trim_end().to_owned())
    }
}

fn git_error(command: &str, error: git::Error) -> RepositoryError {
    let why = match error {
        git::Error::Failed { message, .. } => message,
        other => other.to_string(),
    };
    RepositoryError::Program { program: format!("git {command}"), why }
}

/// A hidden neighbour of `folder`, which is then on the same disk.
fn beside(folder: &Path, purpose: &str) -> PathBuf {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    folder.with_file_name(format!(".{name}.abide-{purpose}"))
}

/// Waits for the lock on `path`, which is held until the file is dropped or its process dies.
pub(crate) async fn lock(path: &Path, mut on_wait: impl FnMut()) -> Result<File> {
    let open = async {
        fs::create_dir_all(path.parent().unwrap_or(path)).await?;
        let mut options = fs::OpenOptions::new();
        let file = options.create(true).append(true).open(path).await?.into_std().await;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => {
                    on_wait();
                    sleep(LOCK_POLL).await;
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    };
    open.await.map_err(at(path))
}
