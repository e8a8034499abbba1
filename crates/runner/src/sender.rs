//! The names of the people and programs that start runs.

use std::env;

use crate::{Secrets, options::host_name};

const MAX_NAME_CHARS: usize = 200;

/// Returns `USER@HOST`, the name under which this process's user is recorded.
pub fn local_user() -> String {
    let name = ["USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok());
    let name = name.or_else(|| whoami::username().ok());
    format!("{}@{}", name.as_deref().unwrap_or("unknown"), host_name())
}

/// Returns the form of `name` that is stored, or `None` if the name is blank.
pub(crate) fn stored(name: &str, secrets: &Secrets) -> Option<String> {
    let name: String = secrets.redact(name.trim()).chars().take(MAX_NAME_CHARS).collect();
    Some(name).filter(|name| !name.is_empty())
}

/// Returns whether `name` contains the words of `wanted` in a row, ignoring case.
pub(crate) fn matches(name: &str, wanted: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        let words = text.split([' ', '@', '.', '(', ')', '[', ']']).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect()
    };
    let wanted = words(wanted);
    !wanted.is_empty() && words(name).windows(wanted.len()).any(|part| *part == *wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_by_whole_words() {
        for name in
            ["ada", "Ada@laptop", "ci (ada)", "ada through github", "ada.l@a.local", "ada[bot]"]
        {
            assert!(matches(name, "ADA") && matches(name, name), "{name}");
            assert!(!matches(name, "ad") && !matches(name, "ada@desk") && !matches(name, "@"));
        }
    }
}
