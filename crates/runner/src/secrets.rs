//! Keeps secrets out of what models and stores see.

use std::{borrow::Cow, collections::BTreeMap, fmt};

/// How every placeholder begins. It goes on with the secret's name and `]`.
const PLACEHOLDER: &str = "[redacted:";

/// Secrets by name, and how to take them out of text.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, String>,
}

impl Secrets {
    /// Adds the secret that the variable `name` holds.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.insert(name.into(), value.into());
        self
    }

    /// The variables that a tool's process must not inherit unless it asks for them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The value of a secret, for a tool that asks for it by name.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Replaces each secret in `text` with a placeholder.
    ///
    /// A secret that is cut in two is not found, so redact before shortening.
    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for (name, value) in &self.values {
            if !value.is_empty() && text.contains(value) {
                text = text.replace(value, &format!("{PLACEHOLDER}{name}]")).into();
            }
        }
        text
    }

    /// The placeholders in `text`.
    pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
        text.match_indices(PLACEHOLDER)
            .filter_map(|(start, _)| Some(&text[start..=start + text[start..].find(']')?]))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}
