//! Keeps secrets out of what models and stores see.

mod shapes;
mod spellings;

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

/// How every placeholder begins. It goes on with a label and `]`.
const PLACEHOLDER: &str = "[redacted:";
const MAX_LABEL_BYTES: usize = 128;

/// Secrets by name, and how to take them out of text.
///
/// Besides the values that it is given, it finds well-known kinds of key by their shape.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    ignores_shapes: bool,
    files: Vec<PathBuf>,
    /// Built on first use, so that adding a secret costs nothing.
    finder: OnceLock<Finder>,
}

impl Secrets {
    /// A value shorter than this is not replaced, because it would match ordinary text. Its
    /// variable is still among the [`names`](Self::names).
    pub const MIN_VALUE_BYTES: usize = 8;

    /// Adds the secret that the variable `name` holds.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.insert(name.into(), value.into());
        Self { finder: OnceLock::new(), ..self }
    }

    /// Leaves alone what only looks like a key.
    #[must_use]
    pub fn without_shapes(self) -> Self {
        Self { ignores_shapes: true, ..self }
    }

    /// Adds a file or folder of secrets, by its absolute path. File tools cannot read or write it,
    /// and a sandbox hides it.
    #[must_use]
    pub fn with_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// The files and folders that hold secrets.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// The variables that a tool's process must not inherit unless it asks for them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The value of a secret, for a tool that asks for it by name.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Replaces each secret in `text` with a placeholder, which a second call leaves as it is.
    ///
    /// A value is found without the white space around it, and also JSON-escaped or URL-encoded.
    /// Secrets that overlap become one placeholder. A secret that is cut in two is not found, so
    /// redact before shortening.
    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut found = self.finder.get_or_init(|| Finder::new(&self.values)).find(text);
        if !self.ignores_shapes {
            let ends_a_value = |at| found.binary_search_by_key(&at, |f| f.range.end).is_ok();
            found.extend(shapes::find(text, ends_a_value));
        }
        if found.is_empty() {
            return text.into();
        }
        // The sort is stable, so a secret's own name beats that of its shape.
        found.sort_by_key(|Found { range, .. }| (range.start, Reverse(range.end)));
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

    /// The well-formed placeholders in `text`.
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

/// `name` in the characters that a placeholder can hold.
fn label(name: &str) -> String {
    let bytes = name.bytes().chain(name.is_empty().then_some(b'_')).take(MAX_LABEL_BYTES);
    bytes.map(|byte| if is_label(&byte) { byte.into() } else { '_' }).collect()
}

/// Where a secret is, and what to call it.
struct Found<'l> {
    range: Range<usize>,
    label: &'l str,
}

/// Looks for every spelling of every value at once.
#[derive(Clone)]
struct Finder {
    /// `None` if there is nothing to look for.
    automaton: Option<AhoCorasick>,
    /// The label of each of its patterns.
    labels: Vec<String>,
}

impl Finder {
    fn new(values: &BTreeMap<String, String>) -> Self {
        let mut patterns = Vec::new();
        for (name, value) in values.iter().map(|(name, value)| (name, value.trim())) {
            if value.len() >= Secrets::MIN_VALUE_BYTES {
                patterns.extend(spellings::of(value).into_iter().map(|s| (s, label(name))));
            }
        }
        // A value can be part of a placeholder, as `password` is of `[redacted:db_password]`. Such
        // a placeholder is made a longer match that is replaced with itself.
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

    /// Every match, overlapping ones too, in the order of their ends.
    fn find(&self, text: &str) -> Vec<Found<'_>> {
        let matches = self.automaton.iter().flat_map(|all| all.find_overlapping_iter(text));
        matches.map(|m| Found { range: m.range(), label: &self.labels[m.pattern()] }).collect()
    }
}

#[cfg(test)]
mod tests;
