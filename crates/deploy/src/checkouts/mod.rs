//! Deployed commits' files on this machine.
//!
//! Each repository has a folder, with one bare clone and a checkout for each commit. They appear
//! whole or not at all, and each fetch writes a ref of its own. So any number of processes can
//! share them, and be killed at any point.

mod held;

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use abide_store_api::Fence;
use sha2::{Digest, Sha256};
use tokio::{fs, task::spawn_blocking, time::sleep};

use self::held::{Hold, ProjectFolder};
use crate::{Error, Pin, Repository, Result, error::at, git::git, names};

const CLONE: &str = "clone.git";
/// Where a checkout names the objects that it borrows.
const ALTERNATES: &str = ".git/objects/info/alternates";
const SYMLINK_MODE: &[u8] = b"120000 ";
/// How long to wait for another process to finish with a checkout that it may remove.
const PAUSE: Duration = Duration::from_millis(10);

/// Fetches from the repositories that it is given, and from no other.
#[derive(Clone, Debug)]
pub struct Checkouts {
    folder: PathBuf,
    allowed: Vec<Repository>,
}

impl Checkouts {
    /// Keeps what it fetches from `allowed` in `folder`, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>, allowed: Vec<Repository>) -> Self {
        Self { folder: folder.into(), allowed }
    }

    /// The folder of the project that `pin` names, which is fetched unless it is here.
    ///
    /// No symbolic link in the checkout leads out of it. Its files stay at least until the result
    /// is dropped. Of the repository's checkouts that no process has open, five are kept.
    pub async fn open(&self, pin: &Pin) -> Result<impl AsRef<Path> + Send + Sync + use<>> {
        let origin = self.origin(&pin.repo.parse()?)?;
        if !names::is_commit(&pin.release.commit) {
            return Err(Error::Invalid(format!("{:?} is not a commit's id", pin.release.commit)));
        }
        origin.project(&pin.release.commit, &names::folder(&pin.path)?).await
    }

    /// The listed repository that `wanted` is. Only the list's own address is ever given to git.
    pub(crate) fn origin(&self, wanted: &Repository) -> Result<Origin<'_>> {
        let exact = self.allowed.iter().find(|it| it.address() == wanted.address());
        let listed = exact.or_else(|| self.allowed.iter().find(|it| it.is(wanted)));
        let repository = listed.ok_or_else(|| Error::Unlisted(wanted.to_string()))?;
        let name = hex::encode(&Sha256::digest(repository.address())[..8]);
        Ok(Origin { repository, folder: self.folder.join(name) })
    }
}

/// A listed repository, and its folder.
pub(crate) struct Origin<'a> {
    pub(crate) repository: &'a Repository,
    folder: PathBuf,
}

impl Origin<'_> {
    /// Fetches the commit that `name` is now.
    pub(crate) async fn resolve(&self, name: &str) -> Result<String> {
        let clone = self.folder.join(CLONE);
        self.make(&clone, async |draft| {
            let words = ["clone", "-q", "--bare", "--no-local", "--template=", "--origin=origin"];
            self.git(draft, &[&words[..], &["--", self.repository.address(), "."]].concat())
                .await?;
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
            // No server takes a shortened id, and some take no id at all.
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
        let words = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--refmap=", "--"];
        let words = [&words[..], &[self.repository.address()], refspecs].concat();
        self.git(&self.folder.join(CLONE), &words).await.map(drop)
    }

    /// The folder `path` in a checkout of `commit`.
    pub(crate) async fn project(&self, commit: &str, path: &str) -> Result<ProjectFolder> {
        let top = self.folder.join(commit);
        let hold = loop {
            self.make(&top, async |draft| self.check_out(commit, draft).await).await?;
            match Hold::take(&top).map_err(at(&top))? {
                Some(hold) => break hold,
                None => sleep(PAUSE).await,
            }
        };
        let folder = self.folder.clone();
        // What this leaves, as when another process is at it too, is for the next sweep.
        spawn_blocking(move || held::sweep(&folder).ok()).await.ok();
        let top = fs::canonicalize(&top).await.map_err(at(&top))?;

        let refuse =
            |problem| Error::Project { commit: commit.to_owned(), problems: vec![problem] };
        let project = inside(&top, Path::new(path)).await.filter(|it| it.is_dir());
        let project = project.ok_or_else(|| refuse(format!("it has no folder {path:?}")))?;
        // Going on without one of the project's own files would change what it means.
        match self.strays(&top).await?.iter().find(|link| top.join(link).starts_with(&project)) {
            Some(link) => {
                Err(refuse(format!("the link {link:?} leads to no file of the repository")))
            }
            None => Ok(ProjectFolder { path: project, _hold: hold }),
        }
    }

    async fn check_out(&self, commit: &str, draft: &Path) -> Result<()> {
        let clone = self.folder.join(CLONE);
        let is_whole = ["rev-list", "--quiet", "--objects", commit, "--not", "--all"];
        if self.git(&clone, &is_whole).await.is_err() {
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

        let top = fs::canonicalize(draft).await.map_err(at(draft))?;
        for link in self.strays(&top).await?.iter().map(|link| top.join(link)) {
            fs::remove_file(&link).await.map_err(at(link))?;
        }
        Ok(())
    }

    /// The commit's symbolic links that lead out of the checkout at `top`, or nowhere.
    async fn strays(&self, top: &Path) -> Result<Vec<PathBuf>> {
        let (listing, mut strays) = (self.git(top, &["ls-tree", "-rz", "HEAD"]).await?, Vec::new());
        for line in listing.split(|&byte| byte == 0).filter(|it| it.starts_with(SYMLINK_MODE)) {
            let name = line.splitn(2, |&byte| byte == b'\t').last().unwrap_or_default();
            let link = Path::new(OsStr::from_bytes(name));
            if inside(top, link).await.is_none() {
                strays.push(link.to_owned());
            }
        }
        Ok(strays)
    }

    /// Unless `folder` exists, has `fill` make it under another name, and then renames that.
    async fn make(&self, folder: &Path, fill: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
        if folder.exists() {
            return Ok(());
        }
        fs::create_dir_all(&self.folder).await.map_err(at(&self.folder))?;
        let draft = tempfile::TempDir::with_prefix_in("draft-", &self.folder);
        let draft = draft.map_err(at(&self.folder))?;
        fill(draft.path()).await?;
        match fs::rename(draft.path(), folder).await {
            // Another process may have just put its own there.
            Err(error) if !folder.exists() => Err(at(folder)(error)),
            _ => Ok(()),
        }
    }

    async fn git(&self, folder: &Path, words: &[&str]) -> Result<Vec<u8>> {
        git(self.repository, folder, words).await
    }
}

/// Where `path` leads, if that is among the files of the checkout at `top`.
async fn inside(top: &Path, path: &Path) -> Option<PathBuf> {
    let target = fs::canonicalize(top.join(path)).await.ok()?;
    (target.starts_with(top) && !target.starts_with(top.join(".git"))).then_some(target)
}
