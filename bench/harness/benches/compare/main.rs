//! Measures abide beside its peers and the hardware's floors. `bench/run` installs the peers and
//! starts this, and `docs/reference/performance.md` has the method.
//!
//! Every measurement is a [trial] in a process of its own. For abide and the floors, that process
//! is this program again, with `--trial`.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod abide;
mod floors;
mod rig;
mod sections;
mod table;
mod trial;

use std::{env, process::ExitCode};

use crate::{
    rig::Rig,
    sections::SECTIONS,
    trial::{Order, Program},
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    let outcome = match &args[..] {
        [flag, order] if flag == "--trial" => obey(order),
        [names @ .., flag] if flag == "--bench" => compare(names),
        // Only `cargo bench` passes that flag. `cargo test --all-targets` starts this too.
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

/// Prints the table for the sections called `names`, or for all.
fn compare(names: &[String]) -> Result<()> {
    let known = SECTIONS.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(
            format!("there is no section {name:?}: choose from {}", known.join(", ")).into()
        );
    }
    let rig = Rig::new()?;
    println!("{}\n\n{}", rig.describe()?, table::HEADER);
    for (name, section) in SECTIONS {
        if names.is_empty() || names.iter().any(|it| it == name) {
            section(&rig)?;
        }
    }
    Ok(())
}

fn obey(order: &str) -> Result<()> {
    let order: Order = serde_json::from_str(order)?;
    match order.trial.program {
        Program::Floor => floors::run(&order),
        _ => tokio::runtime::Runtime::new()?.block_on(abide::run(order)),
    }
}
