//! Takes checkpoints.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    fs,
    io::{self, Read},
    os::unix::ffi::OsStringExt,
};

use abide_process::unblock;
use abide_runner::{
    Secrets,
    checkpoint::{Checkpointer, NewCheckpoint, Occasion},
};
use abide_store_api::Bytes;
use async_trait::async_trait;

use crate::{
    error::{Error, Result, some_of},
    files::open_plain,
    manifest::{Gaps, Manifest, Place, VERSION},
    marker::Marker,
    names::{Change, Oid, RepoPath, path_list},
    pack::Object,
    repo::{Head, Queries},
    scan::{Scan, Scanner},
};

const HOLDS_SECRET: &str = "it holds a secret";
const TOO_LARGE: &str = "over the size limit";

/// Saves one workspace for one owner.
pub(crate) struct Saver {
    scanner: Scanner,
    marker: Marker,
    secrets: Secrets,
    max_bytes: u64,
    /// The tree's last checkpoint.
    last: Option<Manifest>,
    lineage: Lineage,
    /// The commits that a reader of the chain has.
    saved_commits: BTreeSet<Oid>,
    /// The tree in our index, if that is known.
    indexed: Option<Oid>,
    /// A head that cannot be saved, and why, so that it is looked at once.
    refused: Option<(Oid, &'static str)>,
}

/// How the workspace stands to the tree's last checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lineage {
    /// It comes from it, so the chain goes on.
    Follows,
    /// It has its files on another commit, which becomes the base.
    Rebased,
    /// It does not come from it, or that checkpoint's objects are not at hand.
    Unrelated,
}

/// How much a checkpoint relies on what came before. After a failure, the next one is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Footing {
    /// The last checkpoint.
    Last,
    /// The same base and origin. `git gc` may have taken objects that the last checkpoint names.
    Base,
    /// The same base, or today's `HEAD` if even that is gone.
    Nothing,
}

impl Saver {
    pub(crate) fn new(
        scanner: Scanner,
        marker: Marker,
        chain: &[Manifest],
        lineage: Lineage,
        secrets: &Secrets,
        max_bytes: u64,
    ) -> Self {
        Self {
            scanner,
            marker,
            // Test files are full of what only looks like a key.
            secrets: secrets.clone().without_shapes(),
            max_bytes,
            last: chain.last().cloned(),
            lineage,
            saved_commits: chain
                .iter()
                .flat_map(|it| [&it.base, &it.head])
                .flatten()
                .cloned()
                .collect(),
            indexed: None,
            refused: None,
        }
    }

    fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint> {
        // A file that changes under git's hands fails an attempt, so the best one is made thrice.
        let footings =
            [Footing::Last, Footing::Last, Footing::Last, Footing::Base, Footing::Nothing];
        let mut failure = None;
        for footing in footings {
            match self.attempt(occasion, footing) {
                Ok((manifest, pack)) => {
                    self.indexed = Some(manifest.tree.clone());
                    self.lineage = Lineage::Follows;
                    return self.publish(manifest, pack);
                }
                Err(error) => _ = failure.get_or_insert(error),
            }
            self.indexed = None;
        }
        self.admit(&failure?)
    }

    /// Says in a checkpoint that the last changes are not in it.
    fn admit(&mut self, error: &Error) -> Option<NewCheckpoint> {
        let why = self.secrets.redact(&error.to_string()).into_owned();
        let Some(mut manifest) = self.last.clone() else {
            // With no checkpoint at all, there is none that could pass for whole.
            tracing::warn!("the workspace's files could not be saved: {why}");
            return None;
        };
        manifest.starts_chain = false;
        manifest.site.clone_from(&self.marker.site);
        manifest.left_out = Gaps::default();
        manifest.left_out.add("the latest changes", why);
        self.publish(manifest, None)
    }

    fn publish(&mut self, manifest: Manifest, pack: Option<Bytes>) -> Option<NewCheckpoint> {
        let known = self.last.as_ref().map(|last| &last.left_out.named[..]).unwrap_or_default();
        // The first checkpoint at a site also tells the others that the tree has moved on.
        let as_next = |last: &Manifest| Manifest { starts_chain: false, ..last.clone() };
        if self.last.as_ref().is_some_and(|last| as_next(last) == manifest) {
            return None;
        }
        let new_gaps = manifest.left_out.named.iter().filter(|gap| !known.contains(gap));
        let warning = Some(some_of(new_gaps)).filter(|gaps| !gaps.is_empty());
        let warning = warning.map(|gaps| format!("left out of the checkpoint: {gaps}"));
        if manifest.starts_chain {
            self.saved_commits.clear();
        }
        self.saved_commits.extend(manifest.base.iter().chain(&manifest.head).cloned());
        let json = serde_json::to_value(&manifest).expect("a manifest is plain data");
        self.last = Some(manifest);
        let (blobs, warnings) = (Vec::from_iter(pack), Vec::from_iter(warning));
        Some(NewCheckpoint::new(json, blobs, warnings))
    }

    fn attempt(
        &mut self,
        occasion: Occasion,
        footing: Footing,
    ) -> Result<(Manifest, Option<Bytes>)> {
        let last = self.last.clone().filter(|_| self.lineage != Lineage::Unrelated);
        let is_start = occasion == Occasion::RunStart || self.lineage != Lineage::Follows;

        let before = match (&last, footing) {
            (Some(last), _) if is_start && last.head != self.head()? => self.clean(self.head()?)?,
            (Some(last), Footing::Last) => Manifest { starts_chain: false, ..last.clone() },
            (Some(last), Footing::Base) => {
                Manifest { origin: last.origin.clone(), ..self.clean(last.base.clone())? }
            }
            (Some(last), Footing::Nothing) => match self.clean(last.base.clone()) {
                Err(Error::MissingCommit(_)) => self.clean(self.head()?)?,
                clean => clean?,
            },
            (None, _) => self.clean(self.head()?)?,
        };
        if self.indexed.as_ref() != Some(&before.tree) {
            self.scanner.reset(&before.tree)?;
        }

        let mut scan = self.scanner.scan()?;
        let mut next = Manifest {
            site: self.marker.site.clone(),
            place: self.place(&scan.head),
            left_out: self.screen(&mut scan),
            ..before.clone()
        };
        if !(scan.changed.is_empty() && scan.removed.is_empty()) {
            next.tree = self.scanner.record(&scan)?;
        }
        let scratch = &self.scanner.scratch;
        let mut objects = scratch.objects_between(&before.tree, &next.tree)?;
        if is_start {
            next.origin =
                self.origin(last.as_ref().filter(|_| footing != Footing::Nothing), &next)?;
        }
        let known_origin = if next.starts_chain { &next.base_tree } else { &before.origin };
        if next.origin != next.tree {
            objects.extend(scratch.objects_between(known_origin, &next.origin)?);
        }
        // What counts is what git read, which may be later than what was screened.
        if let Some(object) = self.find_secret(&objects)? {
            return Err(Error::Invalid(format!("{} holds a secret", object.path)));
        }
        if scan.head.commit.is_none() && next.head.is_some() && next.place == before.place {
            next.left_out.add("any new commits", "git finds none on the branch any more");
        } else if let Some(commits) = self.commits(scan.head.commit.as_ref(), &mut next)? {
            next.head = scan.head.commit;
            objects.extend(commits);
        }
        for path in self.lfs_files(&next)? {
            let what = format!("the content of {}", self.secrets.redact(&path.to_string()));
            next.left_out.add(what, "Git LFS keeps it");
        }
        let pack = (!objects.is_empty()).then(|| self.scanner.scratch.pack(&objects, &before.tree));
        let pack = pack.transpose()?;
        if pack
            .as_ref()
            .is_some_and(|pack| pack.len() > abide_runner::checkpoint::MAX_CHECKPOINT_BYTES)
        {
            return Err(Error::Invalid(TOO_LARGE.to_owned()));
        }
        Ok((next, pack))
    }

    fn head(&self) -> Result<Option<Oid>> {
        self.scanner.repo.git.resolve("HEAD^{commit}")
    }

    /// A clean checkout of `head`, as the start of a chain.
    fn clean(&self, head: Option<Oid>) -> Result<Manifest> {
        let tree = self.scanner.repo.git.tree_of(head.as_ref())?;
        Ok(Manifest {
            version: VERSION,
            site: self.marker.site.clone(),
            folder: self.scanner.scope.name(),
            starts_chain: true,
            base: head.clone(),
            base_tree: tree.clone(),
            head,
            place: Place::Home,
            origin: tree.clone(),
            tree,
            left_out: Gaps::default(),
        })
    }

    fn place(&self, head: &Head) -> Place {
        match &head.branch {
            branch if *branch == self.marker.home => Place::Home,
            Some(branch) if !self.holds_secret(branch.0.as_bytes()) => {
                Place::Branch(branch.clone())
            }
            _ => Place::Detached,
        }
    }

    /// The files that a run begins on, without what earlier runs did and its base does not hold.
    fn origin(&self, last: Option<&Manifest>, next: &Manifest) -> Result<Oid> {
        let Some(last) = last else { return Ok(next.tree.clone()) };
        let scratch = &self.scanner.scratch;
        let earlier_work = scratch.diff(&last.tree, &last.origin)?;
        let paths: BTreeSet<_> = earlier_work.iter().map(|change| &change.path).collect();
        let undone = if next.base == last.base { &last.origin } else { &next.base_tree };
        let mut undo: Vec<Change> = scratch.diff(&next.tree, undone)?;
        undo.retain(|change| paths.contains(&change.path));
        scratch.patched(&next.tree, &undo)
    }

    /// Takes out of `scan` what may not be saved. Small files come first within the limit.
    fn screen(&self, scan: &mut Scan) -> Gaps {
        let ignored: BTreeSet<_> = scan.ignored.iter().collect();
        scan.changed.retain(|(path, _)| !ignored.contains(path));
        scan.removed.append(&mut scan.ignored);
        scan.changed.sort_by_key(|&(_, bytes)| bytes);
        let mut room_bytes = self.max_bytes;
        for (path, bytes) in std::mem::take(&mut scan.changed) {
            let content = (bytes <= room_bytes).then(|| self.read(&path));
            match content {
                None => scan.skipped.push((path, TOO_LARGE)),
                Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                    scan.removed.push(path);
                }
                Some(Err(_)) => scan.skipped.push((path, "it cannot be read")),
                Some(Ok(content)) if self.holds_secret(&content) || self.holds_secret(&path.0) => {
                    scan.skipped.push((path, HOLDS_SECRET));
                }
                Some(Ok(_)) => {
                    room_bytes -= bytes;
                    scan.changed.push((path, bytes));
                }
            }
        }
        scan.skipped.sort();
        let mut gaps = Gaps::default();
        for (path, why) in &scan.skipped {
            gaps.add(self.secrets.redact(&path.to_string()), why);
        }
        gaps
    }

    /// The files since the base of which git has given us only a pointer.
    fn lfs_files(&self, next: &Manifest) -> Result<Vec<RepoPath>> {
        let Scanner { repo, scratch, .. } = &self.scanner;
        if !repo.common_dir.join("lfs").is_dir() {
            return Ok(Vec::new());
        }
        let changes = scratch.diff(&next.base_tree, &next.tree)?;
        let written = changes.iter().filter(|it| it.new.is_some()).map(|it| &it.path);
        let filters =
            scratch.feed(&["check-attr", "-z", "--stdin", "filter"], &path_list(written))?;
        let fields: Vec<_> = filters.split(|&byte| byte == 0).collect();
        let in_lfs = fields.chunks_exact(3).filter(|answer| answer[2] == b"lfs");
        Ok(in_lfs.map(|answer| RepoPath(answer[0].to_vec())).collect())
    }

    fn read(&self, path: &RepoPath) -> io::Result<Vec<u8>> {
        let path = self.scanner.repo.top.join(path.as_path());
        if let Ok(target) = fs::read_link(&path) {
            return Ok(target.into_os_string().into_vec());
        }
        let mut content = Vec::new();
        open_plain(&path)?.take(self.max_bytes).read_to_end(&mut content)?;
        Ok(content)
    }

    /// The objects that a reader needs to have `head`, or `None` if it has to be left out.
    fn commits(&mut self, head: Option<&Oid>, next: &mut Manifest) -> Result<Option<Vec<Object>>> {
        let saved = self.saved_commits.iter().filter(|_| !next.starts_chain).chain(&next.base);
        let Some(head) = head.filter(|head| !saved.clone().any(|commit| commit == *head)) else {
            return Ok(Some(Vec::new()));
        };
        let why = match &self.refused {
            Some((refused, why)) if refused == head => *why,
            _ => {
                let scratch = &self.scanner.scratch;
                let objects = scratch.objects_of(head, saved.chain([&next.tree]))?;
                if scratch.total_bytes(&objects)? > self.max_bytes {
                    TOO_LARGE
                } else if self.find_secret(&objects)?.is_some() {
                    "one holds a secret"
                } else {
                    return Ok(Some(objects));
                }
            }
        };
        self.refused = Some((head.clone(), why));
        next.left_out.add(format!("the commits up to {}", head.short()), why);
        Ok(None)
    }

    fn find_secret<'o>(&self, objects: &'o [Object]) -> Result<Option<&'o Object>> {
        if objects.is_empty() || self.secrets.names().next().is_none() {
            return Ok(None);
        }
        self.scanner.scratch.find(objects, |content| self.holds_secret(content))
    }

    fn holds_secret(&self, content: &[u8]) -> bool {
        matches!(self.secrets.redact(&String::from_utf8_lossy(content)), Cow::Owned(_))
    }
}

/// Lends a [`Saver`] to a blocking thread for each save.
pub(crate) struct Attached(pub(super) Option<Saver>);

#[async_trait]
impl Checkpointer for Attached {
    async fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint> {
        let mut saver = self.0.take()?;
        let (checkpoint, saver) = unblock(move || (saver.save(occasion), saver)).await;
        self.0 = Some(saver);
        checkpoint
    }
}
