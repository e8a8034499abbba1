//! A server that is a child process.

use std::{io, sync::Arc, time::Duration};

use abide_runner::{Secrets, Session, ToolError};
use rmcp::service::ClientLifecycleMode;
use tokio::{net::unix::pipe, process::Command, sync::SetOnce};
use tokio_util::sync::CancellationToken;

use super::Link;
use crate::process::{Capture, Exit, Process};

const QUOTED_BYTES: usize = 400;
/// How long after closing its pipes a server is given to exit, so that we can say how it did.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub(super) async fn link(
    command: Command,
    session: &Session,
    mode: ClientLifecycleMode,
) -> Result<Link, ToolError> {
    let (stdin, requests) = io::pipe()?;
    let (replies, stdout) = io::pipe()?;
    let (capture, stderr) = Capture::new(Capture::STDERR_BYTES)?;
    let streams = [stdin.into(), stdout.into(), stderr.into()];
    let process = Process::spawn(command, streams, session).await?;

    let requests = pipe::Sender::from_owned_fd(requests.into())?;
    let replies = pipe::Receiver::from_owned_fd(replies.into())?;
    let child = Arc::new(Child { stderr: capture, exit: SetOnce::new() });
    let stop = CancellationToken::new();
    tokio::spawn(stop.clone().run_until_cancelled_owned(child.clone().supervise(process)));
    Ok(Link::new((replies, requests), mode, stop).with_child(child))
}

/// What is known of a server's process.
pub(super) struct Child {
    stderr: Capture,
    exit: SetOnce<Exit>,
}

impl Child {
    /// Also ends whatever a dead server left behind, which might otherwise hold its pipes open.
    async fn supervise(self: Arc<Self>, process: Process) {
        if let Ok(exit) = process.finish(Duration::MAX, self.stderr.fill()).await {
            let _ = self.exit.set(exit);
        }
    }

    pub(super) fn has_exited(&self) -> bool {
        self.exit.initialized()
    }

    /// How it ended, if it has or is just about to.
    pub(super) async fn exit(&self) -> Option<Exit> {
        tokio::time::timeout(EXIT_GRACE, self.exit.wait()).await.ok().copied()
    }

    /// The end of its stderr, redacted and on one line.
    pub(super) fn last_words(&self, secrets: &Secrets) -> Option<String> {
        let line = super::wire::one_line(&self.stderr.text(secrets));
        let start = line.ceil_char_boundary(line.len().saturating_sub(QUOTED_BYTES));
        let cut = if start == 0 { "" } else { "…" };
        (!line.is_empty()).then(|| format!("{cut}{}", &line[start..]))
    }
}
