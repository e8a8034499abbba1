//! A call that is being checked, and what its arguments show that it would do.

use std::{cell::OnceCell, path::Path};

use serde_json::{Map, Value};

use super::{
    files::{self, Access},
    shell::{self, Command},
};
use crate::{Effect, ToolOrigin, ToolSpec};

/// A call to a tool, as rules and [guards](crate::guards) see it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The tool's definition.
    pub tool: &'a ToolSpec,
    /// The call's arguments.
    pub input: &'a Map<String, Value>,
    /// The absolute path of the directory that the tool works in.
    pub workspace: &'a Path,
}

impl<'a> Call<'a> {
    /// Describes a call to `tool` with `input` in `workspace`.
    pub fn new(tool: &'a ToolSpec, input: &'a Map<String, Value>, workspace: &'a Path) -> Self {
        Self { tool, input, workspace }
    }

    /// Returns the tool's name, if the tool is built in.
    pub fn builtin(&self) -> Option<&'a str> {
        (self.tool.origin == ToolOrigin::Builtin).then_some(self.tool.name.as_str())
    }

    /// Returns whether the tool is built in and only reads. Such a call needs no review.
    pub fn is_builtin_read(&self) -> bool {
        self.builtin().is_some() && self.tool.effect == Effect::Read
    }

    /// Returns the text of the argument `name`, if the tool is one of the built-in `tools`.
    pub fn argument(&self, tools: &[&str], name: &str) -> Option<&'a str> {
        self.builtin().filter(|tool| tools.contains(tool))?;
        self.input.get(name)?.as_str()
    }
}

/// A call with the results of parsing its script, each of which is computed at most once.
pub(super) struct Analysis<'a> {
    pub(super) call: Call<'a>,
    commands: OnceCell<Vec<Command>>,
    files: OnceCell<Vec<(Access, String)>>,
}

impl<'a> Analysis<'a> {
    pub(super) fn of(call: Call<'a>) -> Self {
        Self { call, commands: OnceCell::new(), files: OnceCell::new() }
    }

    pub(super) fn script(&self) -> Option<&'a str> {
        self.call.argument(&["shell"], "command")
    }

    /// Returns every command that the call may run.
    pub(super) fn commands(&self) -> &[Command] {
        self.commands
            .get_or_init(|| self.script().map(shell::possible_commands).unwrap_or_default())
    }

    /// Returns the files that the call's script names, and reads or writes according to `access`.
    pub(super) fn script_files(&self, access: Access) -> impl Iterator<Item = &str> {
        let files = self.files.get_or_init(|| files::named_by(self.commands()));
        files.iter().filter(move |(kind, _)| *kind == access).map(|(_, path)| path.as_str())
    }
}
