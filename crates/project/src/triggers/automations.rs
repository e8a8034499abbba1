//! Parses the `[plugins.ALIAS]` and `[automations.ID]` tables.

use std::time::Duration;

use serde_json::{Map, Value};

use super::{Triggers, read_reference, require_defined};
use crate::{
    Severity,
    field::{Field, Table},
    variables,
};

const CRON: &str = "cron";
/// Curupira's default trigger, for an automation that sets neither `trigger_type` nor `schedule`.
const DEFAULT_TRIGGER: &str = "plugins-py/github-issues";

/// A program that implements Curupira's trigger protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plugin {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Patterns that select the triggers that may be used. An empty list allows all of them.
    ///
    /// `*` matches any text, and a pattern that starts with `!` excludes triggers.
    pub tools: Vec<String>,
    /// How long the plugin may take to answer one request.
    pub timeout: Option<Duration>,
    /// The names of the secret variables that are passed to the plugin's process.
    pub secrets: Vec<String>,
    /// The line in `abide.toml` on which the plugin is defined.
    pub line: usize,
}

/// A prompt, and the trigger that starts runs with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Automation {
    /// The trigger that starts the automation's runs.
    pub trigger: Trigger,
    /// The template for the automation's prompts.
    pub prompt: String,
    /// The alias of the repository to work in. If this is `None`, the worker's repository is used.
    pub repository: Option<String>,
    /// The profile to use instead of the default profile.
    pub profile: Option<String>,
    /// Whether runs work directly in the repository's folder, as set by `checkout = "main"`.
    pub is_in_place: bool,
    /// The line in `abide.toml` on which the automation is defined.
    pub line: usize,
}

/// The source of the events that start an [`Automation`]'s runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// A run starts at each scheduled time.
    Schedule(Schedule),
    /// A run starts for each item that a plugin finds.
    #[non_exhaustive]
    Plugin {
        /// The plugin's alias.
        alias: String,
        /// The name of the trigger within the plugin.
        name: String,
        /// The trigger's parameters: every key of the automation that abide does not define.
        parameters: Map<String, Value>,
    },
}

/// A schedule, as written in the file. The values have not been parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// A cron expression with five fields.
    pub cron: String,
    /// The schedule's time zone. If the automation sets none, this comes from `[agents.defaults]`.
    pub timezone: Option<String>,
    /// The date before which the schedule does not fire.
    pub start_date: Option<String>,
    /// The date after which the schedule does not fire.
    pub end_date: Option<String>,
}

impl Plugin {
    pub(super) fn read(field: Field<'_>, table: &mut Table<'_>) -> Self {
        let words = |list: Option<Field<'_>>| -> Vec<String> {
            list.into_iter().flat_map(Field::items).filter_map(Field::scalar).collect()
        };
        let launchers = [("uvx", Some("uvx")), ("npx", Some("npx")), ("command", None)];
        let kind = table.require("type", "uvx, npx or command");
        let launcher = kind.and_then(|kind| kind.choice(&launchers)).flatten();
        let args = table.require("args", "a list of arguments");
        if let Some(args) = args.filter(|args| args.items().next().is_none()) {
            args.expected::<()>("a list of one argument or more");
        }
        Self {
            argv: launcher.map(str::to_owned).into_iter().chain(words(args)).collect(),
            tools: words(table.get("tools")),
            timeout: table.get("timeout").and_then(Field::duration),
            secrets: variables::names(table.get("secrets")),
            line: field.node.line,
        }
    }

    /// Returns whether the patterns in [`tools`](Self::tools) allow the trigger called `name`.
    pub fn allows(&self, name: &str) -> bool {
        let (excluded, included): (Vec<_>, Vec<_>) =
            self.tools.iter().partition(|pattern| pattern.starts_with('!'));
        (included.is_empty() || included.iter().any(|pattern| matches(pattern, name)))
            && !excluded.iter().any(|pattern| matches(&pattern[1..], name))
    }
}

/// Returns whether `name` matches `pattern`, in which `*` matches any text.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let after = |name, part| str::split_once(name, part).map(|(_, after)| after);
    between.and_then(|name| middle.split('*').try_fold(name, after)).is_some()
}

impl Automation {
    pub(super) fn read(field: Field<'_>, table: &mut Table<'_>, triggers: &Triggers) -> Self {
        let prompt = table.require("prompt", "the agent's task");
        let checkouts = [("worktree", false), ("main", true)];
        Self {
            prompt: prompt
                .filter(|it| it.text().is_some())
                .and_then(Field::scalar)
                .unwrap_or_default(),
            repository: read_reference(
                table.get("repository"),
                &triggers.repositories,
                "repositories",
            ),
            profile: read_reference(table.get("profile"), &triggers.profiles, "agents.profiles"),
            is_in_place: table.get("checkout").and_then(|it| it.choice(&checkouts)) == Some(true),
            trigger: Trigger::read(field, table, triggers),
            line: field.node.line,
        }
    }
}

impl Trigger {
    fn read(automation: Field<'_>, table: &mut Table<'_>, triggers: &Triggers) -> Self {
        let field = table.get("trigger_type");
        let default = if table.has("schedule") { CRON } else { DEFAULT_TRIGGER };
        let kind = field.and_then(Field::text).unwrap_or_else(|| default.to_owned());
        if kind == CRON {
            let cron = table.require("schedule", r#"a cron expression, such as "0 9 * * MON""#);
            let mut text = |key| table.get(key).and_then(Field::text);
            return Self::Schedule(Schedule {
                cron: cron.and_then(Field::text).unwrap_or_default(),
                timezone: text("timezone").or_else(|| triggers.timezone.clone()),
                start_date: text("start_date"),
                end_date: text("end_date"),
            });
        }
        let (alias, name) = kind.split_once('/').unwrap_or_default();
        let place = field.unwrap_or(automation);
        if field.is_none() && !triggers.plugins.contains_key(alias) {
            let message = "set `trigger_type` to PLUGIN/TRIGGER, or set `schedule`";
            place.report(Severity::Error, message);
        } else if alias.is_empty() || name.is_empty() {
            place.expected::<()>("`cron` or PLUGIN/TRIGGER");
        } else if require_defined(place, alias, &triggers.plugins, "plugins")
            && !triggers.plugins[alias].allows(name)
        {
            let message = format!("`tools` in [plugins.{alias}] does not allow `{name}`");
            place.report(Severity::Error, message);
        }
        let parameter = |field: Field<'_>| (field.key.to_owned(), field.node.to_json());
        let parameters = table.take_rest().into_iter().map(parameter).collect();
        Self::Plugin { alias: alias.to_owned(), name: name.to_owned(), parameters }
    }
}
