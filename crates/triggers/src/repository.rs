//! Manages the clones from which runs' checkouts are created.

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
    Launcher,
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
/// A marker file that exists until the setup script has succeeded in a clone that abide created.
const NEEDS_SETUP: &str = ".git/abide-needs-setup";
/// The ref into which the remote's `HEAD` is fetched.
const LATEST: &str = "refs/abide/latest";

/// An error from preparing a repository.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RepositoryError {
    /// The project has no repository with this alias.
    #[error("there is no [repositories.{0}] in abide.toml")]
    Unknown(String),
    /// A stored commit id or ref is not safe to pass to git.
    #[error("{0:?} is not a full commit id or ref name")]
    Misnamed(String),
    /// Git or a setup script failed.
    #[error("{program} failed: {why}")]
    #[non_exhaustive]
    Program {
        /// The command that was run.
        program: String,
        /// The command's error output and exit status.
        why: String,
    },
    /// A file operation failed.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The underlying error.
        source: io::Error,
    },
}

type Result<T> = std::result::Result<T, RepositoryError>;

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> RepositoryError {
    move |source| RepositoryError::Io { path: path.to_owned(), source }
}

/// The local clones of a project's `[repositories]`. Any number of processes can share them.
#[derive(Clone)]
pub struct Repositories(pub(crate) Arc<TriggerContext>);

impl Repositories {
    /// Creates a handle to the repositories of `project`.
    ///
    /// Setup scripts run in `session`, and its secrets are redacted from error messages.
    pub fn new(project: &Project, session: &Session) -> Self {
        Self(Arc::new(TriggerContext::new(project, session)))
    }

    /// Returns the folder of the repository `alias`, cloning it and setting it up if necessary.
    ///
    /// The clone is created atomically. Its setup script runs on each call until it has succeeded
    /// once.
    ///
    /// # Errors
    ///
    /// Returns [`RepositoryError::Unknown`] if the project has no such repository,
    /// [`RepositoryError::Program`] if git or the setup script fails, and [`RepositoryError::Io`]
    /// if a file operation fails.
    pub async fn open(&self, alias: &str) -> Result<PathBuf> {
        self.open_for(alias, &self.0.session).await
    }

    /// Works like [`open`](Self::open), but runs the setup script in `session`, and so in the
    /// sandbox of the run that needs the repository.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does.
    pub async fn open_for(&self, alias: &str, session: &Session) -> Result<PathBuf> {
        self.ensure(alias, Some(session)).await
    }

    /// Clones the repository `alias` if necessary. Without a `session`, setup is left for later.
    pub(crate) async fn ensure(&self, alias: &str, session: Option<&Session>) -> Result<PathBuf> {
        let settings = self.0.settings.repositories.get(alias);
        let settings = settings.ok_or_else(|| RepositoryError::Unknown(alias.to_owned()))?;
        let folder = self.folder(alias, settings);
        let (is_cloned, marker) = (|| folder.join(".git").exists(), folder.join(NEEDS_SETUP));
        if is_cloned() && !marker.exists() {
            return Ok(folder);
        }
        let _lock = lock(&hidden_sibling(&folder, "lock"), || {}).await?;
        if !is_cloned() {
            let draft = hidden_sibling(&folder, "draft");
            // Remove any partial clone that a killed process left behind.
            fs::remove_dir_all(&draft).await.ok();
            let places = [settings.remote.as_ref(), draft.as_os_str()];
            self.git(&self.0.dir, &["clone", "-q", "--"], &places).await?;
            fs::write(draft.join(NEEDS_SETUP), "").await.map_err(at(&draft))?;
            fs::rename(&draft, &folder).await.map_err(at(&folder))?;
        }
        if let Some(session) = session.filter(|_| marker.exists()) {
            if let Some(script) = &settings.setup_script {
                let spec = self.0.spec(folder.join(script), &[]);
                let launcher = Launcher::for_session(&session.in_workspace(&folder));
                launcher.stdout(spec, SETUP_TIMEOUT).await.map_err(|why| {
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
                // Projects share this folder and may use the same alias for different remotes, so
                // include a hash of the remote in the name.
                let remote = Some(self.0.dir.join(&settings.remote)).filter(|it| it.exists());
                let remote = remote.unwrap_or_else(|| settings.remote.clone().into());
                let digest =
                    hex::encode(&Sha256::digest(remote.as_os_str().as_encoded_bytes())[..4]);
                data.unwrap_or_else(|| self.0.path(Path::new("~/.local/share")))
                    .join(format!("abide/repositories/{alias}-{digest}"))
            }
        }
    }

    /// Fetches the branches of the clone in `folder`, and returns the commit at the remote's
    /// `HEAD`.
    ///
    /// # Errors
    ///
    /// Returns an error if git fails or the repository cannot be locked.
    pub async fn latest(&self, folder: &Path) -> Result<String> {
        let _lock = self.lock_refs(folder).await?;
        let (branches, head) = ("+refs/heads/*:refs/remotes/origin/*", format!("+HEAD:{LATEST}"));
        self.git_fetch(folder, &["--prune", "origin", branches, &head]).await?;
        self.git(folder, &["rev-parse", "--verify", LATEST], &[]).await
    }

    /// Updates the remote-tracking branches for `remote` in the repository in `folder`.
    ///
    /// # Errors
    ///
    /// Returns an error if git fails or the repository cannot be locked.
    pub async fn refresh(&self, folder: &Path, remote: &str) -> Result<()> {
        let _lock = self.lock_refs(folder).await?;
        self.git_fetch(folder, &["--no-tags", "--", remote]).await
    }

    /// Locks the repository for a fetch. Concurrent fetches would fail on each other's ref locks.
    async fn lock_refs(&self, folder: &Path) -> Result<File> {
        lock(&self.state_dir(folder).await?.join("fetch.lock"), || {}).await
    }

    /// Fetches `commit` into the repository in `folder`, unless it is already present.
    ///
    /// The commit is requested by id first. If that does not retrieve it, `reference` is fetched.
    ///
    /// # Errors
    ///
    /// Returns [`RepositoryError::Misnamed`] if `commit` is not a full id or `reference` is not a
    /// full ref name, and [`RepositoryError::Program`] if git fails.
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

    /// Returns the folder inside the git directory in which abide stores its own files.
    pub(crate) async fn state_dir(&self, folder: &Path) -> Result<PathBuf> {
        let git_dir = self.git(folder, &["rev-parse", "--absolute-git-dir"], &[]).await?;
        Ok(Path::new(&git_dir).join("abide"))
    }

    /// Runs `git fetch` outside the sandbox, because it needs the user's network and credentials.
    async fn git_fetch(&self, folder: &Path, args: &[&str]) -> Result<()> {
        let owned = folder.to_owned();
        let checked = unblock(move || Repo::find_store(&owned)?.refuse_links()).await;
        checked.map_err(|error| git_error("fetch", error))?;
        // Skip submodules, because a sandboxed process may have modified their git settings.
        let fetch = ["fetch", "-q", "--no-write-fetch-head", "--no-recurse-submodules"];
        self.git(folder, &[&fetch, args].concat(), &[]).await.map(drop)
    }

    async fn git(&self, folder: &Path, args: &[&str], paths: &[&OsStr]) -> Result<String> {
        let git = self.0.git(folder);
        let call = git.call(args).args(paths);
        let output = call.run_unconfined(GIT_TIMEOUT, &self.0.session.secrets).await;
        let output = output.map_err(|error| git_error(args[0], error))?;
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

/// Returns a hidden path next to `folder`, and therefore on the same file system.
fn hidden_sibling(folder: &Path, purpose: &str) -> PathBuf {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    folder.with_file_name(format!(".{name}.abide-{purpose}"))
}

/// Waits for the lock on `path`. The lock is released when the file is dropped or the process dies.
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
