//! The secrets that are kept on this machine.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Secret {
    /// Keep a value, from a hidden prompt or from standard input
    Set {
        /// The variable that it is for
        name: String,
        /// Refused without being shown, as the usual error would show it.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Forget a value
    Rm {
        /// Its name
        name: String,
    },
}
