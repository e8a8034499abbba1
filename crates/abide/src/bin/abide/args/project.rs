//! The commands for working on a project.

use std::num::NonZeroUsize;

use clap::Args;

use super::{Place, Running};

#[derive(Args)]
pub(crate) struct Dev {
    /// The address and port. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7077")]
    pub(crate) listen: String,
    /// How many trees to run at once
    #[arg(long, value_name = "N", default_value = "4")]
    pub(crate) concurrency: NonZeroUsize,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) place: Place,
}
