//! Separates the user's edit from the agent's when both have changed one file.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this long, the diff settles for larger hunks.
const DIFF_LIMIT: Duration = Duration::from_secs(1);

/// A range of lines, and the lines that replace it.
type Hunk<'n, 't> = (Range<usize>, &'n [&'t [u8]]);

/// Returns `edited` without the agent's work.
///
/// The agent turned `origin` into `saved`, and the user then turned `saved` into `edited`. Lines
/// that both have changed are the user's.
pub(crate) fn without_agents_work(origin: &[u8], saved: &[u8], edited: &[u8]) -> Vec<u8> {
    let [origin, saved, edited] = [origin, saved, edited].map(lines);
    let (mut undoing, mut hunks) = (hunks(&saved, &origin), hunks(&saved, &edited));
    let overlap = |one: &Range<usize>, other: &Range<usize>| {
        one == other || one.start < other.end && other.start < one.end
    };
    undoing.retain(|(lines, _)| !hunks.iter().any(|(users, _)| overlap(lines, users)));
    hunks.append(&mut undoing);
    patched(&saved, hunks)
}

/// Returns `origin` without those edits of the user's that the agent took out of the file.
///
/// The user turned `base` into `origin`, and the agent then turned `origin` into `saved`. Where the
/// agent has other lines in place of the user's, it is taken to have edited the user's lines,
/// unless it `has_stashed` something.
pub(crate) fn without_undone_edits(
    [base, origin, saved]: [&[u8]; 3],
    has_stashed: bool,
) -> Vec<u8> {
    let [base, origin, saved] = [base, origin, saved].map(lines);
    let (mut undoing, agents) = (hunks(&origin, &base), hunks(&origin, &saved));
    undoing.retain(|(users, before)| {
        agents.iter().any(|(lines, after)| {
            let is_back = !before.is_empty() && after.windows(before.len()).any(|it| it == *before);
            let is_covered = lines.start <= users.start && users.end <= lines.end;
            is_covered && (is_back || after.is_empty() || has_stashed && !users.is_empty())
        })
    });
    patched(&origin, undoing)
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

/// Applies `hunks`, which must not overlap, to `old`.
fn patched<'t>(old: &[&'t [u8]], mut hunks: Vec<Hunk<'_, 't>>) -> Vec<u8> {
    hunks.sort_by_key(|(lines, _)| (lines.start, lines.end));
    let (mut merged, mut done) = (Vec::<&[u8]>::new(), 0);
    for (lines, replacement) in hunks {
        merged.extend(old[done..lines.start].iter().chain(replacement));
        done = lines.end;
    }
    merged.extend(&old[done..]);
    merged.concat()
}

/// Returns the hunks that turn `old` into `new`.
fn hunks<'n, 't>(old: &[&'t [u8]], new: &'n [&'t [u8]]) -> Vec<Hunk<'n, 't>> {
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

    fn text(words: &str) -> String {
        words.replace(' ', "\n") + "\n"
    }

    #[test]
    fn only_the_edits_that_the_agent_took_out_are_undone() {
        for (origin, saved, has_stashed, expected) in [
            ("user b c", "a b agent", false, "a b c"),
            ("user b C", "a b C agent", false, "a b C"),
            ("a c", "a b c agent", false, "a b c"),
            ("a c", "a agent c", true, "a c"),
            ("a b c user", "a b c user agent", true, "a b c user"),
            ("a b c user", "a b c agent", false, "a b c user"),
            ("a b c user", "a b c agent", true, "a b c"),
        ] {
            let texts = ["a b c", origin, saved].map(text);
            let merged =
                without_undone_edits(texts.each_ref().map(|it| it.as_bytes()), has_stashed);
            assert_eq!(String::from_utf8(merged).unwrap(), text(expected), "{texts:?}");
        }
    }

    #[test]
    fn the_users_lines_stay_and_the_agents_are_undone() {
        for (origin, saved, edited, expected) in [
            ("a b c", "A b c", "A b C", "a b C"),
            ("a", "a agent", "a agent user", "a user"),
            ("a b", "A b", "user b", "user b"),
            ("a b c", "a c", "user a c", "user a b c"),
            ("a b", "a B", "a b", "a b"),
        ] {
            let [origin, saved, edited] = [origin, saved, edited].map(text);
            let merged = without_agents_work(origin.as_ref(), saved.as_ref(), edited.as_ref());
            assert_eq!(String::from_utf8(merged).unwrap(), text(expected));
        }
    }
}
