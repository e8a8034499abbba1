//! Finds the paths that may have changed: from the watcher if possible, and otherwise by a scan.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::{
    files::{Author, Files},
    peers::Peers,
};
use crate::{
    error::Result,
    names::RepoPath,
    workspace::{
        Activity, Departures, Workspace,
        disk::{self, Stat},
        scan::Repositories,
        watcher::Watcher,
    },
};

/// How many local paths are listed at the start. As many again can be added while the agent works.
pub(super) const MAX_LOCAL: usize = 20;

/// Makes the paths that may have changed [pending](Files::pending).
pub(super) struct Finder {
    pub(super) watcher: Option<Watcher>,
    pub(super) cannot_watch: bool,
    /// Whether the watcher has asked for a scan that has not been made yet.
    pub(super) owes_scan: bool,
    /// When all changes were last found, by the watcher or by a scan.
    pub(super) looked_at: Duration,
    /// The paths that disappeared while none of the agent's calls was running.
    pub(super) vanished: BTreeSet<RepoPath>,
    /// The files that the watcher saw being deleted or moved since renames were last followed.
    pub(super) departures: Departures,
    /// The untracked files that changed between calls, and that have not been reported yet.
    pub(super) unsaved: Vec<RepoPath>,
    pub(super) peers: Peers,
    /// Whether each path that has been checked since the last scan is ignored and untracked.
    pub(super) is_ignored: HashMap<RepoPath, bool>,
    /// The ignored files and folders that the last scan found, or the watcher since then.
    pub(super) ignored: BTreeSet<RepoPath>,
    /// Some of the ignored paths and the user's untracked paths, none of which is saved.
    pub(super) local: Vec<RepoPath>,
    /// The nested repositories that the agent has changed.
    pub(super) repositories: Repositories,
}

impl Finder {
    pub(super) fn new(peers: Peers, local: Vec<RepoPath>) -> Self {
        Self {
            watcher: None,
            cannot_watch: false,
            owes_scan: false,
            looked_at: Duration::ZERO,
            vanished: BTreeSet::new(),
            departures: Departures::new(),
            unsaved: Vec::new(),
            peers,
            is_ignored: HashMap::new(),
            ignored: BTreeSet::new(),
            local,
            repositories: Repositories::new(),
        }
    }

    /// Follows a file that a file tool wrote, so that later changes are seen even if it is ignored.
    pub(super) fn follow(&mut self, workspace: &Workspace, path: &RepoPath) {
        if let Ok(Some(stat)) = workspace.disk.find(path).map(|found| found.file()) {
            self.peers.announce(path, stat.stamp);
        }
        self.is_ignored.insert(path.clone(), false);
        self.watcher.iter_mut().for_each(|watcher| watcher.follow(workspace, path.folders()));
    }

    /// Finds the changes of commands from the watcher. Returns false if a scan is needed instead.
    pub(super) fn watch(&mut self, workspace: &Workspace, files: &mut Files) -> Result<bool> {
        let time = disk::now();
        let (Activity::Paths(mut paths), false) = (self.activity(workspace), self.owes_scan) else {
            return Ok(false);
        };
        paths.extend(self.vanished.iter().cloned());
        self.peers.refresh();
        files.base.look_up(&workspace.scratch, &paths)?;
        let is_tracked =
            |files: &Files, path: &_| files.has(path) || files.base.entry(path).is_some();
        self.check_ignored(workspace, paths.iter().filter(|path| !is_tracked(files, path)))?;

        for path in paths {
            let stat = stat(workspace, &path);
            // A hard link also changes under its other names, even if this name is ignored.
            if stat.is_some_and(|stat| stat.has_other_names) {
                return Ok(false);
            }
            if !is_tracked(files, &path) {
                let is_bulk = |unit| files.left_out.get(&unit).is_some_and(|it| it.is_bulk);
                match stat {
                    Some(_) if self.is_ignored.get(&path) == Some(&true) => continue,
                    Some(stat) if files.users.is_untouched(workspace, &path, stat) => continue,
                    // What is left of the folder may fit.
                    None if path.folders().any(is_bulk) => return Ok(false),
                    Some(_) if path.folders().any(is_bulk) => continue,
                    _ => {}
                }
            }
            // Only git can tell whether a file that is too large to read still matches the base.
            let is_too_large = stat.is_some_and(|stat| stat.stamp.bytes > files.max_bytes);
            if is_too_large && files.base.entry(&path).is_some() {
                return Ok(false);
            }
            self.suspect(workspace, files, path, Author::Command);
        }
        self.vanished.clear();
        self.looked_at = time;
        Ok(true)
    }

    /// Asks git whether it ignores those of the untracked `paths` that are not known yet.
    pub(super) fn check_ignored<'p>(
        &mut self,
        workspace: &Workspace,
        paths: impl Iterator<Item = &'p RepoPath>,
    ) -> Result<()> {
        let is_unknown =
            |path: &&RepoPath| !self.is_ignored.contains_key(*path) && workspace.disk.exists(path);
        let unknown = Vec::from_iter(paths.filter(is_unknown));
        let ignored = workspace.ignored(unknown.iter().copied())?;
        // A folder's answer does not hold for a file that later takes its name.
        let files_only = unknown.into_iter().filter(|path| stat(workspace, path).is_some());
        self.is_ignored.extend(files_only.map(|path| (path.clone(), ignored.contains(path))));
        self.add_local(ignored.iter(), 2 * MAX_LOCAL);
        self.ignored.extend(ignored);
        Ok(())
    }

    pub(super) fn activity(&mut self, workspace: &Workspace) -> Activity {
        let activity =
            self.watcher.as_mut().map(|watcher| watcher.activity(workspace, &mut self.departures));
        let activity = activity.unwrap_or(Activity::Unknown);
        self.watcher.take_if(|_| matches!(activity, Activity::Unknown));
        activity
    }

    /// Makes `path` pending, unless it is another agent's file.
    pub(super) fn suspect(
        &self,
        workspace: &Workspace,
        files: &mut Files,
        path: RepoPath,
        author: Author,
    ) {
        let is_peers = self.peers.are_present
            && stat(workspace, &path).is_some_and(|stat| self.peers.wrote(&path, stat.stamp));
        let has_vanished = self.vanished.contains(&path) && !workspace.disk.exists(&path);
        let edits = files.users.edits();
        let is_users_edit = edits
            .binary_search_by_key(&&path, |(path, _)| path)
            .is_ok_and(|at| stat(workspace, &path).is_some_and(|stat| stat.stamp == edits[at].1));
        match is_peers {
            false if has_vanished || is_users_edit => files.suspect(path, Author::User),
            false => files.suspect(path, author),
            true if files.has(&path) => files.suspect(path, Author::User),
            true => {}
        }
    }

    pub(super) fn add_local<'p>(
        &mut self,
        paths: impl Iterator<Item = &'p RepoPath>,
        limit: usize,
    ) {
        for path in paths {
            if self.local.len() < limit && !self.local.contains(path) {
                self.local.push(path.clone());
            }
        }
    }
}

pub(super) fn stat(workspace: &Workspace, path: &RepoPath) -> Option<Stat> {
    workspace.disk.find(path).ok()?.file()
}
