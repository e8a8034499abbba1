//! Finds the project's files in the text of a hook's command.
//!
//! The command is never edited, so the search can be generous. Any text that is the path of one of
//! the project's files counts, even inside quotes or an assignment.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{HookFormat, scripts};
use crate::{Command, folder::extension};

const SCRIPT_EXTENSIONS: &str =
    "awk bash cjs cts fish go jq js lua mjs mts php pl ps1 py rb sh ts tsx zsh";
/// The text that may precede a relative path: `$DIR/`, the end of `${…}/` or `$(…)/`, or `cd`.
const PREFIX: &str = r"(\$\{?\w+[^/\s]*/|[)}`]/|\bcd\s+)?";

static PATH_IN_TEXT: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"{PREFIX}([\w@+./-]+)")));
/// Matches a whole word, which may be a path that contains spaces.
static PATH_AS_WORD: LazyLock<Regex> = LazyLock::new(|| compile(&format!("^{PREFIX}(.+)$")));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The project's paths that a command names.
#[derive(Default)]
pub(super) struct NamedPaths {
    /// The files that the command may run, relative to the project's folder.
    pub(super) scripts: Vec<PathBuf>,
    /// The folder that the command's relative paths start from, if it has any.
    pub(super) start: Option<PathBuf>,
}

pub(super) fn find(command: &Command, dir: &Path, format: HookFormat) -> NamedPaths {
    let (text, words) = match command {
        Command::Shell(line) => (line.clone(), shlex::split(line).unwrap_or_default()),
        Command::Argv(words) => (words.join(" "), words.clone()),
    };
    let text = text.replace(['"', '\''], "");
    let whole_words = words.iter().filter_map(|word| PATH_AS_WORD.captures(word));
    // Early versions of Cursor resolved a hook's path from the folder of `hooks.json`.
    let starts = if format == HookFormat::Cursor { &["", ".cursor"][..] } else { &[""] };
    // An interpreter's operand is a script whatever its name is.
    let (_, operands) = scripts::pin(command.clone(), dir);

    let mut found = NamedPaths::default();
    for parts in PATH_IN_TEXT.captures_iter(&text).chain(whole_words) {
        let (prefix, name) = (parts.get(1).map_or("", |it| it.as_str()), &parts[2]);
        let written = Path::new(name);
        let Some(path) = scripts::inside(written.strip_prefix(dir).unwrap_or(written)) else {
            continue;
        };
        // A plain word, as in `npm test`, is unlikely to mean the folder with that name.
        let may_be_folder = path != Path::new("") && (name.contains('/') || !prefix.is_empty());
        let Some(start) = starts.iter().map(Path::new).find(|start| {
            let path = dir.join(start).join(&path);
            path.is_file() || may_be_folder && path.is_dir()
        }) else {
            continue;
        };
        if written.is_relative() && !prefix.contains("_PROJECT_DIR") {
            found.start.get_or_insert_with(|| dir.join(start).components().collect());
        }
        let path = start.join(path);
        if (operands.contains(&path) || is_script(&dir.join(&path)))
            && !found.scripts.contains(&path)
        {
            found.scripts.push(path);
        }
    }
    found
}

fn is_script(path: &Path) -> bool {
    #[cfg(unix)]
    let is_executable = |found| std::os::unix::fs::MetadataExt::mode(&found) & 0o111 != 0;
    #[cfg(not(unix))]
    let is_executable = |_| false;
    let extension = extension(path);
    path.is_file()
        && (SCRIPT_EXTENSIONS.split(' ').any(|it| it == extension)
            || path.metadata().is_ok_and(is_executable))
}
