//! Many processes sharing one store, and operating system limits on those processes.

use std::fs;

use abide_store_api::{
    Change, ClaimTarget, Claimed, LocalAgentStore, Maintenance, Revision, StoreExt, Timestamp,
    Watch,
};

use crate::{
    child::Child,
    support::{Folder, creation, files, put_run},
};

/// Sends a command to every child before reading any reply, so that they run concurrently.
fn ask_all(children: &mut [Child], command: impl Fn(usize) -> String) -> Vec<String> {
    children.iter_mut().enumerate().for_each(|(index, child)| child.send(&command(index)));
    children.iter_mut().map(|child| child.reply().unwrap()).collect()
}

fn count_ok(replies: &[String]) -> usize {
    replies.iter().filter(|reply| *reply == "ok").count()
}

#[tokio::test]
async fn sixteen_processes_create_a_store_concurrently_and_lose_nothing() {
    for folder in [Folder::plain(), Folder::repository()] {
        let mut children: Vec<_> = (0..16).map(|_| Child::start(&folder)).collect();
        assert_eq!(ask_all(&mut children, |index| format!("create t{index}")), ["ok"; 16]);
        let mut expected = Vec::new();
        for round in 0..5 {
            let replies = ask_all(&mut children, |index| format!("append t0 {round}.{index}"));
            assert_eq!(replies, ["ok"; 16]);
            expected.extend((0..16).map(|index| format!("{round}.{index}")));
        }
        assert_eq!(ask_all(&mut children, |index| format!("set k{index}")), ["ok"; 16]);

        let store = folder.open().await;
        let mut notes = store.notes("t0").await;
        notes.sort();
        expected.sort();
        assert_eq!(notes, expected);
        assert_eq!(store.roots().await.len(), 16);
        assert_eq!(store.settings().await.unwrap().len(), 16);
    }
}

#[tokio::test]
async fn one_process_gets_an_id_that_many_want_for_different_trees() {
    let folder = Folder::repository();
    let mut children: Vec<_> = (0..6).map(|_| Child::start(&folder)).collect();
    for round in 0..20 {
        let replies = ask_all(&mut children, |at| format!("create t{round}-{at} with r{round}"));
        let refusal = format!("run \"r{round}\" already exists");
        assert_eq!(count_ok(&replies), 1, "{replies:?}");
        assert!(replies.iter().all(|reply| reply == "ok" || *reply == refusal), "{replies:?}");
    }
    assert_eq!(folder.open().await.check().await.unwrap(), []);
}

#[tokio::test]
async fn one_process_owns_a_tree_until_it_is_killed() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[]).await;
    let mut children: Vec<_> = (0..4).map(|_| Child::start(&folder)).collect();
    let replies = ask_all(&mut children, |index| format!("claim t child{index}"));
    let owner = replies.iter().position(|reply| reply == "ok").unwrap();
    let naming_owner = replies.iter().filter(|reply| **reply == format!("held by child{owner}"));
    assert_eq!(naming_owner.count(), 3, "{replies:?}");

    children[owner].kill();
    assert_eq!(store.tree(&"t".into()).await.unwrap().unwrap().holder, None);
    store.own("t").await;
}

#[tokio::test]
async fn a_kill_loses_no_acknowledged_commit_and_leaves_none_half_done() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[]).await;
    for round in 0..12 {
        let before = store.notes("t").await.len();
        let mut child = Child::start(&folder);
        if round % 2 == 0 {
            assert_eq!(child.ask("claim t child"), "ok");
        }
        (0..200).for_each(|index| child.send(&format!("pair t {round}.{index}")));
        let mut replies: Vec<_> = (0..=round).map(|_| child.reply().unwrap()).collect();
        child.kill();
        replies.extend(std::iter::from_fn(|| child.reply()));

        let added = store.notes("t").await.split_off(before);
        let sent = (0..).flat_map(|index| [index; 2]).map(|index| format!("{round}.{index}"));
        assert_eq!(added, sent.take(added.len().next_multiple_of(2)).collect::<Vec<_>>());
        assert!(added.len() / 2 >= count_ok(&replies));
        assert_eq!(store.check().await.unwrap(), []);
    }
}

#[tokio::test]
async fn an_append_that_runs_out_of_space_leaves_nothing_behind() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &["before"]).await;
    let (log, listing) = (fs::read(folder.log("t")).unwrap(), files(&folder.store()));

    // The limit is 8 or 16 KiB, depending on the shell. A write that exceeds it is truncated.
    let mut child = Child::start_after(&folder, "trap '' XFSZ && ulimit -f 16");
    for command in
        ["append t 40000 bytes", "claim t child", "append t 40000 bytes", "blobs t 9 40000"]
    {
        let reply = child.ask(command);
        assert_eq!(reply.starts_with("cannot "), !command.starts_with("claim"), "{reply}");
        assert_eq!(fs::read(folder.log("t")).unwrap(), log);
        assert_eq!(files(&folder.store()), listing);
    }
    assert_eq!(child.ask("append t after"), "ok");
    assert_eq!(store.notes("t").await, ["before", "after"]);
    assert_eq!(folder.warnings(), [""; 0]);
}

#[tokio::test]
async fn a_thousand_owned_trees_need_few_descriptors() {
    let folder = Folder::repository();
    assert_eq!(Child::start_after(&folder, "ulimit -n 256").ask("run 1000 trees"), "1000");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_new_process_lists_and_creates_without_reading_logs_again() {
    const NOTE_BYTES: usize = 200_000;
    let folder = Folder::repository();
    let store = folder.open().await;
    for index in 0..20 {
        store.create(&format!("t{index}"), &[&"x".repeat(NOTE_BYTES)]).await;
    }
    assert_eq!(Child::start(&folder).ask("list"), "20");

    let mut child = Child::start(&folder);
    assert_eq!(child.ask("list"), "20");
    assert_eq!(child.ask("create new"), "ok");
    assert!(child.read_bytes() < NOTE_BYTES as u64, "it read {} bytes", child.read_bytes());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_owner_reads_only_the_lines_that_others_add() {
    const NOTE_BYTES: usize = 1_000_000;
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[&"x".repeat(NOTE_BYTES)]).await;
    let mut owner = Child::start(&folder);
    assert_eq!(owner.ask("claim t child"), "ok");
    let before = owner.read_bytes();
    for _ in 0..5 {
        store.append("t", &["outsider"]).await;
        assert_eq!(owner.ask("append t owner"), "ok");
    }
    assert!(owner.read_bytes() - before < NOTE_BYTES as u64 / 10);
}

#[tokio::test]
async fn a_watch_sees_a_commit_from_another_process() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[]).await;
    let mut child = Child::start(&folder);
    let watch = store.watch(Watch::Tree("t".into(), Revision(1)));
    let (heard, ()) = tokio::join!(watch, async { child.send("append t news") });
    heard.unwrap();
    assert_eq!(store.notes("t").await, ["news"]);
}

#[tokio::test]
async fn indexes_can_be_deleted_or_corrupted_while_a_handle_is_open() {
    let folder = Folder::plain();
    let index = folder.store().join(".abide-local/index");
    let (store, other) = (folder.open().await, folder.open().await);
    let corruptions: [&dyn Fn(); 2] = [&|| fs::remove_dir_all(&index).unwrap(), &|| {
        files(&index).iter().for_each(|file| fs::write(file, "{\0").unwrap());
    }];
    for (round, corrupt) in corruptions.iter().enumerate() {
        assert_eq!(store.roots().await.len(), round);
        let tree = format!("t{round}");
        let queued = creation(&tree).with(Change::SetQueue(Some("p".to_owned())));
        other.send(queued.with(Change::SetDue(Some(Timestamp(0))))).await.unwrap();
        corrupt();
        assert!(store.run(&format!("{tree}-run").into()).await.unwrap().is_some());
        let claimed = store.try_claim(ClaimTarget::Queue("p".to_owned()), "worker").await;
        assert!(matches!(claimed, Claimed::Granted(lease) if lease.tree.as_str() == tree));
    }
    assert_eq!(folder.open().await.roots().await, ["t0", "t1"]);
}

#[tokio::test]
async fn ids_stay_unique_when_old_notices_are_dropped() {
    let folder = Folder::plain();
    let (store, other) = (folder.open().await, folder.open().await);
    store.create("early", &[]).await;
    let run = |index| format!("{index:0500}");
    let runs = (0..4500).map(|index| put_run(&run(index), "large"));
    other.send(runs.fold(creation("large"), |commit, run| commit.with(run))).await.unwrap();
    other.create("next", &[]).await;
    other.create("last", &[]).await;
    other.create("trimmed", &[]).await;

    let rival = creation("rival").with(put_run(&run(7), "rival"));
    assert!(store.send(rival).await.unwrap_err().to_string().ends_with("already exists"));
}

#[tokio::test]
async fn a_tree_that_stays_locked_does_not_block_the_others() {
    let folder = Folder::plain();
    folder.open().await.create("stuck", &["one"]).await;
    let lock = fs::File::open(folder.store().join(".abide-local/locks/stuck")).unwrap();
    lock.lock().unwrap();

    let store = folder.open().await;
    store.create("other", &["two"]).await;
    assert_eq!(store.roots().await, ["other", "stuck"]);
}
