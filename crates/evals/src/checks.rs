//! The checks that need only what the agents did.

use abide_project::evals::{Calls, Count, Matcher, ToolPattern};
use abide_runner::{Status, journal::CallOutcome};

use crate::{
    CheckReport,
    matching::Subject,
    report::excerpt,
    transcript::{Call, ROOT, Run, Transcript},
};

const MAX_CALLS_SHOWN: usize = 5;

/// The part of a transcript that one check looks at.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) transcript: &'a Transcript,
    /// The one message whose run counts, from 1.
    pub(crate) turn: Option<usize>,
    /// How many messages the case has. A run that was cancelled has none after it.
    pub(crate) turns: usize,
}

/// A report that has yet to be given its line.
pub(crate) fn finding(passed: bool, expected: String, actual: String) -> CheckReport {
    CheckReport { line: None, passed, expected, actual }
}

impl<'a> Scope<'a> {
    /// The messages up to the one that it looks at.
    pub(crate) fn messages(self) -> Vec<&'a str> {
        let runs = self.transcript.turns().take(self.turn.unwrap_or(self.turns));
        runs.map(|run| run.prompt.as_str()).collect()
    }

    /// The reply, or why there is none.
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
        finding(passed, expected.to_owned(), failure.unwrap_or_else(|| "it answered".to_owned()))
    }

    pub(crate) fn failed(self, matcher: &Matcher) -> CheckReport {
        let runs = self.transcript.turns().zip(1..);
        let mut runs = runs.filter(|(_, turn)| self.turn.is_none_or(|it| it == *turn));
        let expected = format!("a failure whose reason {matcher}");
        match runs.find_map(|(run, _)| run.failure()) {
            Some(reason) => finding(Subject::Text(reason).fits(matcher), expected, excerpt(reason)),
            None => finding(false, expected, self.succeeded(true).actual),
        }
    }

    pub(crate) fn reply(self, matcher: &Matcher) -> CheckReport {
        let expected = format!("a reply that {matcher}");
        let reply = match self.answer() {
            Ok(reply) => reply,
            Err(why) => return finding(false, expected, why),
        };
        let tested = Subject::Text(&reply).test(matcher);
        let why = tested.clone().err().flatten().map(|why| format!("\n({})", excerpt(&why)));
        let shown = if reply.trim().is_empty() { "an empty reply".into() } else { excerpt(&reply) };
        finding(tested.is_ok(), expected, shown + &why.unwrap_or_default())
    }

    fn all_calls(self) -> impl Iterator<Item = &'a Call> + Clone {
        self.transcript.calls.iter().filter(move |call| self.turn.is_none_or(|it| it == call.turn))
    }

    pub(crate) fn calls(self, wanted: &Calls, count: Count) -> CheckReport {
        let of_tool = self.all_calls().filter(|call| wanted.tool.matches(&call.tool));
        let (fitting, others): (Vec<_>, Vec<_>) = of_tool.partition(|call| fits(call, wanted));
        let found = fitting.len();
        let passed = found >= count.min && count.max.is_none_or(|max| found <= max);
        let shown = if found < count.min { [fitting, others].concat() } else { fitting };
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
        finding(passed, describe_wanted(wanted, count), actual)
    }

    pub(crate) fn order(self, tools: &[ToolPattern]) -> CheckReport {
        let mut calls = self.all_calls().filter(|call| call.fate.outcome == Some(CallOutcome::Ok));
        let passed = tools.iter().all(|tool| calls.any(|call| tool.matches(&call.tool)));
        let names: Vec<_> = tools.iter().map(ToolPattern::as_str).collect();
        finding(passed, format!("calls of {}", names.join(", then ")), list(self.all_calls()))
    }
}

fn fits(call: &Call, wanted: &Calls) -> bool {
    let Calls { subagent, by, input, output, outcome, held, .. } = wanted;
    subagent.as_ref().is_none_or(|name| call.input["subagent_type"] == **name)
        && by.as_ref().is_none_or(|by| *by == call.by)
        && outcome.is_none_or(|outcome| call.fate.outcome == Some(outcome))
        && (call.fate.was_held || !held)
        && input.as_ref().is_none_or(|test| Subject::Json(&call.input).fits(test))
        && output.as_ref().is_none_or(|test| Subject::Text(&call.fate.output).fits(test))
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
            outcome.map(|outcome| format!("with the outcome {}", word(Some(outcome)))),
            input.as_ref().map(|test| format!("whose input {test}")),
            output.as_ref().map(|test| format!("whose output {test}")),
        ];
    details.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe(Call { tool, input, by, fate, .. }: &Call) -> String {
    let by = if by == ROOT { String::new() } else { format!(" by {by}") };
    let held = if fate.was_held { "held, then " } else { "" };
    let (input, output) = (excerpt(&input.to_string()), excerpt(fate.output.trim_end()));
    let output = output.replace('\n', "\n  ");
    format!("{} {input}{by}\n  {held}{}: {output}", excerpt(tool), word(fate.outcome))
}

/// The names of `calls`, in order, with how each went unless it went well.
fn list<'a>(calls: impl Iterator<Item = &'a Call>) -> String {
    let names = calls.map(|call| match call.fate.outcome {
        Some(CallOutcome::Ok) => call.tool.clone(),
        outcome => format!("{} ({})", call.tool, word(outcome)),
    });
    match names.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "no tool was called".to_owned(),
        names => format!("the calls were {}", excerpt(&names)),
    }
}

fn number_of_calls(count: usize) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

/// What a case's `outcome` calls it.
pub(crate) fn word(outcome: Option<CallOutcome>) -> &'static str {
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
