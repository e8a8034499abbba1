//! The parts of the crate that the conformance suite does not reach.

use std::{
    fs,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use abide_store_api::backend::{Presence, PresenceId, Topic, Watchers};
use futures_util::FutureExt;

use crate::support::*;

#[test]
fn a_presence_is_alive_until_it_is_dropped() {
    let dir = tempfile::tempdir().unwrap();
    let dir = &dir.path().join("not/yet/there");
    let (first, second) = (Presence::announce(dir).unwrap(), Presence::announce(dir).unwrap());
    let ids = [first.id(), second.id()];
    let alive = || ids.map(|id| Presence::is_alive(dir, id).unwrap());
    assert_eq!(alive(), [true, true]);
    drop(first);
    assert_eq!(alive(), [false, true]);
}

#[test]
fn the_file_of_a_killed_process_counts_as_dead_and_is_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let id = PresenceId::random();
    let [dead, foreign] = [id.to_string(), "notes.txt".into()].map(|name| dir.path().join(name));
    fs::write(&dead, "").unwrap();
    fs::write(&foreign, "").unwrap();
    assert!(!Presence::is_alive(dir.path(), id).unwrap());
    Presence::announce(dir.path()).unwrap();
    assert_eq!([dead.exists(), foreign.exists()], [false, true]);
}

#[tokio::test]
async fn a_watcher_wakes_for_its_own_topic_which_is_forgotten_with_its_last_watcher() {
    let (watchers, holds) = (Watchers::default(), AtomicBool::new(false));
    let topic = Topic::Tree(tree());
    let wait = || {
        watchers.wait(topic.clone(), Duration::MAX, || async { Ok(holds.load(Ordering::Relaxed)) })
    };
    let mut waiting = pin!(wait());
    assert!((&mut waiting).now_or_never().is_none());
    assert!(wait().now_or_never().is_none());
    assert_eq!(watchers.watched(), std::slice::from_ref(&topic));

    holds.store(true, Ordering::Relaxed);
    watchers.wake(&Topic::Queues);
    assert!((&mut waiting).now_or_never().is_none());
    watchers.wake(&topic);
    waiting.now_or_never().unwrap().unwrap();
    assert_eq!(watchers.watched(), []);
}

#[test]
fn json_is_exactly_one_value_without_the_space_around_it() {
    assert_eq!(Json::parse(" \r\n[1, 2]\n").unwrap().as_str(), "[1, 2]");
    for text in ["", "{", "1 2", "\"\n\"", "NaN"] {
        assert!(Json::parse(text).is_err(), "{text:?}");
    }
}

#[test]
fn tokens_are_written_as_hex_and_read_back() {
    let text = serde_json::to_string(&Fence(u64::MAX - 1)).unwrap();
    assert_eq!(text, r#""fffffffffffffffe""#);
    assert_eq!(serde_json::from_str::<Fence>(&text).unwrap(), Fence(u64::MAX - 1));
    assert_eq!(CommitId(10).to_string(), "000000000000000a");
}

#[test]
fn time_saturates() {
    assert_eq!(Timestamp(1).plus(Duration::MAX), Timestamp(i64::MAX));
    assert_eq!(Timestamp(-2).minus(Duration::MAX), Timestamp(i64::MIN));
    assert_eq!(Timestamp(1).since(Timestamp(2)), Duration::ZERO);
}

#[test]
fn json_that_could_not_be_read_again_is_not_written() {
    let reserved = serde_json::json!([{ "$serde_json::private::RawValue": "1" }]);
    assert!(Json::parse(reserved.to_string()).is_err());
    assert!(Json::encode(&reserved).is_err());
}
