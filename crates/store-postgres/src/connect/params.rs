//! Connection parameters, from a URL and the environment.
//!
//! No error message here quotes the URL, because a mistyped URL may have its password anywhere.

use std::{collections::BTreeMap, env, fmt, path::Path, str::FromStr};

use abide_store_api::{Result, StoreError};
use percent_encoding::percent_decode_str;

use super::passfile;

/// The parameters that are passed to the driver unchanged, each with its variable if it has one.
pub(super) const DRIVER: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("tcp_user_timeout", ""),
];

/// The parameters that this crate interprets itself.
const OWN: &[(&str, &str)] = &[
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("schema", ""),
    ("pool_size", ""),
    ("timeout", ""),
    ("pgbouncer", ""),
];

/// The files in the home directory that are a parameter's default, if they exist.
const HOME_FILES: &[(&str, &str)] = &[
    ("passfile", ".pgpass"),
    ("sslrootcert", ".postgresql/root.crt"),
    ("sslcert", ".postgresql/postgresql.crt"),
    ("sslkey", ".postgresql/postgresql.key"),
];

const ENCODE: &str = "write @ / ? & and % in a user or password as %40 %2F %3F %26 and %25";

/// Parameter values, keyed by libpq's names. An empty value counts as unset.
#[derive(Default)]
pub(super) struct Params(BTreeMap<&'static str, String>);

impl Params {
    pub(super) fn parse(url: &str) -> Result<Self> {
        let Some(("postgres" | "postgresql", rest)) = url.trim().split_once("://") else {
            return Err(invalid(
                "the URL must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE",
            ));
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if rest.contains('@') {
            return Err(invalid(format_args!("the URL has an @ after its host; {ENCODE}")));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            return Err(invalid(format_args!("the URL's port must be 0 to 65535; {ENCODE}")));
        }

        let mut params = Self::default();
        params.set("user", user)?;
        params.set("password", password)?;
        params.set("host", &hosts.join(","))?;
        if ports.iter().any(|port| !port.is_empty()) {
            params.set("port", &ports.join(","))?;
        }
        params.set("dbname", path.strip_prefix('/').unwrap_or(path))?;
        let mut may_be_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let known = |name| DRIVER.iter().chain(OWN).find(|(known, _)| *known == name);
            match pair.split_once('=').map(|(name, value)| (name, known(name), value)) {
                Some((_, Some((name, _)), value)) => params.set(name, value)?,
                Some((name, None, _)) if !may_be_password => {
                    let advice = "remove it, or see docs/reference/postgres.md for the valid ones";
                    return Err(invalid(format_args!("{name:?} is not a parameter; {advice}")));
                }
                _ => {
                    return Err(invalid(format_args!(
                        "the URL has an unknown parameter; {ENCODE}"
                    )));
                }
            }
            may_be_password = pair.starts_with("password=");
        }
        Ok(params)
    }

    /// Fills in missing parameters from environment variables, and then from libpq's defaults.
    pub(super) fn or_environment(mut self) -> Self {
        for (name, variable) in DRIVER.iter().chain(OWN).filter(|(_, it)| !it.is_empty()) {
            self.or(name, env::var(variable).ok());
        }
        for (name, file) in HOME_FILES {
            let path = env::home_dir().map(|home| home.join(file)).filter(|path| path.exists());
            self.or(name, path.map(|path| path.display().to_string()));
        }
        let sockets = ["/var/run/postgresql", "/tmp"].into_iter().find(|it| Path::new(it).is_dir());
        let host = self.get("hostaddr").or(sockets).unwrap_or("localhost").to_owned();
        self.or("host", Some(host));
        self.or("user", whoami::username().ok());
        self.or("dbname", self.0.get("user").cloned());
        self.or("application_name", Some("abide".to_owned()));
        // Without a timeout, an unresponsive address would prevent the next one from being tried.
        self.or("connect_timeout", Some("4".to_owned()));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Parses the value of `name`. `expected` describes the valid values in the error message.
    pub(super) fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let value = self.get(name).map(str::parse).transpose();
        value.map_err(|_| invalid(format_args!("{name} must be {expected}")))
    }

    pub(super) fn password(&self) -> Option<String> {
        self.0.get("password").cloned().or_else(|| {
            let (host, port) = self.servers().next()?;
            let host = if host.starts_with('/') { "localhost" } else { host };
            let wanted = [host, port.unwrap_or("5432"), self.get("dbname")?, self.get("user")?];
            passfile::find(Path::new(self.get("passfile")?), wanted)
        })
    }

    /// Returns each host, with its port if one is set.
    pub(super) fn servers(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let ports = self.get("port").unwrap_or_default().split(',').cycle();
        let hosts = self.get("host").unwrap_or_default().split(',');
        hosts.zip(ports.map(|port| Some(port).filter(|port| !port.is_empty())))
    }

    fn set(&mut self, name: &'static str, encoded: &str) -> Result<()> {
        match percent_decode_str(encoded).decode_utf8() {
            Ok(value) if value.is_empty() => {}
            Ok(value) if !value.contains('\0') => drop(self.0.insert(name, value.into_owned())),
            _ => return Err(invalid(format_args!("the URL's {name} is not text; {ENCODE}"))),
        }
        Ok(())
    }

    fn or(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.0.entry(name).or_insert(value);
        }
    }
}

/// Formats a URL with only the parameters that identify the store.
impl fmt::Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |before, value: Option<&str>, after| {
            value.map(|it| format!("{before}{}{after}", it.escape_debug())).unwrap_or_default()
        };
        let servers = self.servers().map(|(host, port)| {
            let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
            part(open, Some(&host.replace('/', "%2F")), close) + &part(":", port, "")
        });
        write!(
            f,
            "postgres://{}{}{}{}",
            part("", self.get("user"), "@"),
            servers.collect::<Vec<_>>().join(","),
            part("/", self.get("dbname"), ""),
            part("?schema=", self.get("schema"), ""),
        )
    }
}

pub(super) fn invalid(problem: impl fmt::Display) -> StoreError {
    StoreError::Invalid(format!("Postgres settings: {problem}"))
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}
