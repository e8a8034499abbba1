//! Describes a file as edits to its previous version.

use std::ops::Range;

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// The length of the sample that is searched for to align the two versions.
const ANCHOR_BYTES: usize = 64;
/// How many times a changed region is split in two.
const MAX_DEPTH: u32 = 8;
/// The most splices that [`compute`] returns. Applying one can move the whole file.
pub(super) const MAX_SPLICES: usize = 1 << MAX_DEPTH;

/// Replaces `removed` bytes at the offset `at` of the old version with `added` new bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Splice {
    at: usize,
    removed: usize,
    added: usize,
}

/// Returns the splices that turn `old` into `new`, and appends the bytes that they add to `data`.
///
/// The splices run from the end of the file to its start, so applying one moves no later offset.
pub(super) fn compute(old: &[u8], new: &[u8], data: &mut Vec<u8>) -> Vec<Splice> {
    let mut regions = Vec::new();
    find_regions((old, 0..old.len()), (new, 0..new.len()), MAX_DEPTH, &mut regions);
    let splice = |(removed, added): (Range<usize>, Range<usize>)| {
        data.extend_from_slice(&new[added.clone()]);
        Splice { at: removed.start, removed: removed.len(), added: added.len() }
    };
    regions.into_iter().rev().map(splice).collect()
}

/// Applies `splices` in place, consuming their bytes from `data`. Returns `None` if they do not fit.
pub(super) fn apply(content: &mut Vec<u8>, splices: &[Splice], data: &mut &[u8]) -> Option<()> {
    for &Splice { at, removed, added } in splices {
        let (bytes, length) = (data.split_off(..added)?, content.len());
        let end = at.checked_add(removed).filter(|end| *end <= length)?;
        if added != removed {
            let new_length = length - removed + added;
            content.resize(length.max(new_length), 0);
            content.copy_within(end..length, at + added);
            content.truncate(new_length);
        }
        content[at..at + added].copy_from_slice(bytes);
    }
    Some(())
}

type Side<'c> = (&'c [u8], Range<usize>);

/// Trims what the two ranges have in common at each end, then splits them at a shared sample.
fn find_regions(
    (old, mut from): Side<'_>,
    (new, mut to): Side<'_>,
    depth: u32,
    regions: &mut Vec<(Range<usize>, Range<usize>)>,
) {
    let prefix = common_prefix(&old[from.clone()], &new[to.clone()]);
    (from.start, to.start) = (from.start + prefix, to.start + prefix);
    let suffix = common_suffix(&old[from.clone()], &new[to.clone()]);
    (from.end, to.end) = (from.end - suffix, to.end - suffix);

    let can_split = depth > 0 && to.len() >= 4 * ANCHOR_BYTES;
    let anchor = [2, 1, 3].into_iter().filter(|_| can_split).find_map(|quarter| {
        let at = to.start + to.len() / 4 * quarter;
        let found = memmem::find(&old[from.clone()], &new[at..at + ANCHOR_BYTES])?;
        Some((from.start + found, at))
    });
    match anchor {
        Some((in_old, in_new)) => {
            find_regions((old, from.start..in_old), (new, to.start..in_new), depth - 1, regions);
            find_regions((old, in_old..from.end), (new, in_new..to.end), depth - 1, regions);
        }
        None if from.is_empty() && to.is_empty() => {}
        None => regions.push((from, to)),
    }
}

/// Comparing blocks first lets the comparison use `memcmp`.
const BLOCK_BYTES: usize = 1024;

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one.chunks_exact(BLOCK_BYTES).zip(other.chunks_exact(BLOCK_BYTES));
    let start = blocks.take_while(|(a, b)| a == b).count() * BLOCK_BYTES;
    start + one[start..].iter().zip(&other[start..]).take_while(|(a, b)| a == b).count()
}

fn common_suffix(one: &[u8], other: &[u8]) -> usize {
    let blocks = one.rchunks_exact(BLOCK_BYTES).zip(other.rchunks_exact(BLOCK_BYTES));
    let end = blocks.take_while(|(a, b)| a == b).count() * BLOCK_BYTES;
    let [one, other] = [one, other].map(|bytes| bytes[..bytes.len() - end].iter().rev());
    end + one.zip(other).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_edits_round_trip_and_store_little() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let old: Vec<u8> = (0..rng.usize(..50_000)).map(|_| rng.u8(..)).collect();
            let mut new = old.clone();
            for _ in 0..rng.usize(..6) {
                let at = rng.usize(..=new.len());
                let end = new.len().min(at + rng.usize(..40));
                new.splice(at..end, vec![rng.u8(..); rng.usize(..40)]);
            }
            let (mut data, mut rebuilt) = (Vec::new(), old.clone());
            let splices = compute(&old, &new, &mut data);
            apply(&mut rebuilt, &splices, &mut &data[..]).unwrap();
            assert!(rebuilt == new && data.len() < 1500, "seed {seed}: {} bytes", data.len());
        }
    }

    #[test]
    fn a_splice_outside_the_file_or_its_data_is_refused() {
        for (at, removed, added) in [(4, 0, 0), (1, 3, 0), (1, usize::MAX, 0), (0, 0, 2)] {
            let splices = [Splice { at, removed, added }];
            assert_eq!(apply(&mut b"abc".to_vec(), &splices, &mut &b"x"[..]), None);
        }
    }
}
