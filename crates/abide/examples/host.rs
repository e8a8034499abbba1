//! Runs a project and a worker from a program, without the `abide` command.
//!
//! ```sh
//! cargo run -p abide --example host --no-default-features --features host,sqlite -- my-agent
//! ```

use std::{env, error::Error};

use abide::{
    Agent, Prompt,
    hooks::Reach,
    host::{Host, HostConfig, WorkerOptions},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // A sandbox with network access starts this program again inside, to forward connections.
    abide::tools::sandbox::forward_if_asked();

    let dir = env::args().nth(1).ok_or("give the project's folder")?;
    let mut config = HostConfig::new(&dir);
    config.workspace = Some(dir.into());
    let host = Host::open(config).await?;
    for warning in host.current().warnings() {
        eprintln!("{warning}");
    }

    // Run one prompt in this process. Because of the keys, a second start resumes it.
    let agent = Agent::keyed("example-direct", host.options());
    host.start_hooks(Reach::Unqueued);
    let run = agent.send(Prompt::new("What is left to do?").key("first")).await?;
    let outcome = run.wait().await?;
    host.finish_hooks(&Default::default()).await;
    println!("direct: {}: {}", outcome.status, outcome.text);

    // Queue another prompt, and let a worker run it in a checkout of its own.
    let agent = Agent::keyed("example-queued", host.options());
    let queued = agent.submit(Prompt::new("What is left to do?").key("first")).await?;
    host.worker(WorkerOptions::default())?.drain().await?;
    let outcome = queued.outcome().await?;
    println!("worker: {}: {}", outcome.status, outcome.text);
    Ok(())
}
