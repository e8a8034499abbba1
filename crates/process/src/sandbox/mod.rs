//! Runs processes in a [`Sandbox`], with bubblewrap, on Linux.
//!
//! Every process that is started for a session runs in the session's sandbox, if it has one. If the
//! sandbox cannot be created, the process does not start.
//!
//! ```no_run
//! use abide_core::{Session, sandbox::Sandbox};
//!
//! # fn confine(mut session: Session) -> Result<(), Box<dyn std::error::Error>> {
//! abide_process::sandbox::forward_if_asked();
//! abide_process::sandbox::check()?;
//! let mut sandbox = Sandbox::default();
//! sandbox.egress = Some(vec!["*.example.org".parse()?]);
//! // For an agent, pass the sandbox to `AgentOptions::sandbox` instead.
//! session.sandbox = Some(sandbox.into());
//! # Ok(()) }
//! ```
//!
//! [`Sandbox`]: abide_core::sandbox::Sandbox

use std::{
    fs, io,
    path::{Path, PathBuf},
};

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
mod unsupported;
pub(crate) use system::{Enclosure, GitSandbox, enclose};
#[cfg(not(target_os = "linux"))]
use unsupported as system;

/// Why processes cannot be sandboxed here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// This is not Linux.
    #[error("the sandbox needs Linux")]
    System,
    /// There is no `bwrap` on `PATH`.
    #[error("the sandbox needs the program bwrap: install the package bubblewrap")]
    NoBubblewrap,
    /// Bubblewrap failed, in these words.
    #[error("bubblewrap cannot make a sandbox ({0}): let this user create user namespaces")]
    Refused(String),
}

impl From<Unavailable> for io::Error {
    fn from(why: Unavailable) -> Self {
        Self::new(io::ErrorKind::Unsupported, why)
    }
}

/// Makes an empty sandbox, to see that one can be made. It blocks, the first time.
pub fn check() -> Result<(), Unavailable> {
    system::check()
}

/// What is hidden along with `path`, if that is a file: `state.db-wal` or `state.db.bak`. It blocks.
pub fn sidecars(path: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(file) = path.canonicalize().ok().filter(|real| real.is_file()) else {
        return Ok(Vec::new());
    };
    let is_sidecar = |neighbour: &PathBuf| {
        let bytes = neighbour.as_os_str().as_encoded_bytes();
        matches!(bytes.strip_prefix(file.as_os_str().as_encoded_bytes()), Some([b'-' | b'.', ..]))
    };
    let neighbours = fs::read_dir(file.with_file_name(""))?.map(|entry| Ok(entry?.path()));
    neighbours.filter(|found| found.as_ref().map_or(true, is_sidecar)).collect()
}

/// Call this first in `main`, if a sandbox of this program's has
/// [egress](abide_core::sandbox::Sandbox::egress).
///
/// Such a sandbox starts this very program inside, to carry connections out to the proxy. There,
/// this does that and never returns. Anywhere else it does nothing.
pub fn forward_if_asked() {
    #[cfg(target_os = "linux")]
    linux::forward_if_asked();
}
