//! Redacts secrets from text before it reaches a model or a store.

mod encodings;
mod shapes;

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// The prefix of every placeholder. A label and `]` follow it.
const PLACEHOLDER: &str = "[redacted:";
const MAX_LABEL_BYTES: usize = 128;

/// A set of named secrets that can be redacted from text.
///
/// In addition to the values that you add, well-known kinds of key are detected by their shape: a
/// fixed prefix followed by random characters.
///
/// # Examples
///
/// ```
/// let secrets = abide_core::Secrets::default().with("TOKEN", "example-value");
/// assert_eq!(secrets.redact("token=example-value"), "token=[redacted:TOKEN]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    ignores_shapes: bool,
    files: Vec<PathBuf>,
    /// The matcher, which is built on first use so that adding a secret is cheap.
    finder: OnceLock<Finder>,
}

impl Secrets {
    /// The minimum length of a value that is redacted.
    ///
    /// A shorter value would match ordinary text. Its variable is still listed in
    /// [`names`](Self::names).
    pub const MIN_VALUE_BYTES: usize = 8;

    /// Adds a secret. `name` is the name of its environment variable.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.insert(name.into(), value.into());
        Self { finder: OnceLock::new(), ..self }
    }

    /// Turns off the detection of keys by their shape, so that only the added values are redacted.
    #[must_use]
    pub fn without_shapes(self) -> Self {
        Self { ignores_shapes: true, ..self }
    }

    /// Adds the absolute path of a file or directory that contains secrets. File tools cannot read
    /// or write the path, and a sandbox hides it.
    #[must_use]
    pub fn with_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Returns the files and directories that contain secrets.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// Returns the names of the variables that a tool's process must not inherit unless it requests
    /// them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Returns the value of a secret, for a tool that requests it by name.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Replaces each secret in `text` with a placeholder. Redacting the result again changes
    /// nothing.
    ///
    /// A value is matched without its surrounding whitespace, and also in JSON-escaped and
    /// URL-encoded form. Overlapping secrets become one placeholder. Part of a secret does not
    /// match, so redact text before truncating it.
    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let found = self.find(text);
        if found.is_empty() {
            return text.into();
        }
        let mut redacted = String::with_capacity(text.len());
        let mut done = 0;
        for Found { range, label } in found {
            if range.start >= done {
                redacted.extend([&text[done..range.start], PLACEHOLDER, label, "]"]);
            }
            done = done.max(range.end);
        }
        redacted.push_str(&text[done..]);
        if redacted == text { text.into() } else { redacted.into() }
    }

    /// Returns the parts of `text` that match a secret, in order. They may overlap.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let parts = self.find(text).into_iter().map(|found| &text[found.range]);
        parts.filter(|part| Self::placeholders(part).next() != Some(part))
    }

    /// Returns the matches in `text` in order of their start, with the longest first.
    fn find(&self, text: &str) -> Vec<Found<'_>> {
        let mut found = self.finder.get_or_init(|| Finder::new(&self.values)).find(text);
        if !self.ignores_shapes {
            let ends_a_value = |at| found.binary_search_by_key(&at, |f| f.range.end).is_ok();
            found.extend(shapes::find(text, ends_a_value));
        }
        // The sort is stable, so a secret's own name takes precedence over its shape's label.
        found.sort_by_key(|Found { range, .. }| (range.start, Reverse(range.end)));
        found
    }

    /// Returns the well-formed placeholders in `text`.
    pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
        text.match_indices(PLACEHOLDER).filter_map(|(start, _)| {
            let rest = &text[start + PLACEHOLDER.len()..];
            let length = rest.bytes().take(MAX_LABEL_BYTES).take_while(is_label).count();
            (length > 0 && rest[length..].starts_with(']'))
                .then(|| &text[start..=start + PLACEHOLDER.len() + length])
        })
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}

fn is_label(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(byte)
}

/// Converts `name` to a placeholder label, replacing any character that a label cannot contain.
fn label(name: &str) -> String {
    let bytes = name.bytes().chain(name.is_empty().then_some(b'_')).take(MAX_LABEL_BYTES);
    bytes.map(|byte| if is_label(&byte) { byte.into() } else { '_' }).collect()
}

/// The position of a secret in the text, and the label for its placeholder.
struct Found<'l> {
    range: Range<usize>,
    label: &'l str,
}

/// Searches for every encoding of every value in a single pass.
#[derive(Clone)]
struct Finder {
    /// The search automaton, or `None` if there are no patterns.
    automaton: Option<AhoCorasick>,
    /// The label of each of the automaton's patterns.
    labels: Vec<String>,
}

impl Finder {
    fn new(values: &BTreeMap<String, String>) -> Self {
        let mut patterns = Vec::new();
        for (name, value) in values.iter().map(|(name, value)| (name, value.trim())) {
            if value.len() >= Secrets::MIN_VALUE_BYTES {
                patterns.extend(encodings::of(value).into_iter().map(|s| (s, label(name))));
            }
        }
        // A value can occur inside a placeholder, as `password` does in `[redacted:db_password]`.
        // Add each such placeholder as a pattern, so that it is the longer match and is replaced
        // with itself.
        let labels = values.keys().map(|name| label(name)).chain(shapes::labels().map(label));
        let placeholders: Vec<_> = labels
            .map(|label| (format!("{PLACEHOLDER}{label}]"), label))
            .filter(|(placeholder, _)| patterns.iter().any(|(s, _)| placeholder.contains(s)))
            .collect();
        let (patterns, labels): (Vec<_>, Vec<_>) = patterns.into_iter().chain(placeholders).unzip();
        // The default, a DFA, is slow to build for a value as long as a certificate.
        let is_large = patterns.iter().map(String::len).sum::<usize>() > 4096;
        let mut builder = AhoCorasick::builder();
        builder.kind(is_large.then_some(AhoCorasickKind::ContiguousNFA));
        let automaton = (!patterns.is_empty())
            .then(|| builder.build(patterns).expect("secrets are far smaller than a gigabyte"));
        Self { automaton, labels }
    }

    /// Returns every match, including overlapping ones, ordered by end position.
    fn find(&self, text: &str) -> Vec<Found<'_>> {
        let matches = self.automaton.iter().flat_map(|all| all.find_overlapping_iter(text));
        matches.map(|m| Found { range: m.range(), label: &self.labels[m.pattern()] }).collect()
    }
}

#[cfg(test)]
mod tests;
