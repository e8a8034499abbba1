//! The commands of queues and servers.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Args;

use super::{Asking, Capacity, Hosted, Place, Running};

#[derive(Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    pub(crate) asking: Asking,
    /// Queue an unfinished agent instead of a prompt, such as one that a limit has stopped
    #[arg(long, value_name = "ID", conflicts_with = "Asking")]
    pub(crate) resume: Option<String>,
    /// Follow the run, and exit as `run` would
    #[arg(long)]
    pub(crate) wait: bool,
    /// The checkout whose commit is submitted
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Worker {
    /// How many trees to run at once
    #[arg(long, value_name = "N", default_value = "4")]
    pub(crate) concurrency: NonZeroUsize,
    /// Exit once nothing is runnable
    #[arg(long)]
    pub(crate) drain: bool,
    #[command(flatten)]
    pub(crate) checkouts: Checkouts,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) hosted: Hosted,
    #[command(flatten)]
    pub(crate) place: Place,
}

/// How a worker comes by its trees' checkouts.
#[derive(Args)]
pub(crate) struct Checkouts {
    /// The git remote to fetch a submitted commit from, if it is not here
    #[arg(long, env = "ABIDE_REMOTE", value_name = "NAME", default_value = "origin")]
    pub(crate) remote: String,
    /// Where to keep the trees' checkouts [default: ~/.cache/abide/worktrees]
    #[arg(long, env = "ABIDE_WORKTREES", value_name = "DIR")]
    pub(crate) worktrees: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// The address and port. Port 0 takes any free one
    #[arg(long, env = "ABIDE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7077")]
    pub(crate) listen: String,
    /// How many trees to run at once. With 0, they are left to other workers
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(crate) concurrency: usize,
    #[command(flatten)]
    pub(crate) checkouts: Checkouts,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) hosted: Hosted,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Mcp {
    /// The folder where tools work
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
    #[command(flatten)]
    pub(crate) place: Place,
}
