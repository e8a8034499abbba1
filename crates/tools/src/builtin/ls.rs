//! The `ls` tool, which lists the entries of one folder.

use abide_runner::Effect;
use cap_std::fs::DirEntry;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{FileCall, page::Page};
use crate::workspace::{FileError, Workspace};

const PAGE_ENTRIES: usize = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ls {
    /// The folder, relative to the workspace. The default is the workspace itself.
    path: Option<String>,
    /// The first entry to show, counting from 1.
    offset: Option<usize>,
}

impl FileCall for Ls {
    const NAME: &str = "ls";
    const DESCRIPTION: &str = "\
        List everything in one folder, by name. Folders end in /, symlinks in @, and files show \
        their size. To look through subfolders, use glob.";
    const EFFECT: Effect = Effect::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, workspace: &Workspace) -> Result<String, FileError> {
        let folder = workspace.locate(self.path())?;
        let mut entries = workspace.entries(&folder)?.collect::<Result<Vec<_>, _>>()?;
        entries.retain(|entry| !workspace.is_denied(&folder, &entry.file_name()));
        entries.sort_by_cached_key(DirEntry::file_name);
        let mut page = Page::new(self.offset, PAGE_ENTRIES);
        for entry in entries {
            let suffix = match entry.metadata() {
                Ok(found) if found.is_dir() => "/".to_owned(),
                Ok(found) if found.is_symlink() => "@".to_owned(),
                Ok(found) if found.is_file() => format!(" ({} bytes)", found.len()),
                _ => String::new(),
            };
            if !page.push(format_args!("{}{suffix}", entry.file_name().display())) {
                break;
            }
        }
        Ok(page.finish("entries"))
    }
}
