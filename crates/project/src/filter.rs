//! Parses lists of tools, which may use abide's tool names or Claude's.

use abide_runner::ToolFilter;

use crate::{
    Severity,
    field::{Field, Table},
    folder::Dialect,
    problem::closest_match,
    syntax::Kind,
};

pub(crate) const BUILTIN: [&str; 9] =
    ["read", "write", "edit", "ls", "glob", "grep", "shell", "task", "skill"];
const ALIASES: [(&str, &str); 3] = [("bash", "shell"), ("multiedit", "edit"), ("agent", "task")];

/// Reads the root agent's filter: a list of tools, or a table of `only`, `except` and `readonly`.
pub(crate) fn root(field: Field<'_>, custom_tools: &[String]) -> Option<ToolFilter> {
    if matches!(field.node.kind, Kind::Table(_)) {
        return field.table(|table| read(table, ["only", "except"], custom_tools));
    }
    let mut filter = ToolFilter::default();
    filter.only = Some(names(field, custom_tools).known);
    Some(filter)
}

/// Reads a filter from `table`. `only` and `except` are the keys under which its lists are found.
pub(crate) fn read(
    table: &mut Table<'_>,
    [only, except]: [&'static str; 2],
    custom_tools: &[String],
) -> ToolFilter {
    let mut filter = ToolFilter::default();
    filter.only = table.get(only).map(|field| names(field, custom_tools).known);
    let except = table.get(except).map(|field| names(field, custom_tools));
    filter.except = except.map(|names| [names.known, names.unknown].concat()).unwrap_or_default();
    filter.readonly = table.get("readonly").and_then(Field::boolean).unwrap_or(false);
    filter
}

struct Names {
    known: Vec<String>,
    /// Names that the project does not define. They are omitted from `only`, where a run would
    /// reject them. They stay in `except`, because a library user's code may add such a tool.
    unknown: Vec<String>,
}

fn names(field: Field<'_>, custom_tools: &[String]) -> Names {
    let mut names = Vec::new();
    let mut unknown = Vec::new();
    for item in field.items() {
        let Some(list) = item.scalar() else { continue };
        for written in split(&list) {
            let name = written.split('(').next().unwrap_or(written);
            if name != written {
                let fix = "to restrict a tool, use bot/permissions.json";
                let message = format!("`{written}` is treated as the whole tool `{name}`; {fix}");
                item.report(field.file.dialect.severity(), message);
            }
            let known = BUILTIN.into_iter().chain(custom_tools.iter().map(String::as_str));
            let name = match (translate(name, custom_tools), field.file.dialect) {
                (Some(name), _) => name,
                (None, Dialect::Abide) if let Some(intended) = closest_match(name, known) => {
                    let message = format!("unknown tool `{name}`; did you mean `{intended}`?");
                    item.report(Severity::Error, message);
                    continue;
                }
                (None, _) => {
                    unknown.push(name.to_owned());
                    continue;
                }
            };
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if !unknown.is_empty() {
        let message = format!(
            "`{}` names tools that this project does not have: {}",
            field.key,
            unknown.join(", ")
        );
        field.report(Severity::Warning, message);
    }
    Names { known: names, unknown }
}

/// Splits text such as `Read, Bash(git add:*) Grep`, or a list that was not valid YAML, into names.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let list = if ["all", "all tools"].contains(&&*list.to_lowercase()) { "*" } else { list };
    let mut in_brackets = false;
    let is_separator = move |c: char| {
        in_brackets = c == '(' || in_brackets && c != ')';
        !in_brackets && (c.is_whitespace() || ",;，、[]\"'".contains(c))
    };
    list.split(is_separator).filter(|name| !matches!(*name, "" | "-"))
}

/// Translates `name` into abide's name or pattern for the same tools, or returns `None` if unknown.
fn translate(name: &str, custom_tools: &[String]) -> Option<String> {
    if let Some(name) = name.strip_prefix("mcp__") {
        // `mcp__*` has no translation, because `*` would match every tool and not just MCP tools.
        let is_server = !name.contains("__") && !name.ends_with('*');
        return (name != "*")
            .then(|| if is_server { format!("{name}__*") } else { name.to_owned() });
    }
    if name.contains("__") || name.ends_with('*') || custom_tools.iter().any(|tool| tool == name) {
        return Some(name.to_owned());
    }
    let mut spellings = BUILTIN.map(|tool| (tool, tool)).into_iter().chain(ALIASES);
    spellings.find(|(spelling, _)| spelling.eq_ignore_ascii_case(name)).map(|(_, tool)| tool.into())
}
