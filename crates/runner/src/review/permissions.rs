//! Deny rules and allowlists.

use serde_json::{Map, Value};

use super::{pattern, shell};
use crate::{ToolOrigin, ToolSpec};

/// What a project allows and denies. In every entry, `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permissions {
    /// Commands that never run, such as `git push --force`, wherever in a script they stand.
    ///
    /// An entry names a program and words that are among its arguments, options in any order.
    pub terminal_denylist: Vec<String>,
    /// MCP and custom tools that never run, as `server:tool` or `server`, in any letter case.
    pub mcp_denylist: Vec<String>,
    /// Built-in tools that never run, as `tool`, or as `tool:path` for a path at any depth and all
    /// that is under it.
    pub tool_denylist: Vec<String>,
    /// Commands that run unasked, as their first words or as `command:arguments`.
    ///
    /// A script is allowed if it holds nothing but such commands, written in literal words.
    pub terminal_allowlist: Vec<String>,
    /// MCP and custom tools that run unasked, as `server:tool`, in any letter case.
    pub mcp_allowlist: Vec<String>,
    /// Built-in tools that run unasked, as `tool`, or as `tool:path` for a path from the top of the
    /// workspace and all that is under it.
    pub tool_allowlist: Vec<String>,
    /// Sentences that tell the classifier what to allow.
    pub allow_instructions: Vec<String>,
    /// Sentences that tell the classifier what to hold.
    pub block_instructions: Vec<String>,
}

/// What the rules say of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// It must not run, with or without review. The reason names the rule.
    Deny(String),
    /// It needs no review.
    Allow,
    /// No rule names it.
    Unlisted,
}

impl Permissions {
    /// What the rules say of calling `spec` with `input`. A deny rule beats any allowlist.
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
