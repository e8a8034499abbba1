//! Processes and folders that cannot outlive the test.
//!
//! Each has a shell that waits on a pipe from this process. The pipe closes however the process
//! ends, and the shell has a process group of its own, so it is there to clear up.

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

/// Long enough for a busy machine, so that only what hangs meets it.
const WAIT_LIMIT: Duration = Duration::from_secs(120);

/// Blocks until `holds`, and panics, saying `what` was awaited, if that takes minutes.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < WAIT_LIMIT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A folder that the servers' user owns.
#[derive(Debug)]
pub(crate) struct Scratch {
    pub(crate) path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        const JANITOR: &str = r#"read -r _; tries=0
            while [ -e "$1/data/postmaster.pid" ] && [ $((tries += 1)) -lt 100 ]; do sleep 0.1; done
            rm -rf "$1""#;
        programs::clear_variables();
        // Not TMPDIR, which may be closed to the servers' user or too long for a socket's path.
        let folder = tempfile::Builder::new().prefix("abide-postgres-").tempdir_in("/tmp");
        let path = folder.expect("a folder can be made in /tmp").keep();
        programs::hand_over(&path);
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "sh"]).arg(&path).stdout(Stdio::null()).stderr(Stdio::null());
        Self { path, janitor: tethered(&mut janitor) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        self.janitor.wait().ok();
    }
}

/// How to run a server.
pub(crate) struct Launch<'a> {
    pub(crate) program: PathBuf,
    pub(crate) args: &'a [&'a dyn AsRef<OsStr>],
    pub(crate) dir: &'a Path,
    /// The signal that ends it, and its children, at once.
    pub(crate) last_signal: &'a str,
    /// What it logs once it is listening.
    pub(crate) ready: &'a str,
}

#[derive(Debug)]
pub(crate) struct Server(Child);

impl Server {
    /// Starts a server and waits until it is ready. If it ends first, the error is its log.
    pub(crate) fn start(launch: Launch<'_>) -> Result<Self, String> {
        const WATCHDOG: &str = r#"last=$1; shift; exec 3<&0
            (read -r signal <&3; kill -s "${signal:-$last}" $$) &
            exec "$@" 3<&- </dev/null"#;
        let log_path = launch.dir.join("log");
        let log = File::create(&log_path).expect("a log can be made");
        let mut command = programs::as_server("sh", launch.dir);
        command.args(["-c", WATCHDOG, "sh", launch.last_signal]).arg(&launch.program);
        command.args(launch.args).stdout(Stdio::null()).stderr(log);
        let mut server = Self(tethered(&mut command));

        let log = || fs::read_to_string(&log_path).unwrap_or_default();
        let mut ended = false;
        wait_until("a server is ready", || {
            ended = !matches!(server.0.try_wait(), Ok(None));
            ended || log().contains(launch.ready)
        });
        if ended { Err(log()) } else { Ok(server) }
    }

    /// As [`start`](Self::start), on a port that nothing else has.
    pub(crate) fn on_free_port(start: impl Fn(u16) -> Result<Self, String>) -> (Self, u16) {
        loop {
            // Below the range that the system hands out, so it stays free across a restart.
            let port = fastrand::u16(12_000..32_000);
            if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                match start(port) {
                    Ok(server) => return (server, port),
                    Err(log) => assert!(log.contains("already in use"), "a server failed: {log}"),
                }
            }
        }
    }

    /// Sends a signal, such as `INT`, and waits for the server to end.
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

fn tethered(shell: &mut Command) -> Child {
    shell.stdin(Stdio::piped()).process_group(0).spawn().expect("sh can be run")
}
