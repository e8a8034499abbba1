//! Arguments of `secret`.

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Secret {
    /// Save a secret, reading its value from a hidden prompt or from standard input
    Set {
        /// The name of the secret's environment variable
        name: String,
        /// Accepted only so that it can be rejected without printing it, as clap's error would.
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Vec<String>,
    },
    /// List the names of the saved secrets
    List {
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
    },
    /// Delete a secret
    Rm {
        /// The secret's name
        name: String,
    },
}
