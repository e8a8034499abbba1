//! The commands that look after a store.

use std::{path::PathBuf, time::Duration};

use abide::project::parse_duration;
use clap::{Args, Subcommand};

use super::Place;

#[derive(Subcommand)]
pub(crate) enum Store {
    /// Read everything, and name what is damaged
    Check(Place),
    /// Mend what can be mended, keeping a copy of what is changed
    Repair(Place),
    /// Count what the store holds
    Stats(Place),
    /// Create the store, or bring its format up to date
    Migrate(Place),
    /// Copy trees to another store. It is safe to repeat, and never overwrites a tree that differs
    Copy(Copy),
    /// Add what a store of the Cursor SDK holds. It is safe to repeat, and overwrites nothing
    Import(Import),
    /// Delete old trees that have no work left. Their keys stay spent
    Prune(Prune),
}

#[derive(Args)]
pub(crate) struct Copy {
    /// The store to read
    pub(crate) from: String,
    /// The store to write
    pub(crate) to: String,
    /// Copy only these agents' trees
    #[arg(value_name = "ID")]
    pub(crate) ids: Vec<String>,
    /// Where FROM keeps its blobs, if apart
    #[arg(long, value_name = "URL")]
    pub(crate) from_blobs: Option<String>,
    /// Where TO is to keep its blobs, if apart
    #[arg(long, value_name = "URL")]
    pub(crate) to_blobs: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// The folder with the SDK's index.db or agents.ndjson. Nothing in it is changed
    pub(crate) path: PathBuf,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Prune {
    /// How long a tree must have been unchanged, as in 30d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) older_than: Duration,
    /// List what would be deleted
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Include the trees of every project
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) place: Place,
}
