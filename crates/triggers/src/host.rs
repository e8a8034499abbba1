//! How a project's own programs are run: plugins, git and setup scripts.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use abide_project::{Project, triggers::Triggers};
use abide_runner::Secrets;
use abide_tools::Supervised;
use tokio::{
    io::{self, AsyncReadExt},
    process::Command,
    time::timeout,
};

/// What is kept of a program's standard output.
const OUTPUT_BYTES: u64 = 1 << 20;

/// Today's settings for triggers.
pub(crate) struct Host {
    /// The project's folder.
    pub(crate) dir: PathBuf,
    pub(crate) settings: Triggers,
    pub(crate) secrets: std::sync::Arc<Secrets>,
    pub(crate) session: abide_runner::Session,
}

impl Host {
    pub(crate) fn new(project: &Project, session: &abide_runner::Session) -> Self {
        let settings = project.settings.triggers.clone();
        Self {
            dir: project.dir.clone(),
            settings,
            secrets: session.secrets.clone(),
            session: session.clone(),
        }
    }

    /// A command that runs in the project's folder, and gets only the secrets that it `wants`.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>, wants: &[String]) -> Command {
        let mut command = Command::new(program);
        for name in self.secrets.names() {
            command.env_remove(name);
        }
        command.current_dir(&self.dir).envs(&self.settings.environment);
        command.envs(wants.iter().filter_map(|name| Some((name, self.secrets.value(name)?))));
        command
    }

    /// Git, which is to be [run as our own](Self::run_as_ours). It inherits secrets, since
    /// credential helpers take their tokens from the environment.
    pub(crate) fn git(&self) -> Command {
        let mut command = Command::new("git");
        for name in abide_tools::misleading_git_variables() {
            command.env_remove(name);
        }
        // With `GIT_SSH_COMMAND`, a project could run what it liked outside its sandbox.
        if self.session.sandbox.is_none() {
            command.envs(&self.settings.environment);
        }
        command
    }

    /// Runs `command` with no input, and gives its output, or else what went wrong.
    pub(crate) async fn run(&self, command: Command, limit: Duration) -> Result<String, String> {
        self.run_with(
            &self.session.in_workspace(command.as_std().get_current_dir().unwrap()),
            command,
            limit,
        )
        .await
    }

    /// As [`run`](Self::run), but outside any sandbox.
    pub(crate) async fn run_as_ours(
        &self,
        command: Command,
        limit: Duration,
    ) -> Result<String, String> {
        self.run_with(
            &abide_runner::Session::new("".into(), ".", Secrets::default()),
            command,
            limit,
        )
        .await
    }

    async fn run_with(
        &self,
        walls: &abide_runner::Session,
        command: Command,
        limit: Duration,
    ) -> Result<String, String> {
        let (child, input, mut output) =
            Supervised::spawn(command, walls).await.map_err(|error| error.to_string())?;
        drop(input);
        let mut kept = Vec::new();
        let ended = timeout(limit, async {
            // A pipe that cannot be read has nothing more to give, and the exit says the rest.
            (&mut output).take(OUTPUT_BYTES).read_to_end(&mut kept).await.ok();
            io::copy(&mut output, &mut io::sink()).await.ok();
            child.wait().await
        });
        match ended.await.unwrap_or_else(|_| Err(format!("it took longer than {limit:?}"))) {
            Ok(()) => Ok(String::from_utf8_lossy(&kept).into_owned()),
            Err(how) => Err(match child.last_words(&self.secrets) {
                Some(words) => format!("{words} ({how})"),
                None => how,
            }),
        }
    }

    /// A path from `abide.toml`, which starts at the project's folder or, with `~`, at home.
    pub(crate) fn path(&self, written: &Path) -> PathBuf {
        match (written.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.dir.join(written),
        }
    }
}
