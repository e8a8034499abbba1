//! The watcher of systems without inotify. It never starts, so changes are found by scanning.

use std::collections::HashSet;

use super::{Activity, Departures, Workspace};
use crate::names::RepoPath;

pub(crate) enum Watcher {}

impl Watcher {
    pub(crate) fn start(_: &Workspace, _: &HashSet<RepoPath>) -> Option<Self> {
        None
    }

    pub(crate) fn follow(&mut self, _: &Workspace, _: impl Iterator<Item = RepoPath>) {
        match *self {}
    }

    pub(crate) fn activity(&mut self, _: &Workspace, _: &mut Departures) -> Activity {
        match *self {}
    }
}
