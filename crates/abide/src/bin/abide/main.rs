//! The `abide` command.

mod api;
mod args;
mod commands;
mod config;
mod exit;
mod output;
mod signals;
mod suggest;
mod usage;

use std::process::ExitCode;

use crate::exit::{Exit, Failure};

fn main() -> ExitCode {
    abide::tools::sandbox::forward_if_asked();
    abide::tools::file_limit::raise();
    let cli = match usage::parse() {
        Ok(cli) => cli,
        Err(failure) => return failure.report().into(),
    };
    output::logging::install();
    let result = match tokio::runtime::Runtime::new() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::dispatch(cli.command));
            // Dropping the runtime would wait for a blocking read that may never return.
            runtime.shutdown_timeout(std::time::Duration::from_millis(250));
            result
        }
        Err(error) => Err(Failure::new(Exit::Suspended, format!("cannot start: {error}"))),
    };
    result.unwrap_or_else(Failure::report).into()
}
