//! Combines the project's permissions with the tool filters of an agent and its ancestors.

use std::{iter, sync::Arc};

use serde_json::Map;

use super::{Call, CallPattern, Rule, call::Analysis, call_rule};
use crate::{AgentOptions, PathRules, ToolFilter};

impl AgentOptions {
    /// Checks `call` against the permissions and against the tool filters that limit arguments.
    ///
    /// `subagents` names the agent that makes the call, and the subagents above it. It is empty for
    /// the root agent.
    pub fn rule(&self, subagents: &[String], call: Call<'_>) -> Rule {
        let analysis = Analysis::of(call);
        if let Some(reason) = self.filters(subagents).find_map(|it| it.denial(&analysis)) {
            return Rule::Deny(reason);
        }
        match self.permissions.check_analysed(&analysis) {
            Rule::Unlisted
                if !call.is_builtin_read()
                    && self.filters(subagents).any(|it| it.needs_allow_rule) =>
            {
                Rule::Deny("this agent may make only the calls that a rule allows".to_owned())
            }
            rule => rule,
        }
    }

    /// Returns the rules for the files that `call` reaches without naming them.
    ///
    /// A file that needs approval is denied too, unless the call itself needed approval.
    pub fn path_rules(self: &Arc<Self>, subagents: &[String], call: Call<'_>) -> PathRules {
        let permissions = &self.permissions;
        let has_rules = !(permissions.tool_denylist.is_empty()
            && permissions
                .deny
                .iter()
                .all(|it| matches!(it.pattern, CallPattern::Protected { .. }))
            && permissions.ask.is_empty()
            && self.filters(subagents).all(|it| !it.limits_arguments()));
        if !has_rules || call.builtin().is_none_or(|tool| tool == "shell") {
            return PathRules::default();
        }
        let was_asked = matches!(self.rule(subagents, call), Rule::Ask(_));
        let (options, subagents) = (self.clone(), subagents.to_vec());
        let (tool, workspace) = (call.tool.clone(), call.workspace.to_owned());
        PathRules::new(move |path| {
            let input = Map::from_iter([("path".to_owned(), path.to_string_lossy().into())]);
            match options.rule(&subagents, Call::new(&tool, &input, &workspace)) {
                Rule::Deny(reason) => Some(reason),
                Rule::Ask(reason) if !was_asked => Some(reason),
                _ => None,
            }
        })
    }

    fn filters(&self, subagents: &[String]) -> impl Iterator<Item = &ToolFilter> {
        let own = self.subagents.iter().filter(|it| subagents.contains(&it.name));
        iter::once(&self.tool_filter).chain(own.map(|it| &it.tools))
    }
}

impl ToolFilter {
    fn limits_arguments(&self) -> bool {
        !self.only_calls.is_empty() || !self.except_calls.is_empty() || self.needs_allow_rule
    }

    fn denial(&self, analysis: &Analysis<'_>) -> Option<String> {
        if let Some(rule) = call_rule::restriction(&self.except_calls, analysis) {
            return Some(format!("{} forbids it", rule.name));
        }
        let rules = self.only_calls.get(&analysis.call.tool.name)?;
        if call_rule::allow(rules, &[], analysis.call) {
            return None;
        }
        let names: Vec<_> = rules.iter().map(|rule| rule.name.as_str()).collect();
        let hint = match analysis.script() {
            Some(_) => ", written as literal words with no expansions or redirections to files",
            None => "",
        };
        Some(format!("this agent is limited to {}{hint}", names.join(" and ")))
    }
}
