//! Brings a checkout up to a tree's last checkpoint.

pub(crate) mod files;
mod plan;
mod refs;

use std::{
    ffi::OsStr,
    fs::{self, File, TryLockError},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use abide_store_api::TreeId;

use self::{files::Staged, plan::Comparison, refs::Move};
use crate::{
    error::{At, Error, Result, some_of},
    marker::{self, Marker},
    names::commit_name,
    repo::{Head, Queries, state_dir},
    stored::{
        load::Loaded,
        manifest::{Manifest, Manifests, Place},
        snapshot::Layer,
    },
    trust,
    workspace::{Workspace, scope::PathSet},
    worktree,
};

/// How long to wait for another restore in the same checkout.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// How a tree came to be in its checkout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// The tree starts from the checkout as it is, with no earlier files.
    Fresh,
    /// The tree last worked in this checkout, so nothing was written.
    Stayed,
    /// The last checkpoint was restored.
    Restored,
    /// The checkout has the last checkpoint's files on another commit, which becomes the base.
    Rebased,
}

/// A checkout in which a tree can work.
pub(crate) struct Restored {
    pub(crate) workspace: Workspace,
    pub(crate) marker: Marker,
    pub(crate) arrival: Arrival,
    pub(crate) manifests: Manifests,
    pub(crate) loaded: Loaded,
}

/// Restores one tree in one checkout.
pub(crate) struct Restorer {
    pub(crate) workspace: Workspace,
    pub(crate) tree: TreeId,
    pub(crate) manifests: Manifests,
    pub(crate) loaded: Loaded,
    /// The store's paths.
    pub(crate) excluded: Vec<PathBuf>,
    /// The paths that must not be changed without the user's consent.
    pub(crate) guarded: Vec<PathBuf>,
    /// See [`History::is_retry`](abide_runner::checkpoint::History::is_retry).
    pub(crate) is_retry: bool,
    /// Whether the run has finished. A checkout that is left without its work is then a mismatch.
    pub(crate) is_finished: bool,
    pub(crate) is_workers_checkout: bool,
}

impl Restorer {
    /// Prepares the checkout. With `restore` unset, it is accepted as it is.
    pub(crate) fn run(mut self, restore: bool) -> Result<Restored> {
        let made_at = worktree::made_at(&self.workspace.repo)?;
        self.is_workers_checkout = made_at.is_some();
        let mut last = self.manifests.0.last().filter(|_| restore).cloned();
        let knows = |state: &Manifest| state.base == made_at || state.head == made_at;
        if let Some(commit) = &made_at
            && last.take_if(|_| !self.manifests.0.iter().any(knows)).is_some()
        {
            tracing::warn!("this run begins on {}, without earlier runs' files", commit.short());
        }
        let prepared = match last {
            Some(last) => self.restore(&last),
            None => self.start_afresh(),
        };
        // The disk has to be examined before the scratch space is deleted.
        let (marker, arrival) = prepared.map_err(|it| it.or_disk_full(&self.workspace.repo.top))?;
        let Self { workspace, manifests, loaded, .. } = self;
        Ok(Restored { workspace, marker, arrival, manifests, loaded })
    }

    fn marker_path(&self) -> PathBuf {
        Marker::path(&self.workspace.repo.git_dir, &self.tree)
    }

    fn start_afresh(&mut self) -> Result<(Marker, Arrival)> {
        self.loaded = Loaded::default();
        let mut marker = Marker::new(self.workspace.repo.git.branch()?);
        // Nobody else will have built the ignored files of a worker's checkout.
        marker.needs_setup = self.is_workers_checkout;
        marker::write(&self.marker_path(), &marker)?;
        Ok((marker, Arrival::Fresh))
    }

    fn restore(&mut self, last: &Manifest) -> Result<(Marker, Arrival)> {
        let lock = lock(&state_dir(&self.workspace.repo.git_dir))?;
        let folder = self.workspace.scope.name();
        if last.folder != folder {
            let problem = format!("they were in \"./{}\"", last.folder.escape_debug());
            return Err(Error::Mismatch(format!("{problem} of the checkout, not \"./{folder}\"")));
        }
        // The checkpoint is not trusted, and each path in its snapshot is read from the disk.
        let foreign = self.loaded.snapshot.retain(|path| self.workspace.scope.contains(path));
        if !foreign.is_empty() {
            let paths = some_of(foreign);
            tracing::warn!("not restored, because they are not part of the workspace: {paths}");
        }
        let stored: Option<Marker> = marker::read(&self.marker_path())?;
        match stored.as_ref().filter(|marker| marker.is_current(&self.manifests)) {
            Some(marker) if !(self.is_retry && self.is_wiped(last)?) => {
                if self.is_finished && self.lacks_work(last)? {
                    let problem = "this checkout has changed since it had them";
                    return Err(Error::Mismatch(problem.to_owned()));
                }
                // The process that restored the files may have died before its first checkpoint.
                let arrival = match marker.site == last.site {
                    true => Arrival::Stayed,
                    false => self.arrival_at(&self.workspace.repo.git.head()?, last),
                };
                return Ok((marker.clone(), arrival));
            }
            Some(_) => {}
            None => self.refuse_if_in_another_worktree()?,
        }

        self.loaded.unpack_commits(&self.workspace.scratch)?;
        let head = self.workspace.repo.git.head()?;
        let mut marker = stored.unwrap_or_else(|| Marker::new(head.branch.clone()));
        let comparison = self.compare(last, &head)?;
        let can_reset = self.is_workers_checkout && self.loaded.has_base;
        let arrival = if can_reset || comparison.is_head_known() {
            self.arrival_at(&self.roll_forward(&comparison, &mut marker, &lock)?, last)
        } else if comparison.has_the_work()? {
            Arrival::Rebased
        } else {
            return Err(comparison.wrong_commit());
        };
        marker.reached = Some((self.manifests.0.len(), last.site.clone()));
        marker.restoring.clear();
        marker.needs_setup = true;
        marker::write(&self.marker_path(), &marker)?;
        Ok((marker, arrival))
    }

    fn arrival_at(&self, head: &Head, last: &Manifest) -> Arrival {
        if head.commit == last.head { Arrival::Restored } else { Arrival::Rebased }
    }

    fn compare<'a>(&'a self, last: &'a Manifest, head: &'a Head) -> Result<Comparison<'a>> {
        let head_tree = self.workspace.repo.git.tree_of(head.commit.as_ref())?;
        Ok(Comparison { restorer: self, last, head, head_tree })
    }

    fn is_wiped(&self, last: &Manifest) -> Result<bool> {
        self.compare(last, &self.workspace.repo.git.head()?)?.is_wiped()
    }

    fn lacks_work(&self, last: &Manifest) -> Result<bool> {
        self.compare(last, &self.workspace.repo.git.head()?)?.lacks_work()
    }

    /// Fails if the tree last worked in another worktree of this repository, which still exists.
    fn refuse_if_in_another_worktree(&self) -> Result<()> {
        let common_dir = &self.workspace.repo.common_dir;
        let linked = fs::read_dir(common_dir.join("worktrees")).into_iter().flatten().flatten();
        let linked = linked.filter_map(|entry| {
            let dot_git = fs::read(entry.path().join("gitdir")).ok()?;
            Some((entry.path(), entry.path().join(OsStr::from_bytes(dot_git.trim_ascii_end()))))
        });
        let main = common_dir.ends_with(".git").then(|| (common_dir.clone(), common_dir.clone()));
        for (git_dir, dot_git) in linked.chain(main).filter(|(_, dot_git)| dot_git.exists()) {
            let marker = marker::read::<Marker>(&Marker::path(&git_dir, &self.tree));
            if marker.is_ok_and(|it| it.is_some_and(|marker| marker.is_current(&self.manifests))) {
                let workspace = dot_git.with_file_name("").join(&self.workspace.scope.folder);
                return Err(Error::Elsewhere(workspace.components().collect()));
            }
        }
        Ok(())
    }

    /// Writes the checkpoint's files, commits and branches. Returns what is then checked out.
    fn roll_forward(&self, found: &Comparison, marker: &mut Marker, lock: &File) -> Result<Head> {
        let (Workspace { repo, scope, scratch, .. }, last) = (&self.workspace, found.last);
        let target = self.loaded.tree(scratch, &last.base_tree, Layer::Files)?;
        let protected = PathSet::new(repo, repo.settings()?.paths.iter().chain(&self.excluded));
        let (withheld, changes): (Vec<_>, Vec<_>) =
            found.changes(&target)?.into_iter().partition(|it| protected.depends_on(&it.path));
        trust::guard(repo, &self.guarded, &changes)?;
        let staged = Staged::new(&self.workspace, &target, changes)?;
        let step = Move::new(found, marker)?;

        // No file or ref has been written up to here.
        if last.place == Place::Home {
            marker.home.clone_from(&step.to.branch);
        }
        marker.restoring = vec![target];
        marker::write(&self.marker_path(), marker)?;
        trust::record(repo, &staged)?;
        let count = staged.changes.len();
        staged.install()?;
        step.make(lock)?;

        let outside = step.changes.iter().filter(|change| {
            change.involves_submodule() || !change.path.as_path().starts_with(&scope.folder)
        });
        let withheld = some_of(withheld.iter().map(|it| &it.path));
        if !withheld.is_empty() {
            tracing::warn!(
                "not restored, because they are git's hooks or settings, or the store: {withheld}"
            );
        }
        let outside = some_of(outside.map(|it| &it.path));
        if !outside.is_empty() {
            tracing::warn!(
                "not restored, because they are submodules, or outside the workspace: {outside}. \
                 The agent's commits change them, so git lists them as modified until you update \
                 them with `git restore` or `git submodule update`"
            );
        }
        if count > 0 {
            tracing::info!("restored {count} of the workspace's files from its last checkpoint");
        }
        if step.to != *found.head && !self.is_workers_checkout {
            let branch = step.to.branch.as_ref().map(|it| format!("on {:?}", it.0));
            let (commit, branch) =
                (commit_name(&step.to.commit), branch.unwrap_or("detached".into()));
            tracing::info!("moved HEAD to the agent's {commit}, {branch}");
        }
        Ok(step.to)
    }
}

/// Waits for other restores in the checkout, and for git commands that a killed one left running.
pub(crate) fn lock(state_dir: &Path) -> Result<File> {
    let path = state_dir.join("lock");
    let (file, start) = (File::create(&path).at(&path)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => {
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
