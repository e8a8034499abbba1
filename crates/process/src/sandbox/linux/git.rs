//! The sandbox of our own git, which follows any link that a process has left in git's directory.
//!
//! In here a link leads to nothing that the process could not have read or written itself.

use std::{io, path::Path, process::Command};

use abide_core::Session;

use super::{Enclosure, environment, layout, placeholder::Placeholder, wrap};
use crate::git::GitPaths;

/// A session's sandbox, with no network, and with the checkout's files read-only.
pub(crate) struct GitSandbox {
    session: Session,
    git: GitPaths,
    /// Kept so that each command does not have to make them again.
    _placeholders: Vec<Placeholder>,
}

impl GitSandbox {
    /// It blocks.
    pub(crate) fn new(session: &Session, git: GitPaths) -> io::Result<Self> {
        let _placeholders = layout::for_git(session, &git)?.into_placeholders();
        Ok(Self { session: session.clone(), git, _placeholders })
    }

    /// The command that runs `inner` in it, where it can write `scratch` too. It blocks.
    pub(crate) fn enclose(
        &self,
        inner: &Command,
        scratch: Option<&Path>,
    ) -> io::Result<(Command, Enclosure)> {
        // Anew each time, since a mount fails if what it shows has gone.
        let mut mounts = layout::for_git(&self.session, &self.git)?;
        scratch.iter().for_each(|folder| mounts.write(folder));
        let mut options = mounts.arguments();
        options.push("--new-session".into());
        let sandbox = self.session.sandbox.as_deref().cloned().unwrap_or_default();
        let folder = inner.get_current_dir().unwrap_or(&self.git.top);
        let outer = wrap(&[], inner, folder, environment::of_git(inner, &sandbox), options)?;
        Ok((outer, Enclosure { _placeholders: mounts.into_placeholders(), _proxy: None }))
    }
}
