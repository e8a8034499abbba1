//! AWS's variables, and the selected profile in its shared `config` and `credentials` files.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use abide_store_api::Result;

use super::{Variables, invalid};

type Section = BTreeMap<String, String>;

/// Variables, of which a blank one counts as unset.
#[derive(Clone, Copy)]
pub(super) struct Environment<'a>(pub(super) Variables<'a>);

impl Environment<'_> {
    pub(super) fn get(self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub(super) fn config_file(self) -> Option<PathBuf> {
        self.file("AWS_CONFIG_FILE", "~/.aws/config")
    }

    pub(super) fn credentials_file(self) -> Option<PathBuf> {
        self.file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    }

    fn file(self, variable: &str, default: &str) -> Option<PathBuf> {
        let path = self.get(variable).unwrap_or_else(|| default.to_owned());
        match path.strip_prefix("~/") {
            Some(rest) => Some(Path::new(&self.get("HOME")?).join(rest)),
            None => Some(path.into()),
        }
    }
}

pub(super) struct Profile {
    pub(super) name: String,
    values: Section,
    /// The `[services …]` section that the profile names.
    services: Section,
}

impl Profile {
    pub(super) fn load(environment: Environment<'_>) -> Result<Self> {
        let named =
            environment.get("AWS_PROFILE").or_else(|| environment.get("AWS_DEFAULT_PROFILE"));
        let name = named.unwrap_or_else(|| "default".to_owned());
        let mut config = read(environment.config_file())?;
        let found = [
            config.remove("default").filter(|_| name == "default"),
            config.remove(&format!("profile {name}")),
            read(environment.credentials_file())?.remove(&name),
        ];
        if name != "default" && found.iter().all(Option::is_none) {
            return Err(invalid(format_args!(
                "AWS's config and credentials files have no profile {name:?}: check AWS_PROFILE"
            )));
        }
        let values: Section = found.into_iter().flatten().flatten().collect();
        let services = match values.get("services") {
            Some(services) => config.remove(&format!("services {services}")).ok_or_else(|| {
                invalid(format_args!("AWS's config file has no section [services {services}]"))
            })?,
            None => Section::new(),
        };
        Ok(Self { name, values, services })
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        self.values.get(key).cloned()
    }

    pub(super) fn endpoint_of(&self, service: &str) -> Option<String> {
        self.services.get(&format!("{service}.endpoint_url")).cloned()
    }
}

/// Reads a file's sections. A file that does not exist has none.
pub(super) fn read(path: Option<PathBuf>) -> Result<BTreeMap<String, Section>> {
    let Some(path) = path else { return Ok(BTreeMap::new()) };
    match fs::read_to_string(&path) {
        // The line is not quoted, because it may contain a key.
        Ok(text) => parse(&text).map_err(|line| {
            invalid(format_args!("{}:{line}: expected [SECTION] or KEY = VALUE", path.display()))
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        Err(error) => Err(invalid(format_args!("cannot read {}: {error}", path.display()))),
    }
}

/// Parses AWS's form of INI, in which the settings that are indented below `GROUP =` become
/// `GROUP.KEY`. Fails with the number of a line that cannot be parsed.
fn parse(text: &str) -> Result<BTreeMap<String, Section>, usize> {
    let mut sections = BTreeMap::<String, Section>::new();
    let (mut section, mut group) = (None::<String>, None::<(usize, String)>);
    for (number, indented) in (1_usize..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let (line, indent) = (indented.trim(), indented.len() - indented.trim_start().len());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let name = name.replace('"', "").split_whitespace().collect::<Vec<_>>().join(" ");
            sections.entry(name.clone()).or_default();
            (section, group) = (Some(name), None);
            continue;
        }
        let values = section.as_ref().and_then(|name| sections.get_mut(name)).ok_or(number)?;
        let (key, value) = line.split_once('=').ok_or(number)?;
        let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|it| value.find(it)).min();
        let value = value[..comment.unwrap_or(value.len())].trim();
        let key = key.trim().to_ascii_lowercase();
        group = group.filter(|(group_indent, _)| indent > *group_indent);
        let key = match &group {
            Some((_, group)) => format!("{group}.{key}"),
            None => key,
        };
        if value.is_empty() {
            group = group.or(Some((indent, key)));
        } else {
            values.insert(key, value.to_owned());
        }
    }
    Ok(sections)
}
