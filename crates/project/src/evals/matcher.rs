//! What a reply, an output or an argument must be like.

use std::fmt;

use serde_json::Value;

use super::{case::filled_list, files};
use crate::{
    Severity,
    field::Field,
    folder::Owner,
    problem::likely,
    syntax::{self, Kind},
};

const TESTS: [&str; 5] = ["contains", "matches", "equals", "schema", "not"];

/// A test of a value. It displays as words that follow "it", such as `contains "bug"`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matcher {
    /// It is this.
    Equals(Value),
    /// Its text holds this.
    Contains(String),
    /// Its text holds a match of this regular expression, which is valid.
    Matches(String),
    /// It fits this JSON Schema, which is valid.
    Schema(Value),
    /// It has this field, whose value passes the test.
    Field(String, Box<Matcher>),
    /// It is a list, with one item for each of these tests.
    Items(Vec<Matcher>),
    /// It passes all of these.
    All(Vec<Matcher>),
    /// It passes none of these.
    None(Vec<Matcher>),
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |all: &[Self], by| all.iter().map(Self::to_string).collect::<Vec<_>>().join(by);
        match self {
            Self::Equals(value) => write!(f, "is {value}"),
            Self::Contains(text) => write!(f, "contains {}", Value::from(text.as_str())),
            Self::Matches(pattern) => write!(f, "matches /{pattern}/"),
            Self::Schema(schema) => write!(f, "fits the schema {schema}"),
            Self::Field(name, test) => write!(f, "has `{name}` that {test}"),
            Self::Items(tests) => write!(f, "is a list of [{}]", join(tests, "; ")),
            Self::All(tests) => f.write_str(&join(tests, " and ")),
            Self::None(tests) => write!(f, "never ({})", join(tests, " or ")),
        }
    }
}

pub(super) fn read(field: Field<'_>) -> Option<Matcher> {
    tests(field).map(Matcher::All)
}

/// A test of the field that `entry` names.
pub(super) fn field(entry: Field<'_>) -> Option<Matcher> {
    Some(Matcher::Field(entry.key.to_owned(), Box::new(read(entry)?)))
}

fn tests(value: Field<'_>) -> Option<Vec<Matcher>> {
    match &value.node.kind {
        Kind::Table(entries) if entries.is_empty() => {
            value.expected(&format!("a value, or a table with one of {}", TESTS.join(", ")))
        }
        Kind::Table(_) => Some(value.entries()?.into_iter().flat_map(entry).collect()),
        Kind::List(_) => Some(vec![Matcher::Items(value.items().flat_map(read).collect())]),
        _ => Some(vec![Matcher::Equals(value.node.to_json())]),
    }
}

fn entry(entry: Field<'_>) -> Vec<Matcher> {
    let single = match entry.key {
        "contains" => return filled_list(entry).flat_map(part).map(Matcher::Contains).collect(),
        "matches" => return filled_list(entry).flat_map(pattern).map(Matcher::Matches).collect(),
        "equals" => Some(Matcher::Equals(entry.node.to_json())),
        "schema" => schema(entry).map(Matcher::Schema),
        "not" => tests(entry).map(Matcher::None),
        // Taken for a field, a misspelt test would fit nothing, and its `not_called` would pass.
        key if let Some(meant) = likely(key, TESTS).filter(|it| *it != "not") => {
            let fix = "for a field of that name, use `equals` or `schema`";
            entry.report(
                Severity::Error,
                format!("unknown test `{key}`; did you mean `{meant}`? ({fix})"),
            );
            None
        }
        _ => field(entry),
    };
    Vec::from_iter(single)
}

/// Text to look for. Empty text would always be found.
fn part(field: Field<'_>) -> Option<String> {
    let text = field.word()?;
    if text.is_empty() { field.expected("filled in") } else { Some(text) }
}

fn pattern(field: Field<'_>) -> Option<String> {
    let pattern = part(field)?;
    let Err(error) = regex::Regex::new(&pattern) else { return Some(pattern) };
    // The lines above the last draw the pattern and point into it.
    let error = error.to_string();
    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
    field.expected(&format!("a regular expression: {cause}"))
}

fn schema(field: Field<'_>) -> Option<Value> {
    let schema = match &field.node.kind {
        Kind::Table(_) => field.node.to_json(),
        Kind::Text(text) if text.trim_start().starts_with('{') => {
            match serde_json::from_str(text) {
                Ok(schema) => schema,
                Err(error) => return field.expected(&format!("valid JSON: {error}")),
            }
        }
        Kind::Text(_) => {
            let file = field.file.folder.read(files::beside(field)?, Owner::Abide)?;
            syntax::json::parse(&file)?.to_json()
        }
        _ => return field.expected("a JSON Schema: a table, JSON text or a file's name"),
    };
    match jsonschema::validator_for(&schema) {
        Ok(_) => Some(schema),
        Err(error) => {
            field.expected(&format!("a valid JSON Schema: at #{}, {error}", error.instance_path()))
        }
    }
}
