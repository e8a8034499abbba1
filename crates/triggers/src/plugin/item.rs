//! The items that a plugin's poll returns.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One piece of work, as a list of fields in the order that the plugin sent them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Item(Vec<Pair>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pair {
    key: String,
    value: String,
}

impl Item {
    /// Returns the item's id, computed as Curupira computes it. Changing any field changes the id.
    pub(crate) fn id(&self) -> String {
        hex::encode(Sha256::digest(serde_json::json!(self).to_string()))
    }

    /// Returns the fields, or the first field name that is invalid, duplicated or `reserved`.
    pub(crate) fn fields(&self, reserved: &[&str]) -> Result<Vec<(&str, &str)>, &str> {
        let mut taken: HashSet<&str> = reserved.iter().copied().collect();
        let mut fields = Vec::new();
        for Pair { key, value } in &self.0 {
            if key.is_empty() || key.contains('}') || key.contains("${") || !taken.insert(key) {
                return Err(key);
            }
            fields.push((key.as_str(), value.as_str()));
        }
        Ok(fields)
    }
}
