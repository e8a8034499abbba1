//! Tests of what happens to tools' processes when their owner is killed. The owner is a second
//! instance of this test binary.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use abide_tools::BuiltinTools;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Folder, Tools, is_running, pids_in, signal, until, until_gone};

const BUSY: &str = "trap '' TERM HUP; sleep 600 & echo $$ $! > pids; wait";

/// A process that runs one of this binary's ignored entry points in a workspace.
pub(crate) struct Owner(Child);

impl Owner {
    pub(crate) fn start(entry_point: &str, folder: &Folder) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", entry_point, "--ignored"]).env("OWNER_WORKSPACE", &folder.root);
        Self(command.process_group(0).stdout(Stdio::null()).spawn().unwrap())
    }

    /// Returns the workspace. Call this from inside an entry point.
    pub(crate) fn workspace() -> Box<Path> {
        Path::new(&env::var_os("OWNER_WORKSPACE").expect("another test starts this")).into()
    }

    fn shell(folder: &Folder, command: &str) -> Self {
        folder.put("command", command);
        Self::start("kills::shell_owner", folder)
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

/// Dropping an owner kills it with `SIGKILL`.
impl Drop for Owner {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[tokio::test]
#[ignore = "the entry point of a process that other tests start"]
async fn shell_owner() {
    let workspace = Owner::workspace();
    let command = fs::read_to_string(workspace.join("command")).unwrap();
    let tools = Tools::open(&BuiltinTools::new(), &workspace).await;
    fs::write(workspace.join("opened"), "").unwrap();
    tools.ok("shell", json!({"command": command})).await;
}

async fn take_over(folder: &Folder) -> Tools {
    Tools::open(&BuiltinTools::new(), &folder.root).await
}

fn tree_hash(folder: &Folder) -> String {
    hex::encode(&Sha256::digest(folder.root.to_str().unwrap())[..12])
}

/// Counts the lock files of the folder's tree.
fn lock_files(folder: &Folder) -> usize {
    let tree = tree_hash(folder);
    let files = fs::read_dir(format!("/tmp/abide-{}", rustix::process::geteuid().as_raw()));
    let names = files.unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(&tree)).count()
}

#[tokio::test]
async fn tools_die_with_their_owner_or_its_whole_group() {
    for whole_group in [false, true] {
        let folder = Folder::new();
        let owner = Owner::shell(&folder, BUSY);
        let tools = pids_in(folder.path("pids")).await;
        assert!(tools.iter().all(is_running) && lock_files(&folder) == 2);
        if whole_group {
            kill_process_group(owner.pid(), Signal::KILL).unwrap();
        }
        drop(owner);
        until_gone(&tools).await;
        until("the lock files are gone", || lock_files(&folder) == 0).await;
    }
}

#[tokio::test]
async fn a_live_or_frozen_owner_neither_blocks_the_next_nor_loses_its_tools() {
    let folder = Folder::new();
    let owner = Owner::shell(&folder, BUSY);
    let tools = pids_in(folder.path("pids")).await;
    take_over(&folder).await;
    signal(owner.pid(), Signal::STOP);
    take_over(&folder).await;
    assert!(tools.iter().all(is_running));
}

#[tokio::test]
async fn a_call_leaves_no_lock_file_even_if_it_cannot_start() {
    let folder = Folder::new();
    let tools = take_over(&folder).await;
    tools.ok("shell", json!({"command": "true"})).await;
    fs::remove_dir(&folder.root).unwrap();
    tools.fails("shell", json!({"command": "true"}), "cannot enter").await;
    assert_eq!(lock_files(&folder), 0);
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Returns the processes that have `text` in their command line.
    fn processes_with(text: &str) -> Vec<Pid> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        let line = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/cmdline"));
        all.filter(|pid| line(pid).is_ok_and(|line| line.contains(text))).collect()
    }

    #[tokio::test]
    async fn the_next_owner_waits_for_a_slow_watchdog() {
        // The kernel resumes a stopped process group when a kill leaves it with no parent in its
        // session. Becoming the subreaper prevents that.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let folder = Folder::new();
        let owner = Owner::shell(&folder, BUSY);
        let tools = pids_in(folder.path("pids")).await;
        let [watchdog] = processes_with(&tree_hash(&folder))[..] else { panic!("no watchdog") };
        signal(watchdog, Signal::STOP);
        drop(owner);

        let early = tokio::time::timeout(Duration::from_secs(1), take_over(&folder)).await;
        let other_tree = take_over(&Folder::new()).await;
        let were_running = tools.iter().all(is_running);
        signal(watchdog, Signal::CONT);
        assert!(early.is_err() && were_running && !other_tree.all.is_empty());
        take_over(&folder).await;
        assert!(!tools.iter().any(is_running));
        assert_eq!(lock_files(&folder), 0);
    }

    #[tokio::test]
    async fn a_command_that_leaves_nothing_behind_does_not_wait_for_its_watchdog() {
        let folder = Folder::new();
        let tools = take_over(&folder).await;
        let command = "echo $$ > pids; until [ -e go ]; do sleep 0.01; done";
        let stop_watchdog = async {
            let leader = pids_in(folder.path("pids")).await[0];
            let [watchdog] = processes_with(&tree_hash(&folder))[..] else { panic!("no watchdog") };
            signal(watchdog, Signal::STOP);
            folder.put("go", "");
            [leader, watchdog]
        };
        let call = tools.ok("shell", json!({"command": command}));
        let (ended, pids) =
            tokio::join!(tokio::time::timeout(Duration::from_secs(60), call), stop_watchdog);
        ended.unwrap();
        assert_eq!(lock_files(&folder), 0);
        let is_reaped = |pid: &Pid| !Path::new(&format!("/proc/{pid}")).exists();
        until("both processes are reaped", || pids.iter().all(is_reaped)).await;
    }

    #[tokio::test]
    async fn a_kill_at_any_point_of_startup_leaves_no_command_running() {
        for round in 0..40 {
            let folder = Folder::new();
            let marker = format!("marker {}", folder.root.display());
            let owner = Owner::shell(&folder, &format!("sleep 600; : {marker}"));
            while !folder.path("opened").exists() {
                std::thread::yield_now();
            }
            // The sleep varies the moment of the kill.
            std::thread::sleep(Duration::from_micros(round * round * 10));
            drop(owner);
            take_over(&folder).await;
            assert_eq!(processes_with(&marker), [], "round {round}");
        }
    }

    #[tokio::test]
    async fn a_daemon_survives_and_does_not_block_the_next_owner() {
        let folder = Folder::new();
        let daemon = "setsid sh -c 'echo $$ > daemon; exec sleep 600' &";
        let owner = Owner::shell(&folder, &format!("{daemon} {BUSY}"));
        let daemon = pids_in(folder.path("daemon")).await[0];
        let tools = pids_in(folder.path("pids")).await;
        drop(owner);
        take_over(&folder).await;
        assert!(is_running(&daemon) && !tools.iter().any(is_running));
        signal(daemon, Signal::KILL);
    }
}
