//! Brings a checkout up to a tree's last checkpoint.

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{
    error::{At, Error, Result, some_of},
    files::Staged,
    manifest::{Manifest, Manifests, Place},
    marker::{self, Marker},
    names::{Change, Oid},
    plan::{self, Arrival, Plan},
    refs::Move,
    repo::{Head, Queries, state_dir},
    save::Lineage,
    scan::Scanner,
    scope::PathSet,
    trust, worktree,
};

/// How long to wait for another restore in the same checkout.
const PATIENCE: Duration = Duration::from_secs(120);

/// A tree that is taking up a checkout.
pub(crate) struct Restorer {
    pub(crate) scanner: Scanner,
    pub(crate) manifests: Manifests,
    pub(crate) marker_path: PathBuf,
    /// The store's paths.
    pub(crate) excluded: Vec<PathBuf>,
    /// What is not to be changed without consent.
    pub(crate) guarded: Vec<PathBuf>,
    /// Whether the last chain's objects are at hand.
    pub(crate) is_loaded: bool,
}

impl Restorer {
    /// Takes the checkout as it is, as the start of a new chain.
    pub(crate) fn start_afresh(&self) -> Result<(Marker, Lineage)> {
        let mut marker = Marker::new(self.scanner.repo.git.head()?.branch);
        // Nobody else will have built the ignored files of a worker's checkout.
        marker.needs_setup = worktree::made_at(&self.scanner.repo)?.is_some();
        marker::write(&self.marker_path, &marker)?;
        Ok((marker, Lineage::Unrelated))
    }

    /// Does what the checkout calls for, and returns the tree's new standing in it.
    pub(crate) fn restore(&mut self) -> Result<(Marker, Lineage)> {
        let Some(last) = self.manifests.0.last().cloned() else { return self.start_afresh() };
        let lock = lock(&state_dir(&self.scanner.repo.git_dir))?;
        let made_at = worktree::made_at(&self.scanner.repo)?;
        let knows = |state: &Manifest| state.base == made_at || state.head == made_at;
        let is_disposable = made_at.is_some();
        if let Some(commit) = made_at.as_ref().filter(|_| !self.manifests.0.iter().any(knows)) {
            tracing::warn!("this run begins on {}, without earlier runs' files", commit.short());
            return self.start_afresh();
        }

        let head = self.scanner.repo.git.head()?;
        let stored: Option<Marker> = marker::read(&self.marker_path)?;
        let mut marker = stored.clone().unwrap_or_else(|| Marker::new(head.branch.clone()));
        let mut arrival = Arrival {
            scanner: &mut self.scanner,
            head: &head,
            marker: &marker,
            manifests: &self.manifests,
            last: &last,
            is_loaded: self.is_loaded,
            is_disposable,
        };
        let plan = arrival.plan()?;
        let stays = matches!(plan, Plan::Stay { .. });
        let lineage = match plan {
            Plan::Stay { changes } => {
                if !changes.is_empty() {
                    let paths = some_of(changes.iter().map(|it| &it.path));
                    tracing::info!("changed since the last checkpoint, and left so: {paths}");
                }
                Lineage::Follows
            }
            Plan::Adopt => Lineage::Rebased,
            Plan::Roll { from, changes } => {
                let roll = Roll { last: &last, head: &head, from, changes, is_disposable };
                self.roll(roll, &mut marker, &lock)?
            }
        };
        if !stays {
            if !last.left_out.is_empty() {
                let gaps = last.left_out.lines().join(", ");
                tracing::warn!("not restored, as they were not saved: {gaps}");
            }
            marker.reached = Some((self.manifests.0.len(), last.site.clone()));
            marker.mixture.clear();
            marker.needs_setup = true;
            marker::write(&self.marker_path, &marker)?;
        }
        Ok((marker, if self.is_loaded { lineage } else { Lineage::Unrelated }))
    }

    fn roll(&self, roll: Roll<'_>, marker: &mut Marker, lock: &File) -> Result<Lineage> {
        let Roll { last, head, from, changes, is_disposable } = roll;
        let Scanner { repo, scope, .. } = &self.scanner;
        let protected = PathSet::new(repo, repo.settings()?.paths.iter().chain(&self.excluded));
        let (withheld, changes): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| protected.depends_on(&change.path));
        trust::guard(repo, &self.guarded, &changes)?;
        let staged = Staged::new(&self.scanner, &last.tree, changes)?;
        let step = Move::new(&self.scanner, head, (&self.manifests, last), marker, is_disposable)?;

        // No file or ref has been written up to here.
        if last.place == Place::Home {
            marker.home.clone_from(&step.to.branch);
        }
        marker.mixture = from.into_iter().chain([last.tree.clone()]).collect();
        marker::write(&self.marker_path, marker)?;
        trust::record(repo, &staged)?;
        let count = staged.changes.len();
        staged.install()?;
        let since_base = self.scanner.scratch.diff(&last.base_tree, &last.tree)?;
        let written = since_base.into_iter().filter(|it| it.new.is_some()).map(|it| it.path);
        let written: BTreeSet<_> = written.filter(|it| self.scanner.metadata(it).is_ok()).collect();
        step.make(lock)?;
        step.track_ignored(&written, lock)?;

        let outside = step.changes.iter().filter(|change| {
            change.involves_submodule() || !change.path.as_path().starts_with(&scope.folder)
        });
        for (paths, why) in [
            (some_of(withheld.iter().map(|it| &it.path)), "git's hooks or settings, or the store"),
            (some_of(outside.map(|it| &it.path)), "submodules, or outside the workspace"),
        ] {
            if !paths.is_empty() {
                tracing::warn!("not restored, as they are {why}: {paths}");
            }
        }
        if count > 0 {
            tracing::info!("restored {count} of the workspace's files from its last checkpoint");
        }
        if step.to != *head && !is_disposable {
            let Head { commit, branch } = &step.to;
            let branch = branch.as_ref().map(|it| format!(" on {:?}", it.0)).unwrap_or_default();
            tracing::info!("moved HEAD to {}{branch}, as the agent had it", plan::name(commit));
        }
        Ok(if step.to.commit == last.head { Lineage::Follows } else { Lineage::Rebased })
    }
}

/// A [`Plan::Roll`], with what it was drawn from.
struct Roll<'r> {
    last: &'r Manifest,
    head: &'r Head,
    from: Vec<Oid>,
    changes: Vec<Change>,
    is_disposable: bool,
}

/// Waits for other restores in the checkout, and for git commands that a killed one left running.
pub(crate) fn lock(state_dir: &Path) -> Result<File> {
    let path = state_dir.join("lock");
    let (file, start) = (File::create(&path).at(&path)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if start.elapsed() < PATIENCE => {
                thread::sleep(Duration::from_millis(10));
            }
            Err(TryLockError::WouldBlock) => {
                let source = io::Error::other("another process is restoring files here; try again");
                return Err(Error::Io { path, source });
            }
            Err(TryLockError::Error(source)) => return Err(Error::Io { path, source }),
        }
    }
}
