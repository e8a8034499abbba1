//! Reads libpq's connection service files, which have a `[NAME]` section for each service.

use std::{env, fs, io::ErrorKind, path::PathBuf};

use abide_store_api::Result;

use super::{
    names,
    params::{Params, invalid},
};

/// The folders in which common builds of libpq look for the system's service file.
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"];

type Section = Vec<(&'static str, String)>;

/// Returns the parameters of the service that `params` names, if any, and the file that has them.
///
/// The user's file is searched first, and then the system's. This function blocks.
pub(super) fn find(params: &Params) -> Result<Section> {
    let Some(service) = params.get("service") else { return Ok(Section::new()) };
    let named = params.get("servicefile").map(PathBuf::from);
    let own = named.clone().or_else(|| Some(env::home_dir()?.join(".pg_service.conf")));
    let folders = match env::var_os("PGSYSCONFDIR") {
        Some(folder) => vec![PathBuf::from(folder)],
        None => SYSTEM_FOLDERS.map(PathBuf::from).into(),
    };
    for path in own.into_iter().chain(folders.iter().map(|it| it.join("pg_service.conf"))) {
        let file = path.display();
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && Some(&path) != named.as_ref() => {
                continue;
            }
            text => text.map_err(|error| invalid(format_args!("cannot read {file}: {error}")))?,
        };
        // The line is not quoted, because it may contain a password.
        let unsupported = |line| {
            invalid(format_args!("{file}:{line} is not NAME=VALUE with a supported parameter"))
        };
        if let Some(mut section) = section(&text, service).map_err(unsupported)? {
            section.push(("servicefile", file.to_string()));
            return Ok(section);
        }
    }
    Err(invalid(format_args!(
        "no service file defines the {} {service:?}; set PGSERVICEFILE to the file that does",
        names::describe("service")
    )))
}

/// Returns the first section called `service`. An error is the number of an invalid line in it.
fn section(text: &str, service: &str) -> Result<Option<Section>, usize> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let header = format!("[{service}]");
    if !lines.any(|(line, _)| line.starts_with(&header)) {
        return Ok(None);
    }
    let parameter = |line: &str| {
        let (name, value) = line.split_once('=').filter(|_| !line.contains('\0'))?;
        // One service cannot refer to another.
        let name = names::known(name.trim()).filter(|name| !name.starts_with("service"))?;
        Some((name, value.to_owned()))
    };
    let body = lines.take_while(|(line, _)| !line.starts_with('['));
    body.map(|(line, number)| parameter(line).ok_or(number)).collect::<Result<_, _>>().map(Some)
}
