//! What the agent did in one checkout is there in the next.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::support::{Tree, World, files, sh, state};

/// Runs each script as a step, and checks after each that a fresh clone comes out the same.
async fn round_trips(world: &World, clone_options: &str, scripts: &[&str]) {
    let (mut tree, first) = (Tree::new(), world.checkout("first"));
    tree.start(&first).await;
    for (number, script) in scripts.iter().enumerate() {
        let warning = tree.step(script).await;
        assert_eq!(warning.is_empty(), !script.ends_with("git stash -qu"), "{script}: {warning}");
        let fresh = world.checkout_with(&format!("fresh{number}"), clone_options);
        tree.fork(tree.saved.len()).resume(&fresh).await;
        assert_eq!(state(&fresh), state(&first), "{script}");
        sh(&fresh, "git fsck --strict; git diff --cached --quiet --diff-filter=MD");
    }
}

#[tokio::test]
async fn edits_modes_links_and_changes_of_kind_reach_a_fresh_clone() {
    let scripts = [
        "echo more >> a; rm b; mkdir -p x/y; head -c 9000 /dev/urandom > x/y/z; : > empty",
        "chmod +x a; ln -s ../a src/link; ln -s /nowhere dangling",
        "rm -r src; echo file > src; rm a; mkdir a; echo inner > a/b",
        "mv x real; ln -s real x",
        "rm x src; mkdir x src; echo back > x/y; echo lib > src/lib",
    ];
    round_trips(&World::new(), "", &scripts).await;
}

#[tokio::test]
async fn odd_names_are_restored() {
    let script = r#"for name in ' space ' '-rf' '--help' ':(top)*' 'quo"te' 'back\slash' 'é🦀' \
        "$(printf 'new\nline')" "$(printf 'tab\tbed')"; do echo "$name" > "./$name"; done"#;
    let not_utf8 = r#"[ "$(uname)" != Linux ] || echo x > "$(printf 'caf\351')""#;
    round_trips(&World::new(), "", &[script, not_utf8, "git add -A; git commit -qm odd; rm ./-rf"])
        .await;
}

#[tokio::test]
async fn commits_and_branches_survive_every_kind_of_rewriting() {
    let scripts = [
        "echo 1 >> a; git commit -qam one; echo loose > loose",
        "git checkout -qb feature/x; echo 2 >> b; git commit -qam two",
        "git commit -q --amend -m amended",
        "echo 3 >> a; git stash -qu",
        "git stash pop -q; git add -A; git commit -qm three",
        "git checkout -q main; echo m > m; git add m; git commit -qm m",
        "git checkout -q feature/x; git rebase -q main",
        "git checkout -q --detach HEAD~",
        "git checkout -q main; git reset -q --hard origin/main",
    ];
    round_trips(&World::new(), "", &scripts).await;
}

#[tokio::test]
async fn a_conflicted_merge_is_restored_as_its_files() {
    let script = "git checkout -qb x; echo x > b; git commit -qam x; git checkout -q main
        echo y > b; git commit -qam y; ! git merge -q x";
    let world = World::new();
    let (mut tree, first) = world.worked(script).await;
    tree.resume(&first).await;
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert!(sh(&fresh, "cat b").contains("<<<<<<<"));
    assert_eq!(state(&fresh), state(&first));
}

#[tokio::test]
async fn saving_outlives_an_agent_that_prunes_what_a_checkpoint_used() {
    let scripts = [
        "mkdir d; seq 500 > d/big; git add -A; git commit -qm gone",
        "git reset -q --mixed origin/main; git reflog expire --expire=now --all
         git gc -q --prune=now; echo more >> d/big",
        "git add -A; git commit -qm again; git gc -q --prune=now",
    ];
    round_trips(&World::new(), "", &scripts).await;
}

#[tokio::test]
async fn a_shallow_clone_is_enough() {
    let world = World::new();
    sh(&world.origin(), "git rm -q b; echo 2 >> a; git commit -qam second");
    // The first step brings back a file whose content only the history holds.
    round_trips(&world, "--depth 1", &["echo b > b", "git add -A; git commit -qm x; echo 3 >> a"])
        .await;
}

#[tokio::test]
async fn sha256_repositories_work() {
    let world = World::with("--object-format=sha256", "");
    round_trips(&world, "", &["echo 1 >> a; git commit -qam one", "echo new > new"]).await;
}

#[tokio::test]
async fn ignored_files_are_not_saved_unless_they_are_tracked() {
    let world = World::with("", "echo old > kept.log; git add -f kept.log");
    let script = "echo new > kept.log; echo x > noise.log; mkdir deps; echo d > deps/d";
    let (mut tree, _) = world.worked(script).await;
    tree.step("echo forced > forced.log; git add -f forced.log").await;
    tree.step("echo deps >> .gitignore").await;
    for name in ["second", "third"] {
        let fresh = world.checkout(name);
        tree.resume(&fresh).await;
        assert_eq!(sh(&fresh, "echo *; cat *.log"), "a b forced.log kept.log src\nforced\nnew");
    }
}

#[tokio::test]
async fn a_file_that_git_was_told_not_to_look_at_is_saved() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    sh(&first, "git update-index --assume-unchanged a; git update-index --skip-worktree b");
    tree.start(&first).await;
    tree.step("echo 1 >> a; echo 2 >> b").await;
    tree.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&first));
}

#[tokio::test]
async fn a_checkpoint_contains_only_the_change_and_none_is_made_without_one() {
    let world = World::with("", "head -c 300000 /dev/urandom > big");
    let (mut tree, first) = world.worked("head -c 200000 /dev/urandom > new").await;
    for script in ["echo x >> big", "echo x >> new", "git add -A; git commit -qm all"] {
        tree.step(script).await;
        assert!((1..1000).contains(&tree.last_blob_bytes()), "{script}");
    }
    let count = tree.saved.len();
    tree.step("touch a; git status").await;
    tree.resume(&first).await;
    assert_eq!(tree.saved.len(), count);
}

#[tokio::test]
async fn saving_changes_nothing_of_the_users_and_no_hook_ever_runs() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    sh(&first, "echo s >> b; git stash -q; echo staged >> a; git add a; echo more >> a");
    let hooks = "mkdir -p .git/hooks
        for hook in post-index-change reference-transaction post-checkout fsmonitor; do
            printf '#!/bin/sh\\ntouch %s/../hook-ran' \"$PWD\" > .git/hooks/$hook
            chmod +x .git/hooks/$hook
        done; git config core.fsmonitor .git/hooks/fsmonitor";
    sh(&first, hooks);
    sh(&fresh, hooks);
    let git_dir = "find .git -path .git/abide -prune -o -type f -exec cksum {} + | sort";
    let before = sh(&first, git_dir);
    tree.start(&first).await;
    tree.step("echo new > new; rm b; touch src/lib").await;
    assert_eq!(sh(&first, git_dir), before);

    tree.step("git -c core.hooksPath=/none -c core.fsmonitor= commit -qm mine").await;
    tree.resume(&fresh).await;
    assert!(!world.root.join("hook-ran").exists());
    assert_eq!(sh(&first, "ls .git/abide/checkpoints/scratch"), "");
}

#[tokio::test]
async fn files_that_change_during_saves_end_up_right() {
    let world = World::new();
    let (mut tree, first) = world.worked("true").await;
    let is_done = std::sync::Arc::new(AtomicBool::new(false));
    let (folder, stop) = (first.clone(), is_done.clone());
    let churn = thread::spawn(move || {
        while !stop.load(Ordering::Relaxed) {
            sh(&folder, "mkdir -p d; seq $$ > d/$$; rm -r d; seq $$ > d; rm d; echo $$ >> a");
        }
    });
    for _ in 0..15 {
        tree.step("true").await;
    }
    is_done.store(true, Ordering::Relaxed);
    churn.join().unwrap();
    assert_eq!(tree.step("true").await, "");
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(state(&fresh), state(&first));
}

#[tokio::test]
async fn work_moves_back_and_forth_between_two_checkouts() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo 0 > n; git checkout -qb work").await;
    let second = world.checkout("second");
    for (round, (here, there)) in
        [(&second, &first), (&first, &second)].repeat(2).iter().enumerate()
    {
        tree.resume(here).await;
        assert_eq!(state(here), state(there));
        tree.step(&format!("git add -A; git commit -qm {round}; echo {round} > n{round}; rm -f n"))
            .await;
    }
}

#[tokio::test]
async fn a_later_run_may_begin_on_another_commit() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo one > one; echo two > two").await;
    let stale = world.checkout("stale");
    sh(&first, "git add one; git commit -qm user; echo mine > mine; git push -q origin HEAD:next");
    tree.start(&first).await;
    tree.step("echo three > three").await;
    assert_eq!(tree.changed(&first).await, ["three", "two"]);

    tree.refuses(&stale, "lacks commit").await;
    sh(&stale, "git fetch -q");
    tree.resume(&stale).await;
    sh(&first, "rm mine");
    assert_eq!(state(&stale), state(&first));
}
