//! A case's `[[check]]` tables.

use abide_runner::journal::CallOutcome;

use super::{Matcher, ToolPattern, case::filled_list, matcher, names::Names};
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

/// One thing that must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// Its line in the case's file.
    pub line: usize,
    /// The one input, counted from 1, whose run it looks at. If unset, it looks at all the runs, and
    /// at the last one's reply.
    pub turn: Option<usize>,
    /// What must hold.
    pub expectation: Expectation,
}

/// What a [`Check`] looks for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expectation {
    /// Whether every run ends in an answer.
    Succeeded(bool),
    /// That a run fails, and the first to do so for a reason that fits.
    Failed(Matcher),
    /// That so many calls, by any agent in the tree, fit a description.
    Calls(Box<Calls>, Count),
    /// That calls of these tools succeed in this order, with any others between them.
    Order(Vec<ToolPattern>),
    /// That the reply fits.
    Reply(Matcher),
    /// That a command exits with 0 in the workspace, once all the runs have ended.
    Command(Command),
    /// That a model finds this true of the reply.
    Judge(String),
}

/// A description of calls. What is unset fits any.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Calls {
    /// The tool.
    pub tool: ToolPattern,
    /// For `task`, the subagent that was asked for.
    pub subagent: Option<String>,
    /// The kind of subagent that made the call, or `root`.
    pub by: Option<String>,
    /// The arguments.
    pub input: Option<Matcher>,
    /// The result.
    pub output: Option<Matcher>,
    /// How the call went.
    pub outcome: Option<CallOutcome>,
    /// Whether only calls that were held for a person fit.
    pub held: bool,
}

/// How many there must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// The least.
    pub min: usize,
    /// The most, if there is a limit.
    pub max: Option<usize>,
}

/// The check in `field`, in a case that has `turns` inputs and whose own keys are `top_keys`.
pub(super) fn read(
    field: Field<'_>,
    names: &Names,
    turns: usize,
    top_keys: &[&str],
) -> Option<Check> {
    field.table(|table| {
        // In TOML, a key at the end of the file falls into the last table.
        table.refuse(top_keys, "above the first table");
        let mut kinds = KINDS.map(|key| table.get(key)).into_iter().flatten();
        let Some(kind) = kinds.next() else {
            table.ignore_rest();
            return names_no_kind(field);
        };
        for extra in kinds {
            let message = format!("`{}` is another check; put [[check]] above it", extra.key);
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

fn names_no_kind<T>(field: Field<'_>) -> Option<T> {
    let entries = field.entries()?;
    let typo = entries.iter().find_map(|it| Some((it, crate::problem::likely(it.key, KINDS)?)));
    match typo {
        Some((entry, meant)) => entry.report(
            Severity::Error,
            format!("unknown key `{}`; did you mean `{meant}`?", entry.key),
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
            Some(Expectation::Order(filled_list(kind).flat_map(|it| names.tool(it)).collect()))
        }
        "reply" => matcher::read(kind).map(Expectation::Reply),
        "command" => Command::read(kind).map(Expectation::Command),
        "judge" => kind.text().map(Expectation::Judge),
        _ => calls(kind, table, names),
    }
}

fn calls(kind: Field<'_>, table: &mut Table<'_>, names: &Names) -> Option<Expectation> {
    let (tool, subagent) = match kind.key {
        "subagent" => (names.tool_called("task", kind), names.subagent(kind, &[])),
        _ => (names.tool(kind), None),
    };
    let by = table.get("by").and_then(|it| names.subagent(it, &["root"]));
    let input = table.get("input").and_then(|it| names.input(tool.as_ref()?, it));
    let output = table.get("output").and_then(matcher::read);
    // A call that failed does not show that a tool works, and one that was refused was still made.
    let usual = matches!(kind.key, "called" | "subagent").then_some(CallOutcome::Ok);
    let outcome = table.get("outcome").and_then(|it| it.choice(&OUTCOMES)).unwrap_or(usual);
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
