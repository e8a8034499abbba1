//! Finds out whether a checkout has work that a worker's checkout of `HEAD` would lack.

use std::path::Path;

use abide_process::git::Git;

/// Returns whether the checkout around `folder` has changed or untracked files. It blocks.
///
/// Returns `false` outside a repository, and if git fails.
pub fn has_uncommitted_changes(folder: &Path) -> bool {
    // A filter can be a script in the workspace, and this must run none of the project's code.
    let git = Git::new(folder).env("GIT_OPTIONAL_LOCKS", "0").without_filters();
    let status = ["status", "--porcelain", "--ignore-submodules=dirty"];
    git.is_ok_and(|git| git.call(&status).run().is_ok_and(|output| !output.is_empty()))
}
