//! Arguments of the commands for GitHub channels.

use std::path::PathBuf;

use abide::triggers::channels::{PullRef, Replay};
use clap::{Args, Subcommand, builder::PossibleValuesParser};

use super::LocationArgs;

#[derive(Subcommand)]
pub(crate) enum Github {
    /// Build a pull request's webhooks from GitHub's API, sign them and deliver them to a server
    Replay(GithubReplay),
}

#[derive(Args)]
pub(crate) struct GithubReplay {
    /// The pull request's URL, or OWNER/NAME#NUMBER
    #[arg(value_name = "PR_URL")]
    pub(crate) pull: PullRef,
    /// Which webhooks to build
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "all",
        value_parser = PossibleValuesParser::new(Replay::EVENTS.into_iter().chain(["all"])))]
    pub(crate) events: Vec<String>,
    /// Add a simulated comment by the pull request's author. It is not posted to GitHub
    #[arg(long, value_name = "TEXT")]
    pub(crate) comment: Option<String>,
    /// The channel to use, if several are configured for the repository
    #[arg(long, value_name = "NAME")]
    pub(crate) channel: Option<String>,
    /// The server to deliver to
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7077")]
    pub(crate) url: String,
    /// Build the webhooks without delivering them
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Save each payload in this directory, for use in evals
    #[arg(long, value_name = "DIR")]
    pub(crate) fixtures_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) location: LocationArgs,
}
