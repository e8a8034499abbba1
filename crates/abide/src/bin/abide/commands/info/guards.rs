//! The sections of `info` about guards and about other tools' files.

use std::collections::BTreeMap;

use abide::{
    host::{Survey, shell_line},
    review::CallRule,
};
use serde_json::{Value, json};

use super::sections::{by_name, list, path, time};

/// Lists the hooks that a run waits for, in the order in which they run.
pub(super) fn guards(Survey { project, .. }: &Survey) -> Value {
    let shown = project.guards.hooks.iter().map(|hook| {
        json!({
            "file": path(&project.relative(&hook.dir.join(&hook.file))),
            "event": hook.event,
            "matcher": Some(hook.matcher.as_str()).filter(|text| !text.is_empty()),
            "subagent": hook.subagent,
            "command": hook.command.as_ref().map(shell_line),
            "asksAPerson": hook.command.is_none(),
            "timeout": time(Some(hook.timeout)),
        })
    });
    shown.collect()
}

/// Lists the other tools' files that abide ignores, each with its unused keys if it is read.
pub(super) fn unused(Survey { project, .. }: &Survey) -> Value {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for unused in &project.unused {
        files.entry(&unused.file).or_default().extend(unused.key.iter().map(|(_, name)| name));
    }
    by_name(files.into_iter().map(|(file, keys)| {
        (file.display(), if keys.is_empty() { "all of it".into() } else { list(keys) })
    }))
}

pub(super) fn rules<'r>(rules: impl IntoIterator<Item = &'r CallRule>) -> Value {
    list(rules.into_iter().map(|rule| rule.name.trim_start_matches("the rule ")))
}

/// Lists the allow rules, except for the personal ones. Claude Code saves approved commands there
/// word for word, so they may contain secrets.
pub(super) fn shared_allow_rules(Survey { project, .. }: &Survey) -> Value {
    let is_shared = |rule: &&CallRule| !rule.name.to_lowercase().ends_with("settings.local.json");
    rules(project.permissions.allow.iter().filter(is_shared))
}
