//! [`GitCheckpoints`], which connects saving and restoring to the runner.

use std::{
    path::PathBuf,
    sync::{Arc, Once},
    time::Duration,
};

use abide_process::{Launcher, Output, ProcessSpec, sandbox, unblock};
use abide_runner::{
    Session, ToolError,
    checkpoint::{Checkpointer, Checkpoints, History, TemporaryError},
    review::Permissions,
};
use async_trait::async_trait;

use crate::{
    error::{At, Error, Result},
    marker::{self, Marker},
    repo::Repo,
    restore::{Restored, Restorer},
    save::{BlockingSaver, Saver},
    scratch::Scratch,
    stored::{load::Loaded, manifest::Manifests},
    workspace::{Workspace, scope::Scope},
};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);
/// How many lines of a failed setup command's output are shown.
const SETUP_OUTPUT_LINES: usize = 20;

/// What [`GitCheckpoints`] saves, and how it restores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointOptions {
    /// The store's files and folders, which are never saved, restored or compared.
    ///
    /// A file's sidecars, such as `state.db-wal`, are excluded with it.
    pub exclude: Vec<PathBuf>,
    /// Files and folders that this process may run or read as settings at any time. A restore that
    /// would change one, even through a symbolic link, fails before it writes anything.
    pub guarded: Vec<PathBuf>,
    /// The run's rules. An untracked file of the user's that they deny to `read` is never saved.
    pub permissions: Permissions,
    /// A shell command that rebuilds ignored files after a restore. It runs until it has succeeded.
    pub setup: Option<String>,
    /// With `false`, a tree continues from the workspace as it is, and ignores its checkpoints.
    pub restore: bool,
    /// The limit on one checkpoint's changed files, and separately on its commits, uncompressed.
    ///
    /// It is 32 MiB by default, and at most [`Self::MAX_BYTES`].
    pub max_bytes: u64,
}

impl CheckpointOptions {
    /// The highest [`max_bytes`](Self::max_bytes).
    pub const MAX_BYTES: u64 = 60 << 20;
}

impl Default for CheckpointOptions {
    fn default() -> Self {
        Self {
            exclude: Vec::new(),
            guarded: Vec::new(),
            permissions: Permissions::default(),
            setup: None,
            restore: true,
            max_bytes: 32 << 20,
        }
    }
}

/// Saves and restores workspaces that are in git checkouts.
///
/// Attaching fails with an [`Error`], with the store's own error, or with a [`TemporaryError`] if
/// the disk is full.
///
/// # Examples
///
/// ```
/// # fn configure(options: &mut abide_runner::AgentOptions) {
/// options.checkpoints = Some(std::sync::Arc::new(abide_git::GitCheckpoints::default()));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct GitCheckpoints {
    options: Arc<CheckpointOptions>,
    no_git_notice: Arc<Once>,
}

impl GitCheckpoints {
    /// Creates checkpoints with these options.
    pub fn new(options: CheckpointOptions) -> Self {
        Self { options: Arc::new(options), no_git_notice: Arc::new(Once::new()) }
    }

    /// Restores the tree's files. Returns `None` if it has none, and the workspace is not in git.
    async fn restore(
        &self,
        session: &Session,
        history: &History,
        is_finished: bool,
    ) -> Result<Option<Restored>> {
        let CheckpointOptions { restore, max_bytes, .. } = *self.options;
        if max_bytes > CheckpointOptions::MAX_BYTES {
            let most = CheckpointOptions::MAX_BYTES >> 20;
            return Err(Error::Invalid(format!("a checkpoint's size limit is at most {most} MiB")));
        }
        let manifests = match Manifests::of(history) {
            Err(Error::Corrupt(_)) if !restore => Manifests::default(),
            manifests => manifests?,
        };
        let (excluded, owned) = (excluded(&self.options, session), session.clone());
        let opened = unblock(move || open(&owned, &excluded).map(|opened| (opened, excluded)));
        let ((repo, scope, scratch, marker), excluded) = match opened.await {
            Err(error @ Error::NoRepository { .. }) if restore && !manifests.0.is_empty() => {
                return Err(Error::Mismatch(error.to_string()));
            }
            Err(error @ Error::NoRepository { .. }) => {
                let notice = || tracing::warn!("this run's files will not be saved: {error}");
                self.no_git_notice.call_once(notice);
                return Ok(None);
            }
            opened => opened?,
        };
        let (loaded, scratch) = if restore {
            // The checkout may still have the files of the last checkpoint that it saw.
            let since = marker.filter(|it| !it.is_current(&manifests)).map(|marker| {
                let earlier = &manifests.0[..marker.last_here(&manifests).map_or(0, |it| it + 1)];
                earlier.iter().rposition(|manifest| manifest.starts_chain).unwrap_or(0)
            });
            let count = since.map_or(0, |since| manifests.0.len() - since);
            Loaded::read(scratch, history, &manifests, count).await?
        } else {
            (Loaded::default(), scratch)
        };
        let restorer = Restorer {
            workspace: Workspace::new(repo, scope, scratch)?,
            tree: session.tree.clone(),
            manifests,
            loaded,
            excluded,
            guarded: self.options.guarded.clone(),
            is_retry: history.is_retry,
            is_finished,
            is_workers_checkout: false,
        };
        unblock(move || restorer.run(restore)).await.map(Some)
    }

    async fn start_saving(&self, session: &Session, history: &History) -> Result<Option<Saver>> {
        let Some(mut restored) = self.restore(session, history, false).await? else {
            return Ok(None);
        };
        let setup = self.options.setup.as_ref().filter(|_| restored.marker.needs_setup);
        if let Some(command) = setup {
            set_up(command, session).await?;
        }
        let (has_set_up, session, options) =
            (setup.is_some(), session.clone(), self.options.clone());
        unblock(move || {
            if has_set_up {
                restored.marker.needs_setup = false;
                let path = Marker::path(&restored.workspace.repo.git_dir, &session.tree);
                marker::write(&path, &restored.marker)?;
            }
            Saver::new(restored, &session, &options).map(Some)
        })
        .await
    }
}

impl Default for GitCheckpoints {
    fn default() -> Self {
        Self::new(CheckpointOptions::default())
    }
}

#[async_trait]
impl Checkpoints for GitCheckpoints {
    async fn attach(
        &self,
        session: &Session,
        history: &History,
    ) -> Result<Option<Box<dyn Checkpointer>>, ToolError> {
        let saver =
            self.start_saving(session, history).await.map_err(|it| for_runner(it, session))?;
        Ok(saver.map(|saver| Box::new(BlockingSaver::from(saver)) as _))
    }

    async fn restore_finished(
        &self,
        session: &Session,
        history: &History,
    ) -> Result<(), ToolError> {
        if !self.options.restore || !history.checkpoints.iter().any(|it| !it.blobs.is_empty()) {
            return Ok(());
        }
        let problem = match self.restore(session, history, true).await {
            Ok(_) => return Ok(()),
            Err(Error::Mismatch(problem)) => problem,
            Err(Error::Elsewhere(path)) => format!("they are in {}", path.display()),
            Err(error) => return Err(for_runner(error, session)),
        };
        tracing::warn!(
            "this run had already finished, and its files were not restored: {problem}. To put its \
             work on a branch, run: abide apply {}",
            session.tree
        );
        Ok(())
    }
}

/// Converts an error into the type by which the runner knows whether to try again later.
fn for_runner(error: Error, session: &Session) -> ToolError {
    match error.or_disk_full(&session.workspace) {
        Error::Store(error) => error.into(),
        error @ Error::DiskFull(_) => TemporaryError::new(error.to_string()).into(),
        error => error.into(),
    }
}

fn open(session: &Session, excluded: &[PathBuf]) -> Result<(Repo, Scope, Scratch, Option<Marker>)> {
    let repo = Launcher::for_session(session).repo()?;
    let scope = Scope::new(&repo, &session.workspace, excluded)?;
    if scope.is_ignored(&repo)? {
        let why = "its repository ignores it".to_owned();
        return Err(Error::NoRepository { folder: session.workspace.to_path_buf(), why });
    }
    let scratch = Scratch::new(&repo)?;
    // A restore reads it again under its lock, and reports any damage.
    let marker = marker::read(&Marker::path(&repo.git_dir, &session.tree)).unwrap_or_default();
    Ok((repo, scope, scratch, marker))
}

/// Returns the paths that checkpoints must not touch: the store, and whatever is hidden from tools.
fn excluded(options: &CheckpointOptions, session: &Session) -> Vec<PathBuf> {
    let hidden = session.sandbox.iter().flat_map(|sandbox| &sandbox.hidden);
    let sidecars = hidden.clone().flat_map(|path| sandbox::sidecars(path).unwrap_or_default());
    let secret = session.secrets.files().map(Into::into);
    options.exclude.iter().chain(hidden).cloned().chain(sidecars).chain(secret).collect()
}

/// Runs the setup command as the shell tool would, so that it ends when this process does.
async fn set_up(command: &str, session: &Session) -> Result<()> {
    tracing::info!("running the setup command");
    let launcher = Launcher::for_session(session);
    launcher.wait_for_orphans().await.at("the setup command")?;
    let ran = launcher.run(ProcessSpec::shell(command), SETUP_TIMEOUT).await;
    let Output { exit, text: output, .. } = ran.at("the setup command")?;
    let lines: Vec<_> = output.lines().collect();
    let tail = lines[lines.len().saturating_sub(SETUP_OUTPUT_LINES)..].join("\n");
    exit.report(tail).map(drop).map_err(Error::Setup)
}
