//! Formats JSON as an indented outline. Nothing is aligned, so a change affects only its own lines.

use serde_json::Value;

use crate::output::one_line;

/// Returns the outline of the object `top`. Nested fields that are null, false or `[]` are omitted.
pub(super) fn lines(top: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, section) in top.as_object().into_iter().flatten() {
        add(&mut lines, "", &format!("{name}:"), section);
    }
    lines
}

fn is_blank(value: &Value) -> bool {
    matches!(value, Value::Null | Value::Bool(false)) || value.as_array().is_some_and(Vec::is_empty)
}

fn add(lines: &mut Vec<String>, indent: &str, label: &str, value: &Value) {
    let (at, deeper) = (lines.len(), format!("{indent}  "));
    lines.push(one_line(&format!("{indent}{label}")));
    match value {
        Value::Object(fields) => {
            let shown = fields.iter().filter(|(_, it)| !is_blank(it));
            shown.for_each(|(name, field)| add(lines, &deeper, &format!("{name}:"), field));
        }
        Value::Array(items) => items.iter().for_each(|item| add(lines, &deeper, "-", item)),
        Value::Null => {}
        Value::String(text) => {
            // Escape line breaks, because in a command they do not mean the same as spaces.
            let text = one_line(&text.replace('\n', "\\n"));
            return lines[at].push_str(&format!(" {text}"));
        }
        other => return lines[at].push_str(&format!(" {other}")),
    }
    if lines.len() == at + 1 {
        lines[at].push_str(" none");
    }
}
