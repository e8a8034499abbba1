//! `init`: creates a small project that works without an API key.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
};

use abide::host::shell_word;
use serde_json::json;

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{self, json, note},
};

macro_rules! template {
    ($($path:literal),+ $(,)?) => { [$(($path, include_str!(concat!("template/", $path)))),+] };
}

const FILES: [(&str, &str); 8] = template![
    "abide.toml",
    "bot/instructions.md",
    "bot/subagents/reader.md",
    "bot/skills/report.md",
    "bot/tools/find_todos.toml",
    "bot/permissions.json",
    "bot/script.toml",
    "evals/reports-todos.eval.toml",
];

/// The placeholder for the project's name in the template.
const NAME: &str = "\"my-agent\"";

pub(super) fn init(args: &args::Init) -> Result {
    let (dir, mut kept) = (&args.dir, 0);
    if dir.exists() && !dir.is_dir() {
        return Err(Failure::usage(format!("{} is not a directory", dir.display())));
    }
    let name = name(&std::path::absolute(dir).map_err(Failure::usage)?);
    for (path, text) in FILES {
        let refuse = |error: io::Error| {
            Failure::usage(format!("cannot write {}: {error}", dir.join(path).display()))
        };
        let is_new = create(dir, path, &text.replace(NAME, &name)).map_err(refuse)?;
        kept += usize::from(!is_new);
        let action = if is_new { "created" } else { "kept" };
        if args.json {
            json::print(&json!({"file": path, "action": action}))?;
        } else {
            output::print(format_args!("{action:7}  {path}"))?;
        }
    }
    if kept > 0 {
        note(
            "existing files were left unchanged, so the new files may not be consistent with them",
        );
    }
    note("next, try these commands, which need no API key:");
    if dir != Path::new(".") {
        note(format_args!("  cd {}", shell_word(&dir.to_string_lossy())));
    }
    for command in ["validate", "eval", "run 'What is left to do?'", "dev"] {
        note(format_args!("  abide {command}"));
    }
    note("then choose a real model in abide.toml");
    Ok(Exit::Finished)
}

/// Returns the directory's name as a TOML string.
fn name(dir: &Path) -> String {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    match words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-") {
        name if name.is_empty() => NAME.to_owned(),
        name => format!("\"{name}\""),
    }
}

/// Writes `path` in `dir` unless it already exists, and returns whether it was written.
///
/// Names are compared case-insensitively, because that is how a project's files are found.
fn create(dir: &Path, path: &str, text: &str) -> io::Result<bool> {
    let path = path.split('/').fold(dir.to_owned(), |parent, name| {
        let entries = fs::read_dir(&parent).into_iter().flatten().flatten();
        let mut names = entries.map(|entry| entry.file_name());
        parent.join(names.find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(name.into()))
    });
    fs::create_dir_all(path.parent().unwrap_or(dir))?;
    match fs::File::create_new(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        // Remove a partly written file, which the next attempt would otherwise keep.
        file => file?.write_all(text.as_bytes()).map(|()| true).inspect_err(|_| {
            fs::remove_file(&path).ok();
        }),
    }
}
