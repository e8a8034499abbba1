//! Numbers, times and long text, as a person wants them.

use abide::{Outcome, Tally, store::Timestamp};

/// `1 step`, `2 steps`.
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `12,345`.
pub(crate) fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub(crate) fn tally(tally: &Tally) -> String {
    format!("{}, {}", count(tally.steps, "step"), count(tally.usage.total_tokens(), "token"))
}

/// How a run stands, on one line.
pub(crate) fn outcome(outcome: &Outcome) -> String {
    let reason = outcome.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("agent {} {} after {}{reason}", outcome.agent_id, outcome.status, tally(&outcome.tree))
}

/// `5m ago`.
pub(crate) fn age(at: Timestamp) -> String {
    let seconds = Timestamp::now().since(at).as_secs();
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / size)
}

/// `2026-01-31T09:30:00Z`.
pub(crate) fn time(at: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(at.0)
        .map_or_else(|_| at.0.to_string(), |at| format!("{at:.0}"))
}

/// The start of `text`, on one line of at most `max_chars`.
pub(crate) fn gist(text: &str, max_chars: usize) -> String {
    let mut chars =
        text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut gist: String = chars.by_ref().take(max_chars).collect();
    gist.extend(chars.next().map(|_| '…'));
    gist
}

/// Enough of an id to tell agents apart, and to type.
pub(crate) fn short_id(id: &str) -> &str {
    &id[..id.floor_char_boundary(8)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gist_is_one_line_that_says_when_it_is_cut() {
        assert_eq!(gist(" a\n\n b ", 3), "a b");
        assert_eq!(gist("🦀🦀🦀", 2), "🦀🦀…");
    }

    #[test]
    fn any_time_can_be_shown() {
        assert_eq!(time(Timestamp(1_500)), "1970-01-01T00:00:01Z");
        assert_eq!(time(Timestamp(i64::MAX)), i64::MAX.to_string());
    }
}
