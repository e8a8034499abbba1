//! The agent's work is saved, or its run does not finish.

use std::{os::unix::fs::MetadataExt, path::Path};

use abide_git::{Worktree, apply, diff};
use abide_runner::checkpoint::Occasion;

use crate::support::{SECRET, Tree, World, files, sh};

async fn other_branches(tree: &Tree, repository: &Path) -> Vec<String> {
    diff(&tree.history().await, repository).await.unwrap().other_branches
}

async fn on_a_worker(world: &World) -> (Tree, std::path::PathBuf) {
    let (mut tree, folder) = (Tree::new(), world.root.join("tree"));
    let commit = sh(&world.origin(), "git rev-parse HEAD");
    Worktree::ensure(&world.origin(), &folder, &commit, "origin").await.unwrap();
    tree.options.max_bytes = 10_000;
    tree.start(&folder).await;
    (tree, folder)
}

#[tokio::test]
async fn a_failed_first_save_hides_nothing_that_was_saved() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo 1 >> a").await;
    sh(&first, "git commit -qm user --allow-empty");
    tree.start(&first).await;
    assert_eq!(tree.saved.last().unwrap().manifest["startsChain"], true);
    tree.attach(&first).await.unwrap();
    sh(&first, "echo damaged > .git/index");
    assert!(tree.save(Occasion::Resume).await.contains("the latest changes"));
    sh(&first, "rm .git/index; git reset -q");
    assert_eq!(tree.changed(&first).await, ["a"]);
}

#[tokio::test]
async fn a_failed_save_does_not_start_a_chain() {
    let world = World::new();
    let (mut tree, _) = world.worked("head -c 50000 /dev/urandom > big").await;
    tree.step("echo 1 > one; mv .git/HEAD .git/HEAD.away").await;
    assert!(tree.failure().contains("the latest changes"));
    tree.step("mv .git/HEAD.away .git/HEAD").await;
    assert!(tree.last_blob_bytes() < 1000);
    assert_eq!(tree.changed(&world.origin()).await, ["big", "one"]);
}

#[tokio::test]
async fn a_chain_is_replaced_above_the_size_limit_unless_that_would_lose_commits() {
    for (commit, is_replaced) in [(":", true), ("git add -A; git commit -qm x; seq 9 >> $f", false)]
    {
        let (world, mut tree) = (World::new(), Tree::new());
        let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
        tree.options.max_bytes = 10_000;
        tree.start(&first).await;
        for name in ["x", "y"] {
            tree.step(&format!("f={name}; head -c 8000 /dev/urandom > $f; {commit}")).await;
        }
        for step in 0..100 {
            assert_eq!(tree.write("counter", step.to_string()).await, "");
        }
        let starts = tree.saved.iter().filter(|it| it.manifest["startsChain"] == true).count();
        assert_eq!(starts > 1, is_replaced);
        tree.resume(&fresh).await;
        assert_eq!(files(&fresh), files(&first));
        assert_eq!(sh(&fresh, "git rev-parse @"), sh(&first, "git rev-parse @"));
    }
}

#[tokio::test]
async fn a_worker_keeps_commits_and_new_files_that_it_could_not_save() {
    let world = World::new();
    let (mut tree, folder) = on_a_worker(&world).await;
    let (secret, bulk) = (format!("echo {SECRET} > new"), "mkdir venv; seq 9000 > venv/bulk");
    let commit = format!("{bulk}; git add -A; git commit -qm all");
    for (script, fix) in [(secret, "rm new"), (commit, "git reset -q @~")] {
        tree.step(&script).await;
        assert!(tree.failure().contains("kept its checkout"), "{script}");
        tree.resume(&folder).await;
        assert!(
            tree.failure().contains("kept its checkout") && Worktree::has_unsaved_work(&folder)
        );
        tree.step(fix).await;
        assert!(tree.failure().is_empty() && !Worktree::has_unsaved_work(&folder), "{fix}");
    }
}

#[tokio::test]
async fn a_worker_does_not_delete_an_edit_to_a_file_that_looks_like_a_credential() {
    let world = World::with("", "echo .env >> .gitignore");
    let (mut tree, folder) = on_a_worker(&world).await;
    tree.step("echo A=1 > .env").await;
    tree.write(".env", "A=2").await;
    let is_saved = tree.changed(&world.origin()).await == [".env"];
    assert_eq!(Worktree::has_unsaved_work(&folder), !is_saved);
    assert!(!tree.failure().contains("earlier"));
}

#[tokio::test]
async fn unsaved_work_fails_the_run_that_made_it_in_any_checkout() {
    let world = World::new();
    let (mut tree, first) = world.worked(&format!("echo {SECRET} >> a")).await;
    assert!(tree.failure().ends_with(&format!("only in the checkout at {}", first.display())));
    tree.start(&first).await;
    tree.resume(&first).await;
    tree.step("git add b").await;
    assert_eq!(tree.failure(), "");
    tree.step("echo more >> a").await;
    assert_ne!(tree.failure(), "");

    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert!(tree.failure().ends_with("where the agent worked earlier"));
    tree.start(&fresh).await;
    assert_eq!(tree.failure(), "");
}

#[tokio::test]
async fn an_edit_in_a_submodule_fails_only_the_run_that_made_it() {
    let add = "git init -q ../dep; cd ../dep; echo 1 | tee x > y; git add -A; git commit -qm dep
        cd ../origin; git -c protocol.file.allow=always submodule -q add \"$PWD/../dep\" dep";
    let (world, mut tree) = (World::with("", add), Tree::new());
    let first = world.origin();
    sh(&first, "echo user >> dep/x");
    tree.start(&first).await;
    tree.idle("echo user >> dep/x").await;
    assert_eq!(tree.step("echo 1 >> a").await.matches("left out").count(), 0);
    for _ in 0..2 {
        tree.step("echo agent >> dep/y").await;
        assert!(tree.failure().contains("\"dep\""));
        sh(&first, "echo user >> dep/x");
        tree.start(&first).await;
        tree.step("git add a").await;
        assert_eq!(tree.failure(), "");
    }
}

#[tokio::test]
async fn the_users_unsaved_commits_and_stash_fail_nothing() {
    let world = World::new();
    let (mut tree, first) = world.worked("true").await;
    sh(&first, &format!("git commit -qm {SECRET} --allow-empty; echo 1 >> a; git stash -q"));
    tree.resume(&first).await;
    tree.step("git add b").await;
    assert_eq!(tree.saved.last().unwrap().report.left_out.len(), 1);
    assert_eq!(tree.failure(), "");
}

#[tokio::test]
async fn a_branch_from_an_interrupted_call_is_the_agents() {
    let world = World::new();
    let (mut tree, first) = world.worked("true").await;
    sh(&first, "git checkout -qb fix; echo 1 >> a; git commit -qam one; git checkout -q main");
    tree.recover(&first).await;
    assert_eq!(other_branches(&tree, &first).await, ["fix"]);
}

#[tokio::test]
async fn commits_on_a_branch_of_the_users_are_saved_after_the_agent_leaves_it() {
    let (world, mut tree) = (World::new(), Tree::new());
    let [first, second, third] = ["first", "second", "third"].map(|it| world.checkout(it));
    sh(&first, "git branch dev; git branch untouched");
    tree.start(&first).await;
    tree.step("git checkout -q dev; git commit -qm dev --allow-empty; git checkout -q main").await;
    tree.step("echo 1 >> a; git commit -qam one").await;
    tree.resume(&second).await;
    tree.step("git checkout -q @~").await;
    assert_eq!(other_branches(&tree, &world.origin()).await, ["dev", "main"]);
    tree.resume(&third).await;
    assert_eq!(sh(&third, "git log -1 --format=%s main; git log -1 --format=%s dev"), "one\ndev");
}

#[tokio::test]
async fn a_commit_that_was_left_on_no_branch_is_saved_but_an_amended_one_is_not() {
    let world = World::new();
    let (mut tree, _) = on_a_worker(&world).await;
    let script = "echo 1 >> a; git commit -qam draft; git commit -q --amend -m one";
    tree.step(&format!("{script}; git checkout -q @~")).await;
    let applied = apply(&tree.history().await, &world.origin(), "work", "Rest").await.unwrap();
    let [branch] = &applied.other_branches[..] else { panic!("{applied:?}") };
    assert_eq!(sh(&world.origin(), &format!("git log --format=%s {branch}")), "one\nbase");
    tree.step("git checkout -q -; git checkout -qb fix").await;
    assert_eq!(other_branches(&tree, &world.origin()).await, [""; 0]);
}

#[tokio::test]
async fn work_in_the_stash_is_named_until_it_is_gone() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo 1 >> a; git stash -q").await;
    tree.resume(&first).await;
    assert!(tree.failure().contains("the stash is not saved"));
    let mut moved = tree.fork(tree.saved.len());
    moved.resume(&world.checkout("fresh")).await;
    assert!(moved.told().contains("not restored: the stash entry"), "{}", moved.told());
    tree.step("git stash apply -q").await;
    tree.step("git stash drop -q").await;
    assert_eq!(tree.failure(), "");
}

#[tokio::test]
async fn a_stash_entry_fails_the_run_only_if_it_alone_has_work_of_the_agents() {
    let (world, mut tree) = (World::new(), Tree::new());
    let first = world.checkout("first");
    sh(&first, "echo user >> b; echo user > notes; : > empty");
    tree.start(&first).await;
    for (script, fails) in [
        ("git stash -qu", false),
        ("git stash apply -q", false),
        ("echo agent >> notes; git stash -qu", true),
        ("git stash apply -q", false),
    ] {
        tree.step(script).await;
        assert_eq!(!tree.failure().is_empty(), fails, "{script}");
    }
}

#[tokio::test]
async fn the_last_save_finds_a_change_through_a_hard_link_but_not_a_later_one_of_the_users() {
    let world = World::new();
    let (mut tree, first) = world.worked("ln a ../link; echo 1 >> ../link; rm ../link").await;
    // The file system's clock advances in ticks, so repeat the edit until it is visibly later.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap();
    let changed = || first.join("b").metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    while changed() <= (now.as_secs() as i64, now.subsec_nanos().into()) {
        sh(&first, "echo user > b");
    }
    tree.save(Occasion::RunEnd).await;
    assert_eq!(tree.changed(&first).await, ["a"]);
}
