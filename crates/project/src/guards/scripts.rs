//! Finds the project's scripts in the command of a hook or a tool.
//!
//! A command may run in a checkout that the agent or a stranger has written, so it must name
//! the project's own copy of a script. That copy is then protected like a settings file.

use std::{
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};

use super::HookFormat;
use crate::Command;

/// Programs and keywords whose next operand is a script or another such program.
const LAUNCHERS: &str = "! . bash bun bunx deno do else env exec if node npx perl php poetry pwsh \
    python ruby run sh source then timeout ts-node tsx uv zsh";

/// A word, and the white space and operators before it.
static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([\s;&|()]*)([^\s;&|()]+)").expect("the pattern is valid"));
static PROJECT_DIR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\$\{?[A-Z]+_PROJECT_DIR[^/]*/").expect("the pattern is valid"));

/// Returns `command` with each relative path to a script in `dir` made absolute, and the scripts.
pub(crate) fn pin(command: Command, dir: &Path, format: HookFormat) -> (Command, Vec<PathBuf>) {
    let mut finder =
        Finder { dir, format, expects_program: true, is_first: true, found: Vec::new() };
    let command = match command {
        Command::Shell(line) => {
            let pinned = WORD.replace_all(&line, |parts: &Captures<'_>| {
                let (gap, word) = (&parts[1], &parts[2]);
                if gap.contains([';', '&', '|', '(', '\n']) {
                    (finder.expects_program, finder.is_first) = (true, true);
                }
                match finder.visit(&word.replace(['"', '\''], "")) {
                    Some(folder) => format!("{gap}\"$ABIDE_PROJECT_DIR\"/{folder}{word}"),
                    None => parts[0].to_owned(),
                }
            });
            Command::Shell(pinned.into_owned())
        }
        Command::Argv(words) => {
            let pin = |word: String| match finder.visit(&word) {
                Some(folder) => format!("${{ABIDE_PROJECT_DIR}}/{folder}{word}"),
                None => word,
            };
            Command::Argv(words.into_iter().map(pin).collect())
        }
    };
    (command, finder.found)
}

struct Finder<'a> {
    dir: &'a Path,
    format: HookFormat,
    expects_program: bool,
    /// Whether no program precedes the next word, so that the shell looks a bare name up in `PATH`.
    is_first: bool,
    found: Vec<PathBuf>,
}

impl Finder<'_> {
    /// Reads the next word. If it is a relative path to a script, returns the folder of the project
    /// that the path starts from.
    fn visit(&mut self, word: &str) -> Option<&'static str> {
        let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if !self.expects_program || is_option || word.contains('=') {
            return None;
        }
        let name = word.rsplit('/').next().unwrap_or(word);
        let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
        let is_on_path = std::mem::take(&mut self.is_first) && !word.contains('/');
        self.expects_program = LAUNCHERS.split(' ').any(|it| it == name || it == unversioned);
        if self.expects_program || is_on_path {
            return None;
        }
        let relative = PROJECT_DIR.replace(word, "");
        // Early versions of Cursor resolved a hook's path from the folder of `hooks.json`.
        let folders = if self.format == HookFormat::Cursor { &["", ".cursor/"][..] } else { &[""] };
        let (folder, script) = folders.iter().find_map(|folder| {
            let path = PathBuf::from(format!("{folder}{relative}"));
            let path: PathBuf = path.components().filter(|it| *it != Component::CurDir).collect();
            let is_inside = path.components().all(|it| matches!(it, Component::Normal(_)));
            let is_file = || self.dir.join(&path).symlink_metadata().is_ok_and(|it| it.is_file());
            (is_inside && is_file()).then(|| (*folder, path.clone()))
        })?;
        self.found.push(script);
        (relative == word).then_some(folder)
    }
}
