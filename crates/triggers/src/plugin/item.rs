//! What a poll finds.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// One piece of work, as fields in the plugin's order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Item(Vec<Pair>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pair {
    key: String,
    value: String,
}

impl Item {
    /// Names it as Curupira does. An item with any field changed is another.
    pub(crate) fn id(&self) -> String {
        hex::encode(Sha256::digest(serde_json::json!(self).to_string()))
    }

    /// Its fields, or the first name that no field may have, given those that are `reserved`.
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
