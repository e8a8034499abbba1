use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    sync::{LazyLock, Mutex, OnceLock},
};

use crate::{
    Certificates, programs,
    server::{Launch, Scratch, Server},
};

/// Every cluster's superuser.
pub const USER: &str = "tester";
/// The password of [`USER`], which is required.
pub const PASSWORD: &str = "throwaway-s3cret";

/// Without `fsync` a cluster survives the crash of its processes, though not of its machine.
const SETTINGS: &str = "listen_addresses = '127.0.0.1'\nmax_connections = 400\nfsync = off\n\
                        shared_buffers = 64MB\ndynamic_shared_memory_type = mmap\n";

/// A name for a schema, database or role that no other test has.
pub fn fresh_name() -> String {
    format!("test_{:016x}", fastrand::u64(..))
}

/// The URL of `schema` in the `postgres` database, by way of a cluster, pooler or proxy on `port`.
///
/// More parameters can be added after a `&`, and replace earlier ones of the same name.
pub fn url(port: u16, schema: &str) -> String {
    format!("postgres://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres?schema={schema}")
}

/// A PostgreSQL server with data of its own. Both are gone once it is dropped.
///
/// Starting the first one removes the `PG*` variables from this process.
#[derive(Debug)]
pub struct Cluster {
    server: Mutex<Option<Server>>,
    port: u16,
    certificates: OnceLock<Certificates>,
    // Last, so that it outlives the server.
    scratch: Scratch,
}

impl Cluster {
    /// The cluster that a test binary's tests share. One that stops or configures it needs its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::new(""));
        &SHARED
    }

    /// Starts a new cluster, with `settings` as further lines of `postgresql.conf`.
    pub fn new(settings: &str) -> Self {
        let scratch = Scratch::new();
        let dir = &scratch.path;
        fs::write(dir.join("password"), PASSWORD).expect("the folder is writable");
        programs::hand_over(&dir.join("password"));
        // SCRAM is slow by design, and much slower in a build without optimisation.
        let options = "-D data -N -E UTF8 --locale=C -A md5 --pwfile=password -U";
        let mut initdb = programs::as_server(programs::postgres("initdb"), dir);
        programs::run(initdb.args(options.split(' ')).arg(USER));
        configure(dir, &format!("{SETTINGS}{settings}"));
        let (server, port) = Server::on_free_port(|port| launch(dir, port));
        Self { server: Mutex::new(Some(server)), port, certificates: OnceLock::new(), scratch }
    }

    /// Its port on 127.0.0.1, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder of its Unix socket.
    pub fn socket_dir(&self) -> &Path {
        &self.scratch.path
    }

    /// The URL of a schema that does not exist yet. See [`url`].
    pub fn fresh_url(&self) -> String {
        url(self.port, &fresh_name())
    }

    /// The URL of the default schema in a new database, made with the `options` of `CREATE DATABASE`.
    pub fn fresh_database_url(&self, options: &str) -> String {
        let name = fresh_name();
        self.sql(&format!("CREATE DATABASE {name} TEMPLATE template0 {options}"));
        format!("{}&dbname={name}", url(self.port, "abide"))
    }

    /// The URL of the default schema in a new database, which holds what the SQL in `dump` makes.
    pub fn restore(&self, dump: &Path) -> String {
        let url = self.fresh_database_url("");
        let (_, database) = url.rsplit_once('=').expect("it ends with the database");
        programs::run(self.psql(database).args(["-v", "ON_ERROR_STOP=1", "-f"]).arg(dump));
        url
    }

    /// Runs SQL in the `postgres` database, and gives a line for each row with `|` between values.
    pub fn sql(&self, sql: &str) -> String {
        programs::run(self.psql("postgres").args(["-c", sql]))
    }

    fn psql(&self, database: &str) -> Command {
        let mut psql = Command::new(programs::postgres("psql"));
        psql.args(["-XAtqw", "-d", database, "-U", USER, "-p", &self.port.to_string(), "-h"]);
        psql.arg(self.socket_dir()).env("PGPASSWORD", PASSWORD);
        psql
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path.join("log")).expect("the server has a log")
    }

    /// Ends every client's session, as an operator or a failover would.
    pub fn end_backends(&self) {
        self.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()",
        );
    }

    /// Shuts it down cleanly, ending its sessions.
    pub fn stop(&self) {
        self.end("INT");
    }

    /// Ends it at once. What it had not written out is lost, and its next start is a recovery.
    pub fn crash(&self) {
        self.end("QUIT");
    }

    /// Starts it again after [`stop`](Self::stop) or [`crash`](Self::crash).
    pub fn start(&self) {
        let server = launch(&self.scratch.path, self.port).unwrap_or_else(|log| panic!("{log}"));
        *self.server.lock().expect("no holder panics") = Some(server);
    }

    /// Stops and starts it.
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Restarts it with `settings` as further lines of `postgresql.conf`.
    pub fn configure(&self, settings: &str) {
        configure(&self.scratch.path, settings);
        self.restart();
    }

    /// Restarts it with `rules`, as in `pg_hba.conf`, for connections by TCP.
    pub fn admit(&self, rules: &str) {
        let path = self.scratch.path.join("data/pg_hba.conf");
        fs::write(path, format!("local all all md5\n{rules}\n")).expect("the file is writable");
        self.restart();
    }

    /// Restarts it with TLS on offer.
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
        let server = self.server.lock().expect("no holder panics").take();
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
        last_signal: "QUIT",
        ready: "ready to accept connections",
    })
}
