//! Finds the paths that may have changed: from the watcher if possible, and otherwise by a scan.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem, panic, thread,
    time::Duration,
};

use super::{
    files::{Author, Files},
    peers::Peers,
    renames,
    users::Found,
};
use crate::{
    error::Result,
    names::RepoPath,
    repo::{Head, Queries},
    workspace::{
        Activity, Workspace,
        disk::{self, Stat},
        scan::{Index, Repositories, Status},
        watcher::Watcher,
    },
};

/// How many local paths are listed at the start. As many again can be added while the agent works.
const MAX_LOCAL: usize = 20;

/// The state of the whole workspace.
pub(super) struct Scan {
    status: Status,
    index: Index,
    /// When the scan began.
    time: Duration,
}

impl Scan {
    pub(super) fn head(&self) -> &Head {
        &self.status.head
    }
}

/// Makes the paths that may have changed [pending](Files::pending).
pub(super) struct Finder {
    watcher: Option<Watcher>,
    cannot_watch: bool,
    /// Whether the watcher has asked for a scan that has not been made yet.
    owes_scan: bool,
    /// The paths that disappeared while none of the agent's calls was running.
    vanished: BTreeSet<RepoPath>,
    pub(super) peers: Peers,
    /// Whether each path that has been checked since the last scan is ignored and untracked.
    is_ignored: HashMap<RepoPath, bool>,
    /// Some of the ignored paths and the user's untracked paths, none of which is saved.
    pub(super) local: Vec<RepoPath>,
    /// The nested repositories that the agent has changed.
    pub(super) repositories: Repositories,
}

impl Finder {
    pub(super) fn new(peers: Peers, local: Vec<RepoPath>) -> Self {
        let (watcher, cannot_watch, is_ignored, repositories) = Default::default();
        let (owes_scan, vanished) = Default::default();
        Self { watcher, cannot_watch, owes_scan, vanished, peers, is_ignored, local, repositories }
    }

    /// Follows a file that a file tool wrote, so that later changes are seen even if it is ignored.
    pub(super) fn follow(&mut self, workspace: &Workspace, path: &RepoPath) {
        if let Ok(Some(stat)) = workspace.disk.find(path).map(|found| found.file()) {
            self.peers.announce(path, stat.stamp);
        }
        self.is_ignored.insert(path.clone(), false);
        self.watcher.iter_mut().for_each(|watcher| watcher.follow(workspace, path.folders()));
    }

    /// Follows the pending files that file tools created to their new names.
    pub(super) fn follow_renames(&mut self, workspace: &Workspace, files: &mut Files) {
        for path in renames::find(workspace, files) {
            self.follow(workspace, &path);
            files.suspect(path, Author::Tool { is_new: true });
        }
    }

    /// Finds the changes of commands from the watcher. Returns false if a scan is needed instead.
    pub(super) fn watch(&mut self, workspace: &Workspace, files: &mut Files) -> Result<bool> {
        let (Activity::Paths(mut paths), false) = (self.activity(workspace), self.owes_scan) else {
            return Ok(false);
        };
        paths.extend(self.vanished.iter().cloned());
        self.peers.refresh();
        files.base.look_up(&workspace.scratch, &paths)?;
        let is_tracked =
            |files: &Files, path: &_| files.has(path) || files.base.entry(path).is_some();
        let unknown: Vec<_> = (paths.iter())
            .filter(|path| !is_tracked(files, path) && !self.is_ignored.contains_key(path))
            .filter(|path| workspace.disk.exists(path))
            .collect();
        let ignored = workspace.ignored(unknown.iter().copied())?;
        // A folder's answer does not hold for a file that later takes its name.
        let files_only = unknown.into_iter().filter(|path| stat(workspace, path).is_some());
        self.is_ignored.extend(files_only.map(|path| (path.clone(), ignored.contains(path))));
        self.add_local(ignored.iter(), 2 * MAX_LOCAL);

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
        Ok(true)
    }

    /// Counts the changes that the watcher has seen as the user's, apart from those of file tools.
    pub(super) fn note_idle(&mut self, workspace: &Workspace, files: &mut Files) -> Result<()> {
        let activity = self.activity(workspace);
        self.owes_scan |= !matches!(activity, Activity::Paths(_));
        let (Activity::Paths(paths) | Activity::Git(paths)) = activity else { return Ok(()) };
        let mut changed = Vec::new();
        for path in paths.into_iter().filter(|path| !files.left_out.contains_key(path)) {
            match stat(workspace, &path) {
                // Most are file tools' temporary files, and asking git about one takes a process.
                None => _ = self.vanished.insert(path),
                Some(stat) if files.written.get(&path) == Some(&stat.stamp) => {}
                Some(stat) => {
                    self.owes_scan |= stat.has_other_names;
                    changed.push((path, stat.stamp));
                }
            }
        }
        files.base.look_up(&workspace.scratch, changed.iter().map(|(path, _)| path))?;
        let (tracked, untracked): (Vec<_>, _) = (changed.into_iter())
            .partition(|(path, _)| files.has(path) || files.base.entry(path).is_some());
        files.users.add(workspace, untracked);
        files.users.flush();
        // Postponed files are left for the next checkpoint, which has room for them.
        let postponed = mem::take(&mut files.pending);
        let tracked = tracked.into_iter().filter(|(path, _)| !postponed.contains_key(path));
        tracked.for_each(|(path, _)| files.suspect(path, Author::User));
        let result = files.update(workspace);
        files.pending.extend(postponed);
        result
    }

    fn activity(&mut self, workspace: &Workspace) -> Activity {
        let activity = self.watcher.as_mut().map(|watcher| watcher.activity(workspace));
        let activity = activity.unwrap_or(Activity::Unknown);
        self.watcher.take_if(|_| matches!(activity, Activity::Unknown));
        activity
    }

    /// Examines the whole workspace, and starts the watcher if it is not running.
    pub(super) fn scan(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        author: Author,
    ) -> Result<Scan> {
        self.activity(workspace);
        let time = disk::now();
        let mut prepare = || -> Result<Index> {
            let index = workspace.index()?;
            let saved = files.snapshot.paths().chain(files.left_out.keys());
            let mut followed: HashSet<_> = saved.flat_map(RepoPath::folders).collect();
            followed.extend(index.folders.iter().cloned());
            match &mut self.watcher {
                Some(watcher) => watcher.follow(workspace, followed.into_iter()),
                None if self.cannot_watch => {}
                None => self.watcher = Watcher::start(workspace, &followed),
            }
            self.cannot_watch = self.watcher.is_none();
            files.conversions = workspace.conversions()?;
            Ok(index)
        };
        // While a tool might be running, the watcher must be in place before git looks.
        let (index, status) = match author {
            Author::User => thread::scope(|scope| {
                let status = scope.spawn(|| workspace.status());
                (prepare(), status.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
            }),
            _ => (prepare(), workspace.status()),
        };
        Ok(Scan { index: index?, status: status?, time })
    }

    /// Makes every path pending that differs from the base or is in the snapshot.
    ///
    /// `is_at_base` says that the scan's `HEAD` is the base commit.
    pub(super) fn take_scan(
        &mut self,
        workspace: &Workspace,
        files: &mut Files,
        Scan { status, index, time }: Scan,
        (author, is_at_base): (Author, bool),
    ) -> Result<()> {
        let Status { head, changed: mut tracked, mut untracked, ignored, mut repositories } =
            status;
        tracked.extend(index.unchecked);
        // Staging a file of the user's does not make it the agent's work.
        let is_untouched = |files: &Files, path: &RepoPath| {
            stat(workspace, path).is_some_and(|stat| match files.has(path) {
                true => {
                    !files.is_written(path) && files.users.is_unchanged(workspace, path, stat.stamp)
                }
                false => files.users.is_untouched(workspace, path, stat),
            })
        };
        let staged =
            tracked.iter().filter(|path| files.users.had(path) && is_untouched(files, path));
        let staged: Vec<_> = staged.cloned().collect();
        files.base.look_up(&workspace.scratch, &staged)?;
        self.is_ignored = tracked.iter().map(|path| (path.clone(), false)).collect();
        for path in staged.into_iter().filter(|path| files.base.entry(path).is_none()) {
            tracked.remove(&path);
            untracked.insert(path);
        }
        if !is_at_base {
            let head_tree = workspace.repo.git.tree_of(head.commit.as_ref())?;
            for change in workspace.scratch.diff(&files.base.tree, &head_tree)? {
                if workspace.scope.contains(&change.path) && !change.involves_submodule() {
                    tracked.insert(change.path);
                }
            }
        }
        self.is_ignored.extend(tracked.iter().map(|path| (path.clone(), false)));
        if let Some(watcher) = &mut self.watcher {
            watcher.follow(workspace, tracked.iter().flat_map(RepoPath::folders));
        }
        self.peers.refresh();

        // Saving stops for a file that has become ignored, or that turns out to be the user's.
        let is_ignored = |path: &RepoPath| path.and_folders().any(|it| ignored.contains(&it));
        let unwanted = files.snapshot.files().filter(|(path, file)| {
            let is_users = author == Author::User && !files.snapshot.is_agents(path)
                || files.users.lists(path) && is_untouched(files, path);
            !tracked.contains(path)
                && (is_users && untracked.contains(path)
                    || (is_users || !file.is_written) && is_ignored(path))
        });
        let unwanted: Vec<_> = unwanted.map(|(path, _)| path.clone()).collect();
        unwanted.iter().for_each(|path| files.forget(path));

        let mut paths: BTreeSet<_> = files.snapshot.paths().cloned().collect();
        let left_out = mem::take(&mut files.left_out);
        let mut agents: HashSet<_> = files.pending.keys().cloned().collect();
        for (path, left_out) in left_out {
            let is_tools = matches!(left_out.author, Author::Tool { .. });
            let is_changed = tracked.contains(&path) || untracked.contains(&path);
            agents.extend((left_out.author != Author::User).then(|| path.clone()));
            if !left_out.is_bulk && (is_tools || is_changed || paths.contains(&path)) {
                paths.insert(path.clone());
                files.left_out.insert(path, left_out);
            }
        }
        paths.extend(tracked);

        let (mut users, mut new) = (Vec::new(), Vec::new());
        for path in untracked.into_iter().filter(|path| !paths.contains(path)) {
            let Some(stat) = stat(workspace, &path) else {
                new.push(path);
                continue;
            };
            let is_users = files.users.is_untouched(workspace, &path, stat)
                || author == Author::User && !path.and_folders().any(|it| agents.contains(&it));
            if is_users { users.push((path, stat.stamp)) } else { new.push(path) }
        }
        if author == Author::User {
            let top = |path: &RepoPath| {
                let is_new = |it: &_| !index.folders.contains(it) && workspace.scope.contains(it);
                path.and_folders().find(is_new)
            };
            let tops: BTreeSet<_> = users.iter().filter_map(|(path, _)| top(path)).collect();
            let mut local = Vec::from_iter(tops.iter().chain(&ignored));
            local.sort_by_key(|path| path.folders().count());
            self.local.clear();
            self.add_local(local.into_iter(), MAX_LOCAL);
            let mut found = Found {
                files: users,
                repositories: repositories.clone(),
                time,
                ..Found::default()
            };
            found
                .repositories
                .retain(|path, _| !self.repositories.contains_key(path) && !agents.contains(path));
            for path in
                ignored.iter().filter(|path| !paths.contains(path) && !agents.contains(path))
            {
                match stat(workspace, path) {
                    Some(stat) => found.files.push((path.clone(), stat.stamp)),
                    None => _ = found.folders.insert(path.clone()),
                }
            }
            files.sample(workspace, &found);
            files.users.replace(workspace, found);
        }
        self.add_local(ignored.iter(), if author == Author::User { 0 } else { 2 * MAX_LOCAL });
        repositories.retain(|path, state| !files.users.has_repository(path, state));
        self.repositories = repositories;

        for path in paths.into_iter().filter(|path| !index.omitted.contains(path)) {
            self.suspect(workspace, files, path, author);
        }
        new.into_iter().for_each(|path| self.suspect(workspace, files, path, Author::Command));
        (self.owes_scan, self.vanished) = Default::default();
        Ok(())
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
        match is_peers {
            false if has_vanished => files.suspect(path, Author::User),
            false => files.suspect(path, author),
            true if files.has(&path) => files.suspect(path, Author::User),
            true => {}
        }
    }

    fn add_local<'p>(&mut self, paths: impl Iterator<Item = &'p RepoPath>, limit: usize) {
        for path in paths {
            if self.local.len() < limit && !self.local.contains(path) {
                self.local.push(path.clone());
            }
        }
    }
}

fn stat(workspace: &Workspace, path: &RepoPath) -> Option<Stat> {
    workspace.disk.find(path).ok()?.file()
}
