//! This test program run again as another process, which takes orders on its standard input.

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
/// Sets replies apart from what the test harness prints.
const REPLY: &str = "reply: ";

/// Killed with SIGKILL when dropped.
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
            .args(["--exact", "child::take_orders", "--ignored", "--nocapture"])
            .env(STORE_VARIABLE, folder.store())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    pub(crate) fn order(&mut self, order: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{order}").unwrap();
    }

    /// The next reply, or `None` once the child is dead.
    pub(crate) fn reply(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(REPLY)?.1.to_owned()))
    }

    pub(crate) fn ask(&mut self, order: &str) -> String {
        self.order(order);
        self.reply().expect("the child lives")
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// How much it has read from files and pipes.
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
#[ignore = "not a test, but the other process in those that need one"]
async fn take_orders() {
    let Some(dir) = env::var_os(STORE_VARIABLE) else { return };
    let mut store = None;
    for order in io::stdin().lines().map(Result::unwrap) {
        // Opened at the first order, so that a test can have many children open it at once.
        if store.is_none() {
            store = Some(Store::open(Path::new(&dir)).await);
        }
        let words: Vec<_> = order.split(' ').collect();
        let reply = obey(store.as_ref().unwrap(), &words).await;
        println!("{REPLY}{}", reply.unwrap_or_else(|error| error.to_string()));
    }
}

async fn obey(store: &Store, order: &[&str]) -> Result<String> {
    let filler = |size_bytes: &str| "x".repeat(size_bytes.parse().unwrap());
    let commit = match *order {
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
        _ => panic!("unknown order {order:?}"),
    };
    store.send(commit).await.map(|_| "ok".to_owned())
}
