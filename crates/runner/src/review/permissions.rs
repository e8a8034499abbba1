//! Deny rules and allowlists.

use serde_json::{Map, Value};

use super::{pattern, shell};
use crate::{ToolOrigin, ToolSpec};

/// The calls that a project allows and denies. In every entry, `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permissions {
    /// Commands that never run, wherever they appear in a script, such as `git push --force`.
    ///
    /// An entry names a program and some of its arguments. Options match in any order.
    pub terminal_denylist: Vec<String>,
    /// MCP and custom tools that never run, as `server:tool` or `server`, ignoring case.
    pub mcp_denylist: Vec<String>,
    /// Built-in tools that never run, as `tool` or `tool:path`. The path matches at any depth, and
    /// includes everything under it.
    pub tool_denylist: Vec<String>,
    /// Commands that run without review, as their first words or as `command:arguments`.
    ///
    /// A script is allowed if it contains only such commands, written as literal words.
    pub terminal_allowlist: Vec<String>,
    /// MCP and custom tools that run without review, as `server:tool`, ignoring case.
    pub mcp_allowlist: Vec<String>,
    /// Built-in tools that run without review, as `tool` or `tool:path`. The path is relative to
    /// the workspace, and includes everything under it.
    pub tool_allowlist: Vec<String>,
    /// Sentences that tell the classifier what to allow.
    pub allow_instructions: Vec<String>,
    /// Sentences that tell the classifier what to hold.
    pub block_instructions: Vec<String>,
}

/// The result of checking a call against the rules.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The call must not run, with or without review. The reason names the rule.
    Deny(String),
    /// The call needs no review.
    Allow,
    /// No rule matches the call.
    Unlisted,
}

impl Permissions {
    /// Checks a call to `spec` with `input` against the rules. A deny rule overrides any allowlist.
    pub fn rule(&self, spec: &ToolSpec, input: &Map<String, Value>) -> Rule {
        let argument = |name| input.get(name).and_then(Value::as_str);
        let (denial, allowed) = match &spec.origin {
            ToolOrigin::Mcp { server, tool } => (
                denial("mcpDenylist", &self.mcp_denylist, |e| pattern::mcp(e, server, tool)),
                self.mcp_allowlist.iter().any(|e| e.contains(':') && pattern::mcp(e, server, tool)),
            ),
            ToolOrigin::Builtin => {
                let (tool, path) = (spec.name.as_str(), argument("path"));
                let script = argument("command").filter(|_| tool == "shell");
                (
                    denial("toolDenylist", &self.tool_denylist, |entry| {
                        pattern::denies_tool(entry, tool, path)
                    })
                    .or_else(|| self.script_denial(script?)),
                    self.tool_allowlist.iter().any(|entry| pattern::allows_tool(entry, tool, path))
                        || script.is_some_and(|script| self.allows_script(script)),
                )
            }
            _ => return Rule::Deny("no permission rule covers this kind of tool".to_owned()),
        };
        match denial {
            Some(reason) => Rule::Deny(reason),
            None if allowed => Rule::Allow,
            None => Rule::Unlisted,
        }
    }

    fn script_denial(&self, script: &str) -> Option<String> {
        if self.terminal_denylist.is_empty() {
            return None;
        }
        let commands = shell::possible_commands(script);
        denial("terminalDenylist", &self.terminal_denylist, |entry| {
            pattern::denies_any(entry, &commands)
        })
    }

    fn allows_script(&self, script: &str) -> bool {
        let listed = |words: &Vec<String>| {
            self.terminal_allowlist.iter().any(|entry| pattern::allows_command(entry, words))
        };
        !self.terminal_allowlist.is_empty()
            && shell::plain_commands(script).is_some_and(|commands| commands.iter().all(listed))
    }
}

fn denial(list: &str, entries: &[String], matches: impl Fn(&str) -> bool) -> Option<String> {
    let entry = entries.iter().find(|entry| matches(entry))?;
    Some(format!("the rule `{entry}` in {list} forbids it"))
}

#[cfg(test)]
mod tests;
