//! The user's files stay the user's, whatever ordinary commands the agent runs around them.

use std::path::PathBuf;

use abide_runner::checkpoint::Occasion;

use crate::support::{Tree, World, sh};

/// Starts a tree in a clone in which the user has run `script`.
async fn started(world: &World, script: &str) -> (Tree, PathBuf) {
    let (mut tree, first) = (Tree::new(), world.checkout("first"));
    sh(&first, script);
    tree.start(&first).await;
    (tree, first)
}

#[tokio::test]
async fn ignored_files_stay_the_users_when_the_rules_change() {
    let world = World::with("", r"printf '.env\nout/\n' >> .gitignore");
    let (mut tree, first) =
        started(&world, "mkdir out; echo PRIVATE | tee .env out/x > out/tls.key").await;
    tree.write(".gitignore", "none\n").await;
    assert_eq!(tree.step("echo built > out/new").await, "");
    assert_eq!(tree.changed(&first).await, [".gitignore", "out/new"]);
    assert!(tree.step("echo 1 | tee -a .env >> out/tls.key").await.contains("out/tls.key"));
    assert!(!tree.stored(&world).contains("PRIVATE"));
}

#[tokio::test]
async fn staging_or_rewriting_a_file_without_changing_it_leaves_it_the_users() {
    let world = World::new();
    let (mut tree, first) = started(&world, "mkdir d; echo PRIVATE | tee notes d/x > x.log").await;
    let scripts = [
        "touch notes",
        "sed -i s/none/x/ d/x",
        "git stash -qu",
        "git stash pop -q",
        "git add -A; git add -f x.log",
    ];
    for script in scripts {
        let warning = tree.step(script).await;
        assert_eq!(warning.is_empty(), script != "git stash -qu", "{script}: {warning}");
        tree.resume(&first).await;
        assert_eq!(tree.changed(&first).await, [""; 0], "{script}");
    }
    assert!(!tree.stored(&world).contains("PRIVATE"));
    tree.step("echo private > notes").await;
    assert_eq!(tree.changed(&first).await, ["notes"]);
    tree.step("echo PRIVATE > notes; git commit -qm all").await;
    assert_eq!(tree.changed(&first).await, [""; 0]);
    let fresh = world.checkout("fresh");
    tree.fork(tree.saved.len()).resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat notes d/x; git status -s"), "PRIVATE\nPRIVATE");
    tree.step("git reset -q @~").await;
    assert_eq!(tree.changed(&first).await, [""; 0]);
}

#[tokio::test]
async fn a_credential_is_withheld_under_every_name_that_the_agent_gives_it() {
    let world = World::with("", "echo .env >> .gitignore");
    let (mut tree, first) =
        started(&world, "echo PRIVATE > .env; echo PRIVATE 2 > creds.json; : > empty.key").await;
    for script in
        ["cp .env copy", "mv creds.json old", "echo 1 >> old", "cp .env b", "mv old older"]
    {
        tree.step(script).await;
    }
    assert!(tree.saved.last().unwrap().report.left_out.concat().contains("\"older\" (it may"));
    tree.resume(&first).await;
    tree.step("echo 2 >> older; echo agent > b; : > __init__.py").await;
    tree.step("cp .env gone; git add gone; git commit -qm x; git rm -q gone; git commit -qm y")
        .await;
    assert_eq!(tree.changed(&first).await, ["__init__.py", "b"]);
    assert!(!tree.stored(&world).contains("PRIVATE"));
}

#[tokio::test]
async fn a_file_that_a_command_made_is_not_the_users_when_a_file_tool_edits_it() {
    let world = World::with("", "echo .env >> .gitignore");
    let (mut tree, first) = world.worked("cp b .env").await;
    assert_eq!(tree.write(".env", "DEBUG=1").await, "");
    assert_eq!(tree.changed(&first).await, [".env"]);
}

#[tokio::test]
async fn a_checkpoint_that_names_a_file_does_not_make_it_readable() {
    let world = World::with("", "echo .env >> .gitignore");
    let (mut tree, first) = world.worked("true").await;
    tree.write(".env", "forged").await;
    tree.write("hidden.log", "forged").await;
    sh(&first, "echo PRIVATE | tee .env > hidden.log");
    tree.options.exclude = vec![first.join("hidden.log")];
    tree.resume(&first).await;
    tree.step("git add -A").await;
    assert!(!tree.stored(&world).contains("PRIVATE"));
}

#[tokio::test]
async fn the_users_lines_stay_out_of_the_diff_after_a_new_base() {
    let world = World::new();
    let (mut tree, first) = started(&world, "sed -i 1s/.*/user/ a").await;
    tree.step("echo agent >> a").await;
    sh(&first, "echo 1 >> b; git commit -qm other b");
    tree.start(&first).await;
    let patch = tree.patch(&first).await;
    assert!(patch.contains("+agent") && !patch.contains("+user"), "{patch}");
}

#[tokio::test]
async fn an_edit_of_the_users_is_not_in_the_diff_when_it_is_stashed_or_after() {
    let world = World::new();
    let (mut tree, first) = started(&world, "echo user >> b").await;
    for script in ["git stash -q; echo agent >> a", "git stash pop -q"] {
        tree.step(script).await;
        assert_eq!(tree.changed(&first).await, ["a"]);
    }
}

#[tokio::test]
async fn the_users_stashed_lines_are_not_shown_as_removed_when_the_agent_edits_the_file() {
    let world = World::new();
    let (mut tree, first) = started(&world, "sed -i 1s/.*/user/ a; echo user >> b").await;
    tree.step("git stash -q; echo agent | tee -a a >> b").await;
    let patch = tree.patch(&first).await;
    assert!(patch.matches("+agent").count() == 2 && !patch.contains("user"), "{patch}");
}

#[tokio::test]
async fn the_users_paths_and_repositories_are_remembered_after_an_interrupted_call() {
    let world = World::new();
    let (mut tree, first) = started(&world, "echo 1 > notes; git clone -q ../origin nested").await;
    tree.attach(&first).await.unwrap();
    assert_eq!(tree.save(Occasion::Progress).await, "");
    tree.resume(&world.checkout("fresh")).await;
    assert!(tree.told().contains("absent from it: \"notes\""), "{}", tree.told());
}

#[tokio::test]
async fn a_written_file_is_followed_to_another_ignored_name() {
    let world = World::with("", "echo 'out*' >> .gitignore");
    let (mut tree, first) = world.worked("true").await;
    tree.write("out/draft", "review").await;
    for (script, name) in [
        ("mv out/draft out/final", "out/final"),
        ("mv out out2", "out2/final"),
        ("mv out2/final x.log; echo more >> x.log", "x.log"),
    ] {
        assert_eq!(tree.step(script).await, "");
        assert_eq!(tree.changed(&first).await, [name]);
    }
    let warning = tree.step("mv x.log y.log; sed s/more/less/ y.log > z.log; rm y.log").await;
    assert_eq!(warning.contains("any new name of \"x.log\""), cfg!(target_os = "linux"));
    tree.write("temporary", "1").await;
    assert_eq!(tree.step("rm temporary").await, "");
    tree.write("draft", "1").await;
    assert_eq!(tree.step("mv draft final; sed s/1/2/ final > x; mv x final").await, "");
    assert_eq!(tree.changed(&first).await, ["final"]);
}

#[tokio::test]
async fn a_workers_checkout_has_no_files_of_the_users() {
    let (world, mut tree) = (World::with("", "echo .env >> .gitignore"), Tree::new());
    let (origin, folder) = (world.origin(), world.root.join("tree"));
    let head = sh(&origin, "git rev-parse HEAD");
    abide_git::Worktree::ensure(&origin, &folder, &head, "origin").await.unwrap();
    tree.options.setup = Some("cp b .env".to_owned());
    tree.start(&folder).await;
    assert_eq!(sh(&folder, "cat .env"), "b");
    assert_eq!(tree.write(".env", "DEBUG=1").await, "");
    assert_eq!(tree.changed(&origin).await, [".env"]);
}
