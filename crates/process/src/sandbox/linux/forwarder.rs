//! Runs inside a sandbox, and forwards connections from its loopback interface to the proxy's Unix
//! socket.
//!
//! The forwarder is needed because programs connect to a proxy only over TCP. It is not trusted:
//! the proxy performs every check.

use std::{
    env,
    ffi::OsString,
    io::{self, BufRead, BufReader, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    os::unix::{net::UnixStream, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::OnceLock,
    thread,
};

use super::proxy::refusal_in;

const PROGRAM: &str = "/.abide/forwarder";
const SOCKET: &str = "/.abide/proxy";
/// The prefix that runs a command through the forwarder.
pub(super) const COMMAND: [&str; 2] = [PROGRAM, "--"];

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];
/// Exit statuses that follow the shell's conventions.
const CANNOT_RUN: i32 = 127;
const KILLED_BY_SIGNAL: i32 = 128;

/// The path of this executable. It is set by `forward_if_asked`, whose call proves that the
/// executable can act as the forwarder.
static EXECUTABLE: OnceLock<PathBuf> = OnceLock::new();

pub(in crate::sandbox) fn forward_if_asked() {
    let mut arguments = env::args_os();
    if !arguments.by_ref().take(COMMAND.len()).eq(COMMAND) {
        // Record the path at startup, because after an upgrade the system reports a deleted file.
        env::current_exe().map(|path| EXECUTABLE.set(path)).ok();
        return;
    }
    let mut command = Command::new(arguments.next().unwrap_or_default());
    process::exit(run(command.args(arguments)).unwrap_or_else(|error| {
        let program = command.get_program().display();
        writeln!(io::stderr(), "abide: cannot run {program} in the sandbox: {error}").ok();
        CANNOT_RUN
    }));
}

/// Returns the bubblewrap options that mount the forwarder and the proxy's `socket` in a sandbox.
pub(super) fn mounts(socket: &Path) -> io::Result<[OsString; 6]> {
    let missing = || io::Error::other("a sandbox with egress needs `forward_if_asked` in `main`");
    let executable = EXECUTABLE.get().ok_or_else(missing)?;
    let bind = || OsString::from("--ro-bind");
    Ok([bind(), executable.into(), PROGRAM.into(), bind(), socket.into(), SOCKET.into()])
}

fn run(command: &mut Command) -> io::Result<i32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("http://{}", listener.local_addr()?);
    command.envs(PROXY_VARIABLES.map(|name| (name, &url))).env("NODE_USE_ENV_PROXY", "1");
    thread::Builder::new().spawn(move || {
        for client in listener.incoming().flatten() {
            // A connection that cannot be forwarded is closed, so its client sees the failure.
            thread::Builder::new().spawn(move || forward(&client)).ok();
        }
    })?;
    let status = command.status()?;
    Ok(status.code().unwrap_or(KILLED_BY_SIGNAL + status.signal().unwrap_or(0)))
}

fn forward(mut client: &TcpStream) -> io::Result<()> {
    let proxy = UnixStream::connect(SOCKET)?;
    client.set_nodelay(true)?;
    thread::scope(|scope| {
        let (mut from, mut to) = (client, &proxy);
        thread::Builder::new().spawn_scoped(scope, move || {
            io::copy(&mut from, &mut to).ok();
            to.shutdown(Shutdown::Write)
        })?;
        let mut replies = BufReader::new(&proxy);
        // Print the reason, because most programs do not show why a proxy refused them.
        if let Some(why) = replies.fill_buf().ok().and_then(refusal_in) {
            writeln!(io::stderr(), "{why}").ok();
        }
        io::copy(&mut replies, &mut client).ok();
        client.shutdown(Shutdown::Write)
    })
}
