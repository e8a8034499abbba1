//! A person's decision to let a run use more than its limits allowed.

use serde::{Deserialize, Serialize};

use crate::Usd;

/// New limits for a root run. A limit that is `None` stays as it is.
///
/// An owner still applies its own [limits](crate::Limits) if they are lower.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Raise {
    /// Who raised the limits.
    pub by: String,
    /// See [`Limits::max_steps`](crate::Limits::max_steps).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<u64>,
    /// See [`Limits::max_tokens`](crate::Limits::max_tokens).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    /// See [`Limits::max_cost`](crate::Limits::max_cost).
    #[serde(rename = "maxCostNanoUsd", default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<Usd>,
}

impl Raise {
    /// Creates a decision that raises nothing yet.
    pub fn by(name: impl Into<String>) -> Self {
        Self { by: name.into(), ..Self::default() }
    }
}
