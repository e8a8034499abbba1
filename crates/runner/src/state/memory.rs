//! The facts about an agent that outlast its runs and the summaries of its conversation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::{InvalidTransition, Rules, Run};
use crate::{
    Effect, FileDigests, PathRules, SeenFiles, ToolCall, ToolOrigin,
    guards::{Query, Subject},
    journal::CallResult,
    review::{self, Rule},
    todo::{self, Todo},
};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    /// The contents that the agent last read or wrote. A running write shares the map, and ends
    /// before the next result is added, so the map is not copied.
    files: Arc<FileDigests>,
    pub(super) todos: Vec<Todo>,
}

impl Run {
    /// Updates the agent's memory from the result of a call that is still open.
    pub(super) fn remember(&mut self, result: &CallResult) -> Result<(), InvalidTransition> {
        if !result.outcome.is_ok() {
            return Ok(());
        }
        let active = self.phase.active_mut()?;
        let conversation = &mut active.conversation;
        if !result.seen.is_empty() {
            Arc::make_mut(&mut conversation.memory.files).extend(result.seen.clone());
        }
        let call = active.calls.iter().map(|it| &it.call).find(|it| it.id == result.call);
        if let Some(call) = call.filter(|call| call.name == todo::NAME)
            && conversation.view.tool(todo::NAME).is_some_and(|it| it.origin == ToolOrigin::Builtin)
            && let Ok(todos) = todo::parse(&call.input)
        {
            self.todos.clone_from(&todos);
            conversation.memory.todos = todos;
        }
        Ok(())
    }

    /// Tells the tool of `call` what the agent has seen, and what it may see.
    pub(crate) fn fill_seen(&self, seen: &mut SeenFiles, call: &ToolCall, rules: &Rules) {
        let is_read = rules.tools.get(&call.name).is_some_and(|it| it.spec.effect == Effect::Read);
        // An eval's workspace is disposable.
        let active = self.active().filter(|_| !is_read && self.request.purpose.is_live());
        seen.earlier = active.map(|active| active.conversation.memory.files.clone());
        if call.name == "edit" {
            let denied = || PathRules::new(|_| Some("the agent may not read it freely".to_owned()));
            seen.readable = self.read_rules(call, rules).unwrap_or_else(denied);
        }
    }

    /// Returns the rules for a `read` of the file that `call` names, or `None` if such a read would
    /// be refused, or would need the consent of a person or a guard.
    fn read_rules(&self, call: &ToolCall, rules: &Rules) -> Option<PathRules> {
        let tool = self.active()?.conversation.view.tool("read")?;
        let input = Map::from_iter([("path".to_owned(), call.input.get("path")?.clone())]);
        let read = review::Call::new(tool, &input, &rules.workspace);
        let (options, subagents) = (&rules.options, self.subagents());
        let result = Subject::Result { call: read, output: "", is_error: false };
        let is_guarded = [Subject::Call(read), result].into_iter().any(|subject| {
            let purpose = self.request.purpose;
            let query = Query { subagents, purpose, ..Query::new(subject, &self.agent) };
            options.guards.iter().any(|guard| guard.applies_to(&query))
        });
        let is_restricted = matches!(options.rule(subagents, read), Rule::Deny(_) | Rule::Ask(_));
        (!is_guarded && !is_restricted).then(|| options.path_rules(subagents, read))
    }
}
