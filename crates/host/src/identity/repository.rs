//! Reads what identifies a local repository. These functions block, but never walk the history.

use std::{
    collections::BTreeSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abide_git::Checkout;
use abide_process::git::{Git, Result, records};

use super::{
    address::{Address, Remote},
    digest,
};

/// The most local clones that are followed to find a remote.
const MAX_CLONES: usize = 8;
/// How far back the older of the two sample commits is. Other clones are likelier to have it than
/// `HEAD`, which may never be pushed.
const SAMPLE_DEPTH: &str = "--max-count=64";

/// A repository, and the local repositories that it was cloned from.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    /// The remote that the last of the clones has, or that clone itself if it is bare.
    pub(super) address: Option<Address>,
    /// This repository, followed by the source of each clone.
    clones: Vec<LocalClone>,
}

#[derive(Clone, Debug)]
struct LocalClone {
    /// The folder in which git runs.
    top: PathBuf,
    common_dir: PathBuf,
}

impl LocalClone {
    /// Returns the repository at exactly `folder`, which may be bare.
    fn at(folder: &Path) -> Option<Self> {
        let with_suffix = folder.with_added_extension("git");
        let top = folder.canonicalize().or_else(|_| with_suffix.canonicalize()).ok()?;
        match Checkout::around(&top) {
            Some(it) if it.top == top || it.common_dir == top => Some(Self::from(it)),
            _ => top.join("HEAD").is_file().then(|| Self { common_dir: top.clone(), top }),
        }
    }

    fn git(&self) -> Git {
        // Allow no protocol, so that a partial clone does not fetch a commit that it lacks.
        Git::new(&self.top).env("GIT_ALLOW_PROTOCOL", "none").env("GIT_NO_LAZY_FETCH", "1")
    }

    /// Returns `origin`, or else the only remote.
    fn remote(&self) -> Result<Option<Remote>> {
        let list = ["config", "--local", "--includes", "-z", "--get-regexp", r"^remote\..*\.url$"];
        let output = self.git().call(&list).ask()?.unwrap_or_default();
        let lines: Vec<_> = records(&output).map(String::from_utf8_lossy).collect();
        let urls: Vec<_> = lines.iter().filter_map(|line| line.split_once('\n')).collect();
        let is_alone = |key: &str| urls.iter().all(|(other, _)| *other == key);
        let chosen = urls.iter().find(|(key, _)| *key == "remote.origin.url" || is_alone(key));
        Ok(chosen.map(|(_, url)| Remote::parse(url.trim(), self.main_folder())))
    }

    /// Returns the folder of the main worktree, or of a bare repository.
    fn main_folder(&self) -> &Path {
        let checkout = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git"));
        checkout.unwrap_or(&self.common_dir)
    }

    fn commits(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let git = self.git();
        let output =
            git.call(&["rev-list", "--ignore-missing"]).args(arguments).args(["--"]).run()?;
        Ok(String::from_utf8_lossy(&output).lines().map(str::to_owned).collect())
    }
}

impl From<Checkout> for LocalClone {
    fn from(checkout: Checkout) -> Self {
        Self { top: checkout.top, common_dir: checkout.common_dir }
    }
}

impl Repository {
    pub(super) fn of(checkout: Checkout) -> Result<Self> {
        let own = LocalClone::from(checkout);
        let (mut remote, mut clones) = (own.remote()?, vec![own]);
        while let Some(Remote::Folder(folder)) = &remote {
            let source = LocalClone::at(folder).filter(|_| clones.len() < MAX_CLONES);
            // A source that has been deleted, or that git refuses, adds no information.
            let Some((Ok(next), source)) = source.map(|it| (it.remote(), it)) else { break };
            clones.push(source);
            remote = next;
        }
        let address = match remote {
            Some(Remote::Network(address)) => Some(address),
            _ => {
                let bare = clones.last().filter(|it| it.top == it.common_dir);
                bare.map(|it| Address::of_folder(&it.top))
            }
        };
        Ok(Self { address, clones })
    }

    /// Returns a [`folder_digest`] for each of the clones.
    pub(super) fn folders(&self) -> impl Iterator<Item = String> {
        self.clones.iter().map(|it| folder_digest(it.main_folder()))
    }

    /// Returns whether the history is incomplete, so that a missing commit proves nothing.
    pub(super) fn is_shallow(&self) -> bool {
        self.clones.iter().all(|it| it.common_dir.join("shallow").exists())
    }

    /// Returns `HEAD` and one of its ancestors, by which other clones can be recognised.
    pub(super) fn sample_commits(&self) -> Result<BTreeSet<String>> {
        let recent = self.clones[0].commits(&["--first-parent", SAMPLE_DEPTH, "HEAD"])?;
        Ok(recent.first().into_iter().chain(recent.last()).cloned().collect())
    }

    /// Returns those of `commits` that any of the clones has.
    pub(super) fn present(&self, commits: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        // The commits come from the store, and must not be read as options.
        let is_id = |it: &&str| it.len() >= 40 && it.bytes().all(|byte| byte.is_ascii_hexdigit());
        let ids: Vec<_> = commits.iter().map(String::as_str).filter(is_id).collect();
        let mut present = BTreeSet::new();
        for ids in ids.chunks(1_000) {
            for clone in &self.clones {
                present.extend(clone.commits(&[&["--no-walk"], ids].concat())?);
            }
        }
        Ok(present)
    }

    /// Returns a project name that all clones derive alike, such as `app-3f9a1c2b7d04`.
    pub(super) fn derived_name(&self) -> String {
        let source = self.clones.last().expect("a repository is its own first clone").main_folder();
        let (text, digest) = match &self.address {
            Some(address) => (address.0.clone(), digest(address.0.as_bytes())),
            None => (source.display().to_string(), folder_digest(source)),
        };
        let last = text.rsplit('/').next().unwrap_or_default().chars();
        let is_plain = |it: &char| it.is_ascii_alphanumeric() || "._-".contains(*it);
        format!("{}-{}", last.filter(is_plain).take(40).collect::<String>(), &digest[..12])
    }
}

/// Identifies a folder on this machine, without revealing its path.
pub(super) fn folder_digest(folder: &Path) -> String {
    digest(&[gethostname::gethostname().as_bytes(), folder.as_os_str().as_bytes()].concat())
}

/// Returns whether `path` is in the checkout, in its main worktree or in its git directory.
pub(super) fn contains(checkout: &Checkout, path: &Path) -> bool {
    let clone = LocalClone::from(checkout.clone());
    let path = path.ancestors().find_map(|it| it.canonicalize().ok());
    path.is_some_and(|path| path.starts_with(&clone.top) || path.starts_with(clone.main_folder()))
}
