use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    sync::{LazyLock, Mutex, OnceLock},
};

use crate::{
    Certificates, programs,
    server::{Launch, ScratchDir, Server},
};

/// The name of the superuser in every cluster.
pub const USER: &str = "tester";
/// The password of [`USER`]. Clusters require it by default.
pub const PASSWORD: &str = "throwaway-s3cret";

/// Settings for every cluster. Without `fsync`, data still survives a crash of the server's
/// processes, though not a crash of the machine.
const SETTINGS: &str = "listen_addresses = '127.0.0.1'\nmax_connections = 400\nfsync = off\n\
                        shared_buffers = 64MB\ndynamic_shared_memory_type = mmap\n";

/// Returns a name for a schema, database or role that no other test uses.
pub fn fresh_name() -> String {
    format!("test_{:016x}", fastrand::u64(..))
}

/// Returns the URL of `schema` in the `postgres` database of the cluster, pooler or proxy on
/// `port`.
///
/// You can append more parameters with `&`. Each one overrides earlier parameters of the same name.
pub fn url(port: u16, schema: &str) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres?schema={schema}")
}

/// A PostgreSQL server with its own data directory.
///
/// Dropping the cluster stops the server and deletes the data. Starting the first cluster removes
/// the `PG*` environment variables from this process.
///
/// # Examples
///
/// ```no_run
/// let cluster = abide_test_postgres::Cluster::shared();
/// assert_eq!(cluster.sql("SELECT 1, 2"), "1|2");
/// let url = cluster.fresh_url(); // Pass this to the store under test.
/// ```
#[derive(Debug)]
pub struct Cluster {
    server: Mutex<Option<Server>>,
    port: u16,
    certificates: OnceLock<Certificates>,
    // This field must be last, so that the folder is deleted after the server has stopped.
    scratch: ScratchDir,
}

impl Cluster {
    /// Returns the cluster that all of the tests in a test binary share.
    ///
    /// A test that stops or reconfigures a cluster must create its own with [`new`](Self::new).
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::new(""));
        &SHARED
    }

    /// Starts a new cluster, with `settings` appended to its `postgresql.conf`.
    ///
    /// # Panics
    ///
    /// Panics if PostgreSQL is not installed or the server fails to start.
    pub fn new(settings: &str) -> Self {
        let scratch = ScratchDir::new();
        let dir = &scratch.path;
        fs::write(dir.join("password"), PASSWORD).expect("the folder is writable");
        programs::chown_to_server(&dir.join("password"));
        // Use MD5 authentication. SCRAM is slow by design, and much slower in an unoptimised build.
        let options = "-D data -N -E UTF8 --locale=C -A md5 --pwfile=password -U";
        let mut initdb = programs::as_server(programs::postgres("initdb"), dir);
        programs::run(initdb.args(options.split(' ')).arg(USER));
        configure(dir, &format!("{SETTINGS}{settings}"));
        let (server, port) = Server::on_free_port(|port| launch(dir, port));
        Self { server: Mutex::new(Some(server)), port, certificates: OnceLock::new(), scratch }
    }

    /// Returns the server's port on 127.0.0.1. The port stays the same after a restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the folder that contains the server's Unix socket.
    pub fn socket_dir(&self) -> &Path {
        &self.scratch.path
    }

    /// Returns the URL of a schema that does not exist yet. See [`url`].
    pub fn fresh_url(&self) -> String {
        url(self.port, &fresh_name())
    }

    /// Creates a database and returns the URL of its default schema.
    ///
    /// `options` is appended to the `CREATE DATABASE` statement.
    pub fn fresh_database_url(&self, options: &str) -> String {
        let name = fresh_name();
        self.sql(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        format!("{}&dbname={name}", url(self.port, "abide"))
    }

    /// Creates a database, runs the SQL file `dump` in it, and returns its default schema's URL.
    pub fn restore(&self, dump: &Path) -> String {
        let url = self.fresh_database_url("");
        let (_, database) = url.rsplit_once('=').expect("the URL ends with the database");
        programs::run(self.psql(database).args(["-v", "ON_ERROR_STOP=1", "-f"]).arg(dump));
        url
    }

    /// Runs SQL in the `postgres` database. Returns one line for each row, with `|` between values.
    pub fn sql(&self, sql: &str) -> String {
        programs::run(self.psql("postgres").args(["-c", sql]))
    }

    fn psql(&self, database: &str) -> Command {
        let mut psql = Command::new(programs::postgres("psql"));
        psql.args(["-XAtqw", "-d", database, "-U", USER, "-p", &self.port.to_string(), "-h"]);
        psql.arg(self.socket_dir()).env("PGPASSWORD", PASSWORD);
        psql
    }

    /// Returns the server's log since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path.join("log")).expect("the server has a log")
    }

    /// Terminates every client's session, as an operator or a failover would.
    pub fn end_backends(&self) {
        self.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
    }

    /// Shuts the server down cleanly, which terminates its sessions.
    pub fn stop(&self) {
        self.end("INT");
    }

    /// Stops the server immediately. Unwritten data is lost, and the next start runs recovery.
    pub fn crash(&self) {
        self.end("QUIT");
    }

    /// Starts the server again after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn start(&self) {
        let server = launch(&self.scratch.path, self.port).unwrap_or_else(|log| panic!("{log}"));
        *self.server.lock().expect("the lock is not poisoned") = Some(server);
    }

    /// Stops the server and starts it again.
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Appends `settings` to `postgresql.conf` and restarts the server.
    pub fn configure(&self, settings: &str) {
        configure(&self.scratch.path, settings);
        self.restart();
    }

    /// Replaces the `pg_hba.conf` rules for TCP connections with `rules`, and restarts the server.
    pub fn admit(&self, rules: &str) {
        let path = self.scratch.path.join("data/pg_hba.conf");
        fs::write(path, format!("local all all md5\n{rules}\n")).expect("the file is writable");
        self.restart();
    }

    /// Restarts the server with TLS enabled, and returns the certificates.
    pub fn enable_tls(&self) -> &Certificates {
        let files = self.certificates.get_or_init(|| Certificates::make(&self.scratch.path));
        self.configure(&format!(
            "ssl = on\nssl_cert_file = '{}'\nssl_key_file = '{}'\nssl_ca_file = '{}'",
            files.server.display(),
            files.server_key.display(),
            files.authority.display(),
        ));
        files
    }

    fn end(&self, signal: &str) {
        let server = self.server.lock().expect("the lock is not poisoned").take();
        server.expect("the cluster is running").end(signal);
    }
}

fn configure(dir: &Path, settings: &str) {
    let file = File::options().append(true).open(dir.join("data/postgresql.conf"));
    file.and_then(|mut file| writeln!(file, "{settings}")).expect("the settings are writable");
}

fn launch(dir: &Path, port: u16) -> Result<Server, String> {
    Server::start(Launch {
        program: programs::postgres("postgres"),
        args: &[&"-D", &"data", &"-p", &port.to_string(), &"-k", &dir],
        dir,
        kill_signal: "QUIT",
        ready: "ready to accept connections",
    })
}
