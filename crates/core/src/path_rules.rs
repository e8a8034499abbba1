//! How a tool learns which files a call may not use.

use std::{fmt, path::Path, sync::Arc};

type Check = dyn Fn(&Path) -> Option<String> + Send + Sync;

/// The permission rules that apply to the files of one call. The default denies nothing.
///
/// The runner sees only the path that a call names. A tool that follows symbolic links or searches
/// directories reaches other files, and checks each of them here.
#[derive(Clone, Default)]
pub struct PathRules(Option<Arc<Check>>);

impl PathRules {
    /// Creates rules from a function that has the contract of [`denial`](Self::denial).
    pub fn new(denial: impl Fn(&Path) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(denial)))
    }

    /// Returns the reason why the call may not use `path`, which is relative to the workspace.
    pub fn denial(&self, path: &Path) -> Option<String> {
        self.0.as_ref()?(path)
    }
}

impl fmt::Debug for PathRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PathRules").finish_non_exhaustive()
    }
}
