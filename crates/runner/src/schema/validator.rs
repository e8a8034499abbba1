//! Checks values against a JSON Schema, with a limit on the work.

use std::fmt::Display;

use jsonschema::{FancyRegex, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

use super::graph::Graph;

/// The maximum size of a schema, as compact JSON. Compiling one takes about 100 times its size.
const MAX_BYTES: usize = 256 << 10;
/// The memory that a schema's compiled patterns share equally, and the most that one may use.
const ALL_PATTERNS_BYTES: usize = 128 << 20;
const ONE_PATTERN_BYTES: usize = 10 << 20;
const MAX_PROBLEMS: usize = 8;
const MAX_PROBLEM_CHARS: usize = 300;
/// The limit for a pattern with look-around, as zod emits. Other patterns match in linear time.
const MAX_BACKTRACKS: usize = 100_000;

/// The reason why a JSON Schema cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSchema(String);

/// A compiled JSON Schema, for a model's answer or the arguments of its call.
///
/// # Examples
///
/// ```
/// use abide_runner::SchemaValidator;
/// use serde_json::json;
///
/// let validator = SchemaValidator::new(&json!({"items": {"type": "integer"}}))?;
/// assert_eq!(validator.problems(&json!([1])), None);
/// assert!(validator.problems(&json!([1, "2"])).unwrap().starts_with("at /1, "));
/// # Ok::<_, abide_runner::InvalidSchema>(())
/// ```
#[derive(Debug)]
pub struct SchemaValidator {
    validator: Validator,
    graph: Graph,
}

impl SchemaValidator {
    /// Compiles `schema`. Without `$schema`, it is read as draft 2020-12.
    ///
    /// # Errors
    ///
    /// Fails if the schema is invalid, is over 256 KiB, refers to another document, or has patterns
    /// or references that would take too much memory or work.
    pub fn new(schema: &Value) -> Result<Self, InvalidSchema> {
        Self::compile(schema, jsonschema::options(), PatternOptions::fancy_regex())
    }

    /// Like [`new`](Self::new), but `format` is checked in every draft.
    pub(super) fn with_formats(schema: &Value) -> Result<Self, InvalidSchema> {
        let options = jsonschema::options().should_validate_formats(true);
        Self::compile(
            schema,
            options,
            PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS),
        )
    }

    fn compile(
        schema: &Value,
        options: ValidationOptions<'_>,
        patterns: PatternOptions<FancyRegex>,
    ) -> Result<Self, InvalidSchema> {
        let size = schema.to_string().len();
        if size > MAX_BYTES {
            return Err(InvalidSchema(format!("it is {size} bytes, and the limit is {MAX_BYTES}")));
        }
        let pattern_bytes =
            ONE_PATTERN_BYTES.min(ALL_PATTERNS_BYTES / count_patterns(schema).max(1));
        let compiled = options
            .offline()
            .with_pattern_options(patterns.size_limit(pattern_bytes))
            .build(schema);
        let validator = compiled.map_err(|error| InvalidSchema(describe(&error, &error)))?;
        let graph = Graph::of(schema).map_err(|error| InvalidSchema(error.to_string()))?;
        graph.check().map_err(InvalidSchema)?;
        Ok(Self { validator, graph })
    }

    /// Describes the first few ways in which `value` does not fit, or returns `None` if it fits.
    ///
    /// The text names places and leaves their values out, because those can be very long.
    pub fn problems(&self, value: &Value) -> Option<String> {
        // `is_valid` reuses its results in a recursive schema. `iter_errors` does not, and builds
        // every error before it returns the first.
        if self.validator.is_valid(value) {
            return None;
        }
        if !self.graph.can_list_errors(value) {
            let problem = "value is not valid, and is too large or too deep to say where";
            return Some(problem.to_owned());
        }
        let errors = self.validator.iter_errors(value).take(MAX_PROBLEMS);
        Some(errors.map(|it| describe(&it, it.masked())).collect::<Vec<_>>().join("; "))
    }
}

fn count_patterns(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(count_patterns).sum(),
        Value::Object(fields) => {
            usize::from(schema["pattern"].is_string())
                + schema["patternProperties"].as_object().map_or(0, |patterns| patterns.len())
                + fields.values().map(count_patterns).sum::<usize>()
        }
        _ => 0,
    }
}

/// Returns `problem` after the place of `error`.
fn describe(error: &ValidationError<'_>, problem: impl Display) -> String {
    let text = match error.instance_path().as_str() {
        "" => problem.to_string(),
        path => format!("at {path}, {problem}"),
    };
    text.chars().take(MAX_PROBLEM_CHARS).collect()
}
