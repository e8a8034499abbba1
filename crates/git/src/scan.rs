//! Reads the workspace's files into our own index.

use std::{
    collections::BTreeSet,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
};

use crate::{
    error::{At, Result, garbled},
    files::open_plain,
    names::{Branch, Oid, RepoPath, path_list, records},
    repo::{Head, Queries, Repo, oid},
    scope::Scope,
    scratch::Scratch,
};

/// A workspace in a checkout, and the scratch space to compare it in.
pub(crate) struct Scanner {
    pub(crate) repo: Repo,
    pub(crate) scope: Scope,
    pub(crate) scratch: Scratch,
    forced: Forced,
}

/// The files that the user's index tracks in spite of an ignore rule.
#[derive(Default)]
struct Forced {
    /// The inode and change time of that index when it was read.
    read_at: Option<(u64, i64, i64)>,
    all: BTreeSet<RepoPath>,
    /// Those that our index lacks, and `git status` therefore passes over.
    unlisted: BTreeSet<RepoPath>,
}

/// How the workspace differs from our index.
#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) head: Head,
    /// Files and links that are new or changed, with their sizes in bytes.
    pub(crate) changed: Vec<(RepoPath, u64)>,
    pub(crate) removed: Vec<RepoPath>,
    /// Files in our index that have come to be ignored, and that the user's does not track.
    pub(crate) ignored: Vec<RepoPath>,
    /// What differs but cannot be saved, and why.
    pub(crate) skipped: Vec<(RepoPath, &'static str)>,
}

impl Scanner {
    pub(crate) fn new(repo: Repo, scope: Scope, scratch: Scratch) -> Self {
        Self { repo, scope, scratch, forced: Forced::default() }
    }

    /// Makes our index hold `tree`.
    pub(crate) fn reset(&mut self, tree: &Oid) -> Result<()> {
        self.forced = Forced::default();
        self.copy_index().at(self.repo.git_dir.join("index"))?;
        self.scratch.git.call(&["read-tree", "--reset", "-i", tree.as_str()]).run()?;

        // A file that the user has told git not to look at can still change.
        let listed = self.scratch.git.call(&["ls-files", "-z", "-v"]).args(self.scope.pathspec());
        let listed = listed.run()?;
        let unwatched = records(&listed).filter(|record| !record.starts_with(b"H"));
        let unwatched = unwatched.filter_map(|record| Some((record[0], record.get(2..)?)));
        let unwatched: Vec<_> = unwatched
            .map(|(tag, path)| (tag, RepoPath(path.to_vec())))
            .filter(|(tag, path)| *tag == b'h' || self.metadata(path).is_ok())
            .map(|(_, path)| path)
            .collect();
        for flag in ["--no-assume-unchanged", "--no-skip-worktree"] {
            self.update_index(&[flag], &unwatched)?;
        }
        Ok(())
    }

    /// Starts from the user's index, whose file times save reading every file.
    fn copy_index(&self) -> io::Result<()> {
        let ours = self.scratch.path().join("index");
        // Made anew, since a sandboxed filter can write there. If it stays, that fails.
        let _ = fs::remove_file(&ours);
        match open_plain(&self.repo.git_dir.join("index")) {
            Ok(mut index) => {
                let mut copy = File::create_new(ours)?;
                io::copy(&mut index, &mut copy)?;
                // Git distrusts the times of files that are no older than the index.
                copy.set_modified(index.metadata()?.modified()?)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Finds what differs. Unless the user's index or an ignore file did, it takes one process.
    pub(crate) fn scan(&mut self) -> Result<Scan> {
        let (mut scan, mut paths) = self.status()?;
        let index = fs::metadata(self.repo.git_dir.join("index"));
        let stamp = index.map_or((0, 0, 0), |it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let previous = self.forced.read_at.replace(stamp);
        let has_new_rules =
            previous.is_none() || paths.iter().any(|path| path.as_path().ends_with(".gitignore"));
        if has_new_rules || previous != Some(stamp) {
            let mut all = self.repo.git.listed_but_ignored()?;
            all.retain(|path| self.scope.contains(path));
            if has_new_rules || all != self.forced.all {
                let ours = self.scratch.git.listed_but_ignored()?;
                let ignored = ours.difference(&all).filter(|path| self.scope.contains(path));
                scan.ignored = ignored.cloned().collect();
                self.forced.unlisted = &all - &ours;
                self.forced.all = all;
            }
        }
        let unlisted = self.forced.unlisted.iter().filter(|path| self.is_file(path));
        paths.extend(unlisted.cloned());

        for path in paths {
            match self.metadata(&path) {
                _ if !path.is_safe() => scan.skipped.push((path, "git cannot hold its name")),
                Ok(found) if self.is_file(&path) => scan.changed.push((path, found.len())),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    scan.skipped.push((path, "it cannot be read"));
                }
                _ => scan.removed.push(path),
            }
        }
        Ok(scan)
    }

    fn status(&self) -> Result<(Scan, BTreeSet<RepoPath>)> {
        let mut git = self.scratch.git.clone();
        if self.repo.top.join(".gitmodules").exists() {
            // Git would refresh the submodules' indexes along with ours.
            git = git.env("GIT_OPTIONAL_LOCKS", "0");
        }
        let status = git.call(&["status", "--porcelain=v2", "-z", "--branch", "-uall"]);
        // In a submodule, git runs the filters that its settings name, which a tool can write.
        let ignored = if git.is_sandboxed() { "dirty" } else { "none" };
        let ignored = format!("--ignore-submodules={ignored}");
        let status = status.args(["--no-ahead-behind", "--no-renames", &ignored]);
        let output = status.args(self.scope.pathspec()).run()?;

        let (mut scan, mut paths) = (Scan::default(), BTreeSet::new());
        for record in records(&output) {
            let fields = |count| record.splitn(count, |&byte| byte == b' ').collect::<Vec<_>>();
            let (path, is_repository) = match (record[0], &fields(3)[..]) {
                (b'#', [_, b"branch.oid", commit]) => {
                    scan.head.commit = Oid::parse(commit);
                    continue;
                }
                (b'#', [_, b"branch.head", name]) if *name != b"(detached)" => {
                    scan.head.branch = Some(Branch(String::from_utf8_lossy(name).into()));
                    continue;
                }
                (b'#', _) | (b'1', [_, [_, b'.'], _]) => continue,
                (b'?', [_, _, ..]) => match record[2..].strip_suffix(b"/") {
                    Some(folder) => (folder, true),
                    None => (&record[2..], false),
                },
                (b'1', _) => match fields(9)[..] {
                    [_, _, _, _, listed, found, _, _, path] => {
                        (path, [listed, found].contains(&&b"160000"[..]))
                    }
                    _ => return Err(garbled("status")),
                },
                _ => return Err(garbled("status")),
            };
            let path = RepoPath(path.to_vec());
            match (self.scope.contains(&path), is_repository) {
                (false, _) => {}
                (true, false) => _ = paths.insert(path),
                (true, true) => scan.skipped.push((path, "it is a repository of its own")),
            }
        }
        Ok((scan, paths))
    }

    /// Puts the changes of a scan in our index, and their content among our objects.
    pub(crate) fn record(&mut self, scan: &Scan) -> Result<Oid> {
        self.stage(scan, &[])?;
        oid(self.scratch.git.call(&["write-tree"]))
    }

    /// The tree that the workspace would make, without keeping its files. Our index is spent.
    pub(crate) fn measure(&mut self, scan: &Scan) -> Result<Oid> {
        self.stage(scan, &["--info-only"])?;
        oid(self.scratch.git.call(&["write-tree", "--missing-ok"]))
    }

    fn stage(&mut self, scan: &Scan, options: &[&str]) -> Result<()> {
        let changed: Vec<_> = scan.changed.iter().map(|(path, _)| path.clone()).collect();
        self.update_index(&["--force-remove"], &scan.removed)?;
        self.update_index(&[&["--add", "--remove", "--replace"], options].concat(), &changed)?;
        let Forced { all, unlisted, .. } = &mut self.forced;
        unlisted.extend(scan.removed.iter().filter(|path| all.contains(path)).cloned());
        changed.iter().for_each(|path| _ = unlisted.remove(path));
        Ok(())
    }

    fn update_index(&self, options: &[&str], paths: &[RepoPath]) -> Result<()> {
        if !paths.is_empty() {
            let command = [&["update-index"], options, &["-z", "--stdin"]].concat();
            self.scratch.feed(&command, &path_list(paths))?;
        }
        Ok(())
    }

    fn is_file(&self, path: &RepoPath) -> bool {
        self.metadata(path).is_ok_and(|found| found.is_file() || found.is_symlink())
    }

    /// What is at `path`, as git sees it: there is nothing beyond a link.
    pub(crate) fn metadata(&self, path: &RepoPath) -> io::Result<Metadata> {
        let top = &self.repo.top;
        if path.as_path().ancestors().skip(1).any(|folder| top.join(folder).is_symlink()) {
            return Err(io::ErrorKind::NotFound.into());
        }
        top.join(path.as_path()).symlink_metadata()
    }
}
