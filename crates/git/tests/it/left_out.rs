//! Secrets, large files and the store are left out, and each omission is reported.

use abide_git::{CheckpointOptions, apply, diff};
use abide_runner::Secrets;

use crate::support::{SECRET, Tree, World, notices, sh};

#[tokio::test]
async fn no_secret_reaches_the_store_and_a_restore_names_what_is_missing() {
    let world = World::new();
    let (mut tree, _) = world.worked("echo fine > fine").await;
    let script = format!(
        r"printf '\377%s' {SECRET} > key.bin; echo {SECRET} >> a; ln -s {SECRET} link; : > {SECRET}"
    );
    let warning = tree.step(&script).await;
    assert!(warning.contains("\"key.bin\" (it contains a secret)"), "{warning}");
    assert_eq!(tree.step("echo later > later").await, "", "it is reported once");
    for commit in ["git commit -qam x".to_owned(), format!("git commit -qm {SECRET} --allow-empty")]
    {
        let warning = tree.step(&format!("git reset -q origin/main; {commit}")).await;
        assert!(warning.contains("the commits up to"), "{warning}");
    }
    let everything = tree.stored(&world);
    assert!(everything.contains("later") && !everything.contains(SECRET));

    let fresh = world.checkout("fresh");
    assert_eq!(diff(&tree.history().await, &fresh).await.unwrap().left_out.len(), 5);
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s; git log --format=%s"), "?? fine\n?? later\nbase");
    let gaps = r#""[redacted:TOKEN]" (it contains a secret), "a" (it contains a secret)"#;
    assert_eq!(notices(&format!("because they were not saved: {gaps}")), 1);
}

#[tokio::test]
async fn a_file_of_which_git_lfs_gives_only_a_pointer_is_named() {
    let world = World::new();
    let (mut tree, checkout) = world.worked("git lfs install --local; git lfs track '*.bin'").await;
    let warning = tree.step("echo weights > model.bin; echo text > notes").await;
    let gap = "the content of \"model.bin\" (Git LFS stores it)";
    assert_eq!(warning, format!("left out of the checkpoint: {gap}"));
    assert_eq!(tree.step("echo more > notes").await, "", "it is reported once");
    assert_eq!(diff(&tree.history().await, &checkout).await.unwrap().left_out, [gap]);
}

#[tokio::test]
async fn a_file_is_saved_once_its_secret_is_gone() {
    let world = World::new();
    let (mut tree, _) = world.worked(&format!("echo {SECRET} | tee env > b")).await;
    assert_eq!(tree.step("echo clean | tee env > b").await, "");
    assert_eq!(tree.saved.last().unwrap().report.left_out, [""; 0]);
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat env b"), "clean\nclean");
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
    assert!(warning.contains("the latest changes (the repository's .git"), "{warning}");
    assert_eq!(diff(&tree.history().await, &world.origin()).await.unwrap().left_out.len(), 1);
    tree.step("mv .git/HEAD.away .git/HEAD").await;
    assert_eq!(tree.changed(&world.origin()).await, ["one", "two"]);
}

#[tokio::test]
async fn generated_bulk_is_left_out_by_whole_folder_and_never_displaces_an_edit() {
    let (world, mut tree) = (World::new(), Tree::new());
    let first = world.checkout("first");
    tree.options.max_bytes = 100_000;
    tree.start(&first).await;
    let install = "mkdir -p app/venv/lib cache/x notes; : > app/venv/pyvenv.cfg; echo 1 > app/main
        for n in $(seq 40); do seq 1000 | tee app/venv/lib/$n > cache/x/$n; done
        echo n > notes/n; seq 15000 > a";
    let warning = tree.step(install).await;
    let gaps = r#""app/venv" (over the size limit), "cache" (over the size limit)"#;
    assert_eq!(warning, format!("left out of the checkpoint: {gaps}"));
    // No later checkpoint saves part of a folder, whether it watches, scans or has resumed.
    tree.write("main.py", "print()\n".repeat(10_000)).await;
    tree.step("echo 1 > app/venv/lib/new").await;
    tree.step("git add notes").await;
    tree.resume(&first).await;
    assert_eq!(tree.changed(&first).await, ["a", "app/main", "main.py", "notes/n"]);
    let applied = apply(&tree.history().await, &world.origin(), "work", "Work").await.unwrap();
    assert_eq!(applied.left_out.join(", "), gaps);

    tree.step("rm -r app/venv cache/x/??  cache/x/[2-9]").await;
    assert_eq!(tree.saved.last().unwrap().report.left_out, [""; 0]);
    assert!(tree.changed(&first).await.contains(&"cache/x/1".to_owned()));
}

#[tokio::test]
async fn edits_that_do_not_fit_together_are_saved_by_the_next_checkpoint() {
    let (world, mut tree) = (World::new(), Tree::new());
    tree.options.max_bytes = 10_000;
    tree.start(&world.checkout("first")).await;
    assert!(tree.step("seq 1500 > a; seq 1600 > b").await.contains("\"b\" (over"));
    tree.write("c", "c").await;
    assert_eq!(tree.changed(&world.origin()).await, ["a", "b", "c"]);
    assert_eq!(tree.saved.last().unwrap().report.left_out, [""; 0]);
}

#[tokio::test]
async fn an_ordinary_word_or_a_value_in_the_base_withholds_nothing() {
    let (world, mut tree) = (World::with("", "echo dev-Passw0rd > compose.yaml"), Tree::new());
    let secrets = [("WORD", "postgres"), ("PUBLIC", "dev-Passw0rd"), ("TOKEN", SECRET)];
    tree.secrets = secrets.into_iter().fold(Secrets::default(), |all, (k, v)| all.with(k, v));
    tree.start(&world.checkout("first")).await;
    assert_eq!(tree.step("echo 'image: postgres' >> compose.yaml").await, "");
    assert_eq!(tree.write("other", "dev-Passw0rd").await, "");
    assert!(tree.write("both", format!("dev-Passw0rd {SECRET}")).await.contains("a secret"));
    assert_eq!(tree.changed(&world.origin()).await, ["compose.yaml", "other"]);
}

#[tokio::test]
async fn a_secret_that_the_agent_committed_does_not_become_public_with_the_next_base() {
    let world = World::new();
    let (mut tree, first) = world.worked(&format!("echo {SECRET} > b; git commit -qam x")).await;
    tree.start(&first).await;
    tree.step("cp b copy").await;
    assert!(!tree.stored(&world).contains(SECRET));
}

#[tokio::test]
async fn what_a_file_tool_wrote_is_saved_even_if_ignored_and_the_model_hears_of_the_rest() {
    let world = World::with("", "echo out >> .gitignore");
    let (mut tree, _) = world.worked("echo built > build.log").await;
    tree.write("out/deep/review.md", "draft\n").await;
    tree.step(&format!("echo more >> out/deep/review.md; echo {SECRET} > key")).await;
    tree.step("rm -r out; git status; mkdir -p out/deep; echo new > out/deep/review.md").await;
    assert!(tree.told().starts_with("These files cannot be saved"), "{}", tree.told());

    let fresh = world.checkout("fresh");
    // The first process dies between its restore and its first checkpoint.
    tree.attach(&fresh).await.unwrap();
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat out/deep/review.md; git status -s"), "new");
    let told = tree.told();
    assert!(told.contains("not restored: \"key\" (it contains a secret)."), "{told}");
    assert!(told.contains("absent from it: \"build.log\"."), "{told}");
    tree.resume(&fresh).await;
    assert_eq!(tree.told(), told);
    assert_eq!(tree.saved.last().unwrap().report.left_out.len(), 1);
}
