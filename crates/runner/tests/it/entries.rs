//! The entries that the runner stores outside its trees.

use std::num::NonZeroUsize;

use abide_runner::queue::Queue;
use abide_store_api::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, Json, StoreError, Timestamp,
};

use crate::support::*;

async fn only_entry(rig: &Rig) -> Entry {
    let entries = rig.store.entries(EntryQuery::default()).await.unwrap().items;
    <[Entry; 1]>::try_from(entries).map(|[entry]| entry).unwrap()
}

/// Rewrites the only entry in a newer format, and asserts that `attempt` fails without changing it.
async fn assert_newer_is_refused(rig: &Rig, attempt: impl AsyncFnOnce() -> Option<Error>) {
    let Entry { namespace, key, value, .. } = only_entry(rig).await;
    assert_eq!(value.decode::<Value>().unwrap()["format"], 1);
    let newer = Json::from(json!({"format": 2}));
    let change = EntryChange { namespace, key, value: Some(newer.clone()), expect: Expect::Any };
    rig.store.commit(EntryCommit::new([change]).into()).await.unwrap();

    let error = attempt().await;
    assert!(matches!(error, Some(Error::Store(StoreError::NewerFormat { .. }))), "{error:?}");
    assert_eq!(only_entry(rig).await.value, newer);
}

#[tokio::test(start_paused = true)]
async fn a_spent_key_of_a_newer_format_is_refused_and_does_not_run_again() {
    let rig = Rig::new();
    let agent = Agent::keyed("key", rig.options());
    let send = async || agent.send(Prompt::new("go").key("key")).await;
    send().await.unwrap().wait().await.unwrap();
    assert!(control::prune(&rig.store, agent.id(), Timestamp(i64::MAX)).await.unwrap());

    assert_newer_is_refused(&rig, async || send().await.err()).await;
    assert_eq!(rig.asked().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn seats_of_a_newer_format_are_refused_untouched() {
    let rig = Rig::new();
    let mut options = rig.options();
    options.capacity.max_running_trees = NonZeroUsize::new(1);
    Agent::new(options.clone()).submit("go").await.unwrap();
    let queue = Queue::new(&options);
    queue.claim().await.unwrap().unwrap().give_back().await;

    assert_newer_is_refused(&rig, async || queue.claim().await.err()).await;
}
