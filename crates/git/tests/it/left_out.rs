//! Secrets, large files and the store stay out, and are not passed over in silence.

use abide_git::{CheckpointOptions, diff};

use crate::support::{SECRET, Tree, World, notices, sh};

/// The content of every object in the tree's blobs, read with the help of `repository`.
fn stored(tree: &Tree, world: &World) -> String {
    let reader = world.checkout("reader");
    for blob in tree.saved.iter().flat_map(|saved| &saved.blobs) {
        std::fs::write(reader.join("pack"), blob).unwrap();
        sh(&reader, "git unpack-objects -q < pack");
    }
    let described =
        tree.saved.iter().map(|saved| format!("{}{:?}", saved.manifest, saved.warnings));
    described.collect::<String>() + &sh(&reader, "git cat-file --batch-all-objects --batch")
}

#[tokio::test]
async fn no_secret_reaches_the_store_and_a_restore_names_what_is_missing() {
    let world = World::new();
    let (mut tree, _) = world.worked("echo fine > fine").await;
    let script = format!(
        r"printf '\377%s' {SECRET} > key.bin; echo {SECRET} >> a; ln -s {SECRET} link; : > {SECRET}"
    );
    let warning = tree.step(&script).await;
    assert!(warning.contains("\"key.bin\" (it holds a secret)"), "{warning}");
    assert_eq!(tree.step("echo later > later").await, "", "it is said once");
    for commit in ["git commit -qam x".to_owned(), format!("git commit -qm {SECRET} --allow-empty")]
    {
        let warning = tree.step(&format!("git reset -q origin/main; {commit}")).await;
        assert!(warning.contains("the commits up to"), "{warning}");
    }
    let everything = stored(&tree, &world);
    assert!(everything.contains("later") && !everything.contains(SECRET));

    let fresh = world.checkout("fresh");
    assert_eq!(diff(&tree.history().await, &fresh).await.unwrap().left_out.len(), 5);
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s; git log --format=%s"), "?? fine\n?? later\nbase");
    assert_eq!(
        notices("as they were not saved: \"[redacted:TOKEN]\" (it holds a secret), \"a\""),
        1
    );
}

#[tokio::test]
async fn a_file_of_which_git_lfs_gives_only_a_pointer_is_named() {
    let world = World::new();
    let (mut tree, checkout) = world.worked("git lfs install --local; git lfs track '*.bin'").await;
    let warning = tree.step("echo weights > model.bin; echo text > notes").await;
    let gap = "the content of \"model.bin\" (Git LFS keeps it)";
    assert_eq!(warning, format!("left out of the checkpoint: {gap}"));
    assert_eq!(tree.step("echo more > notes").await, "", "it is said once");
    assert_eq!(diff(&tree.history().await, &checkout).await.unwrap().left_out, [gap]);
}

#[tokio::test]
async fn a_file_travels_once_its_secret_is_gone() {
    let world = World::with("", &format!("echo {SECRET} > committed"));
    let (mut tree, _) = world.worked(&format!("echo {SECRET} > env")).await;
    assert_eq!(tree.step("echo clean | tee env > committed").await, "");
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat env committed"), "clean\nclean");
}

#[tokio::test]
async fn a_file_that_was_left_out_is_kept_when_the_tree_comes_back() {
    let world = World::new();
    let (mut tree, first) = world.worked(&format!("echo {SECRET} > env; echo 1 > n")).await;
    tree.resume(&world.checkout("second")).await;
    tree.step("echo 2 > n").await;
    tree.resume(&first).await;
    assert_eq!(sh(&first, "cat env n"), format!("{SECRET}\n2"));
}

#[tokio::test]
async fn what_passes_the_size_limit_is_left_out() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    tree.options.max_bytes = 10_000;
    tree.start(&first).await;
    let warning = tree.step("head -c 10001 /dev/urandom > big; echo s > small").await;
    assert!(warning.ends_with("\"big\" (over the size limit)"), "{warning}");
    assert!(tree.step("git add -A; git commit -qm big").await.contains("the commits up to"));
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s"), "?? small");

    tree.options.max_bytes = CheckpointOptions::MAX_BYTES + 1;
    tree.refuses(&fresh, "at most 60 MiB").await;
}

#[tokio::test]
async fn what_just_fills_the_size_limit_is_saved() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    assert_eq!(tree.options.max_bytes, 32 << 20);
    tree.options.max_bytes = 10_000;
    tree.start(&first).await;
    tree.step("head -c 9998 /dev/urandom > big; echo s > small").await;
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s"), "?? big\n?? small");
}

#[tokio::test]
async fn the_store_is_not_saved_compared_or_written_even_if_it_is_committed() {
    let (world, mut tree) = (World::with("", "mkdir store; echo 0 > store/log"), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    let exclude = |top: &std::path::Path| vec![top.join("store"), top.join("state.db")];
    sh(&first, "echo db > state.db");
    tree.options.exclude = exclude(&first);
    tree.start(&first).await;
    tree.step("echo 1 >> store/log; echo w > state.db-wal; echo c > store-notes").await;
    tree.step("git commit -qam log; echo 2 >> store/log").await;

    sh(&fresh, "echo mine | tee store/log store/other > state.db");
    tree.options.exclude = exclude(&fresh);
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat store/* state.db* store-notes"), "mine\nmine\nmine\nc");
    assert_eq!(sh(&fresh, "git log -1 --format=%s"), "log");
    assert_eq!(tree.changed(&fresh).await, ["store-notes"]);
}

#[tokio::test]
async fn a_save_that_fails_says_so_and_the_next_one_catches_up() {
    let world = World::new();
    let (mut tree, _) = world.worked("echo 1 > one").await;
    let warning = tree.step("echo 2 > two; mv .git/HEAD .git/HEAD.away").await;
    assert!(warning.contains("the latest changes (git"), "{warning}");
    assert_eq!(diff(&tree.history().await, &world.origin()).await.unwrap().left_out.len(), 1);
    tree.step("mv .git/HEAD.away .git/HEAD").await;
    assert_eq!(tree.changed(&world.origin()).await, ["one", "two"]);
}
