//! Writes words and commands in the shell's syntax.

use std::borrow::Cow;

use abide_project::Command;

/// Quotes `text`, if necessary, so that a shell reads it as one word.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(text);
    quoted.expect("a NUL is the only character that shlex can refuse")
}

/// Returns a project's command as one line of shell.
pub fn shell_line(command: &Command) -> String {
    match command {
        Command::Shell(line) => line.clone(),
        Command::Argv(argv) => argv.iter().map(|it| shell_word(it)).collect::<Vec<_>>().join(" "),
    }
}
