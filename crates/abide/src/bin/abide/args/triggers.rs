//! Arguments of the commands for automations and their plugins.

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};

use super::{Capacity, Checkouts, LocationArgs, ProjectArgs, RunArgs};

#[derive(Args)]
pub(crate) struct Dispatch {
    /// Keep polling and firing schedules until stopped
    #[arg(long)]
    pub(crate) watch: bool,
    /// Print the prompts that would run, without writing anything
    #[arg(long, conflicts_with = "watch")]
    pub(crate) dry_run: bool,
    /// How many trees to run concurrently [default: max_active_tasks, or 1]
    #[arg(long, value_name = "N")]
    pub(crate) concurrency: Option<NonZeroUsize>,
    #[command(flatten)]
    pub(crate) checkouts: Checkouts,
    #[command(flatten)]
    pub(crate) run_args: RunArgs,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}

#[derive(Subcommand)]
pub(crate) enum Plugins {
    /// List the project's plugins and their triggers, and plugins that the Curupira tool installed
    List(ProjectArgs),
}
