use serde::{Deserialize, Serialize};

/// The deployed commit whose settings a run was started with.
///
/// A release is stored, so it contains only names. A worker looks it up in a deployment that the
/// worker trusts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// The deployment's name.
    pub deployment: String,
    /// The release's number in that deployment, starting at 1.
    pub number: u64,
    /// The commit's full id.
    pub commit: String,
}

impl Release {
    /// Creates release `number` of `deployment`.
    pub fn new(deployment: impl Into<String>, number: u64, commit: impl Into<String>) -> Self {
        Self { deployment: deployment.into(), number, commit: commit.into() }
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "release {} of {} (commit {})", self.number, self.deployment, self.commit)
    }
}
