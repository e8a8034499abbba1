//! Runs this test binary as a child process that reads commands from its standard input.

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, Write},
    path::Path,
    process::{self, ChildStdout, Command, Stdio},
};

use abide_store_api::{ClaimTarget, Claimed, Result};
use futures_util::future::try_join_all;

use crate::support::{Folder, Store, creation, note, put_blob, put_run};

const STORE_VARIABLE: &str = "ABIDE_TEST_CHILD_STORE";
/// The prefix that distinguishes replies from the test harness's output.
const REPLY: &str = "reply: ";

/// A child process, which is killed with SIGKILL when dropped.
pub(crate) struct Child {
    process: process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn start(folder: &Folder) -> Self {
        Self::start_after(folder, "true")
    }

    /// Starts a child from a shell that first runs `setup`.
    pub(crate) fn start_after(folder: &Folder, setup: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", &format!("{setup} && exec \"$@\""), "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", "child::run_commands", "--ignored", "--nocapture"])
            .env(STORE_VARIABLE, folder.store())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    pub(crate) fn send(&mut self, command: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    /// Returns the next reply, or `None` once the child has exited.
    pub(crate) fn reply(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(REPLY)?.1.to_owned()))
    }

    pub(crate) fn ask(&mut self, command: &str) -> String {
        self.send(command);
        self.reply().expect("the child is still running")
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Returns how many bytes the child has read from files and pipes.
    #[cfg(target_os = "linux")]
    pub(crate) fn read_bytes(&self) -> u64 {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", self.process.id())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

#[tokio::test]
#[ignore = "runs only as the child process of other tests"]
async fn run_commands() {
    let Some(dir) = env::var_os(STORE_VARIABLE) else { return };
    let mut store = None;
    for command in io::stdin().lines().map(Result::unwrap) {
        // Open the store at the first command, so a test can make many children open it
        // concurrently.
        if store.is_none() {
            store = Some(Store::open(Path::new(&dir)).await);
        }
        let words: Vec<_> = command.split(' ').collect();
        let reply = execute(store.as_ref().unwrap(), &words).await;
        println!("{REPLY}{}", reply.unwrap_or_else(|error| error.to_string()));
    }
}

async fn execute(store: &Store, command: &[&str]) -> Result<String> {
    let filler = |size_bytes: &str| "x".repeat(size_bytes.parse().unwrap());
    let commit = match *command {
        ["create", tree] => creation(tree),
        ["create", tree, "with", run] => creation(tree).with(put_run(run, tree)),
        ["append", tree, text] => note(tree, text),
        ["append", tree, size, "bytes"] => note(tree, &filler(size)),
        ["blobs", tree, first, second] => note(tree, "blobs")
            .with(put_blob("a", filler(first)))
            .with(put_blob("b", filler(second))),
        ["pair", tree, text] => {
            let first = note(tree, text).with(put_blob(text, text));
            first.with(note(tree, text).changes.remove(0))
        }
        ["set", key] => {
            store.set(&[(key, "1")]).await;
            return Ok("ok".to_owned());
        }
        ["list"] => return Ok(store.roots().await.len().to_string()),
        ["claim", tree, holder] => {
            return Ok(match store.try_claim(ClaimTarget::Tree(tree.into()), holder).await {
                Claimed::Held(holder) => format!("held by {}", holder.name),
                _ => "ok".to_owned(),
            });
        }
        ["run", count, "trees"] => {
            let run = async |index| {
                let tree = format!("t{index}");
                store.send(creation(&tree)).await?;
                let lease = store.own(&tree).await;
                store.send(note(&tree, "working").fenced(lease.fence)).await
            };
            return Ok(try_join_all((0..count.parse().unwrap()).map(run)).await?.len().to_string());
        }
        _ => panic!("unknown command {command:?}"),
    };
    store.send(commit).await.map(|_| "ok".to_owned())
}
