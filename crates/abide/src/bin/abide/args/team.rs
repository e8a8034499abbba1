//! Arguments for tokens, deployments and the limits on a project's trees.

use std::num::NonZeroUsize;

use abide::server;
use clap::{Args, Subcommand, ValueEnum};

use super::LocationArgs;

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Create a token and print it. It cannot be shown again
    Create(NewToken),
    /// List the project's tokens
    List(TokenScope),
    /// Revoke a token on all servers
    Revoke {
        /// The token's name
        name: String,
        #[command(flatten)]
        at: TokenScope,
    },
}

#[derive(Args)]
pub(crate) struct NewToken {
    /// The token's name. Cancellations, approvals and deploys are recorded under this name
    pub(crate) name: String,
    /// The role, which determines what the token allows
    #[arg(long, visible_alias = "scope")]
    pub(crate) role: Role,
    #[command(flatten)]
    pub(crate) at: TokenScope,
}

#[derive(Args)]
pub(crate) struct TokenScope {
    /// The project whose servers accept the token [default: the name in abide.toml]
    #[arg(long, value_name = "NAME")]
    pub(crate) project: Option<String>,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    /// Can only read
    Viewer,
    /// Can also start, cancel, approve and deploy
    Editor,
    /// Can also manage tokens
    Owner,
    /// Can use only the raw store, excluding its tokens and deployments
    Worker,
}

impl From<Role> for server::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Viewer => Self::Viewer,
            Role::Editor => Self::Editor,
            Role::Owner => Self::Owner,
            Role::Worker => Self::Worker,
        }
    }
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub(crate) struct Deploy {
    #[command(subcommand)]
    pub(crate) command: Option<Deployments>,
    #[command(flatten)]
    pub(crate) order: Option<Order>,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}

#[derive(Args)]
pub(crate) struct Order {
    /// The git repository
    #[arg(long, value_name = "URL")]
    pub(crate) repo: String,
    /// A branch, tag or commit that has been pushed to the repository
    #[arg(long = "ref", value_name = "REF")]
    pub(crate) reference: String,
    /// The project's directory in the repository [default: the repository's root]
    #[arg(long, value_name = "DIR")]
    pub(crate) path: Option<String>,
    /// The deployment's name, which you pass to servers and workers as --deployment
    #[arg(long, value_name = "NAME")]
    pub(crate) slug: String,
}

#[derive(Subcommand)]
pub(crate) enum Deployments {
    /// List the deployments, each with its current release
    List(LocationArgs),
    /// Show a deployment's releases, latest first
    Get {
        /// The deployment's name
        name: String,
        #[command(flatten)]
        location: LocationArgs,
    },
    /// Make an earlier release current again
    Rollback {
        /// The deployment's name
        name: String,
        /// The release's number [default: one step back]
        #[arg(long, value_name = "N")]
        to: Option<u64>,
        #[command(flatten)]
        location: LocationArgs,
    },
}

/// Flags for the operator of a server or a worker.
#[derive(Args, Clone)]
#[command(next_help_heading = "Hosting")]
pub(crate) struct HostingArgs {
    /// Run this deployment's current release instead of the project in --dir
    #[arg(long, env = "ABIDE_DEPLOYMENT", value_name = "NAME")]
    pub(crate) deployment: Option<String>,
    /// A repository that deployments may come from. Repeat the flag to allow several
    #[arg(long, env = "ABIDE_ALLOW_REPOS", value_name = "URL", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    pub(crate) allow_repo: Vec<String>,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
}

/// Limits on how many of a project's trees may be queued and running.
#[derive(Args, Clone)]
#[command(next_help_heading = "Hosting")]
pub(crate) struct Capacity {
    /// Refuse to queue a tree while this many of the project's trees are queued
    #[arg(long, env = "ABIDE_MAX_QUEUED_TREES", value_name = "N")]
    pub(crate) max_queued_trees: Option<NonZeroUsize>,
    /// Run at most this many of the project's trees concurrently, across all workers
    #[arg(long, env = "ABIDE_MAX_RUNNING_TREES", value_name = "N")]
    pub(crate) max_running_trees: Option<NonZeroUsize>,
}
