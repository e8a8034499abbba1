//! Reads typed values from a parsed file.
//!
//! A method that rejects a value reports the problem and returns `None`. The caller can then
//! continue, so that one load finds as many problems as possible.

use std::{collections::HashSet, time::Duration};

use crate::{
    Severity,
    folder::{Dialect, File},
    guards, parse_duration,
    problem::{closest_match, suggestion},
    syntax::{Kind, Node},
};

/// A value in a file, together with the key that identifies it in messages.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) file: &'a File<'a>,
    pub(crate) key: &'a str,
    pub(crate) node: &'a Node,
}

impl<'a> Field<'a> {
    pub(crate) fn root(file: &'a File<'a>, node: &'a Node) -> Self {
        Self { file, key: "", node }
    }

    pub(crate) fn report(self, severity: Severity, message: impl Into<String>) {
        self.file.report(severity, self.node.line, message);
    }

    /// Records that abide ignores this part of another tool's file, which `name` describes.
    pub(crate) fn note_unused(self, name: impl Into<String>) {
        self.file.folder.note_unused(&self.file.path, Some((self.node.line, name.into())));
    }

    /// Reports that the value must be `what`, and returns `None`.
    pub(crate) fn expected<T>(self, what: &str) -> Option<T> {
        let subject =
            if self.key.is_empty() { "the file".into() } else { format!("`{}`", self.key) };
        self.report(Severity::Error, format!("{subject} must be {what}"));
        None
    }

    /// Reads a string that is not blank, and trims the white space around it.
    pub(crate) fn text(self) -> Option<String> {
        match &self.node.kind {
            Kind::Text(text) if !text.trim().is_empty() => Some(text.trim().to_owned()),
            Kind::Text(_) => self.expected("non-empty"),
            _ => self.expected("text, in quotes"),
        }
    }

    /// Reads a string without trimming it. A number or a boolean is converted to a string.
    pub(crate) fn scalar(self) -> Option<String> {
        match &self.node.kind {
            Kind::Text(text) => Some(text.clone()),
            Kind::Number(number) => Some(number.to_string()),
            Kind::Bool(value) => Some(value.to_string()),
            _ => self.expected("text, in quotes"),
        }
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        match self.as_written().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.expected("true or false"),
        }
    }

    pub(crate) fn count<T: TryFrom<u64>>(self, min: u64) -> Option<T> {
        match self.as_written().replace('_', "").parse() {
            Ok(count) if count >= min => {
                T::try_from(count).ok().or_else(|| self.expected("smaller"))
            }
            _ => self.expected(&format!("a whole number, {min} or more")),
        }
    }

    pub(crate) fn duration(self) -> Option<Duration> {
        match parse_duration(&self.as_written()) {
            Ok(Duration::ZERO) => self.expected("longer than zero"),
            Ok(duration) => Some(duration),
            Err(_) => self.expected(r#"a length of time with its unit, such as "2s" or "1m30s""#),
        }
    }

    /// Returns the value of the choice that the field names, ignoring letter case.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let name = self.as_written();
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&name));
        if chosen.is_none() {
            let suggestion =
                suggestion(&name, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>());
            self.report(
                Severity::Error,
                format!("`{}` cannot be `{name}`; {suggestion}", self.key),
            );
        }
        chosen.map(|(_, value)| *value)
    }

    fn as_written(self) -> String {
        match &self.node.kind {
            Kind::Text(text) => text.trim().to_owned(),
            _ => self.node.to_json().to_string(),
        }
    }

    /// Returns the items of a list. Any other value is treated as a list of one item.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let nodes = match &self.node.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Self { node, ..self })
    }

    /// Returns the entries of a table that may have any keys, without comments and null values.
    ///
    /// If a key is repeated, the last value is used and the earlier ones are reported.
    pub(crate) fn entries(self) -> Option<Vec<Self>> {
        let Kind::Table(entries) = &self.node.kind else {
            return self.expected("a table of keys and values");
        };
        let is_comment =
            |key: &str| key.starts_with("//") || matches!(key, "$schema" | "$comment" | "_comment");
        let mut keys = HashSet::new();
        let mut fields = Vec::new();
        for (key, node) in entries.iter().rev().filter(|(key, _)| !is_comment(key)) {
            let field = Self { key, node, ..self };
            if !keys.insert(key) {
                let message =
                    format!("`{key}` is set again later in the file; remove one of the two");
                field.report(self.severity_for(Some(key)), message);
            } else if !matches!(node.kind, Kind::Null) {
                fields.push(field);
            }
        }
        fields.reverse();
        Some(fields)
    }

    /// Returns the severity of losing the value of `key`. A lost restriction is always an error.
    fn severity_for(self, key: Option<&str>) -> Severity {
        let is_restriction = key.is_some_and(guards::is_restricting_key);
        if is_restriction { Severity::Error } else { self.file.dialect.severity() }
    }

    /// Reads a table with `read`, and then reports the keys that `read` did not request.
    ///
    /// In another tool's file, an unknown key is reported if it looks like a misspelling, and is
    /// otherwise recorded as unused.
    pub(crate) fn table<T>(self, read: impl FnOnce(&mut Table<'a>) -> T) -> Option<T> {
        let mut table = Table { field: self, unread: self.entries()?, known: Vec::new() };
        let value = read(&mut table);
        for field in table.unread {
            let key = field.key;
            let is_typo = closest_match(key, table.known.iter().copied()).is_some();
            if self.file.dialect == Dialect::Abide || is_typo {
                let message = format!("unknown key `{key}`; {}", suggestion(key, &table.known));
                field.report(self.severity_for(guards::misspelt_key(key, &table.known)), message);
            } else {
                field.note_unused(key);
            }
        }
        Some(value)
    }
}

/// A table with a fixed set of keys. It records which keys have been requested.
pub(crate) struct Table<'a> {
    field: Field<'a>,
    unread: Vec<Field<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// Removes and returns the value at `key`.
    ///
    /// In another tool's file, letter case, `_` and `-` are ignored, so `readOnly` and `read_only`
    /// both match `readonly`.
    pub(crate) fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        let fold = |key: &str| key.to_lowercase().replace(['_', '-'], "");
        let is_loose = self.field.file.dialect == Dialect::Other;
        let matches =
            |field: &Field<'_>| field.key == key || is_loose && fold(field.key) == fold(key);
        let at = self.unread.iter().position(matches)?;
        Some(self.unread.remove(at))
    }

    /// Returns the value at `key`. If it is missing, reports that it must be set to `what`.
    pub(crate) fn require(&mut self, key: &'static str, what: &str) -> Option<Field<'a>> {
        let field = self.get(key);
        // A misspelt key is reported later as an unknown key, so do not also report it as missing.
        if field.is_none()
            && self.unread.iter().all(|field| closest_match(field.key, [key]).is_none())
        {
            self.field.report(Severity::Error, format!("`{key}` is missing; set it to {what}"));
        }
        field
    }

    /// Reports an error for each of `keys` in this table. `place` describes where to move it.
    pub(crate) fn reject_misplaced(&mut self, keys: &[&str], place: &str) {
        for field in self.unread.extract_if(.., |field| keys.contains(&field.key)) {
            field.report(
                Severity::Error,
                format!("`{}` is in the wrong place; move it {place}", field.key),
            );
        }
    }

    /// Returns the keys that have been requested so far.
    pub(crate) fn known(&self) -> Vec<&'static str> {
        self.known.clone()
    }

    /// Returns whether the table contains `key` and that key has not been read yet.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.unread.iter().any(|field| field.key == key)
    }

    /// Removes and returns the values that have not been read yet.
    pub(crate) fn take_rest(&mut self) -> Vec<Field<'a>> {
        std::mem::take(&mut self.unread)
    }

    /// Discards the values that have not been read yet, so that their keys are not reported.
    pub(crate) fn ignore_rest(&mut self) {
        self.unread.clear();
    }
}
