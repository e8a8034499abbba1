//! The stand-ins, approvals and checks of a recorded case.

use std::collections::{BTreeMap, BTreeSet};

use abide_runner::{ToolOrigin, ToolSpec, journal::CallOutcome};
use serde_json::{Map, Value, json};

use super::fits_toml;
use crate::{
    checks::word,
    stand_ins::is_shell,
    transcript::{Call, ROOT, Transcript},
};

/// A longer output or reply is checked by how it begins.
const MAX_CHECKED_BYTES: usize = 2_000;
/// The same for a failure's reason. The runner cuts a long one in the middle, on each replay anew.
const MAX_REASON_BYTES: usize = 1_000;

/// How a call is replayed.
#[derive(PartialEq)]
enum Way {
    /// It gets its recorded result, since running it could have effects or need a service.
    StandIn,
    /// It is the project's own, and should give the same result again.
    Same,
    /// It runs, but may see fewer files than it did.
    Loosely,
    /// No case can name its tool: there was none, or a client ran it.
    Unnamed,
}

/// How a transcript is to be replayed.
pub(super) struct Replay<'a> {
    pub(super) transcript: &'a Transcript,
    /// The custom reads that run again.
    pub(super) repeatable: BTreeSet<String>,
}

impl Replay<'_> {
    fn way(&self, call: &Call) -> Way {
        let Some(spec) = spec(call).filter(|_| !call.fate.was_for_a_client) else {
            return Way::Unnamed;
        };
        match &spec.origin {
            ToolOrigin::Builtin if is_shell(spec) => Way::StandIn,
            ToolOrigin::Builtin => Way::Loosely,
            ToolOrigin::Mcp { .. } if self.repeatable.contains(&call.tool) => Way::Same,
            _ => Way::StandIn,
        }
    }

    pub(super) fn approved(&self) -> BTreeSet<&str> {
        let approved = self.transcript.calls.iter().filter(|call| call.fate.was_approved);
        approved.filter(|call| self.way(call) != Way::Unnamed).map(|call| &*call.tool).collect()
    }

    pub(super) fn stand_ins(&self, caveats: &mut Vec<String>) -> Value {
        let mut by_tool = BTreeMap::<&str, Vec<Value>>::new();
        for call in &self.transcript.calls {
            if call.fate.was_for_a_client {
                caveats
                    .push(format!("a client ran `{}`, so the replay has no such tool", call.tool));
            }
            if self.way(call) != Way::StandIn {
                continue;
            }
            let results = by_tool.entry(&call.tool).or_default();
            let key = match call.fate.outcome {
                Some(CallOutcome::Ok) => "output",
                Some(CallOutcome::Error | CallOutcome::Interrupted) => "error",
                _ => continue,
            };
            let input = input(call);
            if results.iter().all(|earlier| earlier["input"] != input) {
                results.push(json!({"input": input, key: call.fate.output}));
            }
        }
        for results in by_tool.values_mut() {
            // The first that fits is used, so one that looks at more arguments must come earlier.
            results
                .sort_by_key(|it| std::cmp::Reverse(it["input"].as_object().map_or(0, Map::len)));
        }
        by_tool.retain(|_, results| !results.is_empty());
        json!(by_tool)
    }

    pub(super) fn checks(&self) -> Vec<Value> {
        let turns = self.transcript.turns().count();
        let turn = |turn: usize| (turns > 1).then_some(turn);
        let mut checks = Vec::new();
        for (run, number) in self.transcript.turns().zip(1..) {
            checks.push(match run.failure() {
                Some(reason) => {
                    json!({"failed": text(reason, MAX_REASON_BYTES), "turn": turn(number)})
                }
                None => json!({"succeeded": true, "turn": turn(number)}),
            });
        }
        let mut seen = Vec::new();
        for call in self.transcript.calls.iter().filter(|call| self.way(call) != Way::Unnamed) {
            // A stand-in gives equal calls one result, so only the first of them is checked.
            let is_repeat = seen.contains(&(&call.tool, &call.input));
            seen.push((&call.tool, &call.input));
            if is_repeat {
                continue;
            }
            let held = call.fate.was_held.then(|| json!({"held": call.tool, "input": input(call)}));
            for check in held.into_iter().chain(self.check_of(call)) {
                if !checks.contains(&check) {
                    checks.push(check);
                }
            }
        }
        for (run, number) in self.transcript.turns().zip(1..) {
            let reply = run.answer().map(|answer| text(&answer, MAX_CHECKED_BYTES));
            checks.extend(reply.map(|reply| json!({"reply": reply, "turn": turn(number)})));
        }
        checks
    }

    fn check_of(&self, call: &Call) -> Option<Value> {
        let outcome = call.fate.outcome.filter(|outcome| {
            use CallOutcome::{Denied, Error, Invalid, Ok};
            matches!(outcome, Ok | Error | Invalid | Denied)
        })?;
        let named = (outcome != CallOutcome::Ok).then(|| word(Some(outcome)));
        let by = (call.by != ROOT).then_some(&call.by);
        if call.tool == "task" && outcome == CallOutcome::Ok {
            return Some(json!({"subagent": call.input["subagent_type"], "by": by}));
        }
        let (named, output) = match (self.way(call), outcome) {
            (Way::Same, CallOutcome::Ok) => {
                (named, Some(text(&call.fate.output, MAX_CHECKED_BYTES)))
            }
            (Way::Loosely, CallOutcome::Error) if call.fate.has_subagent_failed => {
                (named, Some(text(&call.fate.output, MAX_REASON_BYTES)))
            }
            (Way::Loosely, CallOutcome::Ok | CallOutcome::Error) if !is_certain(call) => {
                (Some("any"), None)
            }
            // A case approves all of a tool's calls or none.
            (_, CallOutcome::Denied)
                if call.fate.was_held && self.approved().contains(&*call.tool) =>
            {
                (Some("any"), None)
            }
            (Way::StandIn, CallOutcome::Invalid) => (Some("any"), None),
            _ => (named, None),
        };
        Some(json!({
            "called": call.tool,
            "by": by,
            "input": input(call),
            "output": output,
            "outcome": named,
        }))
    }
}

fn spec(call: &Call) -> Option<&ToolSpec> {
    call.plan.tools.iter().find(|tool| tool.name == call.tool)
}

/// Whether a built-in call went well, and needs no file that might be missing from the replay.
fn is_certain(call: &Call) -> bool {
    call.fate.outcome == Some(CallOutcome::Ok)
        && (call.tool == "write" || call.tool == "read" && super::files::whole(call).is_some())
}

/// A test for the arguments of `call`, less those that a case could not name or write.
fn input(call: &Call) -> Value {
    let listed = spec(call).and_then(|spec| spec.input_schema["properties"].as_object());
    let is_known = |name: &str| listed.is_none_or(|it| it.is_empty() || it.contains_key(name));
    let arguments = call.input.as_object().into_iter().flatten();
    let tests = arguments.filter(|(name, value)| is_known(name) && fits_toml(value));
    let tests: Map<_, _> = tests
        .map(|(name, value)| match value {
            Value::Object(_) | Value::Array(_) => (name.clone(), json!({ "equals": value })),
            _ => (name.clone(), value.clone()),
        })
        .collect();
    if tests.is_empty() { Value::Null } else { tests.into() }
}

fn text(text: &str, max_bytes: usize) -> Value {
    match text.floor_char_boundary(max_bytes) {
        end if end == text.len() => text.into(),
        end => json!({ "contains": text[..end] }),
    }
}
