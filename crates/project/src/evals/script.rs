//! Validates an eval case's model script, so that its errors are reported with the case's others.

use serde_json::Value;

use super::{case::non_empty_list, files};
use crate::{
    Severity,
    field::{Field, Table},
    folder::Dialect,
    syntax,
};

/// Reads the script file that `field` names, and returns its conversations.
pub(super) fn read_file(field: Field<'_>) -> Option<Value> {
    let file = field.file.folder.read(files::resolve(field)?, Dialect::Abide)?;
    let root = syntax::toml::parse(&file)?;
    Field::root(&file, &root).table(|table| {
        check_values(
            table,
            &["version"],
            |it| it == 1,
            "1, the only version that this abide supports",
        );
        table.require("conversation", "the model's replies").map(conversations)
    })?
}

pub(super) fn conversations(field: Field<'_>) -> Value {
    list(field, conversation);
    field.node.to_json()
}

fn conversation(table: &mut Table<'_>) {
    check_values(table, &["system", "prompt"], Value::is_string, "text, in quotes");
    check_values(table, &["turn"], is_positive, "a whole number, 1 or more");
    check_values(table, &["verbatim"], Value::is_boolean, "true or false");
    let Some(replies) = table.require("reply", "a list of replies") else { return };
    // An empty list of replies is allowed. It makes the agent's first request fail.
    if replies.items().next().is_some() {
        list(replies, reply);
    }
    let earlier = replies.items().take(replies.items().count().saturating_sub(1));
    for repeating in earlier.filter(|it| it.node.to_json()["repeat"] == "forever") {
        let message = "this reply repeats forever, so it must be the last in its conversation";
        repeating.report(Severity::Error, message);
    }
}

fn reply(table: &mut Table<'_>) {
    check_values(table, &["text", "error"], Value::is_string, "text, in quotes");
    if let Some(error) = table.get("error")
        && ["text", "calls"].iter().any(|key| table.get(key).is_some())
    {
        error.report(Severity::Error, "a reply with `error` cannot have `text` or `calls`");
    }
    check_values(table, &["delay_ms"], Value::is_u64, "a whole number");
    let is_repeat = |it: &Value| it == "forever" || is_positive(it);
    check_values(table, &["repeat"], is_repeat, r#"a count of 1 or more, or "forever""#);
    if let Some(usage) = table.get("usage") {
        usage.table(|it| {
            check_values(it, &["input_tokens", "output_tokens"], Value::is_u64, "a whole number")
        });
    }
    if let Some(calls) = table.get("calls").filter(|it| it.items().next().is_some()) {
        list(calls, call);
    }
}

fn call(table: &mut Table<'_>) {
    if let Some(name) = table.require("name", "the tool to call") {
        name.text();
    }
    let is_input = |it: &Value| it.is_object() || it.is_string();
    check_values(table, &["input"], is_input, "a table of arguments, or their JSON as text");
}

/// Validates each table in a list with `check`.
fn list(field: Field<'_>, check: fn(&mut Table<'_>)) {
    if !field.node.to_json().is_array() {
        field.expected::<()>("a list of tables, whose headings have double brackets");
        return;
    }
    for item in non_empty_list(field) {
        item.table(check);
    }
}

/// Reports an error for each of `keys` that is set to a value for which `is_valid` is false.
fn check_values(
    table: &mut Table<'_>,
    keys: &[&'static str],
    is_valid: fn(&Value) -> bool,
    what: &str,
) {
    for field in keys.iter().filter_map(|key| table.get(key)) {
        if !is_valid(&field.node.to_json()) {
            field.expected::<()>(what);
        }
    }
}

fn is_positive(value: &Value) -> bool {
    value.as_u64().is_some_and(|count| count > 0)
}
