//! The input and output of the `before` and `after` hooks in `abide.toml`.

use abide_project::GuardHook;
use abide_runner::{
    Session,
    guards::{Decision, Query, Stage, Subject, Verdict},
};
use serde_json::{Value, json};

use super::{Answer, call_of, decision, extend, text};

const DECISIONS: [(&str, Decision); 4] = [
    ("pass", Decision::Pass),
    ("allow", Decision::Allow),
    ("ask", Decision::Ask),
    ("deny", Decision::Deny),
];
const KEYS: [&str; 5] = ["decision", "reason", "note", "input", "output"];

pub(super) fn input(hook: &GuardHook, query: &Query<'_>, session: &Session) -> Value {
    let call = call_of(query);
    let input = json!({
        "stage": hook.event,
        "tool": call.map(|call| &call.tool.name),
        "input": call.map(|call| call.input),
        "call": query.call_id,
        "agentId": query.agent_id,
        "rootAgentId": session.tree.root(),
        "subagent": query.subagents.last(),
    });
    match query.subject {
        Subject::Result { output, is_error, .. } => {
            extend(input, json!({"output": output, "isError": is_error}))
        }
        _ => input,
    }
}

pub(super) fn verdict(hook: &GuardHook, answer: &Answer<'_>) -> Result<Verdict, String> {
    let json = match answer {
        Answer::Text(text) if text.is_empty() || hook.stage == Stage::After => {
            return Ok(Verdict::default().with_note(*text));
        }
        Answer::Text(_) => {
            return Err(r#"it must print nothing, or JSON such as {"decision": "deny"}"#.to_owned());
        }
        Answer::Json(json) => *json,
    };
    let mut keys = json.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(key) = keys.find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("it printed the unknown key `{key}`; use {}", KEYS.join(", ")));
    }
    let verdict = Verdict::new(decision(&json["decision"], &DECISIONS)?, text([&json["reason"]]));
    let mut verdict = verdict.with_note(text([&json["note"]]));
    verdict.input = match &json["input"] {
        Value::Null => None,
        input => Some(input.as_object().ok_or("its `input` must be an object")?.clone()),
    };
    verdict.output = super::replaced_output(&json["output"]);
    Ok(verdict)
}
