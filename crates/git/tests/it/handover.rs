//! The agent's work as a patch and as a branch.

use abide_git::{Error, apply, diff, head_commit};

use crate::support::{Tree, World, files, sh, state};

const WORK: &str = "echo 1 >> a; git commit -qm own a; chmod +x a; mv src/lib src/moved
    head -c 3000 /dev/urandom > binary; ln -s a link";

#[tokio::test]
async fn the_patch_makes_the_agents_changes_in_any_clone() {
    let world = World::new();
    let (tree, first) = world.worked(WORK).await;
    let other = world.checkout_with("other", "--depth 1 -c diff.noprefix=true -c color.ui=always");
    let patch = diff(&tree.history().await, &other.join("src")).await.unwrap().patch;
    std::fs::write(world.root.join("patch"), patch).unwrap();
    sh(&other, "git apply ../patch");
    assert_eq!(files(&other), files(&first));

    sh(&world.root, "git init -q unrelated");
    let missing = diff(&tree.history().await, &world.root.join("unrelated")).await;
    assert!(matches!(missing, Err(Error::MissingCommit(_))));
    assert!(matches!(diff(&Tree::new().history().await, &other).await, Err(Error::NothingSaved)));
}

#[tokio::test]
async fn the_users_own_changes_to_tracked_files_are_restored_but_are_not_the_agents() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    sh(&first, "echo user >> b; echo user > before");
    tree.start(&first).await;
    tree.step("echo agent > one").await;
    sh(&first, "echo user > between");
    tree.start(&first).await;
    tree.step("echo agent > two; rm before").await;

    assert_eq!(tree.changed(&fresh).await, ["one", "two"]);
    apply(&tree.history().await, &fresh, "work", "Work").await.unwrap();
    assert_eq!(sh(&fresh, "git diff --name-only main work"), "one\ntwo");
    tree.resume(&fresh).await;
    sh(&first, "rm between");
    assert_eq!(files(&fresh), files(&first));
}

#[tokio::test]
async fn the_branch_contains_the_agents_commits_and_then_the_rest() {
    let world = World::new();
    let (mut tree, first) = world.worked(WORK).await;
    let other = world.checkout_with("other", "-c user.useConfigOnly=true -c commit.gpgSign=true");
    sh(&other, "echo user >> b; git commit -qam user --no-gpg-sign; echo staged > s; git add s");
    let local = || state(&other) + &sh(&other, "git ls-files -s");
    let (before, history) = (local(), tree.history().await);

    let applied = apply(&history, &other, "abide/work", "Do the rest").await.unwrap();
    assert_eq!(apply(&history, &other, "abide/work", "Do the rest").await.unwrap(), applied);
    assert_eq!(local(), before);
    assert_eq!(sh(&other, "git log --format=%s abide/work"), "Do the rest\nown\nbase");
    sh(&other, "git fsck --strict; git worktree add -q --detach ../applied abide/work");
    assert_eq!(files(&world.root.join("applied")), files(&first));
    assert_eq!(head_commit(&world.root.join("applied")).await.unwrap(), Some(applied.commit));

    tree.step("git add -A; git commit -qm all").await;
    let history = tree.history().await;
    for taken in ["abide/work", "main"] {
        assert!(matches!(apply(&history, &other, taken, "x").await, Err(Error::BranchExists(_))));
    }
    for invalid in ["-D", "a..b", "", "HEAD"] {
        assert!(matches!(apply(&history, &other, invalid, "x").await, Err(Error::Invalid(_))));
    }
    let committed = apply(&history, &other, "all", "x").await.unwrap().commit;
    assert_eq!(Some(committed), head_commit(&first).await.unwrap());
}

#[tokio::test]
async fn the_branch_follows_the_files_where_the_agent_undid_its_own_commit() {
    let world = World::new();
    let script = "echo x > x; git add x; git commit -qm x; rm x";
    let (mut tree, _) = world.worked(script).await;
    tree.step("git init -q nested").await;
    apply(&tree.history().await, &world.origin(), "work", "Rest").await.unwrap();
    assert_eq!(sh(&world.origin(), "git diff --name-only main work"), "");
}

#[tokio::test]
async fn a_store_that_the_user_committed_stays_on_the_branch_and_is_not_in_the_patch() {
    for is_in_subfolder in [false, true] {
        let (world, mut tree) = (World::new(), Tree::new());
        let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
        let workspace = if is_in_subfolder { first.join("src") } else { first.clone() };
        sh(&first, "mkdir -p store/trees; echo 1 | tee store/abide-store.json > store/trees/log");
        tree.options.exclude = vec![first.join("store")];
        tree.start(&workspace).await;
        sh(&first, "git add store; git commit -qm history");
        tree.resume(&workspace).await;
        tree.step("true").await;

        let history = tree.history().await;
        assert!(diff(&history, &fresh).await.unwrap().patch.is_empty());
        let applied = apply(&history, &fresh, "work", "Rest").await.unwrap();
        assert_eq!(Some(applied.commit), head_commit(&first).await.unwrap());
    }
}

#[tokio::test]
async fn the_users_commits_outside_the_workspace_are_not_in_the_patch() {
    for is_suspended in [true, false] {
        let (world, mut tree) = (World::new(), Tree::new());
        let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
        let workspace = first.join("src");
        tree.start(&workspace).await;
        for line in [1, 2] {
            tree.step("echo agent | tee -a lib >> ../a; git commit -qam agent").await;
            let script = format!(
                "cd ..; sed -i {line}s/.*/user/ a; echo user >> b; echo user > new{line}
                 git add -A; git commit -qm user"
            );
            if is_suspended {
                sh(&workspace, &script);
                tree.resume(&workspace).await;
            } else {
                tree.idle(&script).await;
            }
        }
        tree.step("echo agent >> ../new1; git commit -qam agent").await;

        assert_eq!(tree.changed(&fresh).await, ["a", "new1", "src/lib"]);
        let patch = tree.patch(&fresh).await;
        assert_eq!(patch.matches("+agent").count(), 5, "{patch}");
        assert!(!patch.contains("+user") && !patch.contains("-user"), "{patch}");
        tree.resume(&fresh.join("src")).await;
        assert_eq!(head_commit(&fresh).await.unwrap(), head_commit(&first).await.unwrap());
        assert_eq!(tree.patch(&fresh).await, patch);
    }
}

#[tokio::test]
async fn a_commit_that_was_not_saved_before_a_resume_is_still_the_agents() {
    for is_killed in [true, false] {
        let (world, mut tree) = (World::new(), Tree::new());
        let workspace = world.checkout("first").join("src");
        let script = "seq 2000 > ../b; git commit -qam agent";
        tree.options.max_bytes = 1000;
        tree.start(&workspace).await;
        tree.options.max_bytes = 1 << 20;
        if is_killed {
            sh(&workspace, script);
            tree.recover(&workspace).await;
        } else {
            assert!(tree.step(script).await.contains("the commits up to"));
            tree.resume(&workspace).await;
        }
        assert_eq!(tree.changed(&world.origin()).await, ["b"]);
    }
}

#[tokio::test]
async fn a_branch_that_the_agent_made_and_left_is_restored_and_applied() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    sh(&first, "git branch users $(git commit-tree -p @ -m private @^{tree})");
    tree.start(&first).await;
    tree.step("git checkout -qb fix; echo 1 >> a; git commit -qam one; git checkout -q main").await;
    tree.step("git worktree add -q -b neighbours ../linked; git branch same").await;

    let history = tree.history().await;
    assert_eq!(diff(&history, &fresh).await.unwrap().other_branches, ["fix"]);
    let applied = apply(&history, &world.origin(), "work", "Rest").await.unwrap();
    assert_eq!(applied.other_branches, ["work-fix"]);
    assert_eq!(sh(&world.origin(), "git log --format=%s work-fix; git fsck --strict"), "one\nbase");
    tree.resume(&fresh).await;
    assert_eq!(
        sh(&fresh, "git branch --format='%(refname:short) %(subject)'"),
        "fix one\nmain base\nsame base"
    );
}
