//! Reads `.cursor/cli.json`, `.cursor/hooks.json` and `.cursor/sandbox.json`.

use abide_runner::guards::Stage;

use super::{
    GuardHook, HookFormat, Matcher, Restrictions, finish_table, hook, items,
    rules::{self, Use},
};
use crate::{
    Command, Severity,
    field::{Field, Table},
    folder::{Dialect, Folder},
    syntax,
};

pub(super) const CLI_FILE: &str = ".cursor/cli.json";
pub(super) const HOOKS_FILE: &str = ".cursor/hooks.json";
pub(super) const SANDBOX_FILE: &str = ".cursor/sandbox.json";

const EVENTS: [(&str, Stage); 11] = [
    ("beforeSubmitPrompt", Stage::Prompt),
    ("preToolUse", Stage::Before),
    ("beforeShellExecution", Stage::Before),
    ("beforeMCPExecution", Stage::Before),
    ("beforeReadFile", Stage::Before),
    ("subagentStart", Stage::Before),
    ("postToolUse", Stage::After),
    ("postToolUseFailure", Stage::After),
    ("afterShellExecution", Stage::After),
    ("afterMCPExecution", Stage::After),
    ("afterFileEdit", Stage::After),
];
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

pub(super) fn load(folder: &Folder, custom_tools: &[String], all: &mut Restrictions) {
    read(folder, CLI_FILE, |table| {
        if let Some(field) = table.get("permissions") {
            field.table(|table| {
                let rules = &mut all.permissions;
                rules.deny.extend(rules::list(table.get("deny"), Use::Restrict, custom_tools));
                rules.allow.extend(rules::list(table.get("allow"), Use::Allow, custom_tools));
                finish_table(table, &["deny"]);
            });
        }
        table.reject_misplaced(&["deny"], "into \"permissions\": {…}");
        finish_table(table, &["permissions"]);
    });
    read(folder, HOOKS_FILE, |table| {
        if let Some(field) = table.get("hooks").filter(|it| it.items().next().is_some()) {
            field.table(|table| hooks(table, &mut all.hooks));
        }
        table.reject_misplaced(&blocking_events(), "into \"hooks\": {…}");
        finish_table(table, &["hooks"]);
    });
    read(folder, SANDBOX_FILE, |table| {
        let kind = table.get("type").and_then(Field::scalar);
        all.is_readonly = kind.as_deref() == Some("workspace_readonly");
        if kind.as_deref() != Some("insecure_none") {
            all.sandbox.read_cursor(table);
        }
    });
}

fn read(folder: &Folder, path: &str, read: impl FnOnce(&mut Table<'_>)) {
    if let Some(file) = folder.optional(path, Dialect::Other)
        && let Some(root) = syntax::json::parse(&file)
    {
        Field::root(&file, &root).table(|table| {
            table.get("version");
            read(table);
        });
    }
}

fn blocking_events() -> Vec<&'static str> {
    EVENTS.iter().filter(|(_, stage)| *stage != Stage::After).map(|(name, _)| *name).collect()
}

fn hooks(table: &mut Table<'_>, hooks: &mut Vec<GuardHook>) {
    for event in EVENTS {
        let entries = items(table.get(event.0));
        hooks.extend(entries.filter_map(|it| it.table(|table| handler(it, table, event))?));
    }
    finish_table(table, &blocking_events());
}

fn handler(
    field: Field<'_>,
    table: &mut Table<'_>,
    event: (&'static str, Stage),
) -> Option<GuardHook> {
    let mut hook = GuardHook::at(field, HookFormat::Cursor, event);
    hook.matcher = table.get("matcher").map(Matcher::regex).unwrap_or_default();
    hook.timeout = hook::timeout(table.get("timeout"), DEFAULT_TIMEOUT_SECONDS);
    hook.withholds_on_failure = table.get("failClosed").and_then(Field::boolean) == Some(true);
    if let Some(kind) = table.get("type").and_then(Field::text).filter(|it| it != "command") {
        table.ignore_rest();
        return hook.unsupported(field, &kind);
    }
    let Some(command) = table.get("command") else {
        field.report(Severity::Error, "`command` is missing; set it to the command to run");
        return None;
    };
    Some(hook.with_command(Command::Shell(command.text()?), field.file.folder))
}
