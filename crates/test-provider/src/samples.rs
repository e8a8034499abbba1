//! Saves one request of each shape, for `scripts/check-requests` to validate.

use std::{
    collections::BTreeSet,
    env,
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::{ErrorKind, Write},
    path::PathBuf,
};

use serde_json::Value;

use crate::Api;

/// The variable that names the directory for the requests. If it is unset, nothing is saved.
const DIRECTORY_VARIABLE: &str = "ABIDE_TEST_REQUESTS";

/// Saves `body` as `API-SHAPE.json`, unless that file exists.
pub(crate) fn save(api: Api, body: &[u8]) {
    let Some(directory) = env::var_os(DIRECTORY_VARIABLE).map(PathBuf::from) else { return };
    let shape = shape("", &serde_json::from_slice(body).unwrap_or_default());
    let name = format!("{api:?}-{shape:016x}.json").to_lowercase();
    match File::create_new(directory.join(name)).and_then(|mut file| file.write_all(body)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            panic!("cannot save a request in {DIRECTORY_VARIABLE}: {error}")
        }
        _ => {}
    }
}

/// Hashes the keys, the types and the enumerated values in the field `key`. The length and the
/// order of a list are ignored, and so is the inside of a tool's schema or arguments.
fn shape(key: &str, value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, std::mem::discriminant(value)).hash(&mut hasher);
    match (key, value) {
        ("input_schema" | "parameters" | "input", Value::Object(_)) => {}
        ("type" | "role" | "status" | "effort" | "reasoning_effort", _) => value.hash(&mut hasher),
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(key, field)| shape(key, field).hash(&mut hasher));
        }
        (_, Value::Array(items)) => {
            BTreeSet::from_iter(items.iter().map(|item| shape("", item))).hash(&mut hasher);
        }
        _ => {}
    }
    hasher.finish()
}
