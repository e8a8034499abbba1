//! Prompt templates, which support `${field}` placeholders and Jinja.
//!
//! Values are inserted as plain text, and are never interpreted as template syntax.

use std::{collections::BTreeSet, fmt::Write};

use minijinja::{
    AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, syntax::SyntaxConfig,
    value::Serde,
};

/// The Jinja variable that lists the field values. `${field}` becomes an index into this list,
/// because a field's name may not be a valid Jinja identifier.
const VALUES: &str = "__values";
/// The only field that can also be written without braces.
const BARE: &str = "automation";
/// The maximum number of steps that rendering a template can take.
const FUEL: u64 = 1_000_000;

/// An error in a prompt template or in the values passed to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

/// Renders `template` with `fields`, which are pairs of a name and a value.
///
/// A `${name}` that is not a field is left unchanged, because it may be a shell variable.
///
/// # Errors
///
/// Returns an error if the template has a syntax error, uses an undefined Jinja variable, applies a
/// filter that fails, or takes too many steps.
///
/// # Examples
///
/// ```
/// let prompt = abide_triggers::template::render("Fix ${title}.", &[("title", "the build")])?;
/// assert_eq!(prompt, "Fix the build.");
/// # Ok::<(), abide_triggers::TemplateError>(())
/// ```
pub fn render(template: &str, fields: &[(&str, &str)]) -> Result<String, TemplateError> {
    let names: Vec<_> = fields.iter().map(|(name, _)| *name).collect();
    let values = fields.iter().map(|(_, value)| *value).collect();
    let by_name = fields.iter().map(|(name, value)| (*name, Value::from(*value)));
    let context = Value::from_pairs(by_name.chain([(VALUES, values)]));
    environment().render_str(&translate(template, &names).jinja, context).map_err(explain)
}

/// Checks `template` without rendering it. Pass `fields` if all the field names are known.
///
/// # Errors
///
/// Returns an error if the template has a syntax error. If `fields` is given, also returns an error
/// for an unknown Jinja variable, or for a `${name}` that looks like a misspelt field.
pub fn check(template: &str, fields: Option<&[&str]>) -> Result<(), TemplateError> {
    let Translated { jinja, unknown_names } = translate(template, fields.unwrap_or_default());
    let environment = environment();
    let compiled = environment.template_from_str(&jinja).map_err(explain)?;
    let Some(fields) = fields else { return Ok(()) };

    let is_given = |name: &str| {
        name == VALUES || fields.contains(&name) || environment.globals().any(|(it, _)| it == name)
    };
    let used = compiled.undeclared_variables(false);
    let unknown = used.iter().map(String::as_str).filter(|name| !is_given(name));
    let typos = unknown_names.into_iter().filter(|name| nearest(name, fields).is_some());
    let describe = |name| match nearest(name, fields) {
        Some(meant) => format!("`{name}` (did you mean `{meant}`?)"),
        None => format!("`{name}`"),
    };
    let wrong: BTreeSet<_> = unknown.chain(typos).map(describe).collect();
    if wrong.is_empty() {
        return Ok(());
    }
    let (wrong, fields) = (Vec::from_iter(wrong).join(", "), fields.join(", "));
    Err(TemplateError(format!("the prompt uses {wrong}, but its fields are {fields}")))
}

fn nearest<'f>(name: &str, fields: &[&'f str]) -> Option<&'f str> {
    let near = fields.iter().map(|field| (strsim::levenshtein(name, field), *field)).min()?;
    (near.0 <= (name.chars().count() / 4).max(2)).then_some(near.1)
}

struct Translated<'t> {
    jinja: String,
    /// The names in `${…}` placeholders that are not fields.
    unknown_names: Vec<&'t str>,
}

/// Translates each `${field}` into Jinja, except inside `raw` blocks.
fn translate<'t>(mut template: &'t str, fields: &[&str]) -> Translated<'t> {
    let (mut jinja, mut unknown_names, mut is_raw) = (String::new(), Vec::new(), false);
    while let Some(at) = template.find(['$', '%']) {
        let (text, (sign, rest)) = (&template[..at], template[at..].split_at(1));
        jinja.push_str(text);
        if sign == "%" && text.ends_with('{') {
            let tag = rest.split('%').next().unwrap_or_default().trim_matches(['-', '+']).trim();
            is_raw = if is_raw { tag != "endraw" } else { tag == "raw" };
        }
        if let Some((name, after)) = placeholder(rest).filter(|_| sign == "$" && !is_raw) {
            if let Some(position) = fields.iter().position(|field| *field == name) {
                // The space separates a preceding `{` from ours, and the dash makes Jinja trim it.
                let open = if text.ends_with('{') { " {{-" } else { "{{" };
                write!(jinja, "{open} {VALUES}[{position}] }}}}").ok();
                template = after;
                continue;
            }
            unknown_names.push(name);
        }
        jinja.push_str(sign);
        template = rest;
    }
    Translated { jinja: jinja + template, unknown_names }
}

/// Parses the placeholder after a `$`, and returns its name and the remaining text.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let continues_name = |after: &str| after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}'),
        None => text
            .strip_prefix(BARE)
            .filter(|after| !continues_name(after))
            .map(|after| (BARE, after)),
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    let syntax = SyntaxConfig::builder().lstrip_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.add_filter("fromjson", |text: &str| {
        let parsed = serde_json::from_str::<serde_json::Value>(text);
        parsed.map(|json| Value::from(Serde(json))).map_err(|error| {
            minijinja::Error::new(ErrorKind::InvalidOperation, format!("fromjson: {error}"))
        })
    });
    environment
}

fn explain(error: minijinja::Error) -> TemplateError {
    let line = error.line().map(|line| format!("line {line} of ")).unwrap_or_default();
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    TemplateError(format!("{line}the prompt: {}{detail}", error.kind()))
}
