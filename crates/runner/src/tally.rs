use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Usage;

/// Totals of the work that a run has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tally {
    /// The number of answered model calls, including reviews and summaries.
    pub steps: u64,
    /// The number of tool calls that have a result.
    pub calls: u64,
    /// The number of subagents that were started.
    pub subagents: u64,
    /// The tokens that were used.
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
