//! Parses JSON that may contain comments and trailing commas.

use jsonc_parser::{CollectOptions, ParseOptions, ast::Value, common::Ranged};

use super::{Kind, Node};
use crate::folder::File;

/// Parses `file`. A file that contains no value is treated as `{}`.
pub(crate) fn parse(file: &File<'_>) -> Option<Node> {
    // Commas are required, because `"git" "push"` could be intended as either two rules or one.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    match jsonc_parser::parse_to_ast(&file.text, &CollectOptions::default(), &options) {
        Ok(parsed) => Some(match parsed.value {
            Some(value) => node(file, value.start(), value),
            None => Node { line: 1, kind: Kind::Table(Vec::new()) },
        }),
        Err(error) => {
            file.report_syntax("JSON", file.line_at(error.range().start), error.kind());
            None
        }
    }
}

/// Converts a parsed value. The parser limits nesting, which bounds the depth of this recursion.
fn node(file: &File<'_>, offset: usize, value: Value<'_>) -> Node {
    let kind = match value {
        Value::NullKeyword(_) => Kind::Null,
        Value::BooleanLit(literal) => Kind::Bool(literal.value),
        Value::StringLit(literal) => Kind::Text(literal.value.into_owned()),
        Value::NumberLit(n) => {
            n.value.parse().map_or_else(|_| Kind::Text(n.value.into()), Kind::Number)
        }
        Value::Array(array) => Kind::List(
            array.elements.into_iter().map(|item| node(file, item.start(), item)).collect(),
        ),
        Value::Object(object) => Kind::Table(
            object
                .properties
                .into_iter()
                .map(|entry| (entry.name.into_string(), node(file, entry.range.start, entry.value)))
                .collect(),
        ),
    };
    Node { line: file.line_at(offset), kind }
}
