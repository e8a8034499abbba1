//! The commands for working on a project.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Subcommand};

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

#[derive(Args)]
pub(crate) struct Init {
    /// The project's folder, which is made if need be
    #[arg(default_value = ".")]
    pub(crate) dir: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    pub(crate) json: bool,
}

/// The arguments of a command that reads a project, and never opens its store.
#[derive(Args)]
pub(crate) struct Folder {
    /// The project's folder
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) dir: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
}

impl Folder {
    pub(crate) fn place(&self) -> Place {
        let (dir, json) = (self.dir.clone(), self.json);
        Place { dir, json, store: None, blobs: None, trust_restored: false }
    }
}

#[derive(Args)]
pub(crate) struct Info {
    /// Start the MCP servers, and list their tools too
    #[arg(long)]
    pub(crate) connect: bool,
    #[command(flatten)]
    pub(crate) folder: Folder,
}

#[derive(Subcommand)]
pub(crate) enum Tool {
    /// Run one built-in, custom or MCP tool for real, with no model. Deny rules apply
    Call(ToolCall),
}

#[derive(Args)]
pub(crate) struct ToolCall {
    /// The tool. An MCP server's is SERVER__TOOL
    pub(crate) name: String,
    /// Its arguments, or - to read them from standard input
    #[arg(long, value_name = "JSON", default_value = "{}")]
    pub(crate) input: String,
    /// The folder where it works
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
    #[command(flatten)]
    pub(crate) place: Place,
}
