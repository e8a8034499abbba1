use std::time::Duration;

/// Bounds on a run and its subagents. They are today's settings, and never stored.
///
/// Steps, tokens and subagents are counted over the whole tree's run, across restarts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most model calls, after which the run is suspended.
    pub max_steps: Option<u64>,
    /// The tokens after which no request is sent and the run is suspended.
    pub max_tokens: Option<u64>,
    /// How long one process works on the run before it suspends it.
    pub timeout: Option<Duration>,
    /// How deeply subagents nest, the root being at 0. A `task` beyond it gets an error result.
    pub max_depth: u32,
    /// The most subagents that the run starts. A `task` beyond it gets an error result.
    pub max_subagents: u64,
    /// The most model requests in flight at once.
    pub max_concurrency: usize,
    /// How often a request is sent again during an outage before the run is suspended.
    pub max_retries: u32,
    /// The model's context size. Older turns are summarised as a conversation nears it. If unset,
    /// that happens only once the provider refuses a request for its length.
    pub context_tokens: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_steps: None,
            max_tokens: None,
            timeout: None,
            max_depth: 16,
            max_subagents: 1_000,
            max_concurrency: 32,
            max_retries: 6,
            context_tokens: None,
        }
    }
}
