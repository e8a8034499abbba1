//! The `glob` tool, which finds files by name.

use abide_runner::Effect;
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{FileCall, page::Page};
use crate::workspace::{FileError, Workspace, WorkspacePath};

const PAGE_FILES: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    /// Such as `*.rs` or `src/**/*.{ts,tsx}`. One without a `/` matches names at any depth.
    pattern: String,
    /// The folder to search, relative to the workspace. The default is the workspace itself.
    path: Option<String>,
    /// Also look at files that .gitignore excludes.
    include_ignored: Option<bool>,
    /// The first file to show, counting from 1.
    offset: Option<usize>,
}

impl FileCall for Glob {
    const NAME: &str = "glob";
    const DESCRIPTION: &str = "\
        Find files whose paths match a pattern, in order of path. Files that .gitignore \
        excludes are left out unless include_ignored is set.";
    const EFFECT: Effect = Effect::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, workspace: &Workspace) -> Result<String, FileError> {
        let start = workspace.locate(self.path())?;
        let pattern = Pattern::new(&self.pattern)?;
        let mut page = Page::new(self.offset, PAGE_FILES);
        for file in workspace.walk(&start, self.include_ignored == Some(true))? {
            let file = file?;
            if pattern.matches(&file, &start) && !page.push(file) {
                break;
            }
        }
        Ok(page.finish("matching files"))
    }
}

/// A compiled glob pattern that matches relative paths.
pub(super) struct Pattern(GlobMatcher);

impl Pattern {
    pub(super) fn new(pattern: &str) -> Result<Self, FileError> {
        if pattern.starts_with('/') || pattern.starts_with("../") {
            let problem = "a pattern must be relative; give the folder to search as path";
            return Err(FileError::Request(problem.to_owned()));
        }
        let anchored = if pattern.contains('/') {
            pattern.trim_start_matches("./").to_owned()
        } else {
            format!("**/{pattern}")
        };
        match GlobBuilder::new(&anchored).literal_separator(true).build() {
            Ok(glob) => Ok(Self(glob.compile_matcher())),
            Err(error) => Err(FileError::Request(format!("invalid glob: {}", error.kind()))),
        }
    }

    pub(super) fn matches(&self, file: &WorkspacePath, start: &WorkspacePath) -> bool {
        self.0.is_match(file.below(start))
    }
}
