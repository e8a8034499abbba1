//! Rewrites a tool's schema so that its root is a plain object.
//!
//! MCP allows `anyOf`, `oneOf` and `allOf` at the root of a schema, but Anthropic and OpenAI refuse
//! the whole request if one tool has them there. The rewritten schema accepts at least what the
//! original does. The tool still validates its own arguments.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::json::{Object, ValueExt};

/// The keywords that a provider refuses at the root.
const REFUSED: [&str; 5] = ["allOf", "anyOf", "oneOf", "enum", "not"];
/// The most subschemas to visit, because references can form a cycle.
const MAX_VISITS: u32 = 256;

/// Removes the refused keywords from the root of `schema`, and declares the properties of their
/// subschemas there instead. Returns the removed keywords, if there were any.
pub(super) fn flatten(schema: &mut Object) -> Option<Value> {
    if !REFUSED.iter().any(|keyword| schema.contains_key(*keyword)) {
        return None;
    }
    let root = Value::Object(schema.clone());
    let mut walk = Walk { root: &root, visits_left: MAX_VISITS, properties: Vec::new() };
    let required = walk.visit(&root);
    let properties = walk.properties.into_iter().map(|(name, forms)| match forms[..] {
        [only] => (name, only.clone()),
        _ => (name, json!({ "anyOf": forms })),
    });
    schema.insert("properties".into(), properties.collect());
    if !required.is_empty() {
        schema.insert("required".into(), required.into_iter().collect());
    }
    let removed: Value =
        REFUSED.into_iter().filter_map(|it| Some((it, schema.shift_remove(it)?))).collect();

    // A reference may point into a removed keyword, so keep its subschemas as definitions.
    let mut is_referred_to = false;
    schema.values_mut().for_each(|value| is_referred_to |= redirect_references(value));
    if is_referred_to {
        let mut definitions = schema.shift_remove("$defs").unwrap_or_default().into_object();
        for keyword in REFUSED {
            for (index, mut subschema) in removed[keyword].items().iter().cloned().enumerate() {
                redirect_references(&mut subschema);
                definitions.insert(format!("{keyword}_{index}"), subschema);
            }
        }
        schema.insert("$defs".into(), definitions.into());
    }
    Some(removed)
}

struct Walk<'a> {
    root: &'a Value,
    visits_left: u32,
    /// Each property in order of appearance, with the distinct schemas that it is given.
    properties: Vec<(&'a str, Vec<&'a Value>)>,
}

impl<'a> Walk<'a> {
    /// Collects the properties that `schema` declares, and returns those that it always requires.
    fn visit(&mut self, schema: &'a Value) -> BTreeSet<&'a str> {
        let Some(visits_left) = self.visits_left.checked_sub(1) else { return BTreeSet::new() };
        self.visits_left = visits_left;
        for (name, form) in schema["properties"].as_object().into_iter().flatten() {
            match self.properties.iter_mut().find(|(known, _)| *known == name.as_str()) {
                Some((_, forms)) if forms.contains(&form) => {}
                Some((_, forms)) => forms.push(form),
                None => self.properties.push((name.as_str(), vec![form])),
            }
        }

        let mut required: BTreeSet<_> =
            schema["required"].items().iter().filter_map(Value::as_str).collect();
        let root = self.root;
        let target = schema["$ref"].text().strip_prefix('#').and_then(|path| root.pointer(path));
        for part in schema["allOf"].items().iter().chain(target) {
            required.extend(self.visit(part));
        }
        for keyword in ["anyOf", "oneOf"] {
            let choices = schema[keyword].items().iter().map(|choice| self.visit(choice));
            required.extend(choices.reduce(|a, b| &a & &b).unwrap_or_default());
        }
        required
    }
}

/// Changes references such as `#/anyOf/0/a` to `#/$defs/anyOf_0/a`. Returns whether there were any.
fn redirect_references(value: &mut Value) -> bool {
    let mut is_changed = false;
    if let Some((keyword, rest)) =
        value["$ref"].text().strip_prefix("#/").and_then(|path| path.split_once('/'))
        && REFUSED.contains(&keyword)
    {
        value["$ref"] = format!("#/$defs/{keyword}_{rest}").into();
        is_changed = true;
    }
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| is_changed |= redirect_references(field));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| is_changed |= redirect_references(item));
        }
        _ => {}
    }
    is_changed
}
