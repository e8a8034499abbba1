//! Finds the new names of files that file tools wrote, because git does not list an ignored name.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    os::unix::{ffi::OsStrExt, fs::DirEntryExt},
};

use super::files::Files;
use crate::{
    names::RepoPath,
    workspace::{Workspace, disk::Stamp},
};

/// The search gives up after this many directory entries, as it must for a file that was deleted.
const MAX_ENTRIES: usize = 10_000;

/// Returns the new name of each pending file that a file tool created and that has been renamed.
pub(super) fn find(workspace: &Workspace, files: &Files) -> Vec<RepoPath> {
    let Workspace { repo, disk, scope, .. } = workspace;
    let (mut lost, mut queue) = (HashMap::<u64, Stamp>::new(), VecDeque::new());
    for path in files.pending.keys().filter(|path| files.base.entry(path).is_none()) {
        if let Some(stamp) = files.written.get(path).filter(|_| !disk.exists(path)) {
            lost.insert(stamp.inode, *stamp);
            queue.push_back(path.parent());
        }
    }
    queue.push_back(scope.folder.as_path().into());

    let (mut found, mut seen, mut room) = (Vec::new(), HashSet::new(), MAX_ENTRIES);
    while let Some(folder) = queue.pop_front().filter(|_| !lost.is_empty() && room > 0) {
        if !seen.insert(folder.clone()) {
            continue;
        }
        let entries = fs::read_dir(repo.top.join(folder.as_path())).into_iter().flatten();
        for entry in entries.flatten().take(room) {
            room -= 1;
            let path = || {
                Some(folder.join(entry.file_name().as_bytes()))
                    .filter(|it| it.is_safe() && scope.contains(it))
            };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                queue.extend(path());
            } else if let Some(stamp) = lost.get(&entry.ino())
                && let Some(path) = path()
                && disk.find(&path).is_ok_and(|it| it.file().is_some_and(|it| it.stamp == *stamp))
            {
                lost.remove(&entry.ino());
                found.push(path);
            }
        }
    }
    found
}
