//! Parses each file format into a common tree in which every value records its line number.
//!
//! Each parser reports its own syntax errors, and returns `None` if the file cannot be parsed.

pub(crate) mod front_matter;
pub(crate) mod json;
pub(crate) mod toml;

use serde_json::{Number, Value};

pub(crate) struct Node {
    /// The line of the value's key, or of the value itself if it has no key.
    pub(crate) line: usize,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Node>),
    /// The entries in the order in which they appear in the file, including any repeated keys.
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(crate) fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Null => Value::Null,
            Kind::Bool(value) => (*value).into(),
            Kind::Number(number) => number.clone().into(),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Table(entries) => entries.iter().map(|(key, v)| (key, v.to_json())).collect(),
        }
    }
}
