//! Decides what to redact for a variable, whichever source it comes from.

use super::{Source, Values, labelled, names};

/// The text that programs and files put between a name and its value: in a shell, in YAML, in JSON,
/// in Python's output, and in a JSON list of arguments.
const SEPARATORS: [&str; 11] =
    ["=", "=\"", "='", ": ", ": \"", ": '", "\":\"", "\": \"", "': '", "\",\"", "\", \""];

/// The secrets in one variable.
pub(super) struct Inferred<'n> {
    name: &'n str,
    /// The values that are redacted wherever they appear.
    pub(super) anywhere: Vec<String>,
    /// The credentials that could match ordinary text, each between the texts that identify it.
    pub(super) in_context: Vec<[String; 3]>,
}

impl<'n> Inferred<'n> {
    pub(super) fn of(name: &'n str, value: &str) -> Self {
        let anywhere = names::secrets_in(name, value);
        let mut inferred = Self { name, anywhere, in_context: Vec::new() };
        inferred.add_form(&SEPARATORS, value.trim());
        inferred
    }

    /// Adds a way to write the variable: its name, one of `separators`, and then `value`.
    pub(super) fn add_form(&mut self, separators: &[&str], value: &str) {
        let name = self.name;
        if names::is_credential(name, value) {
            for separator in separators {
                self.in_context.push([format!("{name}{separator}"), value.into(), String::new()]);
            }
        }
        for (range, _) in labelled::url_passwords(value) {
            let (password, rest) = (&value[range.clone()], &value[range.end + 1..]);
            let is_in_host = |c: char| c.is_alphanumeric() || "-._".contains(c);
            let host = &rest[..rest.find(|c| !is_in_host(c)).unwrap_or(rest.len())];
            if names::may_be_password(password) {
                self.in_context.push([":".into(), password.into(), format!("@{host}")]);
            }
        }
    }

    pub(super) fn add_to(self, values: &mut Values, source: Source) {
        for secret in &self.anywhere {
            values.add(self.name, secret, source);
        }
        for [before, secret, after] in &self.in_context {
            values.add_in_context(self.name, before, secret, after);
        }
    }
}
