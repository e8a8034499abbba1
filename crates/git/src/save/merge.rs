//! Separates the user's edit from the agent's when both have changed one file.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this long, the diff settles for larger hunks.
const DIFF_LIMIT: Duration = Duration::from_secs(1);

/// Returns `edited` without the agent's work.
///
/// The agent turned `origin` into `saved`, and the user then turned `saved` into `edited`. Lines
/// that both have changed are the user's.
pub(super) fn without_agents_work(origin: &[u8], saved: &[u8], edited: &[u8]) -> Vec<u8> {
    let [origin, saved, edited] = [origin, saved, edited]
        .map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let (mut undoing, mut hunks) = (hunks(&saved, &origin), hunks(&saved, &edited));
    let overlap = |one: &Range<usize>, other: &Range<usize>| {
        one == other || one.start < other.end && other.start < one.end
    };
    undoing.retain(|(lines, _)| !hunks.iter().any(|(users, _)| overlap(lines, users)));
    hunks.append(&mut undoing);
    hunks.sort_by_key(|(lines, _)| (lines.start, lines.end));

    let (mut merged, mut done) = (Vec::<&[u8]>::new(), 0);
    for (lines, replacement) in hunks {
        merged.extend(saved[done..lines.start].iter().chain(replacement));
        done = lines.end;
    }
    merged.extend(&saved[done..]);
    merged.concat()
}

/// Returns each range of `old` that differs, with the lines of `new` that replace it.
fn hunks<'n, 't>(old: &[&'t [u8]], new: &'n [&'t [u8]]) -> Vec<(Range<usize>, &'n [&'t [u8]])> {
    let deadline = Some(Instant::now() + DIFF_LIMIT);
    let (mut hunks, mut position) = (Vec::new(), 0);
    for operation in capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline) {
        let (tag, removed, added) = operation.as_tag_tuple();
        if tag != DiffTag::Equal {
            hunks.push((position..position + removed.len(), &new[added]));
        }
        position += removed.len();
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_lines_stay_and_the_agents_are_undone() {
        for (origin, saved, edited, expected) in [
            ("a b c", "A b c", "A b C", "a b C"),
            ("a", "a agent", "a agent user", "a user"),
            ("a b", "A b", "user b", "user b"),
            ("a b c", "a c", "user a c", "user a b c"),
            ("a b", "a B", "a b", "a b"),
        ] {
            let lines = |words: &str| words.replace(' ', "\n") + "\n";
            let [origin, saved, edited] = [origin, saved, edited].map(lines);
            let merged = without_agents_work(origin.as_ref(), saved.as_ref(), edited.as_ref());
            assert_eq!(String::from_utf8(merged).unwrap(), lines(expected));
        }
    }
}
