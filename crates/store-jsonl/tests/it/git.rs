//! A store inside a git checkout.

use std::{fs, time::Duration};

use abide_store_api::{
    Change, ClaimTarget, Claimed, LocalAgentStore, Maintenance, StoreExt, Timestamp, TreeQuery,
};

use crate::support::{Folder, Store, creation, files, note, put_blob, put_run};

async fn is_held(store: &Store, tree: &str) -> bool {
    matches!(store.try_claim(ClaimTarget::Tree(tree.into()), "rival").await, Claimed::Held(_))
}

#[tokio::test]
async fn opening_reading_and_owning_leave_git_clean() {
    let origin = Folder::repository();
    let store = origin.open().await;
    assert_eq!(store.roots().await, [""; 0]);
    assert_eq!(store.settings().await.unwrap(), [""; 0]);
    assert_eq!(origin.git("status --porcelain --ignored"), "");
    store.send(creation("t").with(put_blob("b", "data"))).await.unwrap();
    store.set(&[("key", "1")]).await;
    origin.commit_all();

    let clone = origin.clone_with("");
    let store = clone.open().await;
    let lease = store.own("t").await;
    assert_eq!(store.roots().await, ["t"]);
    assert_eq!(store.read_blob("t", "b").await.unwrap(), b"data");
    assert_eq!(store.settings().await.unwrap(), ["key=1"]);
    assert_eq!(store.check().await.unwrap(), []);
    assert_eq!(clone.git("status --porcelain --ignored"), "");
    store.release(&lease).await.unwrap();
    clone.assert_clean();

    store.append("t", &["one", "two"]).await;
    assert_eq!(clone.git("diff --numstat"), "2\t0\thistory/trees/t/000001.jsonl\n");
}

#[tokio::test]
async fn gits_conversions_change_no_blob_and_no_log() {
    let origin = Folder::repository();
    origin.git("config core.autocrlf true");
    let attributes = "* text=auto ident\nhistory/trees/** working-tree-encoding=UTF-16\n";
    fs::write(origin.root().join(".gitattributes"), attributes).unwrap();
    let blobs =
        creation("t").with(put_blob("lf", "$Id$\nb\n")).with(put_blob("crlf", "a\r\nb\r\n"));
    origin.open().await.send(blobs).await.unwrap();
    origin.commit_all();

    let clone = origin.clone_with("-c core.autocrlf=true");
    let store = clone.open().await;
    assert_eq!(store.read_blob("t", "lf").await.unwrap(), b"$Id$\nb\n");
    assert_eq!(store.read_blob("t", "crlf").await.unwrap(), b"a\r\nb\r\n");
    assert_eq!(fs::read(clone.log("t")).unwrap(), fs::read(origin.log("t")).unwrap());
    clone.assert_clean();
}

#[tokio::test]
async fn no_file_passes_50_mib() {
    let mut blob = vec![0; 120 << 20];
    blob.iter_mut().step_by(1 << 20).zip(1..).for_each(|(byte, mark)| *byte = mark);
    let text = "x".repeat(14 << 20);
    let origin = Folder::repository();
    let store = origin.open().await;
    store.send(creation("t").with(put_blob("large", blob.clone()))).await.unwrap();
    store.append("t", &[&text, &text, "small", &text, &text]).await;
    origin.commit_all();

    let clone = origin.clone_with("");
    let sizes = files(&clone.store()).into_iter().map(|file| fs::metadata(file).unwrap().len());
    assert!(sizes.max().unwrap() <= 50 << 20);
    let store = clone.open().await;
    assert!(store.read_blob("t", "large").await.unwrap() == blob);
    let sizes: Vec<_> =
        store.payloads("t").await.unwrap().iter().map(|it| it.as_str().len()).collect();
    assert_eq!(sizes, [text.len() + 2, text.len() + 2, 7, text.len() + 2, text.len() + 2]);
}

#[tokio::test]
async fn an_open_handle_follows_a_git_checkout() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &["base"]).await;
    folder.commit_all();
    folder.git("checkout -b side");
    store.append("t", &["side"]).await;
    store.create("only", &[]).await;
    store.set(&[("key", "1")]).await;
    folder.commit_all();
    assert_eq!(store.roots().await, ["only", "t"]);

    folder.git("checkout main");
    assert_eq!(store.roots().await, ["t"]);
    assert_eq!(store.settings().await.unwrap(), [""; 0]);
    assert_eq!(store.run(&"only-run".into()).await.unwrap(), None);
    // This line is the same length as the other branch's, so file size cannot reveal the change.
    store.append("t", &["main"]).await;
    folder.commit_all();

    folder.git("checkout side");
    assert_eq!(store.notes("t").await, ["base", "side"]);
    assert!(store.run(&"only-run".into()).await.unwrap().is_some());
    assert_eq!(folder.warnings(), [""; 0]);
    folder.assert_clean();
}

#[tokio::test]
async fn ids_and_queues_reflect_a_pull_immediately() {
    let origin = Folder::repository();
    let theirs = origin.open().await;
    theirs.create("t", &[]).await;
    origin.commit_all();
    let clone = origin.clone_with("");
    let queued =
        note("t", "go").with(put_run("pulled", "t")).with(Change::SetQueue(Some("p".into())));
    theirs.send(queued.with(Change::SetDue(Some(Timestamp(0))))).await.unwrap();
    origin.commit_all();

    let store = clone.open().await;
    let queue = || ClaimTarget::Queue("p".to_owned());
    assert_eq!(store.try_claim(queue(), "worker").await, Claimed::Nothing);
    clone.git("pull");
    let refusal = store.send(creation("rival").with(put_run("pulled", "rival"))).await.unwrap_err();
    assert_eq!(refusal.to_string(), "run \"pulled\" already exists");
    assert!(matches!(store.try_claim(queue(), "worker").await, Claimed::Granted(_)));
}

#[tokio::test]
async fn a_listing_reflects_a_patch_that_leaves_gits_index_alone() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[]).await;
    folder.commit_all();
    store.append("t", &["patched"]).await;
    let patch = folder.root().join(".git/change.patch");
    fs::write(&patch, folder.git("diff").trim_end().to_owned() + "\n").unwrap();
    folder.git("checkout .");

    let last_seq = async || store.trees(TreeQuery::default()).await.unwrap().items[0].last_seq.0;
    let index = || fs::read(folder.root().join(".git/index")).unwrap();
    let (seq_before, index_before) = (last_seq().await, index());
    folder.git("apply .git/change.patch");
    assert_eq!((last_seq().await, index()), (seq_before + 1, index_before));
}

#[tokio::test]
async fn each_linked_worktree_has_leases_of_its_own() {
    let main = Folder::repository();
    let store = main.open().await;
    store.create("t", &["one"]).await;
    main.commit_all();
    store.own("t").await;
    let linked = Folder::plain();
    main.git(&format!("worktree add -b linked {}", linked.root().display()));

    let owner = linked.open().await;
    let lease = owner.own("t").await;
    owner.append("t", &["two"]).await;
    linked.git("clean -ffdx");
    linked.git("reset --hard");
    assert!(is_held(&linked.open().await, "t").await);
    owner.send(note("t", "three").fenced(lease.fence)).await.unwrap();
    assert_eq!(owner.notes("t").await, ["one", "two", "three"]);
    assert_eq!(store.notes("t").await, ["one"]);
}

#[tokio::test]
async fn handles_agree_on_a_lease_whatever_path_they_were_given() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("t", &[]).await;
    store.own("t").await;
    let elsewhere = Folder::plain();
    std::os::unix::fs::symlink(folder.store(), elsewhere.store()).unwrap();
    assert!(is_held(&elsewhere.open().await, "t").await);
}

#[tokio::test]
async fn handles_from_before_and_after_git_init_agree() {
    let folder = Folder::plain();
    let (early, also_early) = (folder.open().await, folder.open().await);
    early.create("t", &[]).await;
    early.own("t").await;
    folder.init();
    assert!(is_held(&folder.open().await, "t").await);
    assert!(is_held(&also_early, "t").await);
    folder.commit_all();
    assert!(!folder.git("ls-files").contains(".abide-local"));

    drop((early, also_early));
    // A process that another test is spawning may briefly share the dropped handles' locks.
    let moved = async {
        while folder.store().join(".abide-local").exists() {
            folder.open().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), moved).await.unwrap();
    folder.open().await.own("t").await;
    assert_eq!(folder.git("status --porcelain --ignored"), "");
}

#[tokio::test]
async fn a_lease_survives_git_init_followed_by_git_clean() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &[]).await;
    let lease = store.own("t").await;
    folder.init();
    store.send(note("t", "one").fenced(lease.fence)).await.unwrap();
    folder.git("clean -ffdx");
    store.send(note("t", "two").fenced(lease.fence)).await.unwrap();
    let other = folder.open().await;
    assert_eq!(other.notes("t").await, ["one", "two"]);
    assert!(is_held(&other, "t").await);
}
