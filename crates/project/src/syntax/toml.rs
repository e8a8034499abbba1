//! Parses TOML.

use std::collections::HashSet;

use serde_json::Number;
use toml::de::{DeTable, DeValue};

use super::{Kind, Node};
use crate::{Severity, folder::File};

/// The maximum number of syntax errors to report. A file with more is probably not TOML at all.
const MAX_ERRORS: usize = 50;

pub(crate) fn parse(file: &File<'_>) -> Option<Node> {
    let (table, errors) = DeTable::parse_recoverable(&file.text);
    // Report only the first error on each line, because it usually causes the others.
    let mut lines = HashSet::new();
    for error in errors.iter().take(MAX_ERRORS) {
        let line = file.line_at(error.span().map_or(0, |span| span.start));
        if lines.insert(line) {
            file.report_syntax("TOML", line, error.message());
        }
    }
    errors.is_empty().then(|| node(file, 0, &DeValue::Table(table.into_inner())))
}

/// Converts a parsed value. The parser limits nesting, which bounds the depth of this recursion.
fn node(file: &File<'_>, offset: usize, value: &DeValue<'_>) -> Node {
    let line = file.line_at(offset);
    let number = |number: Option<Number>| {
        let report = || {
            file.report(Severity::Error, line, "this number is out of range");
            Kind::Null
        };
        number.map_or_else(report, Kind::Number)
    };
    let kind = match value {
        DeValue::String(text) => Kind::Text(text.to_string()),
        DeValue::Datetime(time) => Kind::Text(time.to_string()),
        DeValue::Boolean(value) => Kind::Bool(*value),
        DeValue::Integer(n) => {
            number(i64::from_str_radix(n.as_str(), n.radix()).ok().map(Into::into))
        }
        DeValue::Float(n) => number(n.as_str().parse().ok().and_then(Number::from_f64)),
        DeValue::Array(items) => Kind::List(
            items.iter().map(|item| node(file, item.span().start, item.get_ref())).collect(),
        ),
        DeValue::Table(table) => Kind::Table(
            table
                .iter()
                .map(|(key, v)| {
                    (key.get_ref().to_string(), node(file, key.span().start, v.get_ref()))
                })
                .collect(),
        ),
    };
    Node { line, kind }
}
