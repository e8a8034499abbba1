//! Times checkpoints against `git status`, in a repository of 10,000 files.
//!
//! `cargo run -p abide-git --example checkpoint_cost`

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

use std::{
    fs,
    path::Path,
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use abide_git::GitCheckpoints;
use abide_runner::{
    Secrets, Session, ToolError,
    checkpoint::{Checkpoints, History, Occasion},
};
use abide_store_api::MemoryLocalAgentStore;

const FILES: usize = 10_000;
const ROUNDS: usize = 101;

fn git(folder: &Path, arguments: &str) -> Result<(), ToolError> {
    let mut command = Command::new("git");
    command.args(["-c", "user.name=t", "-c", "user.email=t@test", "-c", "gc.auto=0"]);
    let output = command.args(arguments.split(' ')).current_dir(folder).output()?;
    if output.status.success() { Ok(()) } else { Err(format!("{output:?}").into()) }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), ToolError> {
    let folder = tempfile::tempdir()?;
    let top = folder.path();
    let file = |n: usize| top.join(format!("part{}/module{}/file{n}.txt", n % 20, n % 500));
    let text = |n: usize| format!("line of file {n}\n").repeat(100);
    for n in 0..FILES {
        fs::create_dir_all(file(n).with_file_name(""))?;
        fs::write(file(n), text(n))?;
    }
    // Git rereads files that are as new as its index, which would slow `git status` down.
    thread::sleep(Duration::from_secs(2));
    for arguments in ["init -q", "add .", "commit -qm base", "gc -q"] {
        git(top, arguments)?;
    }

    let secrets = Arc::new(Secrets::default().with("KEY", "a secret to look for"));
    let session = Session::new("tree".into(), top, secrets);
    let history = History::new(Arc::new(MemoryLocalAgentStore::new()), "tree".into(), Vec::new());
    let attached = GitCheckpoints::default().attach(&session, &history).await?;
    let mut saver = attached.ok_or("git is missing")?;
    saver.save(Occasion::RunStart).await;

    let (mut times, mut bytes) = ([const { Vec::new() }; 3], 0);
    for round in 0..ROUNDS {
        fs::write(file(round), text(round) + "an edit\n")?;
        let start = Instant::now();
        git(top, "--no-optional-locks status")?;
        let after_status = start.elapsed();
        bytes += saver.save(Occasion::Progress).await.ok_or("nothing was saved")?.blobs[0].len();
        let after_edit = start.elapsed();
        assert!(saver.save(Occasion::Progress).await.is_none());
        times[2].push(start.elapsed() - after_edit);
        times[1].push(after_edit - after_status);
        times[0].push(after_status);
    }
    let medians = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    for (name, median) in ["git status", "one file edited", "nothing changed"].iter().zip(medians) {
        println!("{name:16} {median:>8.1?} {:5.2}x", median.div_duration_f64(medians[0]));
    }
    println!("{} bytes of blobs for each edit", bytes / ROUNDS);
    Ok(())
}
