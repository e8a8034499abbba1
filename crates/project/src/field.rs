//! Reads typed values out of a parsed file.
//!
//! A reader that returns `None` has reported why, so its caller goes on and finds further problems.

use std::{collections::HashSet, time::Duration};

use crate::{
    Severity,
    folder::{File, Owner},
    parse_duration,
    problem::{advice, likely},
    syntax::{Kind, Node},
};

/// A value, with the key by which messages call it.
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

    /// Reports that the value must be something else.
    pub(crate) fn expected<T>(self, what: &str) -> Option<T> {
        let subject =
            if self.key.is_empty() { "the file".into() } else { format!("`{}`", self.key) };
        self.report(Severity::Error, format!("{subject} must be {what}"));
        None
    }

    /// Text that is not blank, less the space around it.
    pub(crate) fn text(self) -> Option<String> {
        match &self.node.kind {
            Kind::Text(text) if !text.trim().is_empty() => Some(text.trim().to_owned()),
            Kind::Text(_) => self.expected("filled in or left out"),
            _ => self.expected("text, in quotes"),
        }
    }

    /// Text exactly as it is, or a number or boolean as it is written.
    pub(crate) fn word(self) -> Option<String> {
        match &self.node.kind {
            Kind::Text(text) => Some(text.clone()),
            Kind::Number(number) => Some(number.to_string()),
            Kind::Bool(value) => Some(value.to_string()),
            _ => self.expected("text, in quotes"),
        }
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        match self.spelling().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.expected("true or false"),
        }
    }

    pub(crate) fn count<T: TryFrom<u64>>(self, least: u64) -> Option<T> {
        match self.spelling().replace('_', "").parse() {
            Ok(count) if count >= least => {
                T::try_from(count).ok().or_else(|| self.expected("smaller"))
            }
            _ => self.expected(&format!("a whole number, {least} or more")),
        }
    }

    pub(crate) fn duration(self) -> Option<Duration> {
        match parse_duration(&self.spelling()) {
            Ok(Duration::ZERO) => self.expected("longer than zero"),
            Ok(duration) => Some(duration),
            Err(_) => self.expected(r#"a length of time with its unit, such as "2s" or "1m30s""#),
        }
    }

    /// The one of `choices` that it names, in any letter case.
    pub(crate) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let name = self.spelling();
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&name));
        if chosen.is_none() {
            let advice = advice(&name, &choices.iter().map(|(name, _)| *name).collect::<Vec<_>>());
            self.report(Severity::Error, format!("`{}` cannot be `{name}`; {advice}", self.key));
        }
        chosen.map(|(_, value)| *value)
    }

    fn spelling(self) -> String {
        match &self.node.kind {
            Kind::Text(text) => text.trim().to_owned(),
            _ => self.node.to_json().to_string(),
        }
    }

    /// The items of a list. Any other value is a list of one.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        let nodes = match &self.node.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Self { node, ..self })
    }

    /// The entries of a table whose keys the user chooses, less comments and nulls. Of two with the
    /// same key, the last counts.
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
                let message = format!("`{key}` is set again further down; keep one of the two");
                field.report(self.file.owner.severity(), message);
            } else if !matches!(node.kind, Kind::Null) {
                fields.push(field);
            }
        }
        fields.reverse();
        Some(fields)
    }

    /// Reads a table with `read`, and then reports the keys that it did not ask for.
    pub(crate) fn table<T>(self, read: impl FnOnce(&mut Table<'a>) -> T) -> Option<T> {
        let mut table = Table { field: self, unread: self.entries()?, known: Vec::new() };
        let value = read(&mut table);
        for field in table.unread {
            let key = field.key;
            let is_typo = likely(key, table.known.iter().copied()).is_some();
            if self.file.owner == Owner::Abide || is_typo {
                let message = format!("unknown key `{key}`; {}", advice(key, &table.known));
                field.report(self.file.owner.severity(), message);
            }
        }
        Some(value)
    }
}

/// A table whose keys we choose.
pub(crate) struct Table<'a> {
    field: Field<'a>,
    unread: Vec<Field<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    /// The value at `key`. In another tool's file, `readOnly` and `read_only` are `readonly` too.
    pub(crate) fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        let fold = |key: &str| key.to_lowercase().replace(['_', '-'], "");
        let is_loose = self.field.file.owner == Owner::Other;
        let matches =
            |field: &Field<'_>| field.key == key || is_loose && fold(field.key) == fold(key);
        let at = self.unread.iter().position(matches)?;
        Some(self.unread.remove(at))
    }

    /// The value at `key`, which must be there and hold `what`.
    pub(crate) fn require(&mut self, key: &'static str, what: &str) -> Option<Field<'a>> {
        let field = self.get(key);
        // A misspelling is reported as such.
        if field.is_none() && self.unread.iter().all(|field| likely(field.key, [key]).is_none()) {
            self.field.report(Severity::Error, format!("`{key}` is missing; set it to {what}"));
        }
        field
    }

    /// Reports any of `keys`, which belong in another `place`.
    pub(crate) fn refuse(&mut self, keys: &[&str], place: &str) {
        for field in self.unread.extract_if(.., |field| keys.contains(&field.key)) {
            field.report(
                Severity::Error,
                format!("`{}` is out of place; move it {place}", field.key),
            );
        }
    }

    /// The keys that have been asked for.
    pub(crate) fn known(&self) -> Vec<&'static str> {
        self.known.clone()
    }

    /// Whether it has `key`, which has not been asked for.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.unread.iter().any(|field| field.key == key)
    }

    /// The values whose keys have not been asked for.
    pub(crate) fn take_rest(&mut self) -> Vec<Field<'a>> {
        std::mem::take(&mut self.unread)
    }

    /// Accepts the keys that have not been asked for.
    pub(crate) fn ignore_rest(&mut self) {
        self.unread.clear();
    }
}
