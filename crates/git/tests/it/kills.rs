//! Restores in another process, which is killed or has an odd environment.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use abide_git::Worktree;
use abide_runner::checkpoint::NewCheckpoint;
use serde_json::Value;

use crate::support::{Tree, World, files, sh, state};

/// The other process's input: the tree, its checkpoints, the workspace and the setup command.
type Job = (String, Vec<(Value, Vec<Vec<u8>>)>, PathBuf, Option<String>);

fn this_binary(entry_point: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let name = format!("{}::{entry_point}", module_path!().split_once("::").unwrap().1);
    command.args(["--exact", &name, "--ignored"]).stdout(Stdio::null());
    command
}

fn restorer(tree: &Tree, workspace: &Path) -> Command {
    let blobs = |saved: &NewCheckpoint| saved.blobs.iter().map(|blob| blob.to_vec()).collect();
    let saved = tree.saved.iter().map(|saved| (saved.manifest.clone(), blobs(saved))).collect();
    let job: Job = (tree.id.to_string(), saved, workspace.into(), tree.options.setup.clone());
    let path = workspace.with_extension("job");
    fs::write(&path, serde_json::to_vec(&job).unwrap()).unwrap();
    let mut command = this_binary("restore");
    command.env("JOB", path);
    command
}

#[tokio::test]
#[ignore = "the entry point of a process that other tests start"]
async fn restore() {
    let job = fs::read(env::var_os("JOB").expect("another test starts this")).unwrap();
    let (id, saved, workspace, setup): Job = serde_json::from_slice(&job).unwrap();
    let mut tree = Tree::new();
    (tree.id, tree.options.setup) = (id.into(), setup);
    for (manifest, blobs) in saved {
        let blobs = blobs.into_iter().map(Into::into).collect();
        tree.saved.push(NewCheckpoint::new(manifest, blobs, Vec::new()));
    }
    let is_saving = tree.attach(&workspace).await.unwrap();
    assert_eq!(is_saving, !tree.saved.is_empty());
}

#[tokio::test]
#[ignore = "the entry point of a process that other tests start"]
async fn ensure() {
    let commit = env::var("COMMIT").expect("another test starts this");
    Worktree::ensure("origin".as_ref(), "tree".as_ref(), &commit, "origin").await.unwrap();
}

/// Kills `child` as soon as `condition` is true, unless it has already ended.
fn kill_when(mut child: Child, condition: impl Fn() -> bool) {
    while !condition() && child.try_wait().unwrap().is_none() {
        thread::yield_now();
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

#[tokio::test]
async fn a_killed_restore_is_finished_even_after_the_tree_has_moved_on() {
    let world = World::new();
    let many =
        "git checkout -qb work; rm b; mkdir m; for n in $(seq 1000 1999); do echo $n > m/$n; done
        git add -A; git commit -qm many; echo z > z";
    let (mut tree, first) = world.worked(many).await;
    // The kill races the restore, so it is tried until one lands between two files.
    let half_done = (0..50).map(|round| world.checkout(&format!("c{round}"))).find(|fresh| {
        kill_when(restorer(&tree, fresh).spawn().unwrap(), || fresh.join("m/1000").exists());
        fresh.join("m/1000").exists() && !fresh.join("z").exists()
    });
    let half_done = half_done.unwrap();
    tree.step("echo later > m/1000; rm m/1001").await;

    sh(&half_done, "echo user > z");
    tree.refuses(&half_done, "other changes").await;
    sh(&half_done, "rm z");
    tree.resume(&half_done).await;
    assert_eq!(state(&half_done), state(&first));
    assert_eq!(sh(&half_done, "git status -s"), sh(&first, "git status -s"));
    assert_eq!(sh(&half_done, "ls .git/abide/checkpoints/scratch | wc -l").trim(), "1");
}

#[tokio::test]
async fn a_restore_that_is_killed_while_it_moves_head_is_finished() {
    let world = World::new();
    let (tree, first) = world.worked("git checkout -qb work; rm b; git commit -qam x; : > z").await;
    for (number, sign) in ["z", ".git/index.lock", ".git/refs/heads/work"].iter().enumerate() {
        let (mut fork, fresh) = (tree.fork(2), world.checkout(&format!("fresh{number}")));
        kill_when(restorer(&fork, &fresh).spawn().unwrap(), || fresh.join(sign).exists());
        fork.resume(&fresh).await;
        assert_eq!(state(&fresh), state(&first));
        assert_eq!(sh(&fresh, "git status -s"), "?? z");
    }
}

#[tokio::test]
async fn setup_runs_after_a_restore_until_it_has_succeeded() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo x > x").await;
    let fresh = world.checkout("fresh");
    tree.options.setup = Some("cat x >> runs.log; sleep 600".to_owned());
    let has_run = || fs::read(fresh.join("runs.log")).is_ok_and(|log| !log.is_empty());
    kill_when(restorer(&tree, &fresh).spawn().unwrap(), has_run);

    tree.options.setup = Some("echo no network; exit 3".to_owned());
    tree.refuses(&fresh, "no network\n[exit status 3]").await;
    tree.options.setup = Some("cat x >> runs.log".to_owned());
    tree.resume(&first).await;
    tree.resume(&fresh).await;
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat runs.log"), "x\nx");
    assert!(!first.join("runs.log").exists());
}

#[tokio::test]
async fn gits_variables_do_not_lead_to_another_repository() {
    let world = World::new();
    let (tree, first) = world.worked("echo 1 >> a; git commit -qam x; echo n > n").await;
    let (fresh, origin) = (world.checkout("fresh"), world.origin());
    let before = state(&origin);
    let mut command = restorer(&tree, &fresh);
    command.env("GIT_DIR", origin.join(".git")).env("GIT_WORK_TREE", &origin);
    command.env("GIT_INDEX_FILE", origin.join(".git/index")).env("GIT_GLOB_PATHSPECS", "1");
    assert!(command.status().unwrap().success());
    assert_eq!((state(&fresh), state(&origin)), (state(&first), before));
}

#[tokio::test]
async fn without_git_a_new_tree_runs_unsaved() {
    let world = World::new();
    assert!(
        restorer(&Tree::new(), &world.origin()).env("PATH", "/none").status().unwrap().success()
    );
}

#[tokio::test]
async fn a_workers_checkout_is_complete_after_a_kill_while_it_was_created() {
    let world = World::with("", "for n in $(seq 500); do echo $n > src/$n; done");
    let (origin, folder) = (world.origin(), world.root.join("tree"));
    let commit = sh(&origin, "git rev-parse HEAD");
    for sign in ["checkout", "checkout/.git/HEAD", "checkout/a"] {
        let mut maker = this_binary("ensure");
        let maker = maker.current_dir(&world.root).env("COMMIT", &commit).spawn().unwrap();
        let workshops =
            || fs::read_dir(world.root.join(".abide-tmp")).into_iter().flatten().flatten();
        kill_when(maker, || workshops().any(|it| it.path().join(sign).exists()));
        Worktree::ensure(&origin, &folder, &commit, "origin").await.unwrap();
        assert_eq!(files(&folder), files(&origin));
        Worktree::remove(&folder).await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_named_wherever_the_restore_runs_out_of_room() {
    let world = World::new();
    let (tree, _) = world.worked("head -c 1000000 /dev/urandom > big").await;
    let (fresh, small) = (world.checkout("fresh"), world.root.join("small"));
    // The file is written three times: as an object, to the scratch folder, and to its place.
    for kilobytes in [900, 1900, 2900] {
        let inner = restorer(&tree, &small);
        let mut command = Command::new("bwrap");
        command.args(["--dev-bind", "/", "/", "--size", &format!("{kilobytes}000"), "--tmpfs"]);
        command.arg(&small).args(["sh", "-c", r#"cp -R "$0/." "$1"; shift; exec "$@""#]);
        command.args([&fresh, &small]).arg(inner.get_program()).args(inner.get_args());
        let output = command.env("JOB", small.with_extension("job")).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("/small is full; free some space"), "{kilobytes}: {output:?}");
    }
}

#[test]
fn a_workers_checkout_has_the_settings_that_its_repository_includes_conditionally() {
    let world = World::new();
    let (origin, global) = (world.origin(), world.root.join("global"));
    let script = r#"git config -f ../work user.email me@work; git config -f ../extra my.local yes
        git config -f ../global user.email me@home
        git config -f ../global "includeIf.gitdir:$PWD/.path" "$PWD/../work"
        git config "includeIf.gitdir:$PWD/.path" ../../extra; git rev-parse HEAD"#;
    let mut maker = this_binary("ensure");
    maker.current_dir(&world.root).env("COMMIT", sh(&origin, script));
    assert!(maker.env("GIT_CONFIG_GLOBAL", global).status().unwrap().success());
    let ask = "export GIT_CONFIG_GLOBAL=$PWD/../global; git config user.email; git config my.local";
    assert_eq!(sh(&world.root.join("tree"), ask), "me@work\nyes");
}
