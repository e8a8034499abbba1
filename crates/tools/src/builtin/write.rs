//! The `write` tool, which creates or replaces a whole file.

use abide_runner::Effect;
use schemars::JsonSchema;
use serde::Deserialize;

use super::FileCall;
use crate::workspace::{FileError, Workspace};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// The file, relative to the workspace.
    path: String,
    /// Everything that the file is to hold.
    content: String,
}

impl FileCall for Write {
    const NAME: &str = "write";
    const DESCRIPTION: &str = "\
        Create a file, or replace all of its contents. Missing folders are created. To change \
        part of a file, use edit.";
    const EFFECT: Effect = Effect::Write;

    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, workspace: &Workspace) -> Result<String, FileError> {
        let update = workspace.update(&self.path)?;
        let done = if update.is_new() { "Created" } else { "Replaced" };
        update.commit(self.content.as_bytes())?;
        Ok(format!("{done} {} ({} bytes)", self.path, self.content.len()))
    }
}
