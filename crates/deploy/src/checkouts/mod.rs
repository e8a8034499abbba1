//! Local checkouts of deployed commits.
//!
//! Each repository has a folder that contains one bare clone and a checkout for each commit. Clones
//! and checkouts are created atomically, and each fetch writes to a unique ref. Any number of
//! processes can therefore share the folder, and be killed at any point.

mod retention;

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use abide_store_api::Fence;
use sha2::{Digest, Sha256};
use tokio::{fs, task::spawn_blocking, time::sleep};

use self::retention::{CheckoutLock, ProjectFolder};
use crate::{Error, Pin, Repository, Result, error::at, git::git, names};

const CLONE: &str = "clone.git";
/// The file in which a checkout lists the object directories that it borrows from.
const ALTERNATES: &str = ".git/objects/info/alternates";
const SYMLINK_MODE: &[u8] = b"120000 ";
/// The delay before retrying a checkout that another process has locked for possible removal.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// A local cache of deployed commits, which fetches only from a list of allowed repositories.
#[derive(Clone, Debug)]
pub struct Checkouts {
    folder: PathBuf,
    allowed: Vec<Repository>,
}

impl Checkouts {
    /// Creates a cache in `folder` for the `allowed` repositories.
    ///
    /// The folder is created on first use.
    pub fn new(folder: impl Into<PathBuf>, allowed: Vec<Repository>) -> Self {
        Self { folder: folder.into(), allowed }
    }

    /// Returns the folder of the project that `pin` refers to, fetching the commit if necessary.
    ///
    /// No symbolic link in the checkout points outside it. The files are not removed until the
    /// returned value is dropped. For each repository, the five most recently used checkouts that
    /// no process has open are also kept.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Unlisted`] if the repository is not allowed, [`Error::Invalid`] if the pin
    /// is malformed, and [`Error::Git`] or [`Error::Io`] if the checkout cannot be created. Returns
    /// [`Error::Project`] if the commit has no such folder, or if the project contains a symbolic
    /// link that is broken or points outside the repository.
    pub async fn open(&self, pin: &Pin) -> Result<impl AsRef<Path> + Send + Sync + use<>> {
        let cache = self.cache(&pin.repo.parse()?)?;
        if !names::is_commit(&pin.release.commit) {
            return Err(Error::Invalid(format!(
                "{:?} is not a full commit id",
                pin.release.commit
            )));
        }
        cache.project(&pin.release.commit, &names::folder(&pin.path)?).await
    }

    /// Finds `wanted` in the allowed list. Git only ever receives the address from the list.
    pub(crate) fn cache(&self, wanted: &Repository) -> Result<RepositoryCache<'_>> {
        let exact = self.allowed.iter().find(|it| it.address() == wanted.address());
        let listed = exact.or_else(|| self.allowed.iter().find(|it| it.is_same_as(wanted)));
        let repository = listed.ok_or_else(|| Error::Unlisted(wanted.to_string()))?;
        let name = hex::encode(&Sha256::digest(repository.address())[..8]);
        Ok(RepositoryCache { repository, folder: self.folder.join(name) })
    }
}

/// An allowed repository and its local folder.
pub(crate) struct RepositoryCache<'a> {
    pub(crate) repository: &'a Repository,
    folder: PathBuf,
}

impl RepositoryCache<'_> {
    /// Fetches the ref or commit `name`, and returns the id of the commit that it resolves to.
    pub(crate) async fn resolve(&self, name: &str) -> Result<String> {
        let clone = self.folder.join(CLONE);
        self.create_atomically(&clone, async |draft| {
            let args = ["clone", "-q", "--bare", "--no-local", "--template=", "--origin=origin"];
            self.git(draft, &[&args[..], &["--", self.repository.address(), "."]].concat()).await?;
            Ok(())
        })
        .await?;

        let own_ref = format!("refs/abide/{}", Fence::random());
        let commit_of = async |name: &str| {
            let name = format!("{name}^{{commit}}");
            let id = self.git(&clone, &["rev-parse", "--verify", "-q", &name]).await?;
            Ok::<_, Error>(String::from_utf8_lossy(&id).trim().to_owned())
        };
        match self.fetch(&[&format!("{name}:{own_ref}")]).await {
            Ok(()) => commit_of(&own_ref).await,
            // No server accepts an abbreviated id, and some accept no ids at all. Fetch every
            // branch and tag, and resolve the id locally.
            Err(error) if name.len() >= 7 && names::is_hex(name) => {
                let all = ["heads", "tags"].map(|it| format!("refs/{it}/*:{own_ref}/{it}/*"));
                self.fetch(&[&all[0], &all[1]]).await?;
                let commit = commit_of(name).await.ok();
                commit.filter(|it| it.starts_with(&name.to_ascii_lowercase())).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    async fn fetch(&self, refspecs: &[&str]) -> Result<()> {
        let args = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--refmap=", "--"];
        let args = [&args[..], &[self.repository.address()], refspecs].concat();
        self.git(&self.folder.join(CLONE), &args).await.map(drop)
    }

    /// Returns the folder `path` in a checkout of `commit`, creating the checkout if necessary.
    pub(crate) async fn project(&self, commit: &str, path: &str) -> Result<ProjectFolder> {
        let root = self.folder.join(commit);
        let lock = loop {
            self.create_atomically(&root, async |draft| self.check_out(commit, draft).await)
                .await?;
            match CheckoutLock::acquire(&root).map_err(at(&root))? {
                Some(lock) => break lock,
                None => sleep(LOCK_RETRY_DELAY).await,
            }
        };
        let folder = self.folder.clone();
        // Cleanup can fail, for example if another process is also cleaning up. The next call
        // removes whatever is left.
        spawn_blocking(move || retention::remove_idle(&folder).ok()).await.ok();
        let root = fs::canonicalize(&root).await.map_err(at(&root))?;

        let refuse =
            |problem| Error::Project { commit: commit.to_owned(), problems: vec![problem] };
        let project = resolve_inside(&root, Path::new(path)).await.filter(|it| it.is_dir());
        let project =
            project.ok_or_else(|| refuse(format!("the repository has no folder {path:?}")))?;
        // The checkout omits these links. Loading the project without one of its files would change
        // its behaviour, so refuse it.
        match self
            .invalid_links(&root)
            .await?
            .iter()
            .find(|link| root.join(link).starts_with(&project))
        {
            Some(link) => {
                Err(refuse(format!("the link {link:?} leads to no file of the repository")))
            }
            None => Ok(ProjectFolder { path: project, _lock: lock }),
        }
    }

    async fn check_out(&self, commit: &str, draft: &Path) -> Result<()> {
        let clone = self.folder.join(CLONE);
        let check_objects = ["rev-list", "--quiet", "--objects", commit, "--not", "--all"];
        if self.git(&clone, &check_objects).await.is_err() {
            self.resolve(commit).await?;
        }
        let format = if commit.len() == 64 { "sha256" } else { "sha1" };
        let format = format!("--object-format={format}");
        self.git(draft, &["init", "-q", "--template=", &format]).await?;
        let objects = fs::canonicalize(clone.join("objects")).await.map_err(at(&clone))?;
        let alternates = draft.join(ALTERNATES);
        fs::write(&alternates, [objects.as_os_str().as_bytes(), b"\n"].concat())
            .await
            .map_err(at(alternates))?;
        self.git(draft, &["remote", "add", "--", "origin", self.repository.address()]).await?;
        self.git(draft, &["checkout", "-q", "--no-recurse-submodules", "--detach", commit]).await?;

        let root = fs::canonicalize(draft).await.map_err(at(draft))?;
        for link in self.invalid_links(&root).await?.iter().map(|link| root.join(link)) {
            fs::remove_file(&link).await.map_err(at(link))?;
        }
        Ok(())
    }

    /// Returns the commit's symbolic links that are broken or point outside the checkout at `root`.
    async fn invalid_links(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let (listing, mut invalid_links) =
            (self.git(root, &["ls-tree", "-rz", "HEAD"]).await?, Vec::new());
        for line in listing.split(|&byte| byte == 0).filter(|it| it.starts_with(SYMLINK_MODE)) {
            let name = line.splitn(2, |&byte| byte == b'\t').last().unwrap_or_default();
            let link = Path::new(OsStr::from_bytes(name));
            if resolve_inside(root, link).await.is_none() {
                invalid_links.push(link.to_owned());
            }
        }
        Ok(invalid_links)
    }

    /// Creates `folder` unless it exists, by calling `fill` on a temporary folder and renaming it.
    async fn create_atomically(
        &self,
        folder: &Path,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        if folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(&self.folder).await.map_err(at(&self.folder))?;
        let draft = tempfile::TempDir::with_prefix_in("draft-", &self.folder);
        let draft = draft.map_err(at(&self.folder))?;
        fill(draft.path()).await?;
        match fs::rename(draft.path(), folder).await {
            // If the folder exists, another process created it first, which is not an error.
            Err(error) if !folder.exists() => Err(at(folder)(error)),
            _ => Ok(()),
        }
    }

    async fn git(&self, folder: &Path, args: &[&str]) -> Result<Vec<u8>> {
        git(self.repository, folder, args).await
    }
}

/// Resolves `path`. Returns `None` unless it exists in the checkout at `root`, outside `.git`.
async fn resolve_inside(root: &Path, path: &Path) -> Option<PathBuf> {
    let target = fs::canonicalize(root.join(path)).await.ok()?;
    (target.starts_with(root) && !target.starts_with(root.join(".git"))).then_some(target)
}
