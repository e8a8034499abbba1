//! Child processes that cannot outlive their owner.
//!
//! A command runs as the leader of a new session, so it has no terminal and a process group of its
//! own. Before it starts, a watchdog (`watchdog.sh`) is started in another group, reading a pipe:
//! the lifeline. The command writes its pid there between `fork` and `exec`. When the lifeline
//! closes, which the kernel sees to however we end, the watchdog kills the session.
//!
//! If there is a sandbox, what runs in that way is bubblewrap, with the command inside it.

use std::{
    env, fmt,
    io::{self, PipeWriter, Write},
    process::Stdio,
    time::Duration,
};

use abide_core::Session;
use abide_store_api::TreeId;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

use crate::{
    registry,
    sandbox::{self, Enclosure},
    unblock,
};

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The command exited with this status.
    Status(i32),
    /// This signal killed the command.
    Signal(i32),
    /// The command was killed because it ran for longer than this limit.
    TimedOut(Duration),
}

impl Exit {
    /// Returns `output` unchanged if the command succeeded.
    ///
    /// # Errors
    ///
    /// Otherwise returns `output` followed by a line that says how the command ended.
    pub fn report(self, output: String) -> Result<String, String> {
        if self == Self::Status(0) {
            return Ok(output);
        }
        let line_end = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        Err(format!("{output}{line_end}[{self}]"))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "exit status {status}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?} and was killed"),
        }
    }
}

/// A running command and all that it has started. Dropping it kills them.
pub struct Process {
    pid: Pid,
    /// `None` once it has been killed.
    running: Option<Running>,
}

struct Running {
    /// Not reaped until the watchdog is done, so that its pid cannot pass to a stranger.
    leader: Child,
    watchdog: Child,
    lifeline: PipeWriter,
    entry: registry::Entry,
    enclosure: Option<Enclosure>,
}

impl Process {
    /// Starts `command` and registers it under `tree`. It runs in the sandbox of `confined_to`.
    pub(crate) async fn spawn(
        command: std::process::Command,
        [stdin, stdout, stderr]: [Stdio; 3],
        tree: &TreeId,
        confined_to: Option<&Session>,
    ) -> io::Result<Self> {
        let tree = tree.clone();
        // Only the watchdog starts on the other thread, which is harmless if this future is dropped.
        let (mut watchdog, lifeline, entry) = unblock(move || start_watchdog(&tree)).await?;

        let (command, enclosure) = match confined_to {
            Some(session) => {
                let (outer, enclosure) =
                    sandbox::enclose(&command, session, &entry.socket()).await?;
                (outer, Some(enclosure))
            }
            None => (command, None),
        };
        let mut command = Command::from(command);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let announcer = lifeline.try_clone()?;
        #[expect(unsafe_code, reason = "std has no stable way to call setsid in a child")]
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || announce(rustix::process::setsid()?, &announcer));
        }
        let leader = match command.spawn() {
            Ok(leader) => leader,
            Err(error) => {
                // It may have been given a pid that is now free.
                watchdog.kill().await?;
                unblock(move || entry.remove()).await;
                return Err(explain(error, &command));
            }
        };
        let pid = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let pid = pid.expect("a child has a pid until it is reaped");
        Ok(Self { pid, running: Some(Running { leader, watchdog, lifeline, entry, enclosure }) })
    }

    /// Waits for the command itself to end. What it started may live on.
    async fn exited(&self) -> io::Result<Exit> {
        let mut changes = signal(SignalKind::child())?;
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        loop {
            if let Some(status) = rustix::process::waitid(WaitId::Pid(self.pid), peek)? {
                return Ok(match status.terminating_signal() {
                    Some(signal) => Exit::Signal(signal),
                    None => Exit::Status(status.exit_status().unwrap_or(-1)),
                });
            }
            changes.recv().await;
        }
    }

    /// Drives `pipes` until the command ends or runs out of time, then ends all that it started.
    ///
    /// # Errors
    ///
    /// Fails if the system cannot report how the command ended.
    pub async fn finish(mut self, limit: Duration, pipes: impl Future) -> io::Result<Exit> {
        let pipes = async {
            pipes.await;
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = self.exited() => exit,
            () = tokio::time::sleep(limit) => Ok(Exit::TimedOut(limit)),
            never = pipes => never,
        };
        if let Some(gone) = self.kill() {
            gone.await;
        }
        exit
    }

    /// Kills the group at once. The future waits until the watchdog has seen the whole session off.
    fn kill(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let Running { leader, mut watchdog, lifeline, entry, enclosure } = self.running.take()?;
        // This fails only if nothing is left that we may signal.
        let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        drop(lifeline);
        drop(entry);
        Some(async move {
            let _ = watchdog.wait().await;
            drop((leader, enclosure));
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let (Some(gone), Ok(runtime)) = (self.kill(), Handle::try_current()) {
            runtime.spawn(gone);
        }
    }
}

fn start_watchdog(tree: &TreeId) -> io::Result<(Child, PipeWriter, registry::Entry)> {
    let (entry, lock) = registry::Entry::create(tree)?;
    let (watched, lifeline) = io::pipe()?;
    let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    let watchdog = Command::new("/bin/sh")
        .args(["-c", include_str!("watchdog.sh"), "abide-watchdog"])
        .args(entry.files())
        .env_clear()
        .envs([("PATH", path), ("LC_ALL", "C".into())])
        .current_dir("/")
        .process_group(0)
        .stdin(watched)
        .stdout(lock)
        .stderr(Stdio::null())
        .spawn()?;
    Ok((watchdog, lifeline, entry))
}

/// Tells the watchdog whom to kill, in one write.
fn announce(pid: Pid, mut lifeline: &PipeWriter) -> io::Result<()> {
    let mut line = io::Cursor::new([0; 16]);
    writeln!(line, "{}", pid.as_raw_nonzero())?;
    lifeline.write_all(&line.get_ref()[..line.position() as usize])
}

/// The system's "not found" does not say whether it means the program or the folder.
fn explain(error: io::Error, command: &Command) -> io::Error {
    let command = command.as_std();
    let problem = match command.get_current_dir() {
        Some(folder) if !folder.is_dir() => format!("cannot enter {}", folder.display()),
        _ => format!("cannot run {}", command.get_program().display()),
    };
    io::Error::new(error.kind(), format!("{problem}: {error}"))
}
