//! The user's files and other agents' files are neither stored as the agent's nor in its diff.

use crate::support::{Tree, World, notices, sh};

#[tokio::test]
async fn the_users_untracked_files_take_no_room_and_are_not_in_the_diff() {
    let (world, mut tree) = (World::new(), Tree::new());
    let first = world.checkout("first");
    sh(&first, "for n in $(seq 100); do seq 100 > mine$n; done");
    tree.options.max_bytes = 10_000;
    tree.start(&first).await;
    for script in ["seq 1000 > a", "git add a; chmod g+w mine1; mv src s; mv s src"] {
        assert_eq!(tree.step(script).await, "");
        assert_eq!(tree.changed(&first).await, ["a"]);
    }
    tree.step("echo agent >> mine2").await;
    assert_eq!(tree.changed(&first).await, ["a", "mine2"]);
}

#[tokio::test]
async fn the_users_untracked_files_are_not_stored_and_a_restore_says_that_they_are_absent() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    sh(&first, "mkdir drafts; echo PRIVATE | tee .env gha-creds-1.json > drafts/one");
    tree.start(&first).await;
    assert!(!tree.stored(&world).contains("PRIVATE"));
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s"), "");
    let names = r#"".env", "drafts", "gha-creds-1.json""#;
    assert_eq!(notices(&format!("untracked and ignored files are not saved: {names}")), 1);
    assert!(tree.told().contains(names));
}

#[tokio::test]
async fn a_credential_or_denied_file_of_the_users_is_not_stored_when_the_agent_changes_it() {
    let (world, mut tree) = (World::with("", "echo tracked > .env.test"), Tree::new());
    let first = world.checkout("first");
    let key = format!("PRIVATE ghp_{}", "aB3d".repeat(9));
    let script = "mkdir hr; echo PRIVATE | tee .env moved.pem added.key token.log > hr/pay";
    sh(&first, &format!("{script}; echo {key} > notes"));
    tree.options.permissions.tool_denylist = vec!["read:hr".to_owned()];
    tree.start(&first).await;
    let warning = tree.step("for it in .env .env.test hr/pay notes; do echo 1 >> $it; done").await;
    assert!(warning.contains("\"hr/pay\" (a rule denies reading it)"), "{warning}");
    tree.step("mv moved.pem other.pem").await;
    tree.write("token.log", "PRIVATE, edited").await;
    tree.step("git add added.key; git commit -qm key").await;
    tree.resume(&first).await;
    tree.step("echo 2 >> .env; echo 2 >> token.log; git status").await;
    // The agent's own files are not held to this test.
    tree.write("fixtures/secret.key", key.replace("PRIVATE", "made up")).await;

    assert!(!tree.stored(&world).contains("PRIVATE"));
    assert_eq!(tree.changed(&first).await, [".env.test", "fixtures/secret.key"]);
}

#[tokio::test]
async fn edits_made_while_the_run_is_suspended_are_the_users() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo agent >> a").await;
    sh(&first, "{ echo user; cat a; echo user; } > x; mv x a; echo user >> b; echo user > new");
    tree.resume(&first).await;
    tree.step("git status").await;
    let patch = tree.patch(&first).await;
    let is_change = |line: &&str| line.starts_with(['+', '-']) && !line.contains('/');
    assert_eq!(patch.lines().filter(is_change).collect::<Vec<_>>(), ["+agent"]);
    assert!(tree.told().contains("outside this conversation") && tree.told().contains("\"b\""));

    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat a b"), sh(&first, "cat a b"));
}

#[tokio::test]
async fn the_changes_of_an_interrupted_call_are_the_agents() {
    let (world, mut tree) = (World::new(), Tree::new());
    let first = world.checkout("first");
    sh(&first, "echo user > mine");
    tree.start(&first).await;
    sh(&first, "echo agent | tee b > half");
    tree.recover(&first).await;
    assert_eq!(tree.changed(&first).await, ["b", "half"]);
    assert_eq!(tree.told(), "");
}

#[tokio::test]
async fn agents_in_one_checkout_keep_their_written_files_apart_and_warn_of_commands() {
    let (world, mut one, mut two) = (World::new(), Tree::new(), Tree::new());
    let first = world.checkout("first");
    one.start(&first).await;
    two.start(&first).await;
    assert_eq!(one.write("one", "1").await + &one.write("b", "1").await, "");
    assert_eq!(two.write("two", "2").await, "");
    assert_eq!(one.changed(&first).await, ["b", "one"]);
    drop(one);

    assert!(two.step("echo 2 > command").await.contains("another agent is working"));
    assert_eq!(two.step("echo 3 > command; git add -A").await, "", "it is reported once");
    assert_eq!(two.changed(&first).await, ["command", "two"]);
}
