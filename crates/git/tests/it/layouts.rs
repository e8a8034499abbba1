//! Checkouts that are not a plain clone.

use crate::support::{Tree, World, files, notices, sh, state};

#[tokio::test]
async fn a_workspace_in_a_subfolder_is_all_that_is_saved_compared_and_written() {
    let (world, mut tree) = (World::with("", "echo 0 > beyond"), Tree::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    tree.start(&first.join("src")).await;
    tree.step("echo 1 >> lib; echo 1 > ../beyond; git commit -qam x; echo 2 > new; rm ../a").await;
    tree.refuses(&fresh, "they were in \"./src\"").await;

    sh(&fresh, "echo user > b");
    tree.resume(&fresh.join("src")).await;
    assert_eq!(state(&fresh.join("src")), state(&first.join("src")));
    assert_eq!(sh(&fresh, "cat b beyond; ls a"), "user\n0\na");
    assert_eq!(notices("outside the workspace: \"beyond\""), 1);
    assert_eq!(tree.changed(&fresh).await, ["beyond", "src/lib", "src/new"]);
}

#[tokio::test]
async fn a_detached_linked_worktree_gets_the_commits_and_moves_no_branch() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo 1 >> a; git commit -qam one; echo n > n").await;
    let (main, linked) = (world.checkout("main"), world.root.join("linked"));
    sh(&main, "git worktree add -q --detach ../linked");
    let before = state(&main);
    tree.resume(&linked).await;
    assert_eq!(files(&linked), files(&first));
    assert_eq!(sh(&linked, "git log -1 --format=%s; git branch --show-current"), "one");
    assert_eq!(state(&main), before);

    tree.step("git add n; git commit -qm two").await;
    tree.resume(&first).await;
    assert_eq!(sh(&first, "git log -1 --format=%s main; git status -s"), "two");
}

#[tokio::test]
async fn work_is_restored_from_before_the_first_commit() {
    let (world, mut tree) = (World::new(), Tree::new());
    sh(&world.root, "for it in one two three; do git init -q -b main $it; done");
    let first = world.root.join("one");
    tree.start(&first).await;
    for (script, name) in [("echo 1 > x", "two"), ("git add x; git commit -qm root", "three")] {
        tree.step(script).await;
        tree.fork(tree.saved.len()).resume(&world.root.join(name)).await;
        assert_eq!(state(&world.root.join(name)), state(&first));
    }
}

#[tokio::test]
async fn line_endings_are_converted_as_each_checkout_asks() {
    let (world, mut tree) = (World::new(), Tree::new());
    let crlf = "-c core.autocrlf=true -c core.safecrlf=true";
    let first = world.checkout_with("first", crlf);
    tree.start(&first).await;
    tree.step(r"printf 'more\r\n' >> b; echo unix > new").await;
    for (name, options, expected) in [("dos", crlf, "b~\nmore~"), ("unix", "", "b\nmore")] {
        let fresh = world.checkout_with(name, options);
        tree.resume(&fresh).await;
        assert_eq!(sh(&fresh, r"tr '\r' '~' < b"), expected);
        assert_eq!(tree.changed(&fresh).await, ["b", "new"]);
    }
}

#[tokio::test]
async fn the_checkpoints_own_attributes_apply() {
    let world = World::new();
    let script = r"echo '*.bat eol=crlf' > .gitattributes; printf 'x\r\n' > src/x.bat";
    let (mut tree, first) = world.worked(script).await;
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&first));
}

#[tokio::test]
async fn a_sparse_checkout_does_not_delete_what_it_lacks() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (first, fresh) = (world.checkout_with("first", "--sparse"), world.checkout("fresh"));
    tree.start(&first).await;
    tree.step("test ! -e src; echo new > b").await;
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat b src/lib"), "new\nlib");
}

#[tokio::test]
async fn changes_in_other_repositories_are_left_out_by_name() {
    let add = "git init -q ../dep; git -C ../dep commit -qm dep --allow-empty
        git -c protocol.file.allow=always submodule -q add \"$PWD/../dep\" dep";
    let (world, mut tree) = (World::with("", add), Tree::new());
    let first = world.checkout("first");
    sh(&first, "git -c protocol.file.allow=always submodule -q update --init");
    tree.start(&first).await;
    assert_eq!(tree.step("echo x > x").await, "");
    let warning = tree.step("echo y > dep/y; git init -q nested; echo z > nested/z").await;
    assert!(warning.contains("\"dep\" (it is in a") && warning.contains("\"nested\" (it is in a"));

    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "git status -s"), "?? x");
}
