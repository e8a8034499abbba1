//! Tokens, deployments, and the bounds on a project's trees.

use std::num::NonZeroUsize;

use abide::server;
use clap::{Args, Subcommand, ValueEnum};

use super::Place;

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token, and print it this once
    Create(NewToken),
    /// List the project's tokens
    List(TokenPlace),
    /// End a token, on every server at once
    Revoke {
        /// Its name
        name: String,
        #[command(flatten)]
        at: TokenPlace,
    },
}

#[derive(Args)]
pub(crate) struct NewToken {
    /// Whose it is. Cancels, approvals and deploys are recorded under this name
    pub(crate) name: String,
    /// What it allows
    #[arg(long, visible_alias = "scope")]
    pub(crate) role: Role,
    #[command(flatten)]
    pub(crate) at: TokenPlace,
}

#[derive(Args)]
pub(crate) struct TokenPlace {
    /// The project whose servers accept it [default: the name in abide.toml]
    #[arg(long, value_name = "NAME")]
    pub(crate) project: Option<String>,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    /// Reads
    Viewer,
    /// Also starts, cancels, approves and deploys
    Editor,
    /// Also manages tokens
    Owner,
    /// Only the raw store, less its tokens and deployments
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
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Order {
    /// The git repository
    #[arg(long, value_name = "URL")]
    pub(crate) repo: String,
    /// A branch, a tag or a commit, as it is pushed there
    #[arg(long = "ref", value_name = "REF")]
    pub(crate) reference: String,
    /// The project's folder in the repository [default: its top]
    #[arg(long, value_name = "DIR")]
    pub(crate) path: Option<String>,
    /// The deployment's name, which servers and workers are given as --deployment
    #[arg(long, value_name = "NAME")]
    pub(crate) slug: String,
}

#[derive(Subcommand)]
pub(crate) enum Deployments {
    /// List the deployments, each with its current release
    List(Place),
    /// Show a deployment's releases, latest first
    Get {
        /// Its name
        name: String,
        #[command(flatten)]
        place: Place,
    },
    /// Make an earlier release current again
    Rollback {
        /// The deployment's name
        name: String,
        /// The release's number [default: one step back]
        #[arg(long, value_name = "N")]
        to: Option<u64>,
        #[command(flatten)]
        place: Place,
    },
}

/// What the operator of a server or a worker decides.
#[derive(Args, Clone)]
#[command(next_help_heading = "Hosting")]
pub(crate) struct Hosted {
    /// Run this deployment's current commit, and not the project in --dir
    #[arg(long, env = "ABIDE_DEPLOYMENT", value_name = "NAME")]
    pub(crate) deployment: Option<String>,
    /// A repository that deployments may come from. Give it once for each
    #[arg(long, env = "ABIDE_ALLOW_REPOS", value_name = "URL", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    pub(crate) allow_repo: Vec<String>,
    #[command(flatten)]
    pub(crate) capacity: Capacity,
}

/// How many of a project's trees may wait and run.
#[derive(Args, Clone)]
#[command(next_help_heading = "Hosting")]
pub(crate) struct Capacity {
    /// Refuse to queue a tree while this many of the project's wait
    #[arg(long, env = "ABIDE_MAX_QUEUED_TREES", value_name = "N")]
    pub(crate) max_queued_trees: Option<NonZeroUsize>,
    /// Take no tree while all workers together run this many of the project's
    #[arg(long, env = "ABIDE_MAX_RUNNING_TREES", value_name = "N")]
    pub(crate) max_running_trees: Option<NonZeroUsize>,
}
