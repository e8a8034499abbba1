//! One case's file.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde_json::Value;

use super::{Check, Fixture, Matcher, ToolPattern, check, files, names::Names, script};
use crate::{
    Severity,
    field::{Field, Table},
    folder::{File, Owner},
    settings::model_fix,
    syntax::{self, Kind},
};

/// What to send to a project's agent, and what must come of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Case {
    /// Its path below `evals/`, less `.eval.toml`.
    pub id: String,
    /// Its file, from the project's folder.
    pub file: PathBuf,
    /// What it is for.
    pub description: Option<String>,
    /// Words to select it by.
    pub tags: Vec<String>,
    /// What is sent, in order, to one agent. It is never empty.
    #[doc(hidden)]
    pub inputs: Vec<Input>,
    /// Its own model, in place of the project's.
    #[doc(hidden)]
    pub model: Option<CaseModel>,
    /// The model that judges, in place of the case's.
    pub judge_model: Option<String>,
    /// Whether calls are reviewed, in place of the project's setting.
    pub auto_review: Option<bool>,
    /// How long the agent may take over all its inputs.
    pub timeout: Option<Duration>,
    /// What its workspace starts with. Each path is relative, and stays inside the workspace.
    #[doc(hidden)]
    pub files: BTreeMap<PathBuf, Fixture>,
    /// What runs for real although it could have effects: `shell`, and custom and MCP tools.
    #[doc(hidden)]
    pub allow: Vec<ToolPattern>,
    /// The tools whose held calls are approved. Any other held call is denied.
    #[doc(hidden)]
    pub approve: Vec<ToolPattern>,
    /// What calls return in place of running. The first that fits a call counts.
    #[doc(hidden)]
    pub stand_ins: Vec<StandIn>,
    /// What must hold. It is never empty.
    #[doc(hidden)]
    pub checks: Vec<Check>,
}

/// What starts one of a case's runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A prompt.
    Message(String),
    /// The body of a webhook, which a channel makes a prompt of.
    Delivery {
        /// The channel, unless the project has only one.
        channel: Option<String>,
        /// The body.
        body: String,
    },
}

/// A model that a case names for itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaseModel {
    /// The root agent's model, as `provider/NAME`.
    Named(String),
    /// A script's list of conversations, which plays every agent and the reviewer.
    Scripted(Value),
}

/// The result that a call gets in place of running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StandIn {
    /// The tools that it stands in for.
    pub tool: ToolPattern,
    /// The calls that it stands in for, if not all.
    pub input: Option<Matcher>,
    /// The output, or the error.
    pub result: Result<String, String>,
}

pub(super) fn read(file: &File<'_>, id: String, names: &Names) -> Option<Case> {
    let root = syntax::toml::parse(file)?;
    Field::root(file, &root).table(|table| {
        let inputs = inputs(table);
        let tools = |list: Option<Field<'_>>| -> Vec<_> {
            list.into_iter().flat_map(Field::items).filter_map(|it| names.tool(it)).collect()
        };
        let case = Case {
            id,
            file: file.path.clone(),
            description: table.get("description").and_then(Field::text),
            tags: table
                .get("tags")
                .into_iter()
                .flat_map(Field::items)
                .flat_map(Field::text)
                .collect(),
            model: model(table),
            judge_model: table.get("judge_model").and_then(model_name),
            auto_review: table.get("auto_review").and_then(Field::boolean),
            timeout: table.get("timeout").and_then(Field::duration),
            files: files::read(table),
            allow: tools(table.get("allow")),
            approve: tools(table.get("approve")),
            stand_ins: table.get("stand_in").map(|it| stand_ins(it, names)).unwrap_or_default(),
            checks: Vec::new(),
            inputs,
        };
        let top_keys = table.known();
        let what = "what must hold, as in [[check]] and then succeeded = true";
        let checks = table.require("check", what).into_iter().flat_map(filled_list);
        let checks = checks.flat_map(|it| check::read(it, names, case.inputs.len(), &top_keys));
        Case { checks: checks.collect(), ..case }
    })
}

/// The items of a list that must have some.
pub(super) fn filled_list(field: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    if field.items().next().is_none() {
        field.expected::<()>("filled in");
    }
    field.items()
}

fn inputs(table: &mut Table<'_>) -> Vec<Input> {
    if let Some(list) = table.get("delivery") {
        table.refuse(&["message", "messages"], "to a case that has no `delivery`");
        let channel = table.get("channel").and_then(Field::text);
        let delivery = |item: Field<'_>| {
            let file = item.file.folder.read(files::beside(item)?, Owner::Abide)?;
            Some(Input::Delivery { channel: channel.clone(), body: file.text })
        };
        return filled_list(list).filter_map(delivery).collect();
    }
    let field = match table.get("messages") {
        Some(list) => {
            if let Some(single) = table.get("message") {
                single.report(Severity::Error, "`messages` is set too; keep one of the two");
            }
            Some(list)
        }
        None => table.require("message", "what to ask the agent"),
    };
    field.into_iter().flat_map(filled_list).flat_map(Field::text).map(Input::Message).collect()
}

fn model(table: &mut Table<'_>) -> Option<CaseModel> {
    let mut given =
        ["model", "script", "conversation"].map(|key| table.get(key)).into_iter().flatten();
    let field = given.next()?;
    for extra in given {
        let message = format!("`{}` gives this case its model already; keep one", field.key);
        extra.report(Severity::Error, message);
    }
    match field.key {
        "model" => model_name(field).map(CaseModel::Named),
        "script" => script::beside(field).map(CaseModel::Scripted),
        _ => Some(CaseModel::Scripted(script::conversations(field))),
    }
}

fn model_name(field: Field<'_>) -> Option<String> {
    let name = field.text()?;
    if let Some(fix) = model_fix(&name) {
        field.report(Severity::Error, format!("unknown model `{name}`; {fix}"));
    }
    Some(name)
}

fn stand_ins(field: Field<'_>, names: &Names) -> Vec<StandIn> {
    let mut stand_ins = Vec::new();
    for entry in field.entries().unwrap_or_default() {
        let Some(tool) = names.tool_called(entry.key, entry) else { continue };
        if tool.as_str() == "task" {
            entry.report(Severity::Error, "`task` has no stand-in; script the subagent instead");
        }
        stand_ins.extend(filled_list(entry).filter_map(|item| stand_in(item, &tool, names)));
    }
    stand_ins
}

fn stand_in(field: Field<'_>, tool: &ToolPattern, names: &Names) -> Option<StandIn> {
    let (input, result) = match field.node.kind {
        Kind::Table(_) => field.table(|table| {
            let input = table.get("input").and_then(|it| names.input(tool, it));
            let result = match table.get("error") {
                Some(error) => error.word().map(Err),
                None => table.require("output", "what the call returns").map(output).map(Ok),
            };
            (input, result)
        })?,
        _ => (None, Some(Ok(output(field)))),
    };
    Some(StandIn { tool: tool.clone(), input, result: result? })
}

/// Text as it is, and anything else as JSON.
fn output(field: Field<'_>) -> String {
    match field.node.to_json() {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
