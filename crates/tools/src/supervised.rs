//! Programs that abide runs for itself, such as plugins.

use std::{io, sync::Arc, time::Duration};

use abide_runner::{Secrets, Session};
use tokio::{net::unix::pipe, process::Command, sync::SetOnce};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::process::{Capture, Exit, Process};

const STDERR_BYTES: usize = 256 << 10;
const QUOTED_BYTES: usize = 400;

/// A program on pipes. It and all that it starts are killed when this is dropped, when the program
/// itself ends, and when this process does, however that comes about.
pub struct Supervised {
    child: Arc<Child>,
    _stop: DropGuard,
}

struct Child {
    stderr: Capture,
    exit: SetOnce<io::Result<Exit>>,
}

impl Supervised {
    /// Starts `command`, and gives its standard input and output too.
    ///
    /// If `secrets` have a sandbox it runs in that, with its own folder as the workspace.
    pub async fn spawn(
        command: Command,
        session: &Session,
    ) -> io::Result<(Self, pipe::Sender, pipe::Receiver)> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let (capture, stderr) = Capture::new(STDERR_BYTES)?;
        let streams = [stdin.into(), stdout.into(), stderr.into()];
        let process = Process::spawn(command, streams, session).await?;
        let input = pipe::Sender::from_owned_fd(input.into())?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;

        let child = Arc::new(Child { stderr: capture, exit: SetOnce::new() });
        let (watched, stop) = (child.clone(), CancellationToken::new());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            watched.exit.set(process.finish(Duration::MAX, watched.stderr.fill()).await).ok();
        }));
        Ok((Self { child, _stop: stop.drop_guard() }, input, output))
    }

    /// Waits for it to end. Unless it succeeded, the error says how it ended.
    pub async fn wait(&self) -> Result<(), String> {
        match self.child.exit.wait().await {
            Ok(Exit::Status(0)) => Ok(()),
            Ok(exit) => Err(exit.to_string()),
            Err(error) => Err(error.to_string()),
        }
    }

    /// The end of what it has written to standard error, redacted and on one line.
    pub fn last_words(&self, secrets: &Secrets) -> Option<String> {
        let text = self.child.stderr.text(secrets).replace(char::is_control, " ");
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let start = line.ceil_char_boundary(line.len().saturating_sub(QUOTED_BYTES));
        let cut = if start == 0 { "" } else { "…" };
        (!line.is_empty()).then(|| format!("{cut}{}", &line[start..]))
    }
}
