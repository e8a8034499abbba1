//! Builds the script for the model that replays a transcript.

use std::{cmp::Reverse, collections::HashMap};

use abide_runner::{Reply, StopReason, ToolCall};
use serde_json::{Value, json};

use super::is_valid_toml;
use crate::transcript::{Run, Transcript};

/// The model's final reply if the recorded run was cancelled or is unfinished.
const END_OF_RECORDING: &str = "(The recording ends here.)";
/// A phrase that identifies the system prompt of the model that reviews calls.
const REVIEWER: &str = "Decide whether the call may run now";

pub(super) fn conversations(transcript: &Transcript, caveats: &mut Vec<String>) -> Vec<Value> {
    if transcript.was_compacted {
        caveats.push("the run was summarised, but the replay will not be".to_owned());
    }
    let mut turns = 1..;
    let mut runs: Vec<_> = (transcript.runs.iter())
        .map(|run| (run, if run.subagent.is_none() { turns.next() } else { Some(1) }))
        .collect();
    // The script uses the first conversation whose prompt occurs in the message, so a longer prompt
    // must come before any prompt that it contains.
    runs.sort_by_key(|(run, _)| Reverse(run.prompt.trim().len()));

    let mut conversations = reviews(transcript);
    let mut seen = HashMap::new();
    for (run, turn) in runs {
        let (prompt, replies) = (run.prompt.trim(), replies(run));
        let system = distinguishing_text(run, transcript);
        match seen.insert((prompt, turn, system), replies.clone()) {
            None => {
                let has_braces = Value::from(replies.clone()).to_string().contains("{{");
                conversations.push(json!({
                    "system": system,
                    "prompt": prompt,
                    "turn": turn,
                    "verbatim": has_braces.then_some(true),
                    "reply": replies,
                }));
            }
            Some(earlier) if earlier != replies => caveats.push(format!(
                "two agents had the same instructions and the prompt {:?}, so both replay the \
                 first",
                crate::report::excerpt(prompt)
            )),
            Some(_) => {}
        }
    }
    conversations
}

/// Returns text from `run`'s system prompt that distinguishes it from other agents with the same
/// prompt. Returns `None` if there are no such agents, so that the case does not depend on the
/// wording of the instructions.
fn distinguishing_text<'a>(run: &'a Run, transcript: &Transcript) -> Option<&'a str> {
    let is_ambiguous =
        |other: &&Run| other.prompt.trim() == run.prompt.trim() && other.system != run.system;
    let others: Vec<_> = transcript.runs.iter().filter(is_ambiguous).collect();
    let is_unique = |line: &&str| others.iter().all(|other| !other.system.contains(line));
    (!others.is_empty()).then(|| run.system.lines().find(is_unique).unwrap_or(&run.system))
}

fn replies(run: &Run) -> Vec<Value> {
    let is_answer = |reply: &Reply| reply.calls().next().is_none();
    let given = run.replies.iter().filter(|it| it.stop == StopReason::Complete || !is_answer(it));
    let mut replies: Vec<_> = given.clone().map(reply).collect();
    if let Some(reason) = run.failure() {
        replies.push(json!({ "error": reason }));
    } else if !given.clone().next_back().is_some_and(is_answer) {
        replies.push(json!({ "text": END_OF_RECORDING }));
    }
    replies
}

fn reply(reply: &Reply) -> Value {
    let (text, calls) = (reply.text(), reply.calls().map(call).collect::<Vec<_>>());
    json!({
        "text": (!text.is_empty() || calls.is_empty()).then_some(text),
        "calls": (!calls.is_empty()).then_some(calls),
    })
}

fn call(call: &ToolCall) -> Value {
    let input = match Value::from(call.input.clone()) {
        _ if call.malformed.is_some() => "malformed".into(),
        input if is_valid_toml(&input) => input,
        input => input.to_string().into(),
    };
    json!({"name": call.name, "input": input})
}

/// Returns conversations that replay the reviewer's verdicts, matched by each call's arguments.
fn reviews(transcript: &Transcript) -> Vec<Value> {
    let mut conversations = Vec::new();
    for call in &transcript.calls {
        let Some(review) = &call.state.review else { continue };
        let verdict = if review.hold.is_some() { "hold" } else { "allow" };
        let conversation = json!({
            "system": REVIEWER,
            "prompt": format!("\"arguments\":{}", call.input),
            "verbatim": true,
            "reply": [{"text": json!({"reason": review.reason, "verdict": verdict}).to_string()}],
        });
        if !conversations.contains(&conversation) {
            conversations.push(conversation);
        }
    }
    conversations
}
