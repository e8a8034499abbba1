use std::fs;

use crate::{
    Cluster, PASSWORD, USER, fresh_name, programs,
    server::{Launch, ScratchDir, Server},
    url,
};

/// A PgBouncer in transaction mode, in front of a cluster's `postgres` database.
#[derive(Debug)]
pub struct PgBouncer {
    _server: Server,
    port: u16,
    _scratch: ScratchDir,
}

impl PgBouncer {
    /// Starts a PgBouncer whose clients share `server_connections` connections to `cluster`.
    ///
    /// # Panics
    ///
    /// Panics if PgBouncer is not installed or fails to start.
    pub fn new(cluster: &Cluster, server_connections: usize) -> Self {
        let scratch = ScratchDir::new();
        let dir = &scratch.path;
        let write = |name: &str, text: String| {
            fs::write(dir.join(name), text).expect("the folder is writable");
            programs::chown_to_server(&dir.join(name));
        };
        write("users", format!("\"{USER}\" \"{PASSWORD}\"\n"));
        let (server, port) = Server::on_free_port(|port| {
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = md5\nauth_file = users\npool_mode = transaction\n\
                 default_pool_size = {server_connections}\nmax_client_conn = 500\n\
                 server_login_retry = 1\nserver_round_robin = 1\n",
                cluster.port()
            );
            write("pgbouncer.ini", settings);
            let program = programs::find("pgbouncer");
            let args = &[&"pgbouncer.ini" as _];
            Server::start(Launch { program, args, dir, kill_signal: "KILL", ready: "process up" })
        });
        Self { _server: server, port, _scratch: scratch }
    }

    /// Returns PgBouncer's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the URL of a schema that does not exist yet. See [`url`].
    pub fn fresh_url(&self) -> String {
        url(self.port, &fresh_name())
    }
}
