//! Fuzzes the permission rules for the `shell` tool against an independent parser. No script is
//! run.

#![no_main]

use std::mem;

use abide_runner::{
    ToolOrigin, ToolSpec,
    review::{CallPattern, CallRule, Permissions, Rule},
};
use serde_json::{Map, json};

abide_fuzz::target!(|input| {
    let script = String::from_utf8_lossy(input);
    let commands = plain_commands(&script);

    let mut allowing = Permissions::default();
    allowing.terminal_allowlist = vec!["git status".into()];
    allowing.allow = vec![CallRule::new(CallPattern::Command("ls *".into()), "")];
    if rule(&allowing, &script) == Rule::Allow {
        for words in commands.as_ref().expect("an allowed script has only plain words") {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            assert!(
                matches!(words[..], ["ls", ..] | ["git", "status", ..]),
                "{words:?} is allowed"
            );
        }
    }

    let mut denying = Permissions::default();
    denying.terminal_denylist = vec!["rm".into()];
    denying.tool_denylist = vec!["*:.env".into()];
    denying.ask = vec![CallRule::new(CallPattern::Command("git * main".into()), "")];
    let is_denied = matches!(rule(&denying, &script), Rule::Deny(_));
    assert!(
        is_denied || commands.iter().flatten().all(|words| words[0] != "rm"),
        "`rm` is not denied"
    );
});

fn rule(permissions: &Permissions, script: &str) -> Rule {
    let shell = ToolSpec::new("shell", "", json!({})).with_origin(ToolOrigin::Builtin);
    permissions.rule(&shell, &Map::from_iter([("command".into(), script.into())]))
}

/// Returns the commands that a POSIX shell would run, or `None` if the script needs any expansion
/// or redirects to a file.
fn plain_commands(script: &str) -> Option<Vec<Vec<String>>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), None::<String>);
    let mut chars = script.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        if c == ' '
            && let Some(length) = harmless_redirection(&chars.clone().take(14).collect::<String>())
        {
            chars.nth(length - 1);
        }
        match c {
            ' ' | '\t' => words.extend(word.take()),
            '\n' | ';' | '|' | '&' => {
                if c == '&' && chars.next()? != '&' {
                    return None;
                }
                words.extend(word.take());
                commands.push(mem::take(&mut words));
            }
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match chars.next()? {
                        end if end == c => break,
                        '$' | '`' | '\\' if c == '"' => return None,
                        quoted => word.push(quoted),
                    }
                }
            }
            '\\' if chars.next_if_eq(&'\n').is_some() => {}
            '\\' => word.get_or_insert_default().push(chars.next()?),
            '#' | '~' if word.is_none() => return None,
            '$' | '`' | '<' | '>' | '(' | ')' | '{' | '}' | '*' | '?' | '[' | '\0' => return None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    commands.retain(|words| !words.is_empty());
    Some(commands)
}

/// Returns the length of the redirection at the start of `text`, if it cannot change a file.
fn harmless_redirection(text: &str) -> Option<usize> {
    let forms = ["2>&1", ">&2", ">/dev/null", "> /dev/null", "2>/dev/null", "2> /dev/null"];
    let is_next = |form: &&str| {
        text.strip_prefix(*form).is_some_and(|rest| rest.starts_with([' ', '\n', ';', '|', '&']))
    };
    forms.into_iter().find(is_next).map(str::len)
}
