//! Benchmarks abide against similar systems (peers) and against the simplest synced writes that the
//! hardware can do (floors). `bench/run` installs the peers and starts this program.
//! `docs/reference/performance.md` describes the method.
//!
//! Every measurement is a [trial] that runs in its own process. For abide and the floors, that
//! process is this same program, started with `--trial`.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod abide;
mod floors;
mod harness;
mod sections;
mod table;
mod trial;

use std::{env, process::ExitCode};

use crate::{
    harness::Harness,
    sections::SECTIONS,
    trial::{Program, TrialRequest},
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    let outcome = match &args[..] {
        [flag, request] if flag == "--trial" => run_trial(request),
        [names @ .., flag] if flag == "--bench" => compare(names),
        // `cargo test --all-targets` also starts this program, but without `--bench`.
        _ => Ok(()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Runs the sections in `names`, or all sections if it is empty, and prints the results.
fn compare(names: &[String]) -> Result<()> {
    let known = SECTIONS.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!(
            "there is no section {name:?}: choose from workspace, distant, limits, sdk, langgraph, \
             follow-ups, scale, {}",
            known.join(", ")
        )
        .into());
    }
    let harness = Harness::new()?;
    println!("{}\n\n{}", harness.describe()?, table::HEADER);
    for (name, section) in SECTIONS {
        if names.is_empty() || names.iter().any(|it| it == name) {
            section(&harness)?;
        }
    }
    Ok(())
}

fn run_trial(request: &str) -> Result<()> {
    let request: TrialRequest = serde_json::from_str(request)?;
    match request.trial.program {
        Program::Floor => floors::run(&request),
        _ => tokio::runtime::Runtime::new()?.block_on(abide::run(request)),
    }
}
