//! Arguments of the commands for developing a project.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Subcommand};

use super::{LocationArgs, RunArgs};

#[derive(Args)]
pub(crate) struct Dev {
    /// The address and port to listen on. Port 0 picks any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7077")]
    pub(crate) listen: String,
    /// How many trees to run concurrently
    #[arg(long, value_name = "N", default_value = "4")]
    pub(crate) concurrency: NonZeroUsize,
    #[command(flatten)]
    pub(crate) run_args: RunArgs,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}

#[derive(Args)]
pub(crate) struct Init {
    /// The project directory, which is created if it does not exist
    #[arg(default_value = ".")]
    pub(crate) dir: PathBuf,
    /// Print one JSON object per line
    #[arg(long)]
    pub(crate) json: bool,
}

/// The arguments of a command that reads a project without opening its store.
#[derive(Args)]
pub(crate) struct ProjectArgs {
    /// The project directory [default: the nearest one at or above the current directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) dir: Option<PathBuf>,
    /// Print one JSON object per line
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
}

impl ProjectArgs {
    pub(crate) fn location(&self) -> LocationArgs {
        let (dir, json) = (self.dir.clone(), self.json);
        LocationArgs { dir, json, store: None, blobs: None, trust_restored: false }
    }
}

#[derive(Args)]
pub(crate) struct Info {
    /// Start the MCP servers and list their tools too
    #[arg(long)]
    pub(crate) connect: bool,
    #[command(flatten)]
    pub(crate) folder: ProjectArgs,
}

#[derive(Subcommand)]
pub(crate) enum Tool {
    /// Run one built-in, custom or MCP tool without a model. The call has real effects, and deny
    /// rules apply
    Call(ToolCall),
}

#[derive(Args)]
pub(crate) struct ToolCall {
    /// The tool's name. For an MCP server's tool, use SERVER__TOOL
    pub(crate) name: String,
    /// The tool's arguments, or - to read them from standard input
    #[arg(long, value_name = "JSON", default_value = "{}")]
    pub(crate) input: String,
    /// The directory in which the tool runs
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}
