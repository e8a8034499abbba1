//! The work that a checkpoint does follows the change. These tests count, and do not time.

use std::{
    env, fs,
    process::{Command, Stdio},
};

use crate::support::{World, files, sh};

#[tokio::test]
#[ignore = "the entry point of a process that another test starts"]
async fn count_processes() {
    let log = env::var("LOG").expect("another test starts this");
    let take = || {
        let calls = fs::read_to_string(&log).unwrap();
        fs::write(&log, "").unwrap();
        calls
    };
    let world = World::with("", "printf '* text=auto\\n*.bin filter=lfs' > .gitattributes");
    let (mut tree, _) = world.worked("true").await;
    take();
    tree.write("a", "edited\n").await;
    tree.idle_before(Some("new/folder/file"), ": > temporary; rm temporary").await;
    tree.write("new/folder/file", "new\n").await;
    tree.write(".gitignore", "*.log\n*.tmp\n").await;
    tree.idle_before(Some("a"), "true").await;
    tree.write("a", "edited again\n").await;
    assert_eq!(take(), "", "a file tool's checkpoint starts no process");

    if cfg!(target_os = "linux") {
        // The new ignore rules need one scan.
        tree.idle("true").await;
        take();
        tree.step("echo 1 | tee -a a >> b; mkdir d; echo 1 > d/f").await;
        assert!(!take().contains("status"), "a command's checkpoint needs no scan");
        tree.idle("true").await;
        tree.step("echo 2 >> b; echo 2 >> d/f; rm a").await;
        assert_eq!(take(), "", "git is asked about a path only once");
    }
}

#[test]
fn checkpoints_start_no_process_for_known_paths_and_no_scan_for_commands() {
    let world = World::new();
    let logger = r#"mkdir bin; printf '#!/bin/sh\necho "$*" >> "$LOG"; exec %s "$@"' \
        "$(command -v git)" > bin/git; chmod +x bin/git"#;
    sh(&world.root, logger);
    let path = format!("{}/bin:{}", world.root.display(), env::var("PATH").unwrap());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "cost::count_processes", "--ignored"]).stdin(Stdio::null());
    let output = command.env("PATH", path).env("LOG", world.root.join("log")).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

#[tokio::test]
async fn scratch_space_does_not_grow_with_the_steps() {
    let world = World::with("", "head -c 1000000 /dev/urandom | tee big > big.txt");
    // The attribute makes git read one of the files.
    let (mut tree, first) = world.worked("echo '*.txt ident' > .gitattributes").await;
    for _ in 0..12 {
        tree.step("echo x | tee -a big >> big.txt").await;
        assert!((1..1000).contains(&tree.last_blob_bytes()));
    }
    let kilobytes: u32 = sh(&first, "du -sk .git/abide | cut -f1").parse().unwrap();
    assert!(kilobytes < 200, "{kilobytes}");
}

#[tokio::test]
async fn a_restore_reads_a_bounded_number_of_checkpoints() {
    let world = World::new();
    let script = "echo gone > gone; git checkout -qb work; echo 1 >> b; git commit -qam one";
    let (mut tree, stale) = world.worked(script).await;
    let second = world.checkout("second");
    tree.resume(&second).await;
    tree.step("rm gone").await;
    for step in 0..300 {
        tree.write("counter", step.to_string()).await;
    }
    let start = tree.saved.iter().rposition(|it| it.manifest["startsChain"] == true).unwrap();
    assert!(tree.saved.len() - start < 100);

    let (mut fork, fresh) = (tree.fork(tree.saved.len()), world.checkout("fresh"));
    fork.saved[..start].iter_mut().for_each(|saved| saved.blobs.clear());
    fork.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&second));
    assert_eq!(sh(&fresh, "git log -1 --format=%s work"), "one");
    // A checkout that the tree left in an earlier chain is still recognised.
    tree.resume(&stale).await;
    assert_eq!(files(&stale), files(&second));
}
