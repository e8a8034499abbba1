//! Runs the `git` program. Everything here blocks.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Arc,
};

use super::{
    error::{At, Error, Result},
    names::Oid,
};
use crate::{misleading_git_variables, sandbox::GitSandbox};

/// Where and how to run git.
#[derive(Clone)]
pub(super) struct Git {
    folder: PathBuf,
    settings: Vec<&'static str>,
    /// Variables to set, or with `None` to remove.
    variables: Vec<(OsString, Option<OsString>)>,
    sandbox: Option<Arc<GitSandbox>>,
    /// A folder of ours that it needs, which a sandbox would otherwise hide.
    scratch: Option<PathBuf>,
}

impl Git {
    pub(super) fn new(folder: &Path) -> Self {
        let variables = misleading_git_variables().map(|name| (name, None)).collect();
        Self {
            folder: folder.to_owned(),
            settings: Vec::new(),
            variables,
            sandbox: None,
            scratch: None,
        }
        .env("GIT_LITERAL_PATHSPECS", "1")
        .env("GIT_NO_REPLACE_OBJECTS", "1")
        .env("GIT_TERMINAL_PROMPT", "0")
    }

    pub(super) fn without_hooks(self) -> Self {
        self.settings(&["core.hooksPath=/dev/null", "core.fsmonitor=false"])
    }

    pub(super) fn settings(mut self, settings: &[&'static str]) -> Self {
        self.settings.extend(settings);
        self
    }

    pub(super) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), Some(value.as_ref().to_owned())));
        self
    }

    /// Keeps variables from git, and so from the filters that it runs.
    pub(super) fn hiding<'n>(mut self, names: impl IntoIterator<Item = &'n str>) -> Self {
        self.variables.extend(names.into_iter().map(|name| (name.into(), None)));
        self
    }

    pub(super) fn within(self, sandbox: GitSandbox) -> Self {
        Self { sandbox: Some(Arc::new(sandbox)), ..self }
            // With no network, a file that is not at hand is restored as its pointer.
            .env("GIT_LFS_SKIP_DOWNLOAD_ERRORS", "1")
            // What it says of filters is read.
            .env("LANGUAGE", "en")
    }

    pub(super) fn is_sandboxed(&self) -> bool {
        self.sandbox.is_some()
    }

    pub(super) fn with_scratch(self, folder: &Path) -> Self {
        Self { scratch: Some(folder.to_owned()), ..self }
    }

    pub(super) fn call(&self, arguments: &[&str]) -> Call<'_> {
        let mut command = Command::new("git");
        command.current_dir(&self.folder);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Call { git: self, command, name: arguments[0].to_owned(), stdin: None, stdout: None }
    }
}

/// One git command, yet to be run.
#[must_use]
pub(super) struct Call<'g> {
    git: &'g Git,
    command: Command,
    name: String,
    stdin: Option<File>,
    stdout: Option<File>,
}

impl Call<'_> {
    pub(super) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Gives it `input` in a nameless file in `folder`. A pipe would be cut short if we died.
    pub(super) fn input(mut self, input: &[u8], folder: &Path) -> Result<Self> {
        let mut file = tempfile::tempfile_in(folder).at(folder)?;
        file.write_all(input).and_then(|()| file.rewind()).at(folder)?;
        self.stdin = Some(file);
        Ok(self)
    }

    /// Has it hold `lock` until it ends, even if we end first. Its output is lost.
    pub(super) fn holding(mut self, lock: &File) -> Result<Self> {
        self.stdout = Some(lock.try_clone().at("git")?);
        Ok(self)
    }

    pub(super) fn run(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    /// Runs a command whose exit status 1 means "no".
    pub(super) fn ask(mut self) -> Result<Option<Vec<u8>>> {
        let output = self.output()?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            // Bubblewrap fails with that status too.
            Some(1) if !output.stderr.starts_with(b"bwrap:") => Ok(None),
            _ => Err(self.failure(&output)),
        }
    }

    /// Runs a command that prints an object's id.
    pub(super) fn oid(self) -> Result<Oid> {
        let command = self.name.clone();
        Oid::parse(&self.run()?).ok_or_else(|| garbled(&command))
    }

    fn output(&mut self) -> Result<Output> {
        tracing::trace!(command = self.name, "running git");
        let failure = |command: &str, message| Error::Git { command: command.to_owned(), message };
        let output = self.launch();
        let output =
            output.map_err(|error| failure(&self.name, format!("cannot run git: {error}")))?;
        if self.git.is_sandboxed() {
            for line in String::from_utf8_lossy(&output.stderr).lines() {
                // Unless the filter is `required`, git would go on with the unfiltered content.
                if line.starts_with("error: external filter") {
                    let message = format!("{line}; if the sandbox hides it, add --sandbox-read");
                    return Err(failure(&self.name, message));
                } else if line.starts_with("Error downloading object") {
                    tracing::warn!(
                        "a sandbox cannot fetch from Git LFS, so run git lfs pull: {line}"
                    );
                }
            }
        }
        Ok(output)
    }

    fn launch(&mut self) -> io::Result<Output> {
        let Git { sandbox, scratch, .. } = self.git;
        let enclosed = sandbox.as_ref().map(|it| it.enclose(&self.command, scratch.as_deref()));
        let mut enclosed = enclosed.transpose()?;
        let command = enclosed.as_mut().map_or(&mut self.command, |(outer, _)| outer);
        command.stdin(self.stdin.take().map_or_else(Stdio::null, Stdio::from));
        command.stdout(self.stdout.take().map_or_else(Stdio::piped, Stdio::from));
        // In a group of its own, it is not cut short by a Ctrl-C that is meant for us.
        command.process_group(0).output()
    }

    fn failure(self, output: &Output) -> Error {
        let said = String::from_utf8_lossy(&output.stderr);
        let lines = said.lines().filter(|line| !line.is_empty() && !line.starts_with("hint:"));
        let message = lines.take(3).collect::<Vec<_>>().join("; ").replace(char::is_control, " ");
        let message = if message.is_empty() { output.status.to_string() } else { message };
        Error::Git { command: self.name, message }
    }
}

/// The error for output that is not in the documented form.
pub(super) fn garbled(command: &str) -> Error {
    Error::Git { command: command.to_owned(), message: "its output is not understood".to_owned() }
}
