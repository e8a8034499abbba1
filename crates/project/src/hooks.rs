//! Parses the `[hooks.NAME]` tables in `abide.toml`.

use std::time::Duration;

use abide_runner::journal::Event;

use crate::{Command, Severity, field::Field, filter, syntax::Kind, variables};

/// The folder for hook scripts. An agent's file tools cannot write to it.
pub(crate) const FOLDER: &str = "bot/hooks";

/// A command that receives selected journal events, or that runs before or after selected calls.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hook {
    /// The hook's name. Its delivery progress is stored under this name.
    pub name: String,
    /// The command to run.
    pub command: Command,
    /// The [types](Event::TYPES) of the events that the hook receives, sorted.
    pub events: Vec<String>,
    /// The tools whose calls wait for the hook's verdict. A name that ends in `*` is a prefix.
    pub before: Vec<String>,
    /// The tools whose results the hook can add to.
    pub after: Vec<String>,
    /// How long the hook may take to handle one event or call.
    pub timeout: Option<Duration>,
    /// The names of the secret variables that are passed to the hook's process.
    pub secrets: Vec<String>,
}

/// Reads the hooks and sorts them by name.
pub(crate) fn read(hooks: Field<'_>, custom_tools: &[String]) -> Vec<Hook> {
    let is_table = |field: &Field<'_>| matches!(field.node.kind, Kind::Table(_));
    let entries = is_table(&hooks).then(|| hooks.entries()).flatten();
    let Some(entries) =
        entries.filter(|entries| entries.iter().any(is_table) || entries.is_empty())
    else {
        hooks.report(Severity::Error, "each hook needs a name; write [hooks.NAME] above it");
        return Vec::new();
    };
    let mut hooks: Vec<_> = entries.into_iter().filter_map(|it| hook(it, custom_tools)).collect();
    hooks.sort_by(|a, b| a.name.cmp(&b.name));
    hooks
}

fn hook(entry: Field<'_>, custom_tools: &[String]) -> Option<Hook> {
    entry.table(|table| {
        let command = table.require("command", "the command to run").and_then(Command::read);
        let (before, after) = (table.get("before"), table.get("after"));
        let events = if before.is_some() || after.is_some() {
            table.get("events").map_or(Some(Vec::new()), events)
        } else {
            let what = r#"a list such as ["runEnded"], or set `before` or `after` to some tools"#;
            table.require("events", what).and_then(events)
        };
        let [before, after] = [before, after]
            .map(|list| list.map(|it| filter::whole_tools(it, custom_tools)).unwrap_or_default());
        let timeout = table.get("timeout").and_then(Field::duration);
        let secrets = variables::names(table.get("secrets"));
        let name = entry.key.to_owned();
        Some(Hook { name, command: command?, events: events?, before, after, timeout, secrets })
    })?
}

fn events(list: Field<'_>) -> Option<Vec<String>> {
    if list.items().next().is_none() {
        return list.expected(r#"at least one type of event, or "*" for all"#);
    }
    let all = Event::TYPES;
    let choices = all.iter().map(|name| (*name, std::slice::from_ref(name)));
    let choices: Vec<_> = choices.chain([("*", all)]).collect();
    let chosen = list.items().filter_map(|item| item.choice(&choices)).flatten();
    let mut events: Vec<_> = chosen.map(|name| (*name).to_owned()).collect();
    events.sort();
    events.dedup();
    Some(events)
}
