//! Finds the new names of files that file tools wrote, because git does not list an ignored name.

use std::{collections::HashMap, fs::DirEntry, mem, os::unix::fs::DirEntryExt, time::UNIX_EPOCH};

use super::{
    files::{Author, Files},
    finder::{Finder, stat},
};
use crate::{
    names::RepoPath,
    stored::manifest::Gap,
    workspace::{Workspace, disk::Stamp},
};

/// The search gives up after this many directory entries.
const MAX_ENTRIES: usize = 10_000;

impl Finder {
    /// Follows the pending files that file tools created to their new names.
    ///
    /// Returns a gap for each file that was not found and was not deleted. Without a watcher, a
    /// deletion cannot be told from a move, and a file that was not found counts as deleted.
    pub(super) fn follow_renames(&mut self, workspace: &Workspace, files: &mut Files) -> Vec<Gap> {
        let departures = mem::take(&mut self.departures);
        let is_gone = |(path, author): &(&RepoPath, &Author)| {
            **author != Author::User
                && files.is_written(path)
                && files.base.entry(path).is_none()
                && !workspace.disk.exists(path)
        };
        let mut gone = Vec::from_iter(files.pending.iter().filter(is_gone).map(|it| it.0.clone()));
        gone.retain(|path| departures.get(path) != Some(&None));
        let stamped =
            gone.iter().filter_map(|path| Some((path.clone(), *files.written.get(path)?)));
        let mut sought: HashMap<_, _> = stamped.map(|it| (it.1.inode, it)).collect();

        let roots = gone.iter().map(RepoPath::parent);
        let roots = Vec::from_iter(roots.chain([workspace.scope.folder.as_path().into()]));
        let mut entries = workspace.walk(roots, MAX_ENTRIES).take(MAX_ENTRIES);
        while !sought.is_empty()
            && let Some((path, entry)) = entries.next()
        {
            let Some((old_path, stamp)) = sought.get(&entry.ino()) else { continue };
            let Some(stat) = stat(workspace, &path) else { continue };
            let is_unedited = stat.stamp == *stamp;
            if is_unedited || is_as_old(&entry, stamp) {
                gone.retain(|it| it != old_path);
                sought.remove(&entry.ino());
                self.follow(workspace, &path);
                files.suspect(path, Author::Tool { is_new: is_unedited });
            }
        }
        // An edit such as `sed -i` replaces the inode, so only the watcher knows the new name.
        gone.retain(|path| match departures.get(path) {
            Some(Some(new)) if stat(workspace, new).is_some() => {
                self.follow(workspace, new);
                files.suspect(new.clone(), Author::Tool { is_new: false });
                false
            }
            _ => !self.cannot_watch,
        });
        let gap = |path: &RepoPath| {
            let what = files.secrets.redact(&format!("any new name of {path}"));
            Gap { is_lasting: true, ..Gap::new(what, "the file was not found again", false) }
        };
        gone.iter().map(gap).collect()
    }
}

/// Returns whether `entry` existed when `stamp` was taken, and so does not merely reuse its inode.
fn is_as_old(entry: &DirEntry, stamp: &Stamp) -> bool {
    let created = entry.metadata().and_then(|metadata| metadata.created()).ok();
    let created = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    created.is_some_and(|created| stamp.was_modified_since(created))
}
