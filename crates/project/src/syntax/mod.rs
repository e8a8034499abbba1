//! Parses each format into one kind of tree, whose values know their lines.
//!
//! A parser reports a syntax error itself, and then gives no tree.

pub(crate) mod front_matter;
pub(crate) mod json;
pub(crate) mod toml;

use serde_json::{Number, Value};

pub(crate) struct Node {
    /// The line of the value, or of its key if it has one.
    pub(crate) line: usize,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Node>),
    /// In the file's order, and with any repeated keys.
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
