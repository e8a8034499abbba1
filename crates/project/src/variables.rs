//! Validates variable names, expands `${…}` in `mcp.json`, and parses `.env` files.

use std::{collections::BTreeMap, path::MAIN_SEPARATOR_STR};

use abide_runner::env_file::{self, Assignment};

use crate::{
    Severity,
    field::Field,
    folder::{File, file_name},
};

/// A function that looks up an environment variable.
pub(crate) type Env<'e> = &'e dyn Fn(&str) -> Option<String>;

pub(crate) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Reads a list of variable names. An invalid name is not printed, because it may be a secret.
pub(crate) fn names(list: Option<Field<'_>>) -> Vec<String> {
    let name = |item: Field<'_>| match item.text()? {
        name if is_name(&name) => Some(name),
        _ => item.expected(r#"names of variables, as in ["GITHUB_TOKEN", "NPM_TOKEN"]"#),
    };
    list.into_iter().flat_map(Field::items).filter_map(name).collect()
}

/// Expands `${…}` references in values.
pub(crate) struct Expander<'e> {
    env: Env<'e>,
    /// The names and values of the variables that have been expanded.
    pub(crate) used: BTreeMap<String, String>,
}

impl<'e> Expander<'e> {
    pub(crate) fn new(env: Env<'e>) -> Self {
        Self { env, used: BTreeMap::new() }
    }

    /// Expands `text`, which is all or part of `field`. Substituted values are not expanded again.
    pub(crate) fn expand(&mut self, field: Field<'_>, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((variable, after)) = rest.split_once('}')
        {
            expanded.push_str(before);
            match self.value(field, variable) {
                Ok(value) => expanded.push_str(&value),
                Err(message) => field.report(Severity::Error, message),
            }
            text = after;
        }
        expanded + text
    }

    fn value(&mut self, field: Field<'_>, variable: &str) -> Result<String, String> {
        let dir = &field.file.folder.dir;
        let reference = variable.strip_prefix("env:").unwrap_or(variable);
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(n, d)| (n, Some(d)));
        match variable {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR" => {
                Ok(dir.display().to_string())
            }
            "workspaceFolderBasename" => Ok(file_name(dir)),
            "pathSeparator" | "/" => Ok(MAIN_SEPARATOR_STR.to_owned()),
            "userHome" => (self.env)("HOME")
                .or_else(|| (self.env)("USERPROFILE"))
                .ok_or_else(|| "`${userHome}` needs the variable HOME; set it".to_owned()),
            _ if variable.starts_with("input:") => {
                Err(format!("abide cannot prompt for `${{{variable}}}`; write `${{env:NAME}}`"))
            }
            // Anything else that is not a name, such as `${1}`, is left for a shell to expand.
            _ if !is_name(name.trim()) => Ok(format!("${{{variable}}}")),
            _ => self.lookup(name.trim(), default),
        }
    }

    fn lookup(&mut self, name: &str, default: Option<&str>) -> Result<String, String> {
        match ((self.env)(name), default) {
            (Some(value), _) if !value.is_empty() || default.is_none() => {
                self.used.insert(name.to_owned(), value.clone());
                Ok(value)
            }
            (_, Some(default)) => Ok(default.to_owned()),
            (_, None) => Err(format!(
                "the variable {name} is not set; set it, or write `${{env:{name}:-default}}`"
            )),
        }
    }
}

/// Parses the `NAME=value` lines of a `.env` file. References in the values are not expanded.
pub(crate) fn read_env_file(file: &File<'_>) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (offset, assignment) in env_file::parse(&file.text) {
        match assignment.filter(|it| is_name(it.name)) {
            Some(Assignment { name, value, .. }) => _ = variables.insert(name.to_owned(), value),
            None => {
                let line = file.line_at(offset);
                file.report(file.dialect.severity(), line, "write this line as NAME=value");
            }
        }
    }
    variables
}
