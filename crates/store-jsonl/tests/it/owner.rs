//! An owned tree whose agent runs git in the repository that contains the store.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use abide_store_api::{
    Change, Lease, LocalAgentStore, Maintenance, Revision, Seq, StoreError, TreeCommit, Watch,
};

use crate::{
    child::Child,
    support::{Folder, Store, files, note, put_blob},
};

const DISRUPTIONS: [fn(&Folder); 7] = [
    |folder| drop(folder.git("stash -u")),
    |folder| drop(folder.git("stash --all")),
    |folder| drop(folder.git("clean -ffdx")),
    |folder| drop(folder.git("reset --hard")),
    |folder| drop((folder.commit_all(), folder.git("reset --hard HEAD~"))),
    |folder| fs::remove_dir_all(folder.store()).unwrap(),
    |folder| folder.edit_log("t", |log| log[..log.len() / 2].to_owned()),
];

/// Creates and claims the tree `t`. The tree has the note `old`, followed by the note `new` and a
/// blob that are not committed to git.
async fn owner(is_tracked: bool) -> (Folder, Store, Lease) {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &["old"]).await;
    if is_tracked {
        folder.commit_all();
    }
    let lease = store.own("t").await;
    store.send(note("t", "new").with(put_blob("b", "data")).fenced(lease.fence)).await.unwrap();
    (folder, store, lease)
}

/// Checks the tree in a fresh clone, so that the data can only come from the store's tracked files.
async fn assert_in_git(folder: &Folder, notes: &[&str]) {
    folder.git("add -A");
    folder.git("commit --allow-empty -m work");
    let clone = folder.clone_with("");
    let store = clone.open().await;
    assert_eq!(store.notes("t").await, notes);
    assert_eq!(store.read_blob("t", "b").await.unwrap(), b"data");
    assert_eq!(store.check().await.unwrap(), []);
    assert!(clone.store().join("trees/.gitattributes").exists());
}

#[tokio::test]
async fn an_owner_restores_its_lines_and_blobs() {
    for (disrupt, is_tracked) in DISRUPTIONS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (folder, store, lease) = owner(is_tracked).await;
        disrupt(&folder);
        store.send(note("t", "next").fenced(lease.fence).after(Seq(2))).await.unwrap();
        assert_in_git(&folder, &["old", "new", "next"]).await;
    }
}

#[tokio::test]
async fn an_owner_restores_lost_files_before_it_releases_its_lease() {
    for disrupt in DISRUPTIONS {
        let (folder, store, lease) = owner(true).await;
        disrupt(&folder);
        store.release(&lease).await.unwrap();
        assert_in_git(&folder, &["old", "new"]).await;
    }
}

#[tokio::test]
async fn outsiders_commits_before_and_after_the_loss_are_kept() {
    for disrupt in DISRUPTIONS {
        let (folder, store, lease) = owner(true).await;
        let mut outsider = Child::start(&folder);
        assert_eq!(outsider.ask("append t before"), "ok");
        disrupt(&folder);
        assert_eq!(outsider.ask("append t after"), "ok");
        disrupt(&folder);
        store.send(note("t", "next").fenced(lease.fence).after(Seq(4))).await.unwrap();
        assert_in_git(&folder, &["old", "new", "before", "after", "next"]).await;
    }
}

#[tokio::test]
async fn lost_lines_are_restored_even_if_the_owner_is_killed_first() {
    for (disrupt, is_tracked) in DISRUPTIONS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (folder, store, lease) = owner(is_tracked).await;
        store.release(&lease).await.unwrap();
        let mut child = Child::start(&folder);
        assert_eq!([child.ask("claim t child"), child.ask("append t last")], ["ok"; 2]);
        disrupt(&folder);
        child.kill();
        assert_eq!(folder.open().await.roots().await, ["t"]);
        assert_in_git(&folder, &["old", "new", "last"]).await;
    }
}

#[tokio::test]
async fn a_dead_owners_lines_are_not_restored_on_another_branch() {
    let (folder, store, _) = owner(true).await;
    drop(store);
    folder.git("checkout -b saved");
    folder.commit_all();
    // Repeat until HEAD's timestamp changes, because git may run within one tick of the file clock.
    let head = folder.root().join(".git/HEAD");
    let modified = || fs::metadata(&head).unwrap().modified().unwrap();
    let switched_at = modified();
    while {
        folder.git("checkout main");
        modified() == switched_at
    } {}

    assert_eq!(folder.open().await.notes("t").await, ["old"]);
    folder.assert_clean();
    assert!(folder.warnings()[0].contains("is saved in"));
}

#[tokio::test]
async fn a_released_or_deleted_tree_is_not_restored() {
    let (folder, store, lease) = owner(true).await;
    store.release(&lease).await.unwrap();
    folder.git("stash -u");
    assert_eq!(store.notes("t").await, ["old"]);

    store.own("t").await;
    store.send(TreeCommit::new("t".into()).with(Change::DeleteTree)).await.unwrap();
    assert_eq!(folder.open().await.roots().await, [""; 0]);
}

#[tokio::test]
async fn a_log_that_is_changed_while_owned_is_backed_up() {
    let (folder, store, lease) = owner(true).await;
    folder.edit_log("t", |log| log.replace("\"new\"", "\"someone else's\""));
    store.send(note("t", "next").fenced(lease.fence)).await.unwrap();
    assert_in_git(&folder, &["old", "new", "next"]).await;
    let warnings = folder.warnings();
    let (_, backup) = warnings[0].split_once("is saved in ").unwrap();
    assert!(fs::read_to_string(&files(backup.as_ref())[0]).unwrap().contains("someone else's"));
}

#[tokio::test]
async fn commits_pulled_into_an_owned_tree_are_kept() {
    let (folder, store, lease) = owner(true).await;
    folder.commit_all();
    let clone = folder.clone_with("");
    clone.open().await.append("t", &["pulled"]).await;
    clone.commit_all();
    folder.git(&format!("pull {}", clone.root().display()));
    store.send(note("t", "next").fenced(lease.fence).after(Seq(3))).await.unwrap();
    folder.git("reset --hard HEAD~");
    assert_eq!(store.notes("t").await, ["old", "new", "pulled", "next"]);
}

#[tokio::test]
async fn watching_and_renewing_let_a_tool_pop_its_stash() {
    let (folder, store, lease) = owner(false).await;
    folder.git("stash -u");
    store.renew(&lease).await.unwrap();
    store.watch(Watch::Tree("t".into(), Revision::ZERO)).await.unwrap();
    folder.git("stash pop");
    store.send(note("t", "next").fenced(lease.fence)).await.unwrap();
    assert_in_git(&folder, &["old", "new", "next"]).await;
    assert_eq!(folder.warnings(), [""; 0]);
}

#[tokio::test]
async fn an_owner_whose_lease_is_wiped_stops() {
    let (folder, store, lease) = owner(true).await;
    fs::remove_dir_all(folder.root().join(".git/abide")).unwrap();
    let refusal = store.send(note("t", "next").fenced(lease.fence)).await;
    assert!(matches!(refusal, Err(StoreError::LeaseLost(_))), "{refusal:?}");
    store.own("t").await;
    assert_eq!(Child::start(&folder).ask("claim t child"), "held by the test");
}

#[tokio::test]
async fn a_store_that_is_gone_with_its_mirrors_is_unavailable_until_it_is_back() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &["old"]).await;
    let next = note("t", "next").fenced(store.own("t").await.fence);
    let elsewhere = folder.root().join("elsewhere");
    fs::rename(folder.store(), &elsewhere).unwrap();

    let refusal = store.send(next.clone()).await.unwrap_err();
    assert!(matches!(refusal, StoreError::Unavailable { .. }), "{refusal:?}");
    assert!(refusal.to_string().contains("deleted or moved"), "{refusal}");
    assert!(store.entries(Default::default()).await.is_err() && !folder.store().exists());

    fs::rename(&elsewhere, folder.store()).unwrap();
    store.send(next).await.unwrap();
    assert_eq!(store.notes("t").await, ["old", "next"]);
}

#[tokio::test]
async fn git_running_during_commits_loses_none() {
    for is_tracked in [false, true] {
        let (folder, store, lease) = owner(is_tracked).await;
        let mut expected = vec!["old".to_owned(), "new".to_owned()];
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                // Either command may fail on a file that appears while it runs.
                for command in ["clean -ffdx", "reset --hard"].repeat(25) {
                    folder.try_git(command);
                }
                is_over.store(true, Ordering::Relaxed);
            });
            let runtime = tokio::runtime::Handle::current();
            let (store, lease, expected, is_over) = (&store, &lease, &mut expected, &is_over);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    let text = expected.len().to_string();
                    let commit = note("t", &text).with(put_blob(&text, text.as_str()));
                    let commit = commit.fenced(lease.fence).after(Seq(expected.len() as u64));
                    while let Err(error) = runtime.block_on(store.send(commit.clone())) {
                        assert!(matches!(error, StoreError::Unavailable { .. }), "{error}");
                    }
                    expected.push(text);
                }
            });
        });
        store.release(&lease).await.unwrap();
        assert_in_git(&folder, &expected.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
}
