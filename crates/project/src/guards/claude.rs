//! Reads `.claude/settings.json`, `.claude/settings.local.json` and Claude Code's hooks.

use std::{collections::BTreeMap, path::PathBuf};

use abide_runner::{ToolFilter, guards::Stage};

use super::{
    GuardHook, HookFormat, Matcher, Restrictions, finish_table, hook, items,
    rules::{self, Use},
};
use crate::{
    Command, Project, Severity,
    field::{Field, Table},
    folder::{Dialect, Folder},
    syntax::{self, Kind},
};

/// The files, in the order in which they are read. A later file extends the lists of an earlier
/// one, and overrides its other values.
pub(super) const FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

const EVENTS: [(&str, Stage); 5] = [
    ("UserPromptSubmit", Stage::Prompt),
    ("PreToolUse", Stage::Before),
    ("PermissionRequest", Stage::Before),
    ("PostToolUse", Stage::After),
    ("PostToolUseFailure", Stage::After),
];
const DEFAULT_TIMEOUT_SECONDS: u64 = 600;

/// The settings that take effect only after both files have been read.
#[derive(Default)]
pub(super) struct Settings {
    mode: Option<String>,
    /// The file that sets the mode.
    mode_file: PathBuf,
    denies_instead_of_asking: bool,
    forbids_bypass: bool,
    disables_hooks: bool,
    variables: BTreeMap<String, String>,
    /// The variables of both files, including those that the second overrides.
    all_variables: Vec<(String, String)>,
    /// The subagent that Claude Code runs as its main agent.
    agent: Option<String>,
    /// Servers of the other tools' `mcp.json` files that are switched off.
    disabled_servers: Vec<String>,
    denied_servers: Vec<String>,
    allowed_servers: Option<Vec<String>>,
}

impl Settings {
    pub(super) fn disables_server(&self, name: &str, dialect: Dialect) -> bool {
        let is_in = |names: &Vec<String>| names.iter().any(|it| it == name);
        dialect == Dialect::Other && is_in(&self.disabled_servers)
            || is_in(&self.denied_servers)
            || self.allowed_servers.as_ref().is_some_and(|names| !is_in(names))
    }

    pub(super) fn apply(self, folder: &Folder, project: &mut Project, hooks: &mut Vec<GuardHook>) {
        let tools = &mut project.settings.tools;
        if let Some(main) =
            project.subagents.iter().find(|it| self.agent.as_ref() == Some(&it.name))
            && *tools == ToolFilter::default()
        {
            tools.clone_from(&main.tools);
        }
        if self.mode.as_deref() == Some("plan") {
            tools.readonly = true;
            let message = format!(
                "`defaultMode` is `plan`, so every agent is read-only; to allow changes, set it to \
                 `default` in {}",
                FILES[1]
            );
            folder.report(Severity::Warning, &self.mode_file, message);
        }
        tools.needs_allow_rule |= self.mode.as_deref() == Some("dontAsk");
        project.guards.needs_review |= self.forbids_bypass;
        if self.denies_instead_of_asking {
            project.permissions.deny.append(&mut project.permissions.ask);
        }

        hooks.retain(|hook| hook.format != HookFormat::Claude || !self.disables_hooks);
        for hook in hooks.iter_mut().filter(|hook| hook.format == HookFormat::Claude) {
            hook.variables.clone_from(&self.variables);
            hook.subagent.take_if(|name| self.agent.as_ref() == Some(name));
        }
        project.guards.variables.extend(self.all_variables);
    }
}

pub(super) fn load(folder: &Folder, custom_tools: &[String], all: &mut Restrictions) {
    for path in FILES {
        if let Some(file) = folder.optional(path, Dialect::Other)
            && let Some(root) = syntax::json::parse(&file)
        {
            Field::root(&file, &root).table(|table| read(table, custom_tools, all));
        }
    }
}

fn read(table: &mut Table<'_>, custom_tools: &[String], all: &mut Restrictions) {
    if let Some(field) = table.get("permissions") {
        field.table(|table| permissions(table, custom_tools, all));
    }
    mode(table, &mut all.claude);
    let deny = &mut all.permissions.deny;
    deny.extend(rules::list(table.get("disallowedTools"), Use::Restrict, custom_tools));
    for item in items(table.get("ignorePatterns")) {
        deny.extend(item.text().into_iter().flat_map(|path| rules::for_path(item, "Read", &path)));
    }
    all.hooks.extend(table.get("hooks").map(hooks).unwrap_or_default());
    if let Some(field) = table.get("sandbox") {
        all.sandbox.read_claude(field);
    }

    let settings = &mut all.claude;
    let disables_hooks = table.get("disableAllHooks").and_then(Field::boolean);
    settings.disables_hooks = disables_hooks.unwrap_or(settings.disables_hooks);
    settings.agent = table.get("agent").and_then(Field::scalar).or(settings.agent.take());
    if let Some(variables) = table.get("env") {
        variables.note_unused("env (except in hooks)");
        let variables = variables.entries().into_iter().flatten();
        settings
            .variables
            .extend(variables.filter_map(|it| Some((it.key.to_owned(), it.scalar()?))));
        settings.all_variables.extend(settings.variables.clone());
    }
    for key in ["disabledMcpjsonServers", "disabledMcpServers"] {
        settings.disabled_servers.extend(items(table.get(key)).filter_map(Field::scalar));
    }
    for item in items(table.get("deniedMcpServers")) {
        let name =
            server_name(item).or_else(|| item.expected("a list of entries with a `serverName`"));
        settings.denied_servers.extend(name);
    }
    if let Some(list) = table.get("allowedMcpServers") {
        settings
            .allowed_servers
            .get_or_insert_default()
            .extend(list.items().filter_map(server_name));
    }
    table.reject_misplaced(&["deny", "ask"], "into \"permissions\": {…}");
    table.reject_misplaced(&["PreToolUse"], "into \"hooks\": {…}");
    finish_table(table, &["permissions", "hooks", "sandbox", "disabledMcpjsonServers"]);
}

fn permissions(table: &mut Table<'_>, custom_tools: &[String], all: &mut Restrictions) {
    let allow = table.get("allow");
    items(allow).for_each(|rule| all.sandbox.allow_fetched_domain(rule));
    let deny = table.get("deny");
    items(deny).for_each(|rule| all.sandbox.deny_fetched_domain(rule));
    let rules = &mut all.permissions;
    rules.deny.extend(rules::list(deny, Use::Restrict, custom_tools));
    rules.ask.extend(rules::list(table.get("ask"), Use::Restrict, custom_tools));
    rules.allow.extend(rules::list(allow, Use::Allow, custom_tools));
    mode(table, &mut all.claude);
    all.claude.denies_instead_of_asking |=
        table.get("denyInsteadOfPrompting").and_then(Field::boolean) == Some(true);
    // abide's file tools never leave the workspace.
    for key in ["blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories"] {
        table.get(key);
    }
    table.reject_misplaced(&["hooks", "sandbox"], "out of \"permissions\"");
    finish_table(table, &["deny", "ask"]);
}

/// Reads the keys about permission modes, which are found both in and beside `permissions`.
fn mode(table: &mut Table<'_>, settings: &mut Settings) {
    if let Some(field) = table.get("defaultMode") {
        settings.mode = field.scalar();
        settings.mode_file.clone_from(&field.file.path);
        if !matches!(settings.mode.as_deref(), Some("plan" | "dontAsk")) {
            field.note_unused(field.key);
        }
    }
    let bypass = table.get("disableBypassPermissionsMode").and_then(Field::scalar);
    settings.forbids_bypass |= matches!(bypass.as_deref(), Some("disable" | "true"));
}

fn server_name(item: Field<'_>) -> Option<String> {
    match item.node.kind {
        Kind::Table(_) => item.table(|table| table.get("serverName")?.text())?,
        _ => item.text(),
    }
}

/// Reads the value of a `hooks` key, in a settings file or in front matter.
pub(crate) fn hooks(field: Field<'_>) -> Vec<GuardHook> {
    let mut hooks = Vec::new();
    if field.items().next().is_none() {
        return hooks;
    }
    field.table(|table| {
        for event in EVENTS {
            hooks.extend(items(table.get(event.0)).flat_map(|it| group(it, event)));
        }
        let tools = ["Bash", "Read", "Edit", "Write"];
        table.reject_misplaced(&tools, "into \"PreToolUse\", as the `matcher` of a hook");
        finish_table(table, &["PreToolUse"]);
    });
    hooks
}

/// Reads a matcher and its handlers.
fn group(field: Field<'_>, event: (&'static str, Stage)) -> Vec<GuardHook> {
    let hooks = field.table(|table| {
        let matcher = table.get("matcher").map(matcher).unwrap_or_default();
        let hooks = if table.has("command") {
            Vec::from_iter(handler(field, table, event))
        } else {
            let handlers = items(table.require("hooks", "a list of commands"));
            handlers.filter_map(|it| it.table(|table| handler(it, table, event))?).collect()
        };
        finish_table(table, &["hooks"]);
        hooks.into_iter().map(|hook| GuardHook { matcher: matcher.clone(), ..hook }).collect()
    });
    hooks.unwrap_or_default()
}

/// Reads a matcher, which is a regular expression unless it is only a list of names.
fn matcher(field: Field<'_>) -> Matcher {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-|, ".contains(c);
    match &field.node.kind {
        Kind::Text(text) if !text.trim().is_empty() && text.chars().all(is_plain) => {
            Matcher::names(text.split(['|', ',']))
        }
        _ => Matcher::regex(field),
    }
}

fn handler(
    field: Field<'_>,
    table: &mut Table<'_>,
    event: (&'static str, Stage),
) -> Option<GuardHook> {
    let mut hook = GuardHook::at(field, HookFormat::Claude, event);
    hook.timeout = hook::timeout(table.get("timeout"), DEFAULT_TIMEOUT_SECONDS);
    let on_failure = table.get("onFailure").and_then(Field::scalar);
    hook.withholds_on_failure = on_failure.as_deref() == Some("block");

    let mut is_set = |key| table.get(key).and_then(Field::boolean) == Some(true);
    let is_in_background = is_set("async") | is_set("asyncRewake");
    let condition = table.get("if").and_then(Field::text);
    // A condition that cannot be read is ignored, so the hook runs more often.
    let condition =
        condition.and_then(|it| rules::patterns(&it, field.file, Use::Restrict, &[]).ok());
    if is_in_background || condition.as_ref().is_some_and(Vec::is_empty) {
        field.note_unused(format!(
            "{}: {}",
            event.0,
            if is_in_background { "async" } else { "if" }
        ));
        table.ignore_rest();
        return None;
    }
    hook.condition = condition.unwrap_or_default();

    let kind = table.get("type").and_then(Field::text).filter(|it| it != "command");
    let shell = table.get("shell").and_then(Field::text).filter(|it| it != "bash");
    if let Some(kind) = kind.or(shell) {
        table.ignore_rest();
        return hook.unsupported(field, &kind);
    }
    let Some(program) = table.get("command") else {
        field.report(Severity::Error, "`command` is missing; set it to the command to run");
        return None;
    };
    let command = match table.get("args") {
        Some(args) => {
            let words = [program].into_iter().chain(args.items()).map(Field::scalar);
            Command::Argv(words.collect::<Option<_>>()?)
        }
        None => Command::Shell(program.text()?),
    };
    Some(hook.with_command(command, field.file.folder))
}
