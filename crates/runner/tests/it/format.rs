//! Checks a sample of every event of format 1, with every field. Never change an existing sample.

use std::collections::BTreeSet;

use abide_runner::journal::Event;

#[test]
fn every_kind_of_event_reads_and_writes_as_in_format_1() {
    let mut kinds = BTreeSet::new();
    for line in include_str!("format-1.jsonl").lines() {
        let event: Event = serde_json::from_str(line).expect(line);
        assert_eq!(serde_json::to_string(&event).unwrap(), line);
        kinds.extend(line.split('"').nth(1));
    }
    assert_eq!(kinds, Event::TYPES.iter().copied().collect());
}
