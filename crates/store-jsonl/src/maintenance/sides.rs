//! Separates the lines of a merged or damaged log into the histories that they came from.
//!
//! Each line's revision shows where it belongs, so conflict markers are hardly needed. A union
//! merge, which has no markers, is read in the same way.

use std::collections::HashMap;

use abide_store_api::{CommitId, Revision};
use serde_json::value::RawValue;

use crate::{
    log_file::{self, RawLine},
    tree::{line::Line, state::TreeState},
};

/// One history, whose lines all apply without error.
pub(super) struct Side<'a> {
    /// The history's lines, each with the index of the segment that it was in.
    pub(super) lines: Vec<(usize, RawLine<'a>)>,
    pub(super) state: TreeState,
}

pub(super) struct Sides<'a> {
    /// The histories in file order, so after `git merge` the current branch's history is first.
    pub(super) sides: Vec<Side<'a>>,
    /// How many lines belong to no history, because they are damaged or follow a damaged line.
    pub(super) lost_count: usize,
}

struct Node<'a> {
    segment: usize,
    raw: RawLine<'a>,
    parent: Option<usize>,
}

#[derive(Default)]
struct Forest<'a> {
    nodes: Vec<Node<'a>>,
    by_bytes: HashMap<&'a [u8], usize>,
    by_id: HashMap<CommitId, usize>,
    /// The line most recently seen with each revision.
    latest: HashMap<Revision, usize>,
}

impl<'a> Forest<'a> {
    /// Attaches a line to its predecessor. Returns `None` if the line is malformed or its
    /// predecessor is missing.
    fn add(&mut self, segment: usize, raw: RawLine<'a>) -> Option<()> {
        let line: Line<&RawValue> = raw.parse().ok()?;
        let parent = match (line.rev.0.checked_sub(1)?, line.prev) {
            (0, _) => None,
            (_, Some(prev)) => Some(*self.by_id.get(&prev)?),
            (rev, None) => Some(*self.latest.get(&Revision(rev))?),
        };
        // After a squash or a cherry-pick, both sides contain identical lines, which share a node.
        let node = *self.by_bytes.entry(raw.bytes).or_insert_with(|| {
            self.nodes.push(Node { segment, raw, parent });
            self.nodes.len() - 1
        });
        self.by_id.insert(line.id, node);
        // Any later revisions seen so far belong to another side, so no later line may continue
        // them.
        let mut later = line.rev;
        while self.latest.remove(&later).is_some() {
            later = later.next();
        }
        self.latest.insert(line.rev, node);
        Some(())
    }

    /// Returns the nodes from a first line to `leaf`.
    fn path_to(&self, leaf: usize) -> Vec<usize> {
        let mut path: Vec<_> =
            std::iter::successors(Some(leaf), |at| self.nodes[*at].parent).collect();
        path.reverse();
        path
    }

    /// Applies a path's lines. On failure, returns how many lines applied before the error.
    fn replay(&self, path: &[usize]) -> Result<Side<'a>, usize> {
        let mut side = Side { lines: Vec::new(), state: TreeState::default() };
        for Node { segment, raw, .. } in path.iter().map(|at| &self.nodes[*at]) {
            side.state.apply(*segment, *raw).map_err(|_| side.lines.len())?;
            side.lines.push((*segment, *raw));
        }
        Ok(side)
    }
}

pub(super) fn separate(segments: &[Vec<u8>]) -> Sides<'_> {
    let (mut forest, mut lost_count) = (Forest::default(), 0);
    for (segment, content) in segments.iter().enumerate() {
        let mut in_ancestor = false;
        for raw in log_file::split(content) {
            match raw.conflict_marker() {
                // The diff3 styles show the common ancestor between `|||||||` and `=======`.
                Some(marker) => in_ancestor = marker == b'|',
                None if in_ancestor => {}
                None => lost_count += usize::from(forest.add(segment, raw).is_none()),
            }
        }
    }

    let mut is_leaf = vec![true; forest.nodes.len()];
    forest.nodes.iter().filter_map(|node| node.parent).for_each(|parent| is_leaf[parent] = false);
    let leaves = (0..forest.nodes.len()).filter(|at| is_leaf[*at]);
    let mut paths: Vec<_> = leaves.map(|leaf| forest.path_to(leaf)).collect();
    for path in &mut paths {
        path.truncate(forest.replay(path).err().unwrap_or(path.len()));
    }
    // After sorting, a path that was truncated to a prefix of others comes just before one of them.
    paths.sort();
    let is_covered = |at: usize| paths.get(at + 1).is_some_and(|next| next.starts_with(&paths[at]));
    let whole = (0..paths.len()).filter(|at| !paths[*at].is_empty() && !is_covered(*at));
    let sides = whole.filter_map(|at| forest.replay(&paths[at]).ok()).collect();

    let mut is_kept = vec![false; forest.nodes.len()];
    paths.iter().flatten().for_each(|at| is_kept[*at] = true);
    lost_count += is_kept.iter().filter(|is_kept| !**is_kept).count();
    Sides { sides, lost_count }
}
