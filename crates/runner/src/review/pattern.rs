//! Matches calls against the entries of allowlists and denylists.
//!
//! Where an entry is ambiguous, a deny rule matches more and an allowlist matches less.

use super::shell::Command;

/// Returns whether `text` matches `pattern`, in which `*` matches any text.
pub(super) fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

pub(super) fn glob_matches_any_case(pattern: &str, text: &str) -> bool {
    glob_matches(&pattern.trim().to_lowercase(), &text.to_lowercase())
}

pub(super) fn mcp(entry: &str, server: &str, tool: &str) -> bool {
    // A server's name can also contain a colon.
    let mut splits = entry.match_indices(':').map(|(at, _)| (&entry[..at], &entry[at + 1..]));
    glob_matches_any_case(entry, server) && !entry.contains(':')
        || splits.any(|(left, right)| {
            glob_matches_any_case(left, server) && glob_matches_any_case(right, tool)
        })
}

/// Returns whether `entry` names `tool`, either without a path or with a path that `covers`
/// accepts.
fn names_tool(entry: &str, tool: &str, covers: impl FnOnce(&str) -> bool) -> bool {
    match entry.split_once(':') {
        Some((name, pattern)) => glob_matches_any_case(name, tool) && covers(pattern.trim()),
        None => glob_matches_any_case(entry, tool),
    }
}

pub(super) fn denies_tool(entry: &str, tool: &str, path: Option<&str>) -> bool {
    // Some file systems ignore case, and a path may be absolute, so match in any case and at any
    // depth.
    names_tool(entry, tool, |pattern| {
        path.is_some_and(|path| {
            let [pattern, path] = [pattern, path].map(|s| s.to_lowercase().replace('\\', "/"));
            covers(&format!("**/{pattern}"), &parts(&path))
        })
    })
}

pub(super) fn allows_tool(entry: &str, tool: &str, path: Option<&str>) -> bool {
    let is_direct = |path: &&str| {
        !path.starts_with(['/', '~'])
            && !path.contains(['\\', ':'])
            && !path.split('/').any(|part| part == "..")
    };
    names_tool(entry, tool, |pattern| {
        !pattern.is_empty() && path.filter(is_direct).is_some_and(|p| covers(pattern, &parts(p)))
    })
}

/// Returns the components of `path`, with `.` and `..` resolved.
fn parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts
}

/// Returns whether `pattern` matches `path` or one of its ancestors. `**` matches any number of
/// directories.
fn covers(pattern: &str, path: &[&str]) -> bool {
    // The numbers of path components that the pattern so far can have matched, in ascending order.
    let mut used = vec![0];
    for part in parts(pattern) {
        used = match used.first() {
            Some(&least) if part == "**" => (least..=path.len()).collect(),
            _ => {
                let matching =
                    used.iter().filter(|&&n| path.get(n).is_some_and(|p| glob_matches(part, p)));
                matching.map(|n| n + 1).collect()
            }
        };
    }
    !used.is_empty()
}

/// Splits an entry of the form `command:arguments`.
///
/// A colon after the first word, with no `*` after it, is only part of a word, as in `npm run
/// test:unit`.
fn command_and_arguments(entry: &str) -> Option<(&str, &str)> {
    entry.trim().split_once(':').filter(|(command, arguments)| {
        !command.contains(char::is_whitespace) || arguments.contains('*')
    })
}

pub(super) fn allows_command(entry: &str, words: &[String]) -> bool {
    let after = |prefix: &str| {
        let mut patterns = prefix.split_whitespace().peekable();
        patterns.peek()?;
        patterns.try_fold(words, |words, pattern| match words {
            [word, rest @ ..] if glob_matches(pattern, word) => Some(rest),
            _ => (pattern == "*").then_some(words),
        })
    };
    after(entry).is_some()
        || command_and_arguments(entry).is_some_and(|(command, arguments)| {
            after(command).is_some_and(|rest| glob_matches(arguments.trim(), &rest.join(" ")))
        })
}

pub(super) fn denies_any(entry: &str, commands: &[Command]) -> bool {
    let split = command_and_arguments(entry).map(|(command, rest)| format!("{command} {rest}"));
    [Some(entry), split.as_deref()].into_iter().flatten().any(|entry| {
        let mut words = entry.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let Some(program) = words.next() else { return false };
        let program = program.rsplit('/').next().unwrap_or(program);
        let (options, operands): (Vec<_>, Vec<_>) =
            words.filter(|word| *word != "*").partition(|word| word.starts_with('-'));
        commands.iter().any(|command| {
            command.arguments_of(|name| glob_matches_any_case(program, name)).is_some_and(
                |arguments| {
                    let mut rest = arguments.iter();
                    operands.iter().all(|operand| rest.any(|word| glob_matches(operand, word)))
                        && options.iter().all(|option| has_option(arguments, option))
                },
            )
        })
    })
}

/// Returns whether `option` is among `arguments`. `-rf`, `-fr` and `-r -f` are equivalent.
fn has_option(arguments: &[String], option: &str) -> bool {
    fn letters(word: &str) -> Option<&str> {
        word.strip_prefix('-').filter(|rest| rest.starts_with(char::is_alphanumeric))
    }
    let has_letter =
        |letter| arguments.iter().filter_map(|word| letters(word)).any(|l| l.contains(letter));
    let name =
        |word: &'_ String| word.split('=').next().is_some_and(|name| glob_matches(option, name));
    arguments.iter().any(|word| glob_matches(option, word) || name(word))
        || letters(option).is_some_and(|letters| letters.chars().all(has_letter))
}
