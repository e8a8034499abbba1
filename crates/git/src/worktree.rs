//! Checkouts for workers: one for each tree.
//!
//! Git's linked worktrees share their branches, their stash and their locks, so two agents that
//! both chose the branch `fix` would collide. Each of these is a repository of its own instead,
//! which borrows the objects and the settings of the worker's.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use abide_process::unblock;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{
    error::{At, Error, Result},
    files::open_plain,
    manifest::VERSION,
    marker,
    names::Oid,
    repo::{Git, Queries, Repo, state_dir},
    scratch::{borrow_objects, hold, sweep},
};

const STAMP: &str = "worktree.json";
/// Beside the checkouts, the folder for those that are being made or removed.
const WORKSHOP: &str = ".abide-tmp";
/// What one is called there.
const CHECKOUT: &str = "checkout";

/// A checkout that belongs to one tree, and holds nothing of the user's.
///
/// So a restore in it does not stop at changes that an earlier stay left behind, but replaces them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worktree {
    path: PathBuf,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    version: u64,
    /// The git directory that it borrows from.
    source: String,
    commit: Oid,
}

impl Worktree {
    /// Makes `folder` a checkout of `commit`, detached, from the repository at `repository`.
    ///
    /// A commit that is missing is fetched from `remote`, which is the name of one of that
    /// repository's remotes. A checkout that was made from the same repository and commit is kept
    /// as it is, and one from another is replaced. Any other folder is refused unless it is empty.
    ///
    /// The folder appears whole or not at all, and the repository is only read. So this is safe to
    /// repeat after a kill, and to call from several processes at once.
    pub async fn ensure(
        repository: &Path,
        folder: &Path,
        commit: &str,
        remote: &str,
    ) -> Result<Self> {
        let commit = Oid::try_from(commit.to_owned())
            .map_err(|_| Error::Invalid(format!("{commit:?} is not a full commit id")))?;
        let path = path::absolute(folder).at(folder)?;
        let (repository, remote) = (repository.to_owned(), remote.to_owned());
        unblock(move || {
            let source = Repo::find_store(&repository)?;
            source.refuse_links()?;
            let name = source.common_dir.to_string_lossy().into_owned();
            let stamp = Stamp { version: VERSION, source: name, commit };
            let is_ready = || Ok::<_, Error>(read_stamp(&path)?.as_ref() == Some(&stamp));
            if !is_ready()? {
                let (workshop, _lock) = workshop(&path)?;
                let made = workshop.path().join(CHECKOUT);
                make(&made, &source, &repository, &stamp, &remote)?;
                if !is_ready()? {
                    discard(&path)?;
                    // Another process may have just put its own there.
                    fs::rename(&made, &path).at(&path).or_else(|error| match is_ready()? {
                        true => Ok(()),
                        false => Err(error),
                    })?;
                }
            }
            Ok(Self { path })
        })
        .await
    }

    /// The top of the checkout.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the checkout at `folder`, if there is one. Any other folder is refused.
    pub async fn remove(folder: &Path) -> Result<()> {
        let folder = path::absolute(folder).at(folder)?;
        unblock(move || discard(&folder)).await
    }
}

/// The commit that `repo` was made at, if it is a [`Worktree`].
pub(crate) fn made_at(repo: &Repo) -> Result<Option<Oid>> {
    Ok(marker::read::<Stamp>(&state_dir(&repo.git_dir).join(STAMP))?.map(|stamp| stamp.commit))
}

fn read_stamp(folder: &Path) -> Result<Option<Stamp>> {
    let git_dir = folder.join(".git");
    if git_dir.is_dir() { marker::read(&state_dir(&git_dir).join(STAMP)) } else { Ok(None) }
}

/// A temporary folder on the same disk as `folder`, and its lock.
fn workshop(folder: &Path) -> Result<(TempDir, fs::File)> {
    let parent = folder.with_file_name(WORKSHOP);
    fs::create_dir_all(&parent).at(&parent)?;
    sweep(&parent, CHECKOUT);
    let workshop = TempDir::with_prefix_in("", &parent).at(&parent)?;
    let lock = hold(workshop.path())?;
    Ok((workshop, lock))
}

fn discard(folder: &Path) -> Result<()> {
    let moved = if read_stamp(folder)?.is_some() {
        let (workshop, _lock) = workshop(folder)?;
        fs::rename(folder, workshop.path().join(CHECKOUT))
    } else {
        fs::remove_dir(folder)
    };
    match moved {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
            // Another process has just made it.
            if read_stamp(folder)?.is_some() {
                return Ok(());
            }
            let folder = folder.display();
            Err(Error::Invalid(format!("{folder} is not a worker's checkout; move it away")))
        }
        other => other.at(folder),
    }
}

fn make(folder: &Path, source: &Repo, named_in: &Path, stamp: &Stamp, remote: &str) -> Result<()> {
    fs::create_dir(folder).at(folder)?;
    let git_dir = folder.join(".git");
    let git = Git::new(folder).env("GIT_DEFAULT_REF_FORMAT", "files");
    let format = if source.is_sha256 { "--object-format=sha256" } else { "--object-format=sha1" };
    git.call(&["init", "-q", "--template=", format]).run()?;
    borrow_objects(&git_dir.join("objects"), source)?;
    fs::create_dir_all(git_dir.join("info")).at(&git_dir)?;
    for name in ["shallow", "info/exclude", "info/attributes"] {
        let path = source.common_dir.join(name);
        // A sandboxed process can make that one a link to a file that it may not read.
        let original = if name == "shallow" { open_plain(&path) } else { fs::File::open(&path) };
        match original
            .and_then(|mut it| io::copy(&mut it, &mut fs::File::create(git_dir.join(name))?))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            copied => _ = copied.at(git_dir.join(name))?,
        }
    }
    let list = ["for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags"];
    fs::write(git_dir.join("packed-refs"), source.git.call(&list).run()?).at(&git_dir)?;
    include_settings(&git_dir.join("config"), source)?;

    let commit = stamp.commit.as_str();
    if !git.has_commit(&stamp.commit)? {
        let url = url(source, named_in, remote)?;
        let fetch = |wanted: &str| {
            let options = ["--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--"];
            git.call(&["fetch", "-q"]).args(options).args([url.as_os_str(), wanted.as_ref()]).run()
        };
        // Some servers give out only what a branch leads to.
        fetch(commit).or_else(|_| fetch(&format!("+refs/heads/*:refs/remotes/{remote}/*")))?;
        if !git.has_commit(&stamp.commit)? {
            return Err(Error::MissingCommit(commit.to_owned()));
        }
    }
    git.call(&["checkout", "-q", "--detach", "--no-recurse-submodules", commit]).run()?;
    marker::write(&state_dir(&git_dir).join(STAMP), stamp)
}

/// Puts the source's remotes, identity and filters before the checkout's own settings.
fn include_settings(config: &Path, source: &Repo) -> Result<()> {
    let mut text = b"[include]\n\tpath = \"".to_vec();
    for &byte in source.common_dir.join("config").as_os_str().as_bytes() {
        text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
    }
    text.extend(b"\"\n[core]\n\tsparseCheckout = false\n");
    text.extend(fs::read(config).at(config)?);
    fs::write(config, text).at(config)
}

/// Where `remote` is. A relative path is from the top of the source, not of the new checkout.
fn url(source: &Repo, named_in: &Path, remote: &str) -> Result<PathBuf> {
    let url = source.git.call(&["config", "--get", &format!("remote.{remote}.url")]).ask()?;
    let url = url.ok_or_else(|| {
        Error::Invalid(format!("the repository has no remote named {remote:?} to fetch from"))
    })?;
    let url = Path::new(OsStr::from_bytes(url.trim_ascii_end()));
    let local = Repo::find(named_in).map_or(source.top.clone(), |repo| repo.top).join(url);
    Ok(if local.exists() { local } else { url.to_owned() })
}
