use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Usage;

/// How much a run has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tally {
    /// Model calls that were answered, reviews and summaries included.
    pub steps: u64,
    /// Tool calls that have their result.
    pub calls: u64,
    /// Subagents started.
    pub subagents: u64,
    /// Tokens.
    pub usage: Usage,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps = self.steps.saturating_add(other.steps);
        self.calls = self.calls.saturating_add(other.calls);
        self.subagents = self.subagents.saturating_add(other.subagents);
        self.usage += other.usage;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            sum += tally;
            sum
        })
    }
}
