//! Decides which environment variables abide's git commands inherit.

use std::{env, ffi::OsString};

/// The prefixes of the `GIT_` variables that are inherited. They tell git how to find its programs,
/// configuration and remotes.
const INHERITED: [&str; 13] = [
    "GIT_ALLOW_PROTOCOL",
    "GIT_ASKPASS",
    "GIT_CEILING_DIRECTORIES",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_LFS_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
    // These are not git's own, but credential helpers often read them.
    "GIT_PASSWORD",
    "GIT_TOKEN",
    "GIT_USERNAME",
];

/// Returns the variables of this process that could point git at another repository or change its
/// output. They are set when abide is started from a git hook, for example.
pub(super) fn misleading() -> impl Iterator<Item = OsString> {
    let misleads = |name: &str| {
        name.starts_with("GIT_") && !INHERITED.iter().any(|start| name.starts_with(start))
    };
    env::vars_os().map(|(name, _)| name).filter(move |name| name.to_str().is_some_and(misleads))
}
