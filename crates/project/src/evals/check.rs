//! Parses the `[[check]]` tables of an eval case.

use abide_runner::journal::CallOutcome;

use super::{Matcher, ToolPattern, case::non_empty_list, matcher, names::Names};
use crate::{
    Command, Severity,
    field::{Field, Table},
    syntax::Kind,
};

const KINDS: [&str; 10] = [
    "succeeded",
    "failed",
    "called",
    "not_called",
    "held",
    "subagent",
    "order",
    "reply",
    "command",
    "judge",
];

const OUTCOMES: [(&str, Option<CallOutcome>); 5] = [
    ("ok", Some(CallOutcome::Ok)),
    ("error", Some(CallOutcome::Error)),
    ("invalid", Some(CallOutcome::Invalid)),
    ("denied", Some(CallOutcome::Denied)),
    ("any", None),
];

/// A condition that must be met for a case to pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// The line in the case's file on which the check is defined.
    pub line: usize,
    /// The number of the input whose run is checked, counting from 1.
    ///
    /// If this is `None`, the check covers all of the runs, and uses the reply of the last one.
    pub turn: Option<usize>,
    /// The condition.
    pub expectation: Expectation,
}

/// The condition that a [`Check`] tests.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expectation {
    /// If `true`, every run must end with an answer. If `false`, at least one must not.
    Succeeded(bool),
    /// A run must fail, and the reason for the first failure must match.
    Failed(Matcher),
    /// The number of matching calls, made by any agent in the tree, must be within the range.
    Calls(Box<Calls>, Count),
    /// Calls to these tools must succeed in this order. Other calls may come between them.
    Order(Vec<ToolPattern>),
    /// The reply must match.
    Reply(Matcher),
    /// The command must exit with status 0. It runs in the workspace after all runs have ended.
    Command(Command),
    /// The judge model must find that this statement is true of the reply.
    Judge(String),
}

/// A filter that selects tool calls. A field that is `None` matches every call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Calls {
    /// The tool that was called.
    pub tool: ToolPattern,
    /// The subagent that a `task` call asked for.
    pub subagent: Option<String>,
    /// The type of the subagent that made the call, or `root` for the root agent.
    pub by: Option<String>,
    /// The matcher for the call's arguments.
    pub input: Option<Matcher>,
    /// The matcher for the call's result.
    pub output: Option<Matcher>,
    /// The call's outcome.
    pub outcome: Option<CallOutcome>,
    /// Whether to match only calls that needed a person's approval.
    pub held: bool,
}

/// An inclusive range for the number of matching calls.
///
/// This struct is exhaustive on purpose: a range has only these two bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// The minimum number of calls.
    pub min: usize,
    /// The maximum number of calls, or `None` if there is no maximum.
    pub max: Option<usize>,
}

/// Reads one check.
///
/// `turns` is the number of the case's inputs, and `top_keys` lists the case's top-level keys.
pub(super) fn read(
    field: Field<'_>,
    names: &Names,
    turns: usize,
    top_keys: &[&str],
) -> Option<Check> {
    field.table(|table| {
        // A top-level key that is added at the end of a TOML file becomes part of the last table.
        table.reject_misplaced(top_keys, "above the first table");
        let mut kinds = KINDS.map(|key| table.get(key)).into_iter().flatten();
        let Some(kind) = kinds.next() else {
            table.ignore_rest();
            return report_missing_kind(field);
        };
        for extra in kinds {
            let message = format!("`{}` is a separate check; add [[check]] above it", extra.key);
            extra.report(Severity::Error, message);
        }
        let turn = (kind.key != "command").then(|| table.get("turn")).flatten();
        let turn = turn.and_then(|field| match field.count(1)? {
            turn if turn <= turns || turns == 0 => Some(turn),
            _ => field.expected(&format!("at most {turns}, the number of messages")),
        });
        Some(Check { line: kind.node.line, turn, expectation: expectation(kind, table, names)? })
    })?
}

fn report_missing_kind<T>(field: Field<'_>) -> Option<T> {
    let entries = field.entries()?;
    let typo =
        entries.iter().find_map(|it| Some((it, crate::problem::closest_match(it.key, KINDS)?)));
    match typo {
        Some((entry, intended)) => entry.report(
            Severity::Error,
            format!("unknown key `{}`; did you mean `{intended}`?", entry.key),
        ),
        None => field.report(Severity::Error, format!("a check needs one of {}", KINDS.join(", "))),
    }
    None
}

fn expectation(kind: Field<'_>, table: &mut Table<'_>, names: &Names) -> Option<Expectation> {
    match kind.key {
        "succeeded" => kind.boolean().map(Expectation::Succeeded),
        "failed" if matches!(kind.node.kind, Kind::Bool(_)) => {
            kind.expected("a matcher for the reason; for any reason, write succeeded = false")
        }
        "failed" => matcher::read(kind).map(Expectation::Failed),
        "order" if kind.items().count() < 2 => kind.expected("a list of two or more tools"),
        "order" => {
            Some(Expectation::Order(non_empty_list(kind).flat_map(|it| names.tool(it)).collect()))
        }
        "reply" => matcher::read(kind).map(Expectation::Reply),
        "command" => Command::read(kind).map(Expectation::Command),
        "judge" => kind.text().map(Expectation::Judge),
        _ => calls(kind, table, names),
    }
}

fn calls(kind: Field<'_>, table: &mut Table<'_>, names: &Names) -> Option<Expectation> {
    let (tool, subagent) = match kind.key {
        "subagent" => (names.tool_named("task", kind), names.subagent(kind, &[])),
        _ => (names.tool(kind), None),
    };
    let by = table.get("by").and_then(|it| names.subagent(it, &["root"]));
    let input = table.get("input").and_then(|it| names.input(tool.as_ref()?, it));
    let output = table.get("output").and_then(matcher::read);
    // `called` and `subagent` count only successful calls by default, because a failed call does
    // not show that a tool works. The other checks count every outcome, because the agent still
    // attempted a call that was denied.
    let default = matches!(kind.key, "called" | "subagent").then_some(CallOutcome::Ok);
    let outcome = table.get("outcome").and_then(|it| it.choice(&OUTCOMES)).unwrap_or(default);
    let count = match kind.key {
        "not_called" => Count { min: 0, max: Some(0) },
        _ => table.get("count").and_then(count).unwrap_or(Count { min: 1, max: None }),
    };
    let held = kind.key == "held";
    let calls = Calls { tool: tool?, subagent, by, input, output, outcome, held };
    Some(Expectation::Calls(Box::new(calls), count))
}

fn count(field: Field<'_>) -> Option<Count> {
    if !matches!(field.node.kind, Kind::Table(_)) {
        return field.count(0).map(|count| Count { min: count, max: Some(count) });
    }
    let [min, max] =
        field.table(|table| ["min", "max"].map(|key| table.get(key).and_then(|it| it.count(0))))?;
    match (min.unwrap_or(0), max) {
        (0, None) => field.expected("a number, or a table with a `max` or a `min` above 0"),
        (min, Some(max)) if min > max => field.expected("a range whose `min` is at most its `max`"),
        (min, max) => Some(Count { min, max }),
    }
}
