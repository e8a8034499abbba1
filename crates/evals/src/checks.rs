//! The checks that can be evaluated from the transcript alone.

use abide_project::evals::{Calls, Count, Matcher, ToolPattern};
use abide_runner::{Status, journal::CallOutcome};

use crate::{
    CheckReport,
    matching::Subject,
    report::excerpt,
    transcript::{Call, ROOT, Run, Transcript},
};

const MAX_CALLS_SHOWN: usize = 5;

/// The part of a transcript that one check examines.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) transcript: &'a Transcript,
    /// If set, only the run for this message is examined. Messages are numbered from 1.
    pub(crate) turn: Option<usize>,
    /// The number of messages in the case. There may be fewer runs, because no more messages are
    /// sent after a run is cancelled.
    pub(crate) turns: usize,
}

/// Creates a report without a line number, which the caller adds later.
pub(crate) fn check_report(passed: bool, expected: String, actual: String) -> CheckReport {
    CheckReport { line: None, passed, expected, actual }
}

impl<'a> Scope<'a> {
    /// Returns the messages up to and including the one that is examined.
    pub(crate) fn messages(self) -> Vec<&'a str> {
        let runs = self.transcript.turns().take(self.turn.unwrap_or(self.turns));
        runs.map(|run| run.prompt.as_str()).collect()
    }

    /// Returns the reply, or the reason why there is none.
    pub(crate) fn answer(self) -> Result<String, String> {
        self.answer_to(self.turn.unwrap_or(self.turns))
    }

    fn answer_to(self, turn: usize) -> Result<String, String> {
        let run = self.transcript.turns().nth(turn.saturating_sub(1));
        run.and_then(Run::answer).ok_or_else(|| {
            let why = match run.and_then(|run| run.ending.as_ref()) {
                Some((Status::Cancelled, Some(reason))) => reason.clone(),
                Some((status, reason)) => format!("{status}: {}", reason.as_deref().unwrap_or("")),
                None => "it was never sent".to_owned(),
            };
            format!("no answer to message {turn}; {}", excerpt(&why))
        })
    }

    pub(crate) fn succeeded(self, wanted: bool) -> CheckReport {
        let mut turns = self.turn.map_or(1..=self.turns, |turn| turn..=turn);
        let failure = turns.find_map(|turn| self.answer_to(turn).err());
        let expected = if wanted { "the agent to answer" } else { "the agent to fail" };
        let passed = failure.is_none() == wanted;
        check_report(
            passed,
            expected.to_owned(),
            failure.unwrap_or_else(|| "it answered".to_owned()),
        )
    }

    pub(crate) fn failed(self, matcher: &Matcher) -> CheckReport {
        let runs = self.transcript.turns().zip(1..);
        let mut runs = runs.filter(|(_, turn)| self.turn.is_none_or(|it| it == *turn));
        let expected = format!("a failure whose reason {matcher}");
        match runs.find_map(|(run, _)| run.failure()) {
            Some(reason) => {
                check_report(Subject::Text(reason).matches(matcher), expected, excerpt(reason))
            }
            None => check_report(false, expected, self.succeeded(true).actual),
        }
    }

    pub(crate) fn reply(self, matcher: &Matcher) -> CheckReport {
        let expected = format!("a reply that {matcher}");
        let reply = match self.answer() {
            Ok(reply) => reply,
            Err(why) => return check_report(false, expected, why),
        };
        let tested = Subject::Text(&reply).test(matcher);
        let why = tested.clone().err().flatten().map(|why| format!("\n({})", excerpt(&why)));
        let shown = if reply.trim().is_empty() { "an empty reply".into() } else { excerpt(&reply) };
        check_report(tested.is_ok(), expected, shown + &why.unwrap_or_default())
    }

    fn all_calls(self) -> impl Iterator<Item = &'a Call> + Clone {
        self.transcript.calls.iter().filter(move |call| self.turn.is_none_or(|it| it == call.turn))
    }

    pub(crate) fn calls(self, wanted: &Calls, count: Count) -> CheckReport {
        let of_tool = self.all_calls().filter(|call| wanted.tool.matches(&call.tool));
        let (matching, others): (Vec<_>, Vec<_>) =
            of_tool.partition(|call| call_matches(call, wanted));
        let found = matching.len();
        let passed = found >= count.min && count.max.is_none_or(|max| found <= max);
        let shown = if found < count.min { [matching, others].concat() } else { matching };
        let mut actual = match shown.len() {
            0 => format!("no such call; {}", list(self.all_calls())),
            all if all == found => number_of_calls(found) + ":",
            all => format!("{found} that fit, of {}:", number_of_calls(all)),
        };
        for call in shown.iter().take(MAX_CALLS_SHOWN) {
            actual += &format!("\n{}", describe(call));
        }
        if shown.len() > MAX_CALLS_SHOWN {
            actual += &format!("\nand {} more", shown.len() - MAX_CALLS_SHOWN);
        }
        check_report(passed, describe_wanted(wanted, count), actual)
    }

    pub(crate) fn order(self, tools: &[ToolPattern]) -> CheckReport {
        let mut calls = self.all_calls().filter(|call| call.state.outcome == Some(CallOutcome::Ok));
        let passed = tools.iter().all(|tool| calls.any(|call| tool.matches(&call.tool)));
        let names: Vec<_> = tools.iter().map(ToolPattern::as_str).collect();
        check_report(passed, format!("calls of {}", names.join(", then ")), list(self.all_calls()))
    }
}

fn call_matches(call: &Call, wanted: &Calls) -> bool {
    let Calls { subagent, by, input, output, outcome, held, .. } = wanted;
    subagent.as_ref().is_none_or(|name| call.input["subagent_type"] == **name)
        && by.as_ref().is_none_or(|by| *by == call.by)
        && outcome.is_none_or(|outcome| call.state.outcome == Some(outcome))
        && (call.state.was_held || !held)
        && input.as_ref().is_none_or(|test| Subject::Json(&call.input).matches(test))
        && output.as_ref().is_none_or(|test| Subject::Text(&call.state.output).matches(test))
}

fn describe_wanted(wanted: &Calls, Count { min, max }: Count) -> String {
    let Calls { tool, subagent, by, input, output, outcome, held, .. } = wanted;
    let count = match max {
        Some(0) => "no call".to_owned(),
        Some(max) if max == min => number_of_calls(max),
        Some(max) => format!("{min} to {}", number_of_calls(max)),
        None => format!("at least {}", number_of_calls(min)),
    };
    let details =
        [
            Some(subagent.as_ref().map_or(format!("{count} of {tool}"), |it| {
                format!("{count} of the subagent {it}")
            })),
            by.as_ref().map(|by| format!("by {by}")),
            held.then(|| "held for approval".to_owned()),
            outcome.map(|outcome| format!("with the outcome {}", outcome_name(Some(outcome)))),
            input.as_ref().map(|test| format!("whose input {test}")),
            output.as_ref().map(|test| format!("whose output {test}")),
        ];
    details.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(Call { tool, input, by, state, .. }: &Call) -> String {
    let by = if by == ROOT { String::new() } else { format!(" by {by}") };
    let held = if state.was_held { "held, then " } else { "" };
    let (input, output) = (excerpt(&input.to_string()), excerpt(state.output.trim_end()));
    let output = output.replace('\n', "\n  ");
    format!("{} {input}{by}\n  {held}{}: {output}", excerpt(tool), outcome_name(state.outcome))
}

/// Lists the tool names of `calls` in order, with the outcome of each call that did not succeed.
fn list<'a>(calls: impl Iterator<Item = &'a Call>) -> String {
    let names = calls.map(|call| match call.state.outcome {
        Some(CallOutcome::Ok) => call.tool.clone(),
        outcome => format!("{} ({})", call.tool, outcome_name(outcome)),
    });
    match names.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "no tool was called".to_owned(),
        names => format!("the calls were {}", excerpt(&names)),
    }
}

fn number_of_calls(count: usize) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

/// Returns the name of `outcome` as it is written in a case.
pub(crate) fn outcome_name(outcome: Option<CallOutcome>) -> &'static str {
    match outcome {
        Some(CallOutcome::Ok) => "ok",
        Some(CallOutcome::Error) => "error",
        Some(CallOutcome::Invalid) => "invalid",
        Some(CallOutcome::Denied) => "denied",
        Some(CallOutcome::Interrupted) => "interrupted",
        Some(CallOutcome::Cancelled) => "cancelled",
        _ => "unfinished",
    }
}
