//! Finds the paths that may have changed by examining the whole workspace.

use std::{
    collections::{BTreeSet, HashSet},
    mem, panic, thread,
    time::Duration,
};

use super::{
    files::{Author, Files},
    finder::{Finder, MAX_LOCAL, stat},
    users::Found,
};
use crate::{
    error::Result,
    names::RepoPath,
    repo::{Head, Queries},
    workspace::{
        Workspace, disk,
        scan::{Index, Status},
        watcher::Watcher,
    },
};

/// Who has had the workspace since its changes were last found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// The user, before a run starts or resumes.
    BeforeRun,
    /// The user, between two calls of a run.
    BetweenCalls,
    /// A command or a hook of the agent's.
    Command,
}

impl Turn {
    pub(super) fn author(self) -> Author {
        if self == Self::Command { Author::Command } else { Author::User }
    }
}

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

impl Finder {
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
        (turn, is_at_base): (Turn, bool),
    ) -> Result<()> {
        let author = turn.author();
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

        // A file that was ignored until now may be the agent's, and may have been there all along.
        let was_ignored = mem::take(&mut self.ignored);
        agents.extend(was_ignored.into_iter().filter(|_| turn == Turn::BetweenCalls));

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
        if turn == Turn::BetweenCalls {
            users.retain(|(path, _)| {
                stat(workspace, path)
                    .is_some_and(|it| !files.users.is_untouched(workspace, path, it))
            });
            self.unsaved.extend(users.iter().map(|(path, _)| path.clone()));
        } else if turn == Turn::BeforeRun {
            let top = |path: &RepoPath| {
                let is_new = |it: &_| !index.folders.contains(it) && workspace.scope.contains(it);
                path.and_folders().find(is_new)
            };
            let tops: BTreeSet<_> = users.iter().filter_map(|(path, _)| top(path)).collect();
            let mut local = Vec::from_iter(tops.iter().chain(&ignored));
            local.sort_by_key(|path| path.folders().count());
            self.local.clear();
            self.add_local(local.into_iter(), MAX_LOCAL);
        }
        if author == Author::User {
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
            match turn {
                Turn::BeforeRun => files.users.replace(workspace, found),
                _ => files.users.extend(workspace, found),
            }
        }
        self.add_local(ignored.iter(), if turn == Turn::BeforeRun { 0 } else { 2 * MAX_LOCAL });
        repositories.retain(|path, state| !files.users.has_repository(path, state));
        self.repositories = repositories;

        for path in paths.into_iter().filter(|path| !index.omitted.contains(path)) {
            self.suspect(workspace, files, path, author);
        }
        new.into_iter().for_each(|path| self.suspect(workspace, files, path, Author::Command));
        (self.owes_scan, self.vanished) = Default::default();
        (self.ignored, self.looked_at) = (ignored, time);
        Ok(())
    }
}
