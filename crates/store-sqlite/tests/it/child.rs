//! Child processes for tests. A child is this test binary, executing one command per line of input.

use std::{
    env,
    io::{self, BufRead, BufReader, Lines, Write},
    path::Path,
    process::{self, ChildStdout, Command, Stdio},
};

use abide_store_api::{Claim, Claimed, LocalAgentStore, Result, Seq, Tenure};

use crate::support::{Store, append, claim, create_tree, event, own};

const STORE_VARIABLE: &str = "ABIDE_TEST_CHILD_STORE";

/// The prefix that distinguishes a child's answers from the output of the test harness.
const ANSWER: &str = "answer: ";

/// A running child, which is killed when this is dropped.
pub(crate) struct Child {
    process: process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn spawn(store: &Path) -> Self {
        Self::spawn_by(Command::new(env::current_exe().unwrap()), store)
    }

    /// Starts a child with `command`, which must run this binary, and waits until the child is
    /// ready.
    pub(crate) fn spawn_by(mut command: Command, store: &Path) -> Self {
        command.args(["--exact", "child::run_commands", "--ignored", "--nocapture"]);
        command.env(STORE_VARIABLE, store).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut child = Self { process, output };
        assert_eq!(child.answer().unwrap(), "ready");
        child
    }

    /// Starts a child that has the store open.
    pub(crate) fn open(store: &Path) -> Self {
        let mut child = Self::spawn(store);
        assert_eq!(child.ask("open"), "ok");
        child
    }

    pub(crate) fn tell(&mut self, command: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    /// Returns the next answer, or `None` if the child has exited and all its answers have been
    /// read.
    pub(crate) fn answer(&mut self) -> Option<String> {
        self.output.find_map(|line| Some(line.unwrap().split_once(ANSWER)?.1.to_owned()))
    }

    pub(crate) fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.answer().unwrap()
    }

    /// Sends SIGKILL, and waits for the child to exit.
    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

#[tokio::test]
#[ignore = "not a test: it is the body of the processes that tests start"]
async fn run_commands() {
    let Some(path) = env::var_os(STORE_VARIABLE) else { return };
    let mut store = None;
    println!("{ANSWER}ready");
    for line in io::stdin().lines() {
        let line = line.unwrap();
        let answer = match &store {
            None => Store::open(&path).await.map(|opened| store = Some(opened)).map(|()| None),
            Some(store) => act(store, &line.split(' ').collect::<Vec<_>>()).await,
        };
        match answer {
            Ok(answer) => println!("{ANSWER}{}", answer.as_deref().unwrap_or("ok")),
            Err(error) => println!("{ANSWER}error: {error}"),
        }
    }
}

async fn act(store: &Store, command: &[&str]) -> Result<Option<String>> {
    match *command {
        ["create_tree", tree] => create_tree(store, tree).await,
        ["append", tree, text] => drop(store.commit(append(tree, text).into()).await?),
        ["claim", tree, holder, tenure] => {
            let tenure = if tenure == "timed" { Tenure::Timed } else { Tenure::Process };
            if let Claimed::Held(by) = store.claim(Claim { tenure, ..claim(tree, holder) }).await? {
                return Ok(Some(format!("held by {}", by.name)));
            }
        }
        // Claims the tree, then commits two events at a time until killed, reporting each commit.
        ["stream", tree, after] => {
            let fence = own(store, tree).await.fence;
            let mut last_seq = Seq(after.parse().unwrap());
            loop {
                let [first, second] = [1, 2].map(|step| (last_seq.0 + step).to_string());
                let commit = append(tree, &first).with(event(tree, &second));
                last_seq =
                    store.commit(commit.fenced(fence).after(last_seq).into()).await?.last_seq;
                println!("{ANSWER}{last_seq}");
            }
        }
        // Keeps the writer's queue full until the process is killed.
        ["flood", tree] => {
            let flood =
                |_| async { while store.commit(append(tree, "flood").into()).await.is_ok() {} };
            futures_util::future::join_all((0..64).map(flood)).await;
        }
        _ => panic!("unknown command {command:?}"),
    }
    Ok(None)
}
