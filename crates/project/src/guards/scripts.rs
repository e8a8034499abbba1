//! Makes the command of a custom tool run the project's scripts.
//!
//! A command may run in a checkout that the agent or a stranger has written, so it must name
//! the project's own copy of a script. That copy is then protected like a settings file.

use std::{
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};

use crate::Command;

/// Programs and keywords whose next operand is a script or another such program.
const LAUNCHERS: &str = "! . bash bun bunx deno do else env exec if node npx perl php poetry pwsh \
    python ruby run sh source then timeout ts-node tsx uv zsh";

/// A word, and the white space and operators before it. Quoted text stays in its word, unless it
/// contains a command substitution.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"'[^']*'|"(?:\\.|[^"\\$]|\$[^("])*\$?"|\\."#;
    Regex::new(&format!(r"([\s;&|()]*)((?:{quoted}|[^\s;&|()])+)")).expect("the pattern is valid")
});
static PROJECT_DIR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\$\{?[A-Z]+_PROJECT_DIR[^/]*/").expect("the pattern is valid"));

/// Returns `command` with each relative path to a script in `dir` made absolute, and the scripts.
pub(crate) fn pin(command: Command, dir: &Path) -> (Command, Vec<PathBuf>) {
    let mut finder = Finder { dir, expects_program: true, is_first: true, found: Vec::new() };
    let command = match command {
        Command::Shell(line) => {
            let pinned = WORD.replace_all(&line, |parts: &Captures<'_>| {
                let (gap, word) = (&parts[1], &parts[2]);
                if gap.contains([';', '&', '|', '(', '\n']) {
                    (finder.expects_program, finder.is_first) = (true, true);
                }
                match finder.visit(&word.replace(['"', '\''], "")) {
                    true => format!("{gap}\"$ABIDE_PROJECT_DIR\"/{word}"),
                    false => parts[0].to_owned(),
                }
            });
            Command::Shell(pinned.into_owned())
        }
        Command::Argv(words) => {
            let pin = |word: String| match finder.visit(&word) {
                true => format!("${{ABIDE_PROJECT_DIR}}/{word}"),
                false => word,
            };
            Command::Argv(words.into_iter().map(pin).collect())
        }
    };
    (command, finder.found)
}

struct Finder<'a> {
    dir: &'a Path,
    expects_program: bool,
    /// Whether no program precedes the next word, so that the shell looks a bare name up in `PATH`.
    is_first: bool,
    found: Vec<PathBuf>,
}

impl Finder<'_> {
    /// Reads the next word, and returns whether it is a relative path to a script.
    fn visit(&mut self, word: &str) -> bool {
        let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if !self.expects_program || is_option || word.contains('=') {
            return false;
        }
        let name = word.rsplit('/').next().unwrap_or(word);
        let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
        let is_on_path = std::mem::take(&mut self.is_first) && !word.contains('/');
        self.expects_program = LAUNCHERS.split(' ').any(|it| it == name || it == unversioned);
        if self.expects_program || is_on_path {
            return false;
        }
        let relative = PROJECT_DIR.replace(word, "");
        let script = inside(Path::new(&*relative))
            .filter(|path| self.dir.join(path).symlink_metadata().is_ok_and(|it| it.is_file()));
        let is_relative = script.is_some() && relative == word;
        self.found.extend(script);
        is_relative
    }
}

/// Returns `path` without its `.` components, unless it is absolute or contains `..`.
pub(super) fn inside(path: &Path) -> Option<PathBuf> {
    let path: PathBuf = path.components().filter(|it| *it != Component::CurDir).collect();
    path.components().all(|it| matches!(it, Component::Normal(_))).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_the_command_runs_is_pinned() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("a.sh"), "").unwrap();
        for (written, expected) in [
            ("sh a.sh a.sh", "sh @a.sh a.sh"),
            ("cat | './a.sh'", "cat | @'./a.sh'"),
            (r#"echo "$(./a.sh)""#, r#"echo "$(@./a.sh)""#),
            ("grep -E '(./a.sh|./a.sh)' && ./a.sh", "grep -E '(./a.sh|./a.sh)' && @./a.sh"),
            (r#"node -e "require('./a.sh')""#, r#"node -e "require('./a.sh')""#),
        ] {
            let expected = Command::Shell(expected.replace('@', r#""$ABIDE_PROJECT_DIR"/"#));
            assert_eq!(pin(Command::Shell(written.into()), dir.path()).0, expected);
        }
    }
}
