//! Commits to a tree.

use std::{collections::HashMap, fs};

use abide_store_api::{
    AgentId, BlobId, Change, Receipt, Result, Revision, RunId, StoreError, TreeCommit, TreeId,
    backend::{Head, TreeView, check_tree},
};

use crate::{
    batch, disk,
    engine::{Engine, Session},
    index::{Notice, RecordId},
    layout::TreeName,
    lock::{Lock, PATIENCE},
    tree::{Tree, line::Line, state::TreeState},
};

type Outcomes = Vec<Result<Receipt>>;
/// The ids that other trees hold.
type Taken = HashMap<RecordId, (TreeId, Revision)>;

/// Applies valid commits to one tree, in order, with as few syncs as it can.
pub(crate) fn commit_all(engine: &Engine, commits: &[TreeCommit]) -> Outcomes {
    let groups = commits.chunk_by(|a, b| !a.deletes_tree() && !b.deletes_tree());
    let outcomes = groups.flat_map(|group| {
        let name = TreeName::of(&group[0].tree);
        // A repeat finds the lines that were written by their ids.
        let outcome = engine.run(|session| match group {
            [commit] if commit.deletes_tree() => Ok(vec![Ok(session.delete(&name, commit)?)]),
            _ => session.append(&name, group),
        });
        batch::each(outcome, group.len())
    });
    outcomes.collect()
}

/// Whether a commit changes when or by whom its tree can be claimed.
pub(crate) fn schedules(commit: &TreeCommit) -> bool {
    let schedules = |change| matches!(change, &Change::SetQueue(_) | &Change::SetDue(_));
    commit.changes.iter().any(schedules)
}

impl Session<'_> {
    fn append(&self, name: &TreeName, commits: &[TreeCommit]) -> Result<Outcomes> {
        let changes = commits.iter().flat_map(|commit| &commit.changes);
        let ids: Vec<_> = changes.filter_map(RecordId::put_by).collect();
        let schedules = commits.iter().any(schedules);

        let done = self.with_tree(name, |tree| {
            if ids.iter().any(|id| id.find(tree.state()).is_none()) {
                return Ok(None);
            }
            if schedules {
                self.post(&Notice { tree: name.clone(), ids: Vec::new(), schedules })?;
            }
            write(tree, commits, &Taken::new()).map(Some)
        })?;
        if let Some(outcomes) = done {
            return Ok(outcomes);
        }

        // The tree is locked before the ids are let go, so whoever wants one of them next reads the
        // notice, waits for this tree and sees how the commit ended. Syncs stay parallel.
        self.catch_up()?;
        let ids_lock = Lock::acquire(self.local.ids_lock(), PATIENCE)?;
        self.trim_notices()?;
        let taken = self.taken_elsewhere(&ids, name)?;
        self.with_tree(name, |tree| {
            let ids = ids.iter().map(|id| id.as_str().to_owned()).collect();
            self.post(&Notice { tree: name.clone(), ids, schedules })?;
            drop(ids_lock);
            write(tree, commits, &taken)
        })
    }

    fn delete(&self, name: &TreeName, commit: &TreeCommit) -> Result<Receipt> {
        self.with_lock(&self.engine.slot(name), PATIENCE, |tree| {
            match tree.refresh() {
                // Without preconditions to judge, a damaged tree can go too.
                Err(StoreError::Corrupt { .. })
                    if commit.fence.is_none() && commit.after.is_none() => {}
                read => drop(read.and_then(|()| judge(tree, commit, &Taken::new()))?),
            }
            if tree.lease.is_some() {
                // The mirror must not outlive the tree, or it would bring it back.
                tree.end_lease()?;
                disk::sync_dir(&self.local.held())?;
            }
            tree.cached.log.forget();
            if disk::remove_dir(&tree.log().dir)? {
                disk::sync_dir(&self.layout().trees)?;
            }
            tree.lock.retire().map(|()| Receipt::default())
        })
    }
}

fn write(tree: &mut Tree<'_>, commits: &[TreeCommit], taken: &Taken) -> Result<Outcomes> {
    stage_and_flush(tree, commits, taken).inspect_err(|_| {
        tree.cached.log.forget();
        // Gives back the space of the blobs that no line came to name. `reclaim` does so too.
        let puts_blobs = commits.iter().any(|commit| blob_data(commit).next().is_some());
        if puts_blobs && tree.refresh().is_ok() {
            tree.sweep_blobs().ok();
        }
        // Only an empty folder goes.
        fs::remove_dir(&tree.log().dir).ok();
    })
}

fn stage_and_flush(tree: &mut Tree<'_>, commits: &[TreeCommit], taken: &Taken) -> Result<Outcomes> {
    let mut outcomes = Vec::with_capacity(commits.len());
    let mut has_blobs = false;
    for commit in commits {
        if let Some(receipt) = tree.state().receipts.get(&commit.id) {
            outcomes.push(Ok(*receipt));
            continue;
        }
        let accepted = judge(tree, commit, taken).and_then(|receipt| {
            let mut line = Line::new(commit, receipt);
            Ok((receipt, tree.log().encode(&mut line)?, line.blobs))
        });
        if let Ok((_, line, puts)) = &accepted {
            if tree.state().record.is_none() {
                tree.session.layout().prepare_trees()?;
                // A checkout may have taken away an earlier tree of this id, and left its lease.
                tree.end_lease()?;
            }
            for (put, data) in puts.iter().zip(blob_data(commit)) {
                has_blobs = true;
                tree.write_blob(put, data)?;
            }
            tree.cached.log.stage(line)?;
        }
        outcomes.push(accepted.map(|(receipt, ..)| receipt));
    }
    if has_blobs {
        tree.blobs().sync()?;
        tree.cached.blobs_checked = tree.holder.is_some().then_some(tree.blobs().stamp()?);
    }
    if outcomes.iter().any(Result::is_ok) {
        let twin = tree.holder.is_some().then_some(tree.mirror.dir.as_path());
        tree.cached.log.flush(twin, &tree.session.local)?;
    }
    Ok(outcomes)
}

fn blob_data(commit: &TreeCommit) -> impl Iterator<Item = &[u8]> {
    commit.changes.iter().filter_map(|change| match change {
        Change::PutBlob(_, data, _) => Some(&data[..]),
        _ => None,
    })
}

fn judge(tree: &Tree<'_>, commit: &TreeCommit, taken: &Taken) -> Result<Receipt> {
    let (state, fence) = (tree.state(), tree.lease.as_ref().map(|lease| lease.fence));
    let head = state.record.as_ref().map(|it| Head {
        revision: it.revision,
        last_seq: it.last_seq,
        fence,
    });
    check_tree(commit, head, &View { state, taken })
}

struct View<'a> {
    state: &'a TreeState,
    taken: &'a Taken,
}

impl View<'_> {
    fn find(&self, id: &RecordId) -> Option<(TreeId, Revision)> {
        id.find(self.state).or_else(|| self.taken.get(id).cloned())
    }
}

impl TreeView for View<'_> {
    fn agent(&self, id: &AgentId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.find(&RecordId::Agent(id.clone())))
    }

    fn run(&self, id: &RunId) -> Result<Option<(TreeId, Revision)>> {
        Ok(self.find(&RecordId::Run(id.clone())))
    }

    fn has_event(&self, run: &RunId, key: &str) -> Result<bool> {
        Ok(self.state.journals.get(run).is_some_and(|journal| journal.keys.contains_key(key)))
    }

    fn has_blob(&self, id: &BlobId) -> Result<bool> {
        Ok(self.state.blobs.contains_key(id))
    }
}
