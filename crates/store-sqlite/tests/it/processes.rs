//! Tests with many processes on one file, some of which are killed.

use std::{fs::File, pin::pin, time::Duration};

use abide_store_api::{
    Claimed, LocalAgentStore, Maintenance, Revision, StoreError, StoreExt, TreeQuery, Watch,
};
use futures_util::FutureExt;
use tokio::time::timeout;

use crate::{
    child::Child,
    support::{Store, StoreFixture, append, claim, create_tree, own, texts},
};

/// Sends every child its commands before waiting for any answer, and returns all the answers.
fn ask_all(children: &mut [Child], commands: impl Fn(usize) -> Vec<String>) -> Vec<String> {
    for (number, child) in children.iter_mut().enumerate() {
        commands(number).iter().for_each(|command| child.tell(command));
    }
    let answers = children
        .iter_mut()
        .enumerate()
        .flat_map(|(number, child)| commands(number).into_iter().map(|_| child.answer().unwrap()));
    answers.collect()
}

fn turnstile(fixture: &StoreFixture) -> File {
    File::open(fixture.dir.path().join("state.db-locks/turnstile")).unwrap()
}

#[tokio::test]
async fn sixteen_processes_create_one_store_and_one_of_them_owns_a_tree() {
    for _ in 0..3 {
        let fixture = StoreFixture::new();
        let path = fixture.dir.path().join("not/there/yet/state.db");
        let mut children: Vec<_> = (0..16).map(|_| Child::spawn(&path)).collect();
        let answers = ask_all(&mut children, |n| vec!["open".into(), format!("create_tree t{n}")]);
        assert_eq!(answers, ["ok"; 32]);

        let mut answers = ask_all(&mut children, |n| vec![format!("claim t0 {n} process")]);
        let winner = answers.iter().position(|answer| answer == "ok").unwrap();
        answers.remove(winner);
        assert_eq!(answers, vec![format!("held by {winner}"); 15]);

        let store = Store::open(&path).await.unwrap();
        assert_eq!(store.trees(TreeQuery::default()).await.unwrap().items.len(), 16);
    }
}

#[tokio::test]
async fn a_process_killed_while_it_creates_the_store_leaves_one_that_opens() {
    for stage in ["state.db", "state.db-journal", "state.db-wal", "state.db-shm"] {
        let fixture = StoreFixture::new();
        let mut child = Child::spawn(&fixture.path);
        child.tell("open");
        while !fixture.listing().iter().any(|name| name == stage || name == "state.db-locks") {
            std::thread::yield_now();
        }
        child.kill();
        assert_eq!(fixture.with_tree().await.check().await.unwrap(), []);
    }
}

#[tokio::test]
async fn many_processes_appending_to_one_tree_lose_nothing() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let mut children: Vec<_> = (0..8).map(|_| Child::open(&fixture.path)).collect();
    let sent = |n| (0..50).map(move |i| format!("{n}:{i}"));
    let answers =
        ask_all(&mut children, |n| sent(n).map(|text| format!("append t {text}")).collect());
    assert_eq!(answers, ["ok"; 400]);

    let mut stored = texts(&store, "t").await;
    // The sort is stable, so each process's events stay in the order in which they were stored.
    stored.sort_by_key(|text| text.chars().next());
    assert_eq!(stored, (0..8).flat_map(sent).collect::<Vec<_>>());
    assert_eq!(store.check().await.unwrap(), []);
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_commit_and_tears_none() {
    let fixture = StoreFixture::new();
    drop(fixture.with_tree().await);
    let mut count = 0;
    for round in 0..12 {
        let mut child = Child::open(&fixture.path);
        child.tell(&format!("stream t {count}"));
        let heard = std::iter::from_fn(|| child.answer()).nth(round * 11);
        child.kill();
        let acknowledged = std::iter::from_fn(|| child.answer()).last().or(heard);
        let acknowledged: usize = acknowledged.unwrap().parse().unwrap();

        let store = fixture.store().await;
        let stored = texts(&store, "t").await;
        count = stored.len();
        assert!(count == acknowledged || count == acknowledged + 2, "{count} {acknowledged}");
        assert_eq!(stored, (1..=count).map(|seq| seq.to_string()).collect::<Vec<_>>());
        assert_eq!(store.check().await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_killed_owner_is_replaced_immediately_unless_its_lease_is_timed() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    create_tree(&store, "timed").await;
    let mut child = Child::open(&fixture.path);
    assert_eq!(child.ask("claim t child process"), "ok");
    assert_eq!(child.ask("claim timed child timed"), "ok");
    let holder = async |tree: &str| store.tree(&tree.into()).await.unwrap().unwrap().holder;
    assert_eq!(holder("t").await.unwrap().name, "child");
    assert!(matches!(store.claim(claim("t", "me")).await, Ok(Claimed::Held(_))));

    child.kill();
    assert_eq!(holder("t").await, None);
    own(&store, "t").await;
    assert!(matches!(store.claim(claim("timed", "me")).await, Ok(Claimed::Held(_))));
}

#[tokio::test]
async fn an_owner_that_another_process_replaced_cannot_commit() {
    let fixture = StoreFixture::new();
    let fence = own(&fixture.with_tree().await, "t").await.fence;
    let mut child = Child::open(&fixture.path);
    assert_eq!(child.ask("claim t child process"), "ok");
    let late = fixture.store().await.commit(append("t", "late").fenced(fence).into()).await;
    assert!(matches!(late, Err(StoreError::LeaseLost(_))), "{late:?}");
}

#[tokio::test]
async fn opening_and_reading_work_while_another_writer_holds_the_lock() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    store.commit(append("t", "before").into()).await.unwrap();
    let other = fixture.sqlite();
    other.execute_batch("BEGIN EXCLUSIVE; DELETE FROM events").unwrap();
    let mut commit = store.commit(append("t", "after").into());
    assert!((&mut commit).now_or_never().is_none());

    assert_eq!(texts(&store, "t").await, ["before"]);
    assert_eq!(texts(&fixture.store().await, "t").await, ["before"]);
    Child::open(&fixture.path);

    other.execute_batch("ROLLBACK").unwrap();
    commit.await.unwrap();
    assert_eq!(texts(&store, "t").await, ["before", "after"]);
}

#[tokio::test]
async fn a_busy_process_does_not_starve_another() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let mut child = Child::open(&fixture.path);
    let revision = store.tree(&"t".into()).await.unwrap().unwrap().revision;
    child.tell("flood t");
    store.watch(Watch::Tree("t".into(), revision)).await.unwrap();
    for _ in 0..50 {
        store.commit(append("t", "mine").into()).await.unwrap();
    }
    child.kill();
    let stored = texts(&store, "t").await;
    assert_eq!(stored.iter().filter(|text| *text == "mine").count(), 50);
}

#[tokio::test]
async fn a_writer_that_is_waiting_goes_before_one_that_comes_later() {
    let fixture = StoreFixture::new();
    let (early, late) = (fixture.with_tree().await, fixture.store().await);
    let (other, turnstile) = (fixture.sqlite(), turnstile(&fixture));
    for _ in 0..10 {
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        let mut first = early.commit(append("t", "early").into());
        assert!((&mut first).now_or_never().is_none());
        while turnstile.try_lock().is_ok() {
            turnstile.unlock().unwrap();
            std::thread::yield_now();
        }
        let mut second = late.commit(append("t", "late").into());
        assert!((&mut second).now_or_never().is_none());
        other.execute_batch("ROLLBACK").unwrap();
        assert!(first.await.unwrap().last_seq < second.await.unwrap().last_seq);
    }
}

#[tokio::test]
async fn a_stopped_writer_that_holds_the_turnstile_does_not_block_others_for_ever() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let turnstile = turnstile(&fixture);
    turnstile.lock().unwrap();
    store.commit(append("t", "past").into()).await.unwrap();
}

#[tokio::test]
async fn one_watch_among_a_thousand_wakes_for_a_commit_by_another_process() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let mut child = Child::open(&fixture.path);
    let idle =
        (0..1_000).map(|n| store.watch(Watch::Tree(format!("idle{n}").into(), Revision::ZERO)));
    let mut idle = pin!(futures_util::future::select_all(idle));
    for _ in 0..3 {
        let revision = store.tree(&"t".into()).await.unwrap().unwrap().revision;
        let watch =
            timeout(Duration::from_secs(50), store.watch(Watch::Tree("t".into(), revision)));
        // This read queues behind the watch's first check, so that check cannot see the commit.
        let commit = async {
            texts(&store, "t").await;
            assert_eq!(child.ask("append t news"), "ok");
        };
        tokio::select! {
            biased;
            _ = &mut idle => panic!("a watch on another tree returned"),
            (heard, ()) = async { tokio::join!(biased; watch, commit) } => {
                heard.expect("the poller should have woken the watch").unwrap();
            }
        }
    }
}
