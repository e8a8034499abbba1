//! Learns which paths have changed from inotify, so that a checkpoint needs no scan.
//!
//! The kernel queues an event before the system call that causes it returns. So once a tool has
//! ended, reading the queue until it is empty reports everything that the tool did. A watcher with
//! a thread of its own could not promise that. Whenever the events may be incomplete, this one asks
//! for a scan.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs, io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    thread,
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::{Activity, Departures, Workspace};
use crate::{
    error::{At, Result},
    names::RepoPath,
};

/// `CLOSE_WRITE` covers writes through a memory map, which cause no `MODIFY` event.
const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);
/// NFS, SMB, CIFS, SMB2, FUSE, 9P and Ceph, where files can change without this kernel's knowledge.
const REMOTE_FILE_SYSTEMS: [u32; 7] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x6573_5546, 0x0102_1997, 0x00c3_6400];

/// Watches every folder of a workspace that can contain a file to save.
pub(crate) struct Watcher {
    /// It is `None` only while the watcher is dropped.
    queue: Option<OwnedFd>,
    watches: HashMap<i32, Watch>,
    watched: HashSet<RepoPath>,
    /// The folders to watch even if git ignores them, because they contain tracked or saved files.
    followed: HashSet<RepoPath>,
    /// The tops of nested repositories.
    nested: HashSet<RepoPath>,
    /// Whether the watches may no longer cover the workspace.
    has_failed: bool,
}

enum Watch {
    Folder(RepoPath),
    /// A folder in git's own directory.
    Git,
}

impl Watcher {
    /// Starts watching, unless the system cannot. `tracked` are the folders with tracked files.
    pub(crate) fn start(workspace: &Workspace, tracked: &HashSet<RepoPath>) -> Option<Self> {
        let start = || {
            let (repo, top) = (&workspace.repo, &workspace.repo.top);
            let kind = rustix::fs::statfs(top).map_err(io::Error::from).at(top)?.f_type;
            if REMOTE_FILE_SYSTEMS.contains(&(kind as u32)) {
                return Err(io::Error::other("it is on a remote file system")).at(top);
            }
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            let queue = Some(queue.map_err(io::Error::from).at(top)?);
            let (watches, watched, nested, has_failed) = Default::default();
            let followed = tracked.clone();
            let mut watcher = Self { queue, watches, watched, followed, nested, has_failed };

            for folder in [&repo.git_dir, &repo.common_dir] {
                for name in [".", "info", "reftable"] {
                    watcher.add(&folder.join(name), Watch::Git)?;
                }
            }
            let mut refs = vec![repo.common_dir.join("refs/heads")];
            while let Some(folder) = refs.pop() {
                if watcher.add(&folder, Watch::Git)? {
                    let inner = entries(&folder).filter(|(_, is_folder)| *is_folder);
                    refs.extend(inner.map(|(name, _)| folder.join(name)));
                }
            }
            watcher.walk(workspace, vec![workspace.scope.folder.as_path().into()], None)?;
            Ok(watcher)
        };
        start().inspect_err(|error| tracing::debug!("cannot watch the workspace: {error}")).ok()
    }

    /// Watches `folders` from now on, even if git ignores them.
    pub(crate) fn follow(
        &mut self,
        workspace: &Workspace,
        folders: impl Iterator<Item = RepoPath>,
    ) {
        for folder in folders.filter(|folder| workspace.scope.contains(folder)) {
            if !self.watched.contains(&folder) {
                self.has_failed |= self.add_folder(workspace, &folder).is_err();
            }
            self.followed.insert(folder);
        }
    }

    /// Returns what has happened since the last call.
    ///
    /// Adds to `departures` the files that were deleted, or moved between watched folders.
    pub(crate) fn activity(
        &mut self,
        workspace: &Workspace,
        departures: &mut Departures,
    ) -> Activity {
        let nested = self.nested.len();
        match self.read_events(workspace, departures) {
            Ok(Activity::Paths(paths)) if self.nested.len() != nested => Activity::Git(paths),
            Ok(activity) => activity,
            Err(_) => Activity::Unknown,
        }
    }

    fn read_events(
        &mut self,
        workspace: &Workspace,
        departures: &mut Departures,
    ) -> Result<Activity> {
        let (mut paths, mut new_folders, mut needs_scan) =
            (BTreeSet::new(), BTreeSet::new(), false);
        let mut moves = HashMap::new();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let Some(queue) = &self.queue else { return Ok(Activity::Unknown) };
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::WOULDBLOCK) => break,
                Err(_) => return Ok(Activity::Unknown),
            };
            let (has, name) = (|flags| event.events().intersects(flags), event.file_name());
            if has(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) {
                return Ok(Activity::Unknown);
            }
            let (folder, name) = match (self.watches.get(&event.wd()), name.map(|it| it.to_bytes()))
            {
                (Some(Watch::Folder(folder)), Some(name)) => (folder, name),
                // A new folder of refs needs a watch, and new ignore rules can reveal folders.
                (Some(Watch::Git), Some(name)) => {
                    self.has_failed |=
                        matches!(name, b"exclude" | b"config") || has(ReadFlags::ISDIR);
                    needs_scan |= !name.ends_with(b".lock");
                    continue;
                }
                (Some(Watch::Folder(folder)), None) if has(ReadFlags::IGNORED) => {
                    if !workspace.scope.contains(folder) {
                        return Ok(Activity::Unknown);
                    }
                    self.watches.remove(&event.wd());
                    continue;
                }
                _ => continue,
            };
            let path = folder.join(name);
            if !workspace.scope.contains(&path) {
                continue;
            }
            let is_watched = self.watched.contains(&path);
            // Moving a folder moves files that cause no events of their own.
            self.has_failed |=
                matches!(name, b".gitignore" | b".git") || is_watched && has(ReadFlags::MOVED_FROM);
            if has(ReadFlags::DELETE) {
                departures.insert(path.clone(), None);
            } else if has(ReadFlags::MOVED_FROM) {
                departures.remove(&path);
                moves.insert(event.cookie(), path.clone());
            } else if let Some(from) = moves.remove(&event.cookie()) {
                departures.insert(from, Some(path.clone()));
            }
            needs_scan |= path.folders().any(|folder| self.nested.contains(&folder));
            if !has(ReadFlags::ISDIR) {
                paths.insert(path);
            } else if has(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
                self.watched.remove(&path);
                new_folders.remove(&path);
            } else if has(ReadFlags::CREATE | ReadFlags::MOVED_TO) || !is_watched {
                new_folders.insert(path);
            }
        }
        if self.has_failed {
            return Ok(Activity::Unknown);
        }
        self.walk(workspace, Vec::from_iter(new_folders), Some(&mut paths))?;
        Ok(if needs_scan { Activity::Git(paths) } else { Activity::Paths(paths) })
    }

    /// Watches the folders in `level` and below, and adds their files to `found`.
    ///
    /// Each folder is watched before it is listed, so a new file is either listed or reported.
    fn walk(
        &mut self,
        workspace: &Workspace,
        mut level: Vec<RepoPath>,
        mut found: Option<&mut BTreeSet<RepoPath>>,
    ) -> Result<()> {
        let scope = &workspace.scope;
        while !level.is_empty() {
            let unknown =
                level.iter().filter(|it| !self.followed.contains(it) && scope.contains(it));
            let ignored = workspace.ignored(unknown)?;
            let mut next = Vec::new();
            for folder in level.into_iter().filter(|folder| !ignored.contains(folder)) {
                if !self.add_folder(workspace, &folder)? {
                    continue;
                }
                for (name, is_folder) in entries(&workspace.repo.top.join(folder.as_path())) {
                    let path =
                        || Some(folder.join(name.as_bytes())).filter(|it| scope.contains(it));
                    if name == ".git" {
                        self.nested.extend(Some(folder.clone()).filter(|it| scope.contains(it)));
                    } else if is_folder {
                        next.extend(path());
                    } else if let Some(found) = &mut found {
                        found.extend(path());
                    }
                }
            }
            if let Some(found) = &mut found {
                found.extend(ignored);
            }
            level = next;
        }
        Ok(())
    }

    fn add_folder(&mut self, workspace: &Workspace, folder: &RepoPath) -> Result<bool> {
        let path = workspace.repo.top.join(folder.as_path());
        let is_added = self.add(&path, Watch::Folder(folder.clone()))?;
        self.watched.extend(is_added.then(|| folder.clone()));
        Ok(is_added)
    }

    /// Adds a watch. Returns false if `path` is not a folder that git could read.
    fn add(&mut self, path: &Path, watch: Watch) -> Result<bool> {
        let Some(queue) = &self.queue else { return Ok(false) };
        match inotify::add_watch(queue, path, EVENTS) {
            Ok(id) => _ = self.watches.insert(id, watch),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Ok(false),
            Err(error) => return Err(io::Error::from(error)).at(path),
        }
        Ok(true)
    }
}

/// Closing an inotify queue waits several milliseconds for the kernel, so another thread does it.
impl Drop for Watcher {
    fn drop(&mut self) {
        let queue = self.queue.take();
        let _ = thread::Builder::new().spawn(move || drop(queue));
    }
}

/// Lists the names in `folder`, and whether each is a folder.
fn entries(folder: &Path) -> impl Iterator<Item = (std::ffi::OsString, bool)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
}
