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
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Each program that uses an SDK has a process of its own, so that process should be small.
    if matches!(cli.command, args::Command::Stdio(_)) {
        runtime.worker_threads(2);
    }
    let result = match runtime.enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::dispatch(cli.command));
            abide::telemetry::flush();
            // Dropping the runtime would wait for a blocking read that may never return.
            runtime.shutdown_timeout(std::time::Duration::from_millis(250));
            result
        }
        Err(error) => Err(Failure::new(Exit::Suspended, format!("cannot start: {error}"))),
    };
    result.unwrap_or_else(Failure::report).into()
}
