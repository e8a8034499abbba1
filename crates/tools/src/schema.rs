//! Tools' arguments as Rust types.

use abide_runner::InvalidArguments;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// How a refusal of arguments begins. Over MCP, this is all that tells it from a tool's failure.
pub(crate) const INVALID: &str = "invalid arguments: ";

/// The schema of `A`, flat and without the keywords that tell a model nothing.
pub(crate) fn of<A: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    schema.remove("description");
    schema.to_value()
}

/// Reads a call's arguments.
pub(crate) fn parse<A: DeserializeOwned>(input: Map<String, Value>) -> Result<A, InvalidArguments> {
    serde_json::from_value(input.into())
        .map_err(|error| InvalidArguments::new(format!("{INVALID}{error}")))
}
