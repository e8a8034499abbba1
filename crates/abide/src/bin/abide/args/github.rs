//! The commands for GitHub channels.

use std::path::PathBuf;

use abide::triggers::channels::{PullRef, Replay};
use clap::{Args, Subcommand, builder::PossibleValuesParser};

use super::Place;

#[derive(Subcommand)]
pub(crate) enum Github {
    /// Build a pull request's webhooks from GitHub's API, and deliver them to a server, signed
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
    /// Add a comment by the pull request's author. GitHub never sees it
    #[arg(long, value_name = "TEXT")]
    pub(crate) comment: Option<String>,
    /// The channel, if several hear the repository
    #[arg(long, value_name = "NAME")]
    pub(crate) channel: Option<String>,
    /// The server to deliver to
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7077")]
    pub(crate) url: String,
    /// Deliver nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Save each payload in this folder, for evals
    #[arg(long, value_name = "DIR")]
    pub(crate) fixtures_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) place: Place,
}
