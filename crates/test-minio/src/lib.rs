//! A real S3 server for tests.
//!
//! It listens only on loopback, and stops when the test process exits, even if it is killed. Every
//! function blocks, and panics on failure. `scripts/install-minio` finds or installs the program.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

/// The name of the server's only bucket.
pub const BUCKET: &str = "bucket";

/// The id of the server's key.
pub const KEY_ID: &str = "ABIDETESTKEY4QZ7";

/// The secret of the server's key.
pub const SECRET_KEY: &str = "q7Zk2Vx9Lm4Tb8Rw1Yc6Hn3Jd5Gf0Ps";

/// Long enough for a busy machine, so that only a hang reaches it.
const START_TIMEOUT: Duration = Duration::from_secs(120);

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/install-minio");
    let output = Command::new(script).output().expect("the script can be run");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
});

/// A MinIO server with one bucket.
#[derive(Debug)]
pub struct Minio {
    // The fields are dropped in this order, so the server stops before its folder is deleted.
    server: Option<Shell>,
    _cleanup: Shell,
    dir: PathBuf,
    port: u16,
}

impl Minio {
    /// Starts a server of the caller's own.
    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("abide-minio-").tempdir();
        let dir = dir.expect("a temporary folder can be made").keep();
        fs::create_dir_all(dir.join("data").join(BUCKET)).expect("the folder is writable");
        let cleanup = r#"read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#;
        let cleanup = Shell::spawn(Command::new("sh").args(["-c", cleanup]).arg(&dir));
        // Stay below the ephemeral ports, so that the port remains free during a restart.
        let port = std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
            .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
        let port = port.expect("the ports never end");
        let mut minio = Self { server: None, _cleanup: cleanup, dir, port };
        minio.restart();
        minio
    }

    /// Returns a server that all tests of this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Minio> = LazyLock::new(Minio::start);
        &SHARED
    }

    /// Kills the server.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Starts the server again, with the same data and port.
    pub fn restart(&mut self) {
        const RUN: &str = r#""$0" "$@" </dev/null & read -r _; kill -s KILL $!; wait"#;
        self.stop();
        let log_path = self.dir.join("log");
        let mut command = Command::new("sh");
        command.args(["-c", RUN, PROGRAM.as_str(), "server", "--address"]);
        command.arg(format!("127.0.0.1:{}", self.port)).arg(self.dir.join("data"));
        command.env_clear().env("HOME", &self.dir);
        command.env("PATH", env::var_os("PATH").unwrap_or_default());
        command.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        command.stderr(File::create(&log_path).expect("a log can be made"));
        self.server = Some(Shell::spawn(&mut command));
        let started = Instant::now();
        while !self.is_ready().unwrap_or(false) {
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            let may_start = started.elapsed() < START_TIMEOUT && !log.contains("FATAL");
            assert!(may_start, "MinIO did not start: {log}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn is_ready(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(START_TIMEOUT))?;
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        Ok(reply.split(' ').nth(1) == Some("200"))
    }

    /// Returns the variables that make a client use this server, and never ask for a role.
    pub fn variables(&self) -> [(&'static str, String); 4] {
        [
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port)),
            ("AWS_ACCESS_KEY_ID", KEY_ID.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned()),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ]
    }

    /// Returns the folder of each object below the `s3://` URL. Deleting one deletes its object.
    pub fn objects(&self, url: &str) -> Vec<PathBuf> {
        let (mut objects, prefix) = (Vec::new(), url.trim_start_matches("s3://"));
        find_objects(&self.dir.join("data").join(prefix), &mut objects);
        objects
    }
}

/// Returns the URL of a prefix in [`BUCKET`] that has no objects.
pub fn fresh_url() -> String {
    format!("s3://{BUCKET}/tests/{:016x}", fastrand::u64(..))
}

fn find_objects(folder: &Path, objects: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name() == "xl.meta" {
            objects.push(folder.to_owned());
        } else {
            find_objects(&entry.path(), objects);
        }
    }
}

/// A shell that waits on a pipe from this process, which closes however this process exits.
#[derive(Debug)]
struct Shell(Child);

impl Shell {
    fn spawn(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        Self(command.spawn().expect("sh can be run"))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // `wait` closes the pipe.
        self.0.wait().ok();
    }
}
