//! Distinguishes an edit of a pull request from a push. Bitbucket sends the same event for both,
//! and the payload does not contain the previous state.

use jiff::SignedDuration;
use serde::Deserialize;

use super::End;
use crate::channels::forge::notice::{self, Pull};

/// Log entries that are this close to a delivery's own time may describe the delivery's change.
const MARGIN: SignedDuration = SignedDuration::from_secs(30);

/// An entry in a pull request's activity log.
#[derive(Deserialize)]
pub(super) struct Activity {
    update: Option<Update>,
}

/// The state of a pull request after an update.
#[derive(Deserialize)]
struct Update {
    date: Option<String>,
    source: Option<End>,
    title: Option<String>,
    description: Option<String>,
    draft: Option<bool>,
}

/// Returns whether `log` shows that `pull` already had its head commit before its latest update,
/// and that the update did not mark it as ready.
pub(super) fn is_edit(pull: &Pull, log: Vec<Activity>) -> bool {
    let Some(updated_at) = pull.updated_at else { return false };
    let updates = log.into_iter().filter_map(|entry| entry.update);
    let earlier = updates
        .filter_map(|mut update| Some((notice::time(update.date.take())?, update)))
        .filter(|(date, _)| updated_at.duration_since(*date) > MARGIN);
    let Some((_, before)) = earlier.max_by_key(|(date, _)| *date) else { return false };
    let has_same_head = before.source.and_then(|source| source.commit).is_some_and(|commit| {
        commit.hash.starts_with(&pull.head) || pull.head.starts_with(&commit.hash)
    });
    let has_new_text = before.title.unwrap_or_default() != pull.title
        || before.description.unwrap_or_default() != pull.description;
    // The log is not documented to record drafts. Where it does not, only a change to the text
    // shows that the update was something other than marking the pull request as ready.
    has_same_head && before.draft.map_or(has_new_text, |was_draft| !was_draft)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_an_update_that_keeps_an_earlier_head_and_is_not_a_draft_becoming_ready_is_an_edit() {
        let pull = Pull {
            head: "bbb".to_owned(),
            title: "New".to_owned(),
            updated_at: "2026-01-01T12:00:00.5+00:00".parse().ok(),
            ..Pull::default()
        };
        let update = |time: &str, hash: &str, title: &str, draft: Value| {
            let (date, source) = (format!("2026-01-01T{time}Z"), json!({"commit": {"hash": hash}}));
            json!({"update": {"date": date, "source": source, "title": title, "draft": draft}})
        };
        for (before, expected) in [
            (update("11:00:00", "bbb", "Old", Value::Null), true),
            (update("11:00:00", "bbb", "New", false.into()), true),
            (update("11:00:00", "bbb", "Old", true.into()), false),
            (update("11:00:00", "bbb", "New", Value::Null), false),
            (update("11:00:00", "aaa", "Old", false.into()), false),
            (json!({"comment": {}}), false),
        ] {
            let own = update("12:00:00", "bbb", "New", false.into());
            let later = update("13:00:00", "bbb", "Newer", false.into());
            let first = update("10:00:00", "000", "Old", false.into());
            let log = serde_json::from_value(json!([later, own, before, first])).unwrap();
            assert_eq!(is_edit(&pull, log), expected, "{before}");
        }
    }
}
