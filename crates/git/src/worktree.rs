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
    marker::{self, VERSION},
    names::{Entry, Oid, records},
    repo::{Git, Queries, Repo, state_dir},
    scratch::{borrow_objects, lock_folder, parse_entries, remove_stale},
    workspace::disk::open_plain,
};

const STAMP: &str = "worktree.json";
/// The file whose presence means that a checkout has work that no checkpoint contains.
const UNSAVED: &str = "unsaved";
/// The folder, beside the checkouts, for those that are being created or removed.
const TEMPORARY: &str = ".abide-tmp";
/// A checkout's name in its temporary folder.
const CHECKOUT: &str = "checkout";

/// A checkout that belongs to one tree, and contains nothing of the user's.
///
/// A restore in it therefore replaces any changes that an earlier owner left, instead of stopping.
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
    /// repeat after a kill, and to call from several processes concurrently.
    ///
    /// The checkout has the repository's settings, and the submodules that it has checked out.
    ///
    /// # Errors
    ///
    /// Fails if `commit` is not a full id or cannot be fetched, or if `folder` is refused.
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
                let (temporary_folder, _lock) = temporary_folder(&path)?;
                let made = temporary_folder.path().join(CHECKOUT);
                create(&made, &source, &repository, &stamp.commit, &remote)?;
                marker::write(&state_dir(&made.join(".git")).join(STAMP), &stamp)?;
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

    /// Returns the top of the checkout.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether the checkout at `folder` has work that no checkpoint contains. This blocks.
    pub fn has_unsaved_work(folder: &Path) -> bool {
        state_dir(&folder.join(".git")).join(UNSAVED).exists()
    }

    /// Removes the checkout at `folder`, if there is one.
    ///
    /// # Errors
    ///
    /// Refuses any other folder, and a checkout that [has unsaved work](Self::has_unsaved_work).
    pub async fn remove(folder: &Path) -> Result<()> {
        let folder = path::absolute(folder).at(folder)?;
        unblock(move || discard(&folder)).await
    }
}

/// Returns the commit that `repo` was created at, if it is a [`Worktree`].
pub(crate) fn made_at(repo: &Repo) -> Result<Option<Oid>> {
    Ok(marker::read::<Stamp>(&state_dir(&repo.git_dir).join(STAMP))?.map(|stamp| stamp.commit))
}

/// Records whether a worker's checkout has unsaved work, which stops it from being removed.
pub(crate) fn note_unsaved(repo: &Repo, has_unsaved_work: bool) {
    let path = state_dir(&repo.git_dir).join(UNSAVED);
    // An empty file can usually be created even on a full disk.
    let _ = if has_unsaved_work { fs::write(path, "") } else { fs::remove_file(path) };
}

fn read_stamp(folder: &Path) -> Result<Option<Stamp>> {
    let git_dir = folder.join(".git");
    if git_dir.is_dir() { marker::read(&state_dir(&git_dir).join(STAMP)) } else { Ok(None) }
}

/// Returns a temporary folder on the same disk as `folder`, and its lock.
fn temporary_folder(folder: &Path) -> Result<(TempDir, fs::File)> {
    let parent = folder.with_file_name(TEMPORARY);
    fs::create_dir_all(&parent).at(&parent)?;
    remove_stale(&parent, CHECKOUT);
    let temporary_folder = TempDir::with_prefix_in("", &parent).at(&parent)?;
    let lock = lock_folder(temporary_folder.path())?;
    Ok((temporary_folder, lock))
}

fn discard(folder: &Path) -> Result<()> {
    if Worktree::has_unsaved_work(folder) {
        return Err(Error::Unsaved(folder.to_owned()));
    }
    let moved = if read_stamp(folder)?.is_some() {
        let (temporary_folder, _lock) = temporary_folder(folder)?;
        fs::rename(folder, temporary_folder.path().join(CHECKOUT))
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

/// Creates a checkout of `commit`. `named_in` is the folder through which `source` was found.
fn create(folder: &Path, source: &Repo, named_in: &Path, commit: &Oid, remote: &str) -> Result<()> {
    fs::create_dir_all(folder).at(folder)?;
    let git_dir = folder.join(".git");
    let git = Git::new(folder).env("GIT_DEFAULT_REF_FORMAT", "files");
    let format = if source.is_sha256 { "--object-format=sha256" } else { "--object-format=sha1" };
    git.call(&["init", "-q", "--template=", format]).run()?;
    borrow_objects(&git_dir.join("objects"), source)?;
    fs::create_dir_all(git_dir.join("info")).at(&git_dir)?;
    for name in ["shallow", "info/exclude", "info/attributes"] {
        let path = source.common_dir.join(name);
        // A sandboxed process can replace `shallow` with a link to a file that it may not read.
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
    include_settings(&git, &git_dir.join("config"), source)?;

    if !git.has_commit(commit)? {
        let url = url(source, named_in, remote)?;
        let fetch = |wanted: &str| {
            let options = ["--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--"];
            git.call(&["fetch", "-q"]).args(options).args([url.as_os_str(), wanted.as_ref()]).run()
        };
        // Some servers refuse to send a commit by its id.
        fetch(commit.as_str())
            .or_else(|_| fetch(&format!("+refs/heads/*:refs/remotes/{remote}/*")))?;
        if !git.has_commit(commit)? {
            return Err(Error::MissingCommit(commit.to_string()));
        }
    }
    git.call(&["checkout", "-q", "--detach", "--no-recurse-submodules", commit.as_str()]).run()?;
    create_submodules(&git, folder, named_in)
}

/// Checks out each submodule that the checkout around `named_in` has checked out too.
fn create_submodules(git: &Git, folder: &Path, named_in: &Path) -> Result<()> {
    let source = folder.join(".gitmodules").exists().then(|| Repo::find(named_in).ok());
    let Some(source) = source.flatten() else { return Ok(()) };
    if source.git.call(&["config", "--get-regexp", r"^submodule\..*\.url$"]).ask()?.is_none() {
        return Ok(());
    }
    let listed = git.call(&["ls-files", "-s", "-z"]).run()?;
    let entries = parse_entries(&listed, 1).unwrap_or_default().into_iter();
    for (path, Entry { oid, .. }) in entries.filter(|(_, it)| it.mode == Entry::SUBMODULE) {
        let original = source.top.join(path.as_path());
        // A submodule's settings can run programs, so it must be where no sandbox can write.
        let is_genuine = |found: &Repo| {
            found.top == original && found.common_dir.starts_with(source.git_dir.join("modules"))
        };
        let Some(submodule) = Repo::find(&original).ok().filter(is_genuine) else { continue };
        create(&folder.join(path.as_path()), &submodule, &original, &oid, "origin")?;
        // A sandbox shows only the objects that the outermost repository borrows.
        borrow_objects(&folder.join(".git/objects"), &submodule)?;
    }
    Ok(())
}

/// Puts the source's remotes, identity and filters before the checkout's own settings.
///
/// A condition such as `includeIf "gitdir:…"` can hold for the source and not for the checkout, so
/// the files that only the source reads are included by name.
fn include_settings(git: &Git, config: &Path, source: &Repo) -> Result<()> {
    let own = fs::read(config).at(config)?;
    let write = |files: &[PathBuf]| {
        let mut text = b"[include]\n".to_vec();
        for file in files {
            text.extend(b"\tpath = \"");
            for &byte in file.as_os_str().as_bytes() {
                text.extend(
                    matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]),
                );
            }
            text.extend(b"\"\n");
        }
        text.extend(b"[core]\n\tsparseCheckout = false\n".iter().chain(&own));
        fs::write(config, text).at(config)
    };
    let main = source.common_dir.join("config");
    write(std::slice::from_ref(&main))?;

    // With this variable, git prints the paths in full.
    let source_git = source.git.clone().env("GIT_DIR", &source.git_dir);
    let [global, local] = ["global", "local"].map(|scope| {
        let read = settings_files(git, scope)?;
        let mut missing = settings_files(&source_git, scope)?;
        missing.retain(|file| !read.contains(file));
        Ok::<_, Error>(missing)
    });
    write(&[global?, vec![main], local?].concat())
}

/// Returns the files that git reads for the settings of `scope`, in order.
fn settings_files(git: &Git, scope: &str) -> Result<Vec<PathBuf>> {
    let listed = git.call(&["config", "--list", "--show-scope", "--show-origin", "-z"]).run()?;
    let (records, mut files) = (Vec::from_iter(records(&listed)), Vec::new());
    for setting in records.chunks_exact(3).filter(|setting| setting[0] == scope.as_bytes()) {
        let file = setting[1].strip_prefix(b"file:").map(|it| PathBuf::from(OsStr::from_bytes(it)));
        files.extend(file.filter(|file| !files.contains(file)));
    }
    Ok(files)
}

/// Returns the URL of `remote`. A relative path starts from the top of the source, not of the new checkout.
fn url(source: &Repo, named_in: &Path, remote: &str) -> Result<PathBuf> {
    let url = source.git.call(&["config", "--get", &format!("remote.{remote}.url")]).ask()?;
    let url = url.ok_or_else(|| {
        Error::Invalid(format!("the repository has no remote named {remote:?} to fetch from"))
    })?;
    let url = Path::new(OsStr::from_bytes(url.trim_ascii_end()));
    let local = Repo::find(named_in).map_or(source.top.clone(), |repo| repo.top).join(url);
    Ok(if local.exists() { local } else { url.to_owned() })
}
