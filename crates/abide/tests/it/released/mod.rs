//! The data and programs of users of abide 0.1.0, which must keep working.
//!
//! These tests are frozen. The examples are copies, so that an edit to the manual cannot hide a
//! break. Change a test only for a break that `CHANGELOG.md` announces.

mod manual;
mod names;
mod rustdoc;
mod stores;

use std::{env, error::Error, process, sync::Arc, thread};

use abide::{Agent, AgentOptions, models::Providers, store::MemoryLocalAgentStore};

use crate::support::Sandbox;

type Fallible = Result<(), Box<dyn Error + Send + Sync>>;

/// Returns a function that runs `example` as a program in a sandbox, and returns what it printed.
///
/// The examples use relative paths and read variables, so each needs a process of its own. The
/// child process runs the calling test again, and this function must be that test's first call.
fn in_child_process(example: impl Future<Output = Fallible>) -> impl Fn(&Sandbox) -> String {
    const IS_CHILD: &str = "RUN_RELEASED_EXAMPLE";
    // The test harness exits with 0 if no test matches, so success needs a code of its own.
    const COMPLETED: i32 = 42;

    if env::var_os(IS_CHILD).is_some() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(example).unwrap();
        process::exit(COMPLETED);
    }
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    move |sandbox| {
        let tests = env::current_exe().unwrap();
        let child = sandbox.program(tests.to_str().unwrap(), ["--exact", &test, "--nocapture"]);
        child.env(IS_CHILD, "1").exits(COMPLETED).stdout
    }
}

/// Returns options for an agent on the sandbox's provider. Call it only in the child process.
fn options() -> AgentOptions {
    let store = Arc::new(MemoryLocalAgentStore::new());
    AgentOptions::new(store, Providers::from_env(), "anthropic/test")
}

/// Runs a new agent, and prints its status and answer.
async fn answer(options: AgentOptions) -> Fallible {
    let outcome = Agent::new(options).send("Begin.").await?.wait().await?;
    println!("{:?}: {}", outcome.status, outcome.text);
    Ok(())
}
