//! The `grep` tool, which searches the contents of files.
//!
//! The search runs on redacted text, so neither truncation nor a crafted pattern can reveal a
//! secret.

use std::fmt::Write;

use abide_runner::Effect;
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    FileCall,
    glob::Pattern,
    page::{Page, excerpt},
};
use crate::workspace::{FileError, Workspace, WorkspacePath};

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 20;
const LINE_BYTES: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    /// A regular expression in Rust's syntax, matched against each line.
    pattern: String,
    /// The file or folder to search, relative to the workspace. The default is all of it.
    path: Option<String>,
    /// Search only the files that match this, such as `*.rs` or `src/**/*.{ts,tsx}`.
    glob: Option<String>,
    /// Match letters of either case.
    ignore_case: Option<bool>,
    /// How many lines to show before and after each match, up to 20.
    context: Option<usize>,
    /// Show only the names of the files that match.
    files_only: Option<bool>,
    /// Also look at files that .gitignore excludes.
    include_ignored: Option<bool>,
    /// The first match to show, counting from 1.
    offset: Option<usize>,
    /// How many matches to show. The default is 200.
    limit: Option<usize>,
}

impl FileCall for Grep {
    const NAME: &str = "grep";
    const DESCRIPTION: &str = "\
        Search the contents of files. Matches are shown as path:line:text, in order of path. \
        Binary files are left out, and so are those that .gitignore excludes unless \
        include_ignored is set.";
    const EFFECT: Effect = Effect::Read;

    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, workspace: &Workspace) -> Result<String, FileError> {
        let start = workspace.locate(self.path())?;
        let regex = self.regex()?;
        let glob =
            self.glob.as_deref().filter(|glob| !glob.is_empty()).map(Pattern::new).transpose()?;
        let mut page = Page::new(self.offset, self.limit.unwrap_or(DEFAULT_MATCHES));
        let mut unread = Vec::new();
        for file in workspace.walk(&start, self.include_ignored == Some(true))? {
            let file = file?;
            if glob.as_ref().is_some_and(|glob| !glob.matches(&file, &start)) {
                continue;
            }
            match workspace.text(&file) {
                Ok(text) if self.search(&regex, &file, &text, &mut page) => {}
                Ok(_) => break,
                Err(error) if file == start => return Err(error),
                Err(FileError::Binary | FileError::Special) => {}
                Err(_) if workspace.is_symlink(&file) => {}
                Err(error) => unread.push((file, error)),
            }
        }
        let mut output = page.finish("matches");
        if let [(file, error), ..] = &unread[..] {
            let count = unread.len();
            let _ = write!(output, "\n[files not searched: {count}, such as {file}: {error}]");
        }
        Ok(output)
    }
}

impl Grep {
    fn regex(&self) -> Result<Regex, FileError> {
        let regex = RegexBuilder::new(&self.pattern)
            .case_insensitive(self.ignore_case == Some(true))
            .build();
        regex.map_err(|error| {
            // Only the last line has the cause. The earlier lines repeat the pattern.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            FileError::Request(format!("invalid pattern: {cause}; escape literal symbols with \\"))
        })
    }

    /// Adds a file's matches to `page`. Returns whether the page has room for more.
    fn search(&self, regex: &Regex, file: &WorkspacePath, text: &str, page: &mut Page) -> bool {
        if !text.lines().any(|line| regex.is_match(line)) {
            return true;
        }
        if self.files_only == Some(true) {
            return page.push(file);
        }
        let lines: Vec<&str> = text.lines().collect();
        let show = |index: usize| {
            let found = regex.find(lines[index]);
            let mark = if found.is_some() { ':' } else { '-' };
            let start = found.map_or(0, |found| found.start().saturating_sub(LINE_BYTES / 4));
            format!("{file}{mark}{}{mark}{}", index + 1, excerpt(lines[index], start, LINE_BYTES))
        };
        let context = self.context.unwrap_or(0).min(MAX_CONTEXT_LINES);
        let mut matches = (0..lines.len()).filter(|&index| regex.is_match(lines[index])).peekable();
        let mut shown = 0;
        while let Some(index) = matches.next() {
            let first = index.saturating_sub(context).max(shown);
            shown = (index + 1 + context).min(matches.peek().copied().unwrap_or(lines.len()));
            if !page.push((first..shown).map(show).collect::<Vec<_>>().join("\n")) {
                return false;
            }
        }
        true
    }
}
