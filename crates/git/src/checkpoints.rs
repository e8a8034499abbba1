//! [`GitCheckpoints`], which connects saving and restoring to the runner.

use std::{
    path::PathBuf,
    sync::{Arc, Once},
    time::Duration,
};

use abide_process::{Launcher, Output, ProcessSpec, sandbox, unblock};
use abide_runner::{
    Session, ToolError,
    checkpoint::{Checkpointer, Checkpoints, History},
};
use async_trait::async_trait;

use crate::{
    error::{At, Error, Result},
    manifest::Manifests,
    marker::{self, Marker},
    pack,
    repo::Repo,
    restore::Restorer,
    save::{Attached, Saver},
    scan::Scanner,
    scope::Scope,
    scratch::Scratch,
};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);
/// How much of a failed setup's output is shown.
const SETUP_OUTPUT_LINES: usize = 20;

/// What [`GitCheckpoints`] saves, and how it restores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointOptions {
    /// The store's files and folders, which are never saved, restored or compared.
    ///
    /// A file's sidecars, such as `state.db-wal`, go with it.
    pub exclude: Vec<PathBuf>,
    /// Files and folders that this process may run or read as settings at any time. A restore that
    /// would change one, even by way of a symbolic link, fails before it writes anything.
    pub guarded: Vec<PathBuf>,
    /// A line of shell that rebuilds ignored files after a restore. It runs until it has succeeded.
    pub setup: Option<String>,
    /// With `false`, a tree goes on from the workspace as it is, whatever its checkpoints hold.
    pub restore: bool,
    /// The most that one checkpoint takes of changed files, and again of commits, uncompressed.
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
            setup: None,
            restore: true,
            max_bytes: 32 << 20,
        }
    }
}

/// Saves and restores workspaces that are in git checkouts, with the `git` program.
///
/// It fails with an [`Error`], or with the store's own error.
#[derive(Clone, Debug)]
pub struct GitCheckpoints {
    options: Arc<CheckpointOptions>,
    no_git_notice: Arc<Once>,
}

impl GitCheckpoints {
    /// Checkpoints with these options.
    pub fn new(options: CheckpointOptions) -> Self {
        Self { options: Arc::new(options), no_git_notice: Arc::new(Once::new()) }
    }

    async fn take_up(&self, session: &Session, history: &History) -> Result<Option<Saver>> {
        let CheckpointOptions { restore, max_bytes, .. } = *self.options;
        if max_bytes > CheckpointOptions::MAX_BYTES {
            let most = CheckpointOptions::MAX_BYTES >> 20;
            return Err(Error::Invalid(format!("a checkpoint's size limit is at most {most} MiB")));
        }
        let manifests = match Manifests::of(history) {
            Err(Error::Corrupt(_)) if !restore => Manifests::default(),
            manifests => manifests?,
        };
        let (options, owned) = (self.options.clone(), session.clone());
        let (repo, scope, scratch) = match unblock(move || open(&options, &owned)).await {
            Err(error @ Error::NoRepository { .. }) if restore && !manifests.0.is_empty() => {
                return Err(Error::Mismatch(error.to_string()));
            }
            Err(error @ Error::NoRepository { .. }) => {
                let notice = || tracing::warn!("files will not travel with this run: {error}");
                self.no_git_notice.call_once(notice);
                return Ok(None);
            }
            opened => opened?,
        };
        let (scratch, is_loaded) = if restore {
            pack::load(scratch, history, &manifests).await?
        } else {
            (scratch, false)
        };

        let marker_path = Marker::path(&repo, &session.tree);
        let mut restorer = Restorer {
            scanner: Scanner::new(repo, scope, scratch),
            manifests,
            marker_path,
            excluded: excluded(&self.options, session),
            guarded: self.options.guarded.clone(),
            is_loaded,
        };
        let ((mut marker, lineage), restorer) = unblock(move || {
            let restored = if restore { restorer.restore() } else { restorer.start_afresh() };
            restored.map(|restored| (restored, restorer))
        })
        .await?;

        let Restorer { scanner, manifests, marker_path, .. } = restorer;
        if let Some(line) = self.options.setup.as_ref().filter(|_| marker.needs_setup) {
            set_up(line, session).await?;
            marker.needs_setup = false;
            let done = marker.clone();
            unblock(move || marker::write(&marker_path, &done)).await?;
        }
        Ok(Some(Saver::new(
            scanner,
            marker,
            manifests.chain(),
            lineage,
            &session.secrets,
            max_bytes,
        )))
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
        match self.take_up(session, history).await {
            Ok(saver) => Ok(saver.map(|saver| Box::new(Attached(Some(saver))) as _)),
            Err(Error::Store(error)) => Err(error.into()),
            Err(error) => Err(error.into()),
        }
    }
}

fn open(options: &CheckpointOptions, session: &Session) -> Result<(Repo, Scope, Scratch)> {
    let repo = Launcher::for_session(session).repo()?;
    let scope = Scope::new(&repo, &session.workspace, &excluded(options, session))?;
    if scope.is_ignored(&repo)? {
        let why = "its repository ignores it".to_owned();
        return Err(Error::NoRepository { folder: session.workspace.to_path_buf(), why });
    }
    let scratch = Scratch::new(&repo)?;
    Ok((repo, scope, scratch))
}

/// Git would take what its sandbox hides for deleted.
fn excluded(options: &CheckpointOptions, session: &Session) -> Vec<PathBuf> {
    let hidden = session.sandbox.iter().flat_map(|sandbox| &sandbox.hidden);
    let sidecars = hidden.clone().flat_map(|path| sandbox::sidecars(path).unwrap_or_default());
    let secret = session.secrets.files().map(Into::into);
    options.exclude.iter().chain(hidden).cloned().chain(sidecars).chain(secret).collect()
}

/// Runs the setup command as the shell tool would, so that it ends when we do.
async fn set_up(line: &str, session: &Session) -> Result<()> {
    tracing::info!("running the setup command");
    let launcher = Launcher::for_session(session);
    launcher.wait_for_orphans().await.at("the setup command")?;
    let ran = launcher.run(ProcessSpec::shell(line), SETUP_TIMEOUT).await;
    let Output { exit, text: output, .. } = ran.at("the setup command")?;
    let lines: Vec<_> = output.lines().collect();
    let tail = lines[lines.len().saturating_sub(SETUP_OUTPUT_LINES)..].join("\n");
    exit.report(tail).map(drop).map_err(Error::Setup)
}
