//! Connection parameters, from a URL, a service file and the environment.
//!
//! No error message here quotes the URL, because a mistyped URL may have its password anywhere.

use std::{
    collections::BTreeMap,
    env::{self, VarError},
    fmt,
    path::Path,
    str::FromStr,
};

use abide_store_api::{Result, StoreError};
use percent_encoding::percent_decode_str;

use super::{names, passfile, service};

/// The files in the home directory that are a parameter's default, if they exist.
const HOME_FILES: &[(&str, &str)] = &[
    ("passfile", ".pgpass"),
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
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if path.contains('@') {
            return Err(invalid(format_args!("the URL has an @ after its host; {ENCODE}")));
        }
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
        // A password with an unescaped `?` extends to the last `@`.
        let is_ambiguous = query.contains('@');
        let mut may_be_password = is_ambiguous;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').map(|(name, value)| (name, names::known(name), value)) {
                Some((_, Some(name), value)) => params.set(name, value)?,
                // libpq accepts this JDBC spelling.
                Some(("ssl", _, "true")) => params.set("requiressl", "1")?,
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
            may_be_password = is_ambiguous || pair.starts_with("password=");
        }
        Ok(params)
    }

    /// Fills in missing parameters from the service file, then from environment variables, and then
    /// from libpq's defaults. This function blocks.
    pub(super) fn or_environment(mut self) -> Result<Self> {
        let mut variables = Self::default();
        for (name, variable) in names::PARAMETERS.iter().filter(|(_, it)| !it.is_empty()) {
            match env::var(variable) {
                Err(VarError::NotUnicode(_)) => return Err(must_be(name, "UTF-8")),
                value => variables.or(name, value.ok()),
            }
        }
        for name in ["service", "servicefile"] {
            self.or(name, variables.0.remove(name));
        }
        let service = service::find(&self)?;
        self.fill(service)?;
        self.fill(variables.0)?;

        for (name, file) in HOME_FILES {
            self.or(name, home_file(file));
        }
        self.fill_hosts();
        self.or("user", whoami::username().ok());
        self.or("dbname", self.0.get("user").cloned());
        self.or("application_name", self.0.get("fallback_application_name").cloned());
        self.or("application_name", Some("abide".to_owned()));
        Ok(self)
    }

    /// Adds the parameters of a source that has a lower priority than those already set.
    fn fill(&mut self, source: impl IntoIterator<Item = (&'static str, String)>) -> Result<()> {
        self.expand_requiressl()?;
        for (name, value) in source {
            self.or(name, Some(value));
        }
        self.expand_requiressl()
    }

    /// Replaces `requiressl=1`, which is an older spelling of `sslmode=require`.
    fn expand_requiressl(&mut self) -> Result<()> {
        let is_required = self.flag("requiressl")? == Some(true);
        self.0.remove("requiressl");
        self.or("sslmode", is_required.then(|| "require".to_owned()));
        Ok(())
    }

    /// Replaces each missing host with its `hostaddr`, or else with the default socket's folder.
    fn fill_hosts(&mut self) {
        let sockets = ["/var/run/postgresql", "/tmp"].into_iter().find(|it| Path::new(it).is_dir());
        let (mut hosts, addresses) = (self.list("host"), self.list("hostaddr"));
        if hosts.is_empty() {
            hosts.resize(addresses.len().max(1), "");
        }
        for (index, host) in hosts.iter_mut().enumerate().filter(|(_, host)| host.is_empty()) {
            let address = addresses.get(index).copied().filter(|it| !it.is_empty());
            *host = address.or(sockets).unwrap_or("localhost");
        }
        let hosts = hosts.join(",");
        self.0.insert("host", hosts);
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Parses the value of `name`. `expected` describes the valid values in the error message.
    pub(super) fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let value = self.get(name).map(str::parse).transpose();
        value.map_err(|_| must_be(name, expected))
    }

    /// Returns the meaning of the value of `name`, which must be one of `choices`.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| *word == value);
        chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            must_be(name, &format!("one of {}", words.join(", ")))
        })
    }

    /// Returns the value of a parameter that is `0` or `1`.
    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.choice(name, &[("0", false), ("1", true)])
    }

    /// Returns the value of a parameter for which zero or less means that there is no limit.
    pub(super) fn limit(&self, name: &str) -> Result<Option<u32>> {
        let number = self.parsed::<i32>(name, "a whole number")?;
        Ok(number.filter(|it| *it > 0).map(i32::unsigned_abs))
    }

    /// Returns the elements of a comma-separated value. An unset parameter has none.
    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |value| value.split(',').map(str::trim).collect())
    }

    /// Returns the password for one of the [`servers`](Self::servers).
    pub(super) fn password(&self, (host, port): (&str, Option<&str>)) -> Option<String> {
        self.0.get("password").cloned().or_else(|| {
            let host = if host.starts_with('/') { "localhost" } else { host };
            let wanted = [host, port.unwrap_or("5432"), self.get("dbname")?, self.get("user")?];
            passfile::find(Path::new(self.get("passfile")?), wanted)
        })
    }

    /// Returns each host, with its port if one is set.
    pub(super) fn servers(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let split = |name| self.get(name).unwrap_or_default().split(',').map(str::trim);
        let ports = split("port").map(|port| Some(port).filter(|port| !port.is_empty()));
        split("host").zip(ports.cycle())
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

pub(super) fn must_be(name: &str, expected: &str) -> StoreError {
    invalid(format_args!("{} must be {expected}", names::describe(name)))
}

/// Returns the path of `file` in the home directory, if the file exists.
pub(super) fn home_file(file: &str) -> Option<String> {
    let path = env::home_dir().map(|home| home.join(file)).filter(|path| path.exists())?;
    Some(path.display().to_string())
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}
