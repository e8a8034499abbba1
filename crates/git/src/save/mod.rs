//! Takes checkpoints.
//!
//! A save has four steps. The [finder] lists the paths that may have changed. [`files`] reads them
//! and updates the snapshot. [`commits`] adds any new commits. Then the changes are encoded, with a
//! [report] of whatever was left out.

mod base;
mod blocking;
mod bulk;
mod commits;
mod encode;
mod files;
mod finder;
mod idle;
mod origin;
mod peers;
mod refs;
mod renames;
mod report;
mod scan;
mod secrets;
mod stash;
mod uncertain;
mod users;
mod withhold;

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, UNIX_EPOCH},
};

use abide_process::temporary;
use abide_runner::{
    Session, WrittenFile,
    checkpoint::{NewCheckpoint, Occasion},
};
use abide_store_api::Bytes;

pub(crate) use self::blocking::BlockingSaver;
use self::{
    commits::Commits,
    encode::CHECKPOINT_COST_BYTES,
    files::{Author, Files},
    finder::Finder,
    peers::Peers,
    refs::Refs,
    scan::Turn,
    secrets::{KEY, REASONS, SecretFilter},
    uncertain::Uncertain,
    users::UsersFiles,
};
use crate::{
    CheckpointOptions,
    error::{Result, some_of},
    marker::Marker,
    names::RepoPath,
    repo::{Queries, state_dir},
    restore::{Arrival, Restored},
    stored::{
        manifest::{Gap, Manifest, Place, VERSION},
        snapshot::{Layer, Version},
    },
    workspace::Workspace,
    worktree,
};

/// A file that changes while git reads it can fail an attempt.
const ATTEMPTS: usize = 3;
const SHARED_WARNING: &str = "another agent is working in this checkout. The files that its \
    commands change may be counted as this agent's work, so give each agent its own git worktree";

/// Saves one workspace while one process owns its tree.
pub(crate) struct Saver {
    workspace: Workspace,
    marker: Marker,
    finder: Finder,
    files: Files,
    refs: Refs,
    commits: Commits,
    /// The tree's last checkpoint, or before the first, a description of the clean checkout.
    last: Manifest,
    /// The current value of [`Manifest::local`].
    local: Vec<String>,
    /// How the tree came to this checkout. It is `None` after the first save.
    arrival: Option<Arrival>,
    /// The cost of loading the last chain, or `None` if the next checkpoint must start a new one.
    chain_cost: Option<usize>,
    /// When the last command was saved, if the watcher alone has found changes since the last scan.
    watched_until: Option<Duration>,
    needs_scan: bool,
    needs_new_base: bool,
    /// The gaps that every checkpoint repeats until their files are saved.
    lasting_gaps: Vec<Gap>,
    /// What to tell the model with the next checkpoint.
    notices: Vec<String>,
    /// The paths that changed between calls, and whether a warning has named each.
    outside: BTreeMap<RepoPath, bool>,
    has_warned_of_peers: bool,
    /// When the previous owner's commands were killed in this checkout, if that is known.
    killed_at: Option<Duration>,
}

impl Saver {
    pub(crate) fn new(
        Restored { workspace, marker, arrival, manifests, loaded }: Restored,
        session: &Session,
        options: &CheckpointOptions,
    ) -> Result<Self> {
        let chain = if arrival == Arrival::Fresh { &[] } else { manifests.chain() };
        let last = match chain.last() {
            Some(last) => Manifest { starts_chain: false, local: None, ..last.clone() },
            None => Manifest::at_head(&workspace)?,
        };
        let first_base = manifests.0.first().unwrap_or(&last).base_tree.clone();
        let mut secrets = SecretFilter::new(session, options.permissions.clone(), first_base);
        let saved = loaded.snapshot.layer(Layer::Files).values().filter_map(Version::file);
        secrets.saved = saved.map(|file| file.content.clone()).collect();
        let mut files = Files::new(last.base_tree.clone(), secrets, options.max_bytes);
        if loaded.has_base {
            files.snapshot = loaded.snapshot;
        } else {
            // Without the base, the files have to be read from the workspace again.
            let paths = loaded.snapshot.agents_paths();
            paths.for_each(|path| files.suspect(path.clone(), Author::Command));
        }

        let (mut lasting_gaps, mut notices) = (last.left_out.named.clone(), Vec::new());
        if arrival == Arrival::Stayed {
            for gap in lasting_gaps.extract_if(.., |gap| !gap.is_lasting) {
                // A file tool's new file would be exempt from the test for keys.
                let is_tools = gap.is_essential && gap.why != KEY;
                let author = if is_tools { Author::Tool { is_new: true } } else { Author::Command };
                gap.retry.into_iter().for_each(|path| files.suspect(RepoPath(path.into()), author));
            }
            files.pending.retain(|path, _| path.is_safe() && workspace.scope.contains(path));
        } else if arrival != Arrival::Fresh {
            notices = report::missing(&workspace, &last.left_out, manifests.local());
            for gap in &mut lasting_gaps {
                (gap.retry, gap.is_lasting, gap.is_elsewhere) = (None, true, true);
            }
        }

        let peers = Peers::join(&state_dir(&workspace.repo.git_dir))?;
        let users_path = Marker::path(&workspace.repo.git_dir, &session.tree);
        files.users =
            UsersFiles::open(users_path.with_extension("untracked"), arrival == Arrival::Stayed);
        files.has_user = worktree::made_at(&workspace.repo)?.is_none();
        files.uncertain = Uncertain::after(&last.uncertain);
        let killed_at = temporary::take_kill_time(session).filter(|_| files.has_user);
        let local = manifests.local().iter().map(|path| RepoPath(path.clone().into_bytes()));
        let chain_cost = loaded.chain_bytes + chain.len() * CHECKPOINT_COST_BYTES;
        Ok(Self {
            finder: Finder::new(peers, local.collect()),
            refs: Refs::new(users_path.with_extension("refs"), &last, arrival == Arrival::Stayed),
            commits: Commits::new(chain),
            local: manifests.local().to_vec(),
            chain_cost: (!chain.is_empty() && last.version == VERSION).then_some(chain_cost),
            watched_until: None,
            needs_scan: true,
            needs_new_base: !loaded.has_base || arrival == Arrival::Rebased,
            outside: files.users.edits().iter().map(|(path, _)| (path.clone(), false)).collect(),
            has_warned_of_peers: false,
            killed_at: killed_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
            arrival: Some(arrival),
            workspace,
            marker,
            files,
            last,
            lasting_gaps,
            notices,
        })
    }

    fn save(&mut self, occasion: Occasion, written: Vec<WrittenFile>) -> Option<NewCheckpoint> {
        for WrittenFile { path, is_new, .. } in written {
            let path = RepoPath::from(self.workspace.scope.folder.join(path).as_path());
            if path.is_safe() && self.workspace.scope.contains(&path) {
                self.finder.follow(&self.workspace, &path);
                self.files.suspect(path, Author::Tool { is_new });
            }
        }
        if occasion == Occasion::RunEnd {
            self.note_run_end();
        }
        let (arrival, is_background) = (self.arrival.take(), occasion == Occasion::Background);
        if let (Some(Arrival::Stayed), Some(time), true) = (arrival, self.killed_at, is_background)
        {
            // After an error, these changes are saved as uncertain.
            self.note_changes_since_kill(time).ok();
        }
        self.files.uncertain.is_collecting = is_background && self.files.has_user;
        let turn = match (occasion, arrival) {
            (Occasion::RunStart | Occasion::Resume, _) => Some(Turn::BeforeRun),
            // An interrupted call can have changed only the checkout in which it ran.
            (_, Some(Arrival::Stayed)) => Some(Turn::Command),
            (_, Some(_)) => Some(Turn::BeforeRun),
            (Occasion::FilesWritten | Occasion::RunEnd, None) => None,
            (_, None) => Some(Turn::Command),
        };
        let is_run_start = occasion == Occasion::RunStart;
        if is_run_start {
            self.outside.clear();
            self.lasting_gaps.retain(|gap| gap.why != Gap::OUTSIDE);
        }

        let mut failure = None;
        for _ in 0..ATTEMPTS {
            let turn = turn.or(self.needs_scan.then_some(Turn::Command));
            match self
                .examine(turn, Some(occasion))
                .and_then(|next| self.encode(next, is_run_start))
            {
                Ok((next, blobs)) => {
                    if turn == Some(Turn::BeforeRun) && arrival != Some(Arrival::Fresh) {
                        self.note_outside_changes(&next, arrival);
                    }
                    // Waiting helps a pending file only if other files have taken its room.
                    let is_partial =
                        !self.files.pending.is_empty() && !self.files.changed.is_empty();
                    let mut checkpoint = self.publish(next, blobs)?;
                    checkpoint.is_partial = is_partial;
                    return Some(checkpoint);
                }
                Err(error) => _ = failure.get_or_insert(error),
            }
            // The watcher's events may be lost, and `git gc` may have pruned the base.
            self.needs_scan = true;
            let base = format!("{}^{{tree}}", self.files.base.tree);
            self.needs_new_base |= matches!(self.workspace.repo.git.resolve(&base), Ok(None));
        }
        let why = self.files.secrets.redact(&failure?.explain_failed_save());
        let mut gaps = vec![Gap::new("the latest changes", why, true)];
        gaps.extend(self.lasting_gaps.iter().cloned());
        report::mark_inherited(&mut gaps, &self.last.left_out, is_run_start);
        let (site, left_out) = (self.marker.site.clone(), gaps.into_iter().collect());
        self.publish(Manifest { site, left_out, ..self.last.clone() }, Vec::new())
    }

    /// Updates the snapshot with the changes of `turn`, or with `None`, only those of file tools.
    ///
    /// Returns the next manifest, as far as it is known. There is an `occasion` only if a
    /// checkpoint is being taken.
    fn examine(&mut self, turn: Option<Turn>, occasion: Option<Occasion>) -> Result<Manifest> {
        if turn.is_some() {
            self.watched_until = UNIX_EPOCH.elapsed().ok();
        }
        let Self { workspace, finder, files, refs, last, .. } = self;
        let mut next = Manifest { version: VERSION, tree: None, origin: None, ..last.clone() };
        if let Some(turn) = turn
            && (turn != Turn::Command || self.needs_scan || !finder.watch(workspace, files)?)
        {
            let scan = finder.scan(workspace, files, turn.author())?;
            let head = scan.head().clone();
            let has_moved = occasion == Some(Occasion::RunStart) && head.commit != last.head;
            if self.needs_new_base || has_moved {
                self.needs_new_base = true;
                next.base_tree = workspace.repo.git.tree_of(head.commit.as_ref())?;
                (next.base, next.head) = (head.commit.clone(), head.commit.clone());
                files.rebase(workspace, next.base_tree.clone())?;
                self.chain_cost = None;
                refs.users_moves.clear();
            } else if turn != Turn::Command && files.has_user && !last.folder.is_empty() {
                refs.note_users_move(&head, last);
            }
            finder.take_scan(workspace, files, scan, (turn, head.commit == next.base))?;
            refs.scan(workspace, (head, next.base.as_ref()), turn == Turn::Command)?;
            files.harmless.set_tips(refs.users_tips());
            self.watched_until = None;
        } else if refs.stashes().next().is_some() && occasion != Some(Occasion::FilesWritten) {
            // The watcher does not see an entry being dropped.
            refs.scan(workspace, (refs.head.clone(), next.base.as_ref()), turn.is_some())?;
        }
        if turn == Some(Turn::Command) {
            for gap in finder.follow_renames(workspace, files) {
                self.lasting_gaps.retain(|earlier| earlier.what != gap.what);
                self.lasting_gaps.push(gap);
            }
        }
        files.update(workspace)?;

        (next.site, next.home) = (self.marker.site.clone(), self.marker.home.clone());
        next.users_moves.clone_from(&refs.users_moves);
        next.place = match refs.head.branch.clone() {
            branch if branch == next.home => Place::Home,
            Some(it) if !files.secrets.finds_secret(workspace, it.0.as_bytes()) => {
                Place::Branch(it)
            }
            _ => Place::Detached,
        };
        Ok(next)
    }

    fn note_outside_changes(&mut self, next: &Manifest, arrival: Option<Arrival>) {
        let has_stayed = matches!(arrival, None | Some(Arrival::Stayed));
        let heads = [&self.last.head, &next.head];
        let moved_head = Some(heads).filter(|[from, to]| has_stayed && from != to);
        self.notices.extend(report::outside_changes(&self.files, moved_head));
    }

    /// Returns the checkpoint to store, unless it would say nothing new.
    fn publish(&mut self, mut next: Manifest, blobs: Vec<Bytes>) -> Option<NewCheckpoint> {
        let is_new = |gap: &&Gap| {
            !self.last.left_out.named.iter().any(|it| (&it.what, &it.why) == (&gap.what, &gap.why))
        };
        let new_gaps = next.left_out.named.iter().filter(is_new);
        let withheld = some_of(new_gaps.clone().filter(|gap| REASONS.contains(&&*gap.why)));
        if !withheld.is_empty() {
            self.notices.push(format!(
                "These files cannot be saved, and neither can a commit that contains them: \
                 {withheld}."
            ));
        }
        let new_gaps = some_of(new_gaps.filter(|gap| gap.why != Gap::OUTSIDE));
        let warning =
            (!new_gaps.is_empty()).then(|| format!("left out of the checkpoint: {new_gaps}"));
        let mut warnings = Vec::from_iter(warning);
        let outside = self.outside.iter_mut();
        let outside =
            outside.filter_map(|(path, is_named)| (!mem::replace(is_named, true)).then_some(path));
        let outside = self.files.secrets.redact(&some_of(Vec::from_iter(outside)));
        if !outside.is_empty() {
            warnings.push(format!("{}: {outside}", Gap::OUTSIDE));
        }
        next.uncertain = self.publish_uncertain(&mut warnings);
        let has_command =
            mem::take(&mut self.files.changed).values().any(|it| *it == Author::Command);
        if has_command && self.finder.peers.are_present && !self.has_warned_of_peers {
            self.has_warned_of_peers = true;
            warnings.push(SHARED_WARNING.to_owned());
        }

        let local = self.finder.local.iter().filter_map(|path| str::from_utf8(&path.0).ok());
        let local = local.filter(|path| self.files.secrets.redact(path) == *path);
        let local: Vec<_> = local.map(str::to_owned).collect();
        let has_new_local = local != self.local;
        // The first checkpoint at a site is always stored, which shows that the tree has moved.
        let previous = mem::replace(&mut self.last, next.clone());
        (self.last.starts_chain, self.last.local, self.local) = (false, None, local);
        let is_same = next == Manifest { starts_chain: false, local: None, ..previous };
        let has_news = has_new_local || !self.notices.is_empty() || !outside.is_empty();
        if is_same && blobs.is_empty() && !has_news {
            return None;
        }
        next.local = has_new_local.then(|| self.local.clone());

        let manifest = serde_json::to_value(&next).expect("a manifest is plain data");
        let mut checkpoint = NewCheckpoint::new(manifest, blobs, warnings);
        checkpoint.report.left_out = next.left_out.lines();
        checkpoint.report.uncertain = next.uncertain.lines();
        let notice = self.files.secrets.redact(&mem::take(&mut self.notices).join(" "));
        checkpoint.notice = Some(notice).filter(|notice| !notice.is_empty());
        checkpoint.report.failure =
            report::failure(&self.workspace, &next.left_out, !self.files.has_user);
        Some(checkpoint)
    }
}

impl Manifest {
    /// Describes a clean checkout of the workspace's `HEAD`.
    fn at_head(workspace: &Workspace) -> Result<Self> {
        let head = workspace.repo.git.resolve("HEAD^{commit}")?;
        let (home, branches, tree, origin, left_out, local) = Default::default();
        Ok(Self {
            version: VERSION,
            site: String::new(),
            folder: workspace.scope.name(),
            starts_chain: true,
            base_tree: workspace.repo.git.tree_of(head.as_ref())?,
            base: head.clone(),
            place: Place::Home,
            head,
            home,
            branches,
            users_moves: Vec::new(),
            tree,
            origin,
            left_out,
            uncertain: Default::default(),
            local,
        })
    }
}
