//! Encodes a checkpoint, as an addition to the last chain or as the start of a new one.

use abide_runner::checkpoint::MAX_CHECKPOINT_BYTES;
use abide_store_api::Bytes;

use super::{
    Saver,
    commits::{Additions, Commits},
    files::Author,
    report,
};
use crate::{
    error::{Error, Result},
    stored::{
        changes::Changes,
        manifest::{Gap, Manifest},
    },
};

/// The cost of loading one more checkpoint, in the same terms as a byte of its changes.
pub(super) const CHECKPOINT_COST_BYTES: usize = 4 << 10;
/// A chain is replaced once loading it costs this much more than twice the snapshot's size.
const CHAIN_ALLOWANCE_BYTES: usize = 256 << 10;

/// A checkpoint that has not changed the saver yet, and so can be discarded.
struct Draft {
    manifest: Manifest,
    blobs: Vec<Bytes>,
    commit_gaps: Vec<Gap>,
    commits: Commits,
    cost: usize,
}

impl Saver {
    /// Completes the manifest, and returns it with its blobs. After an error, the next call
    /// includes the same changes.
    pub(super) fn encode(
        &mut self,
        next: Manifest,
        is_run_start: bool,
    ) -> Result<(Manifest, Vec<Bytes>)> {
        let mut draft = self.draft(next.clone(), self.chain_cost.is_none())?;
        let mut earlier_cost = self.chain_cost.unwrap_or_default();
        let size: usize = self.files.snapshot.all_files().map(|file| file.content.len()).sum();
        if earlier_cost > 2 * size + CHAIN_ALLOWANCE_BYTES {
            // If everything does not fit in one checkpoint, try again only after as much growth.
            earlier_cost = 0;
            let loses_no_commit = |Draft { manifest, .. }: &Draft| {
                manifest.head == draft.manifest.head && manifest.branches == draft.manifest.branches
            };
            draft = self.draft(next, true).ok().filter(loses_no_commit).unwrap_or(draft);
        }
        let Draft { manifest: mut next, blobs, commit_gaps, commits, cost } = draft;
        (self.commits, self.chain_cost) = (commits, Some(earlier_cost + cost));
        (self.needs_scan, self.needs_new_base) = (false, false);
        self.files.snapshot.mark_saved();
        self.files.users.set_edits(Vec::new());
        self.files.room = self.files.max_bytes;

        let Self { workspace, files, finder, lasting_gaps, outside, .. } = self;
        let mut gaps = report::file_gaps(workspace, files, finder);
        gaps.extend(commit_gaps);
        gaps.extend(outside.keys().map(|path| {
            let what = files.secrets.redact(&format!("a change to {path}"));
            Gap { is_lasting: true, ..Gap::new(what, Gap::OUTSIDE, false) }
        }));
        let saved = files.changed.iter().filter(|(_, author)| **author != Author::User);
        let saved: Vec<_> = saved.map(|(path, _)| path.to_string()).collect();
        lasting_gaps.retain(|gap| !saved.contains(&gap.what));
        let is_new = |lasting: &&Gap| !gaps.iter().any(|gap| gap.what == lasting.what);
        let lasting: Vec<_> = lasting_gaps.iter().filter(is_new).cloned().collect();
        gaps.extend(lasting);
        report::mark_inherited(&mut gaps, &self.last.left_out, is_run_start);
        next.left_out = gaps.into_iter().collect();
        Ok((next, blobs))
    }

    fn draft(&mut self, next: Manifest, starts_chain: bool) -> Result<Draft> {
        let Self { workspace, files, refs, .. } = self;
        let mut manifest = Manifest { starts_chain, ..next };
        let known = if starts_chain { manifest.base.clone() } else { manifest.head.clone() };
        let mut changes = Changes::collect(&files.snapshot, starts_chain, |paths| {
            files.base.read(&workspace.scratch, paths)
        })?;
        let (mut objects, mut commit_gaps, mut commits) = (vec![], vec![], self.commits.clone());
        let mut additions = Additions {
            manifest: &mut manifest,
            changes: &mut changes,
            objects: &mut objects,
            gaps: &mut commit_gaps,
        };
        commits.save(workspace, files, refs, &mut additions)?;

        let mut blobs = Vec::from_iter(changes.encode()?);
        let cost = blobs.iter().map(|blob| blob.len() + CHECKPOINT_COST_BYTES).sum();
        if !objects.is_empty() {
            blobs.push(workspace.scratch.pack(&objects, known.as_ref())?);
        }
        if blobs.iter().map(Bytes::len).sum::<usize>() > MAX_CHECKPOINT_BYTES {
            return Err(Error::TooLarge);
        }
        Ok(Draft { manifest, blobs, commit_gaps, commits, cost })
    }
}
