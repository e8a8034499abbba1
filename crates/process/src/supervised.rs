//! Long-lived processes that communicate over pipes, such as plugins and MCP servers.

use std::{fs::File, io, sync::Arc, time::Duration};

use abide_core::Secrets;
use rustix::process::{Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{Notify, SetOnce},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Capture, Exit, Process, ProcessSpec};

/// The number of bytes that a message quotes from the end of standard error.
const QUOTED_BYTES: usize = 400;
/// How long a process has to exit after its input closes, and again after SIGTERM.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// A running process whose standard error is captured in the background.
///
/// The process and all of its descendants are killed when this value is dropped. The descendants
/// are also killed when the process itself ends, because they could hold its pipes open.
pub struct Supervised {
    state: Arc<State>,
    owner_lock: Option<File>,
    _stop: DropGuard,
}

/// The pipes to a [`Supervised`] process.
pub struct Pipes {
    /// Writes to the process's standard input.
    pub input: pipe::Sender,
    /// Reads from the process's standard output.
    pub output: pipe::Receiver,
}

struct State {
    stderr: Capture,
    exit: SetOnce<io::Result<Exit>>,
    terminate: Notify,
}

impl Supervised {
    pub(crate) async fn start(
        spec: ProcessSpec,
        spawn: impl AsyncFnOnce(ProcessSpec) -> io::Result<Process>,
    ) -> io::Result<(Self, Pipes)> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let (capture, stderr) = Capture::new(Capture::STDERR_BYTES)?;
        let process = spawn(spec.stdin(stdin).stdout(stdout).stderr(stderr)).await?;
        let input = pipe::Sender::from_owned_fd(input.into())?;
        let output = pipe::Receiver::from_owned_fd(output.into())?;

        let (group, owner_lock) = (process.group(), process.owner_lock()?);
        let state =
            Arc::new(State { stderr: capture, exit: SetOnce::new(), terminate: Notify::new() });
        let (watched, stop) = (state.clone(), CancellationToken::new());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            let terminating = async {
                watched.terminate.notified().await;
                kill_process_group(group, Signal::TERM).ok();
            };
            let meanwhile = async { tokio::join!(watched.stderr.fill(), terminating) };
            watched.exit.set(process.finish(Duration::MAX, meanwhile).await).ok();
        }));
        Ok((Self { state, owner_lock, _stop: stop.drop_guard() }, Pipes { input, output }))
    }

    /// Returns whether the process has ended.
    pub fn has_exited(&self) -> bool {
        self.state.exit.initialized()
    }

    /// Waits for the process to end.
    ///
    /// # Errors
    ///
    /// Fails if the system could not report how the process ended.
    pub async fn wait(&self) -> Result<Exit, &io::Error> {
        self.state.exit.wait().await.as_ref().copied()
    }

    /// Lets the process shut down. Close its input at the same time.
    ///
    /// If the process has not exited after 2 seconds, its group gets SIGTERM, and it is killed 2
    /// seconds after that. The tree's next owner waits for it meanwhile.
    pub async fn shut_down(self) {
        self.owner_lock.iter().for_each(|lock| _ = lock.unlock());
        if timeout(SHUTDOWN_GRACE, self.wait()).await.is_err() {
            self.state.terminate.notify_one();
            timeout(SHUTDOWN_GRACE, self.wait()).await.ok();
        }
    }

    /// Returns the end of the process's standard error, redacted and on one line, if there is any.
    pub fn stderr_tail(&self, secrets: &Secrets) -> Option<String> {
        let text = self.state.stderr.text(secrets).replace(char::is_control, " ");
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let start = line.ceil_char_boundary(line.len().saturating_sub(QUOTED_BYTES));
        let cut = if start == 0 { "" } else { "…" };
        (!line.is_empty()).then(|| format!("{cut}{}", &line[start..]))
    }

    /// Closes the process's input, waits up to `limit` for it to end, and returns its output.
    ///
    /// Output past `max_bytes` is discarded. If the process does not succeed, the error is one line
    /// that quotes the end of its standard error, with `secrets` redacted, and states how it ended.
    pub(crate) async fn output(
        self,
        Pipes { input, mut output }: Pipes,
        limit: Duration,
        max_bytes: u64,
        secrets: &Secrets,
    ) -> Result<Vec<u8>, String> {
        drop(input);
        let mut kept = Vec::new();
        let ended = timeout(limit, async {
            // If the pipe cannot be read, the exit status explains what went wrong.
            (&mut output).take(max_bytes).read_to_end(&mut kept).await.ok();
            tokio::io::copy(&mut output, &mut tokio::io::sink()).await.ok();
            self.wait().await
        });
        let how = match ended.await {
            Ok(Ok(Exit::Status(0))) => return Ok(kept),
            Ok(Ok(exit)) => exit.to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it took longer than {limit:?}"),
        };
        Err(match self.stderr_tail(secrets) {
            Some(tail) => format!("{tail} ({how})"),
            None => how,
        })
    }
}
