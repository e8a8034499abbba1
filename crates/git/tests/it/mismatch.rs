//! A restore overwrites nothing of the user's, and moves none of the user's branches.

use crate::support::{Tree, World, files, listen, notices, sh, state};

const WORK: &str = "echo agent >> a; mkdir out; echo agent > out/new; echo agent > made";

#[tokio::test]
async fn other_changes_stop_a_restore_and_are_named() {
    let world = World::new();
    let (mut tree, _) = world.worked(WORK).await;
    let cases = [
        ("echo user >> a", "other changes, to \"a\""),
        ("echo user > made", "\"made\""),
        ("git update-index --assume-unchanged a; echo user >> a", "\"a\""),
        ("echo user >> b; git commit -qam user", "but the run began on commit"),
        // Git does not report these, since they are ignored.
        ("echo made >> .git/info/exclude; echo user > made", "\"made\""),
        ("echo out >> .git/info/exclude; echo user > out", "would replace \"out\""),
        ("echo out >> .git/info/exclude; ln -s src out", "would replace \"out\""),
        ("mkdir made; echo user > made/x.log", "would replace \"made\""),
    ];
    for (number, (script, expected)) in cases.into_iter().enumerate() {
        let other = world.checkout(&format!("other{number}"));
        sh(&other, &format!("mkdir -p .git/info; {script}"));
        tree.refuses(&other, expected).await;
    }
}

#[tokio::test]
async fn a_branch_of_the_users_is_not_moved() {
    let world = World::new();
    let (mut tree, _) = world.worked("git checkout -qb fix; git commit -qm x --allow-empty").await;
    let other = world.checkout("other");
    sh(&other, "git checkout -qb fix; git commit -qm mine --allow-empty; git checkout -q main");
    tree.refuses(&other, "the branch \"fix\" has other commits").await;
    sh(&other, "git branch -qf fix main; git worktree add -q ../linked fix");
    tree.refuses(&other, "checked out elsewhere").await;
}

#[tokio::test]
async fn changes_stay_where_the_tree_last_worked_until_it_moves_on() {
    let world = World::new();
    let (mut tree, first) = world.worked(WORK).await;
    sh(&first, "git checkout -q a; echo interrupted > half; git commit -qm x --allow-empty");
    let before = state(&first);
    tree.recover(&first).await;
    assert_eq!(state(&first), before);

    let second = world.checkout("second");
    tree.resume(&second).await;
    assert_eq!(state(&second), before);
    sh(&first, "echo later > made");
    tree.refuses(&first, "other changes, to \"made\"").await;
}

#[tokio::test]
async fn a_repeated_job_gets_its_work_back_in_a_checkout_that_it_has_cleaned() {
    let world = World::new();
    let (mut tree, first) = world.worked(&format!("{WORK}; git commit -qam x")).await;
    let before = state(&first);
    sh(&first, "git reset -q --hard origin/main; git clean -qfdx");
    tree.is_retry = true;
    tree.resume(&first).await;
    assert_eq!(state(&first), before);
}

#[tokio::test]
async fn without_restoring_the_tree_continues_from_what_is_there() {
    let world = World::new();
    let (mut tree, _) = world.worked(WORK).await;
    let (other, fresh) = (world.checkout("other"), world.checkout("fresh"));
    sh(&other, "echo user >> b");
    let before = state(&other);
    tree.options.restore = false;
    tree.resume(&other).await;
    assert_eq!(state(&other), before);

    tree.step("echo next > next").await;
    tree.options.restore = true;
    tree.resume(&fresh).await;
    assert_eq!(state(&fresh), state(&other));
    assert_eq!(tree.changed(&fresh).await, ["next"]);
}

#[tokio::test]
async fn the_same_files_under_another_commit_are_the_base() {
    let world = World::new();
    let (mut tree, first) = world.worked(WORK).await;
    sh(&world.origin(), "git commit -q --amend -m 'merged again'");
    let other = world.checkout("other");
    tree.resume(&other).await;
    assert_eq!(files(&other), files(&first));
    assert_eq!(sh(&other, "git log --format=%s"), "merged again");
    assert_eq!(tree.changed(&other).await, ["a", "made", "out/new"]);
}

#[tokio::test]
async fn a_shallow_clone_of_the_pushed_work_needs_no_restore() {
    let world = World::new();
    let push = format!("{WORK}; git add -A; git commit -qm x; git push -q origin HEAD:done");
    let (mut tree, first) = world.worked(&push).await;
    let other = world.checkout_with("other", "--depth 1 -b done");
    tree.resume(&other).await;
    assert_eq!(files(&other), files(&first));
}

#[tokio::test]
async fn history_that_a_shallow_clone_lacks_is_asked_for() {
    let world = World::new();
    sh(&world.origin(), "echo 2 >> b; git commit -qam second");
    let (mut tree, first) = world.worked("echo 3 >> b; git commit -qa --amend -m x").await;
    let shallow = world.checkout_with("shallow", "--depth 1");
    tree.refuses(&shallow, "git fetch --unshallow").await;
    sh(&shallow, "git fetch -q --unshallow");
    tree.resume(&shallow).await;
    assert_eq!(state(&shallow), state(&first));
}

#[tokio::test]
async fn a_fork_restores_in_a_fresh_checkout_but_not_over_later_edits() {
    let world = World::new();
    let (mut tree, first) = world.worked(WORK).await;
    let (mut fork, at_fork) = (tree.fork(2), state(&first));
    tree.step("echo later > made").await;
    fork.refuses(&first, "\"made\"").await;
    let fresh = world.checkout("fresh");
    fork.resume(&fresh).await;
    assert_eq!(state(&fresh), at_fork);
}

#[tokio::test]
async fn trees_that_share_a_checkout_do_not_undo_each_other() {
    let world = World::new();
    let (mut one, first) = world.worked("echo 1 > one").await;
    let mut two = Tree::new();
    two.start(&first).await;
    two.step("echo 2 > two").await;
    one.resume(&first).await;
    assert_eq!(sh(&first, "cat one two"), "1\n2");
    assert_eq!(two.changed(&first).await, ["two"]);
}

#[tokio::test]
async fn outside_git_files_are_not_saved_and_saved_ones_are_a_mismatch() {
    listen();
    let world = World::with("", "echo scratch >> .gitignore");
    let (mut tree, first) = world.worked("echo x > x; mkdir scratch ../plain").await;
    for folder in [world.root.join("plain"), first.join("scratch")] {
        assert!(!Tree::new().attach(&folder).await.unwrap());
        assert_eq!(notices(&format!("will not be saved: {}", folder.display())), 1);
        let error = tree.attach(&folder).await.unwrap_err();
        assert!(error.contains("not in a git checkout") && error.contains("--no-restore"));
    }
}

#[tokio::test]
async fn changes_that_a_restore_would_not_overwrite_stay_and_are_not_the_agents() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, other) = (world.checkout("first"), world.checkout("other"));
    sh(&first, "echo attempt 1 | tee b > build-info.txt");
    tree.start(&first).await;
    tree.step(WORK).await;
    sh(&other, "echo attempt 2 | tee b > build-info.txt; rm src/lib");
    // The interrupted call ran in the first checkout, so it cannot have made these changes.
    tree.recover(&other).await;
    assert_eq!(
        sh(&other, "cat b build-info.txt made; ! ls src/lib"),
        "attempt 2\nattempt 2\nagent"
    );
    assert_eq!(tree.changed(&other).await, ["a", "made", "out/new"]);
}

#[tokio::test]
async fn a_tree_does_not_leave_its_worktree_for_another_of_the_same_repository() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (main, side) = (world.checkout("main"), world.root.join("side"));
    sh(&main, "git worktree add -q ../side");
    tree.start(&side).await;
    tree.step("echo 1 >> a; git commit -qam one").await;
    tree.refuses(&main, &format!("--workspace {}", side.display())).await;

    sh(&main, "git worktree remove ../side");
    tree.resume(&main).await;
    let heads = "git log -1 --format=%s; git log -1 --format=%s main; git branch --show-current";
    assert_eq!(sh(&main, heads), "one\nbase", "main did not move, and HEAD is detached");
}

#[tokio::test]
async fn where_the_tree_last_worked_discarded_work_stays_discarded_and_the_model_is_told() {
    for is_follow_up in [true, false] {
        let world = World::new();
        let (mut tree, first) = world.worked("echo 1 >> a; git commit -qam x; echo n > new").await;
        sh(&first, "git reset -q --hard origin/main; rm new");
        let before = state(&first);
        if is_follow_up {
            tree.start(&first).await
        } else {
            tree.resume(&first).await
        }
        assert_eq!(state(&first), before);
        let told = tree.told();
        assert!(told.contains("HEAD was moved") && told.contains("\"a\", \"new\"."), "{told}");
        assert_eq!(tree.patch(&first).await, "");
    }
}
