//! Server processes and temporary folders that are cleaned up when the test process exits.
//!
//! Each one has a shell that waits on a pipe from this process. The pipe closes no matter how this
//! process exits. The shell runs in its own process group, so it survives to do the cleanup.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::programs;

/// A timeout that is generous enough for a busy machine, so that only a hang reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Blocks until `condition` returns true.
///
/// # Panics
///
/// Panics after two minutes, with a message that includes `what`.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A temporary folder that is owned by the servers' user.
#[derive(Debug)]
pub(crate) struct ScratchDir {
    pub(crate) path: PathBuf,
    cleanup: Child,
}

impl ScratchDir {
    pub(crate) fn new() -> Self {
        const CLEANUP: &str = r#"read -r _; tries=0
            while [ -e "$1/data/postmaster.pid" ] && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done
            rm -rf "$1""#;
        programs::clear_variables();
        // Do not use `TMPDIR`. The servers' user may not have access to it, and its path may be too
        // long for a Unix socket.
        let folder = tempfile::Builder::new().prefix("abide-postgres-").tempdir_in("/tmp");
        let path = folder.expect("a folder can be made in /tmp").keep();
        programs::chown_to_server(&path);
        let mut cleanup = Command::new("sh");
        cleanup.args(["-c", CLEANUP, "sh"]).arg(&path).stdout(Stdio::null()).stderr(Stdio::null());
        Self { path, cleanup: spawn_with_pipe(&mut cleanup) }
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        // `wait` closes the pipe, which makes the shell delete the folder.
        self.cleanup.wait().ok();
    }
}

/// The settings for starting a server.
pub(crate) struct Launch<'a> {
    pub(crate) program: PathBuf,
    pub(crate) args: &'a [&'a dyn AsRef<OsStr>],
    pub(crate) dir: &'a Path,
    /// The signal that stops the server and its children immediately.
    pub(crate) kill_signal: &'a str,
    /// The text that the server logs once it is listening.
    pub(crate) ready: &'a str,
}

#[derive(Debug)]
pub(crate) struct Server(Child);

impl Server {
    /// Starts a server and waits until it is ready. If it exits first, returns its log as the
    /// error.
    pub(crate) fn start(launch: Launch<'_>) -> Result<Self, String> {
        const WATCHDOG: &str = r#"last=$1; shift; exec 3<&0
            (read -r signal <&3; kill -s "${signal:-$last}" $$) &
            exec "$@" 3<&- </dev/null"#;
        let log_path = launch.dir.join("log");
        let log = File::create(&log_path).expect("a log can be made");
        let mut command = programs::as_server("sh", launch.dir);
        command.args(["-c", WATCHDOG, "sh", launch.kill_signal]).arg(&launch.program);
        command.args(launch.args).stdout(Stdio::null()).stderr(log);
        let mut server = Self(spawn_with_pipe(&mut command));

        let log = || fs::read_to_string(&log_path).unwrap_or_default();
        let mut ended = false;
        wait_until("a server is ready", || {
            ended = !matches!(server.0.try_wait(), Ok(None));
            ended || log().contains(launch.ready)
        });
        if ended { Err(log()) } else { Ok(server) }
    }

    /// Calls `start` with a free port, and retries with another if the port turns out to be in use.
    pub(crate) fn on_free_port(start: impl Fn(u16) -> Result<Self, String>) -> (Self, u16) {
        loop {
            // Stay below the ephemeral port range, so that the port remains free during a restart.
            let port = fastrand::u16(12_000..32_000);
            if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                match start(port) {
                    Ok(server) => return (server, port),
                    Err(log) => assert!(log.contains("already in use"), "a server failed: {log}"),
                }
            }
        }
    }

    /// Sends the server a signal, such as `INT`, and waits for it to exit.
    pub(crate) fn end(mut self, signal: &str) {
        let pipe = self.0.stdin.as_mut().expect("the pipe is open until the server is dropped");
        writeln!(pipe, "{signal}").expect("the watchdog is reading");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

fn spawn_with_pipe(shell: &mut Command) -> Child {
    shell.stdin(Stdio::piped()).process_group(0).spawn().expect("sh can be run")
}
