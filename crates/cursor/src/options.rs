/// How the SDK's data is taken in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The largest request body that the route reads. 64 MiB by default.
    pub max_request_bytes: usize,
    /// Whether to log a warning, once, before an agent's `sdkMetadata` is first stored.
    ///
    /// It holds an encryption key, so set this for a store whose files may be committed to git.
    pub warn_of_secrets: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_request_bytes: 64 << 20, warn_of_secrets: false }
    }
}
