//! Child processes that cannot outlive their owner.
//!
//! A command runs as the leader of a new session, so it has no terminal and a process group of its
//! own. Before it starts, a watchdog (`watchdog.sh`) is started in another group, reading a pipe:
//! the lifeline. The command writes its pid there between `fork` and `exec`. When the lifeline
//! closes, which the kernel sees to however we end, the watchdog kills the session.
//!
//! If there is a sandbox, what runs in that way is bubblewrap, with the command inside it.

mod capture;
mod ledger;

use std::{
    env, fmt,
    io::{self, PipeWriter, Write},
    path::Path,
    process::Stdio,
    sync::LazyLock,
    time::Duration,
};

use abide_runner::{Purpose, Session, ToolContext};
use abide_store_api::TreeId;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};

pub(crate) use capture::Capture;
#[cfg(target_os = "linux")]
pub(crate) use ledger::folder as locks_folder;
pub(crate) use ledger::wait_for_orphans;

use crate::{
    sandbox::{self, Enclosure},
    unblock,
};

/// People and models write bash, so `sh` is only for systems that lack it.
pub(crate) static SHELL: LazyLock<&str> = LazyLock::new(|| {
    let usual = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];
    usual.into_iter().find(|path| Path::new(path).is_file()).unwrap_or("/bin/sh")
});

/// A command that runs in the workspace and inherits no secret.
pub(crate) fn command(program: &str, session: &Session) -> Command {
    let mut command = Command::new(program);
    command.current_dir(&session.workspace);
    for name in session.secrets.names() {
        command.env_remove(name);
    }
    command
}

/// A [`command`] that is told which call it serves.
pub(crate) fn command_for_call(program: &str, context: &ToolContext) -> Command {
    let mut command = command(program, &context.session);
    command.env("ABIDE_CALL_ID", context.call_id.as_str());
    command.env("ABIDE_AGENT_ID", context.agent_id.as_str());
    let purpose = match context.purpose {
        Purpose::Live => "live",
        Purpose::Eval => "eval",
    };
    command.env("ABIDE_PURPOSE", purpose);
    command
}

/// A [`command_for_call`] that runs a line of shell.
pub(crate) fn shell(line: &str, context: &ToolContext) -> Command {
    let mut command = command_for_call(&SHELL, context);
    command.args(["-c", "--", line]);
    command
}

/// A nameless file that holds `input` as a line. With a pipe, our death could leave a command
/// running on a part of its input, or on none.
#[cfg(feature = "mcp")]
pub(crate) fn input_file(input: &serde_json::Value) -> io::Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(format!("{input}\n").as_bytes())?;
    io::Seek::rewind(&mut file)?;
    Ok(file)
}

/// Makes sure that whatever is added to `output` starts a line.
pub(crate) fn end_line(output: &mut String) {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Status(i32),
    Signal(i32),
    TimedOut(Duration),
}

impl Exit {
    /// `output` if the command succeeded, and otherwise an error that adds how it ended.
    pub(crate) fn report(self, mut output: String) -> Result<String, String> {
        if self == Self::Status(0) {
            return Ok(output);
        }
        end_line(&mut output);
        Err(format!("{output}[{self}]"))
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

/// A command's standard input, output and error.
pub(crate) type Streams = [Stdio; 3];

/// No input, and both outputs to `pipe`.
pub(crate) fn output_only(pipe: PipeWriter) -> io::Result<Streams> {
    Ok([Stdio::null(), pipe.try_clone()?.into(), pipe.into()])
}

/// A running command and all that it has started. Dropping it kills them.
pub(crate) struct Process {
    pid: Pid,
    /// `None` once it has been killed.
    running: Option<Running>,
}

struct Running {
    /// Not reaped until the watchdog is done, so that its pid cannot pass to a stranger.
    leader: Child,
    watchdog: Child,
    lifeline: PipeWriter,
    entry: ledger::Entry,
    enclosure: Option<Enclosure>,
}

impl Process {
    /// Starts `command` on behalf of `session`, in its sandbox if it has one.
    pub(crate) async fn spawn(
        command: Command,
        [stdin, stdout, stderr]: Streams,
        session: &Session,
    ) -> io::Result<Self> {
        let tree = session.tree.clone();
        // Only the watchdog starts on the other thread: it does no harm if we are dropped meanwhile.
        let (mut watchdog, lifeline, entry) = unblock(move || start_watchdog(&tree)).await?;

        let (mut command, enclosure) = if session.sandbox.is_some() {
            let (outer, enclosure) = sandbox::enclose(&command, session, &entry.socket()).await?;
            (outer, Some(enclosure))
        } else {
            (command, None)
        };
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
    pub(crate) async fn finish(mut self, limit: Duration, pipes: impl Future) -> io::Result<Exit> {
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

fn start_watchdog(tree: &TreeId) -> io::Result<(Child, PipeWriter, ledger::Entry)> {
    let (entry, lock) = ledger::Entry::create(tree)?;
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
