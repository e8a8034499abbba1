//! `completions`: prints a shell completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{
    args::Cli,
    exit::{Exit, Result},
    output,
};

pub(super) fn completions(shell: Shell) -> Result {
    // The generator would panic if it wrote directly to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "abide", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Exit::Finished)
}
