//! Prints the project that is defined in a folder: `cargo run --example inspect -- DIR`.

use std::{env, process::ExitCode};

use abide_project::Project;

fn main() -> ExitCode {
    let dir = env::args_os().nth(1).unwrap_or_else(|| ".".into());
    match Project::load(dir, &|name| env::var(name).ok()) {
        Ok(project) => {
            println!("{project:#?}");
            ExitCode::SUCCESS
        }
        Err(problems) => {
            eprintln!("{problems}");
            ExitCode::FAILURE
        }
    }
}
