//! The ways in which a plugin can go wrong. None of them means that it found nothing.

use std::{io, time::Duration};

use super::frame::MAX_BODY_BYTES;

/// What went wrong with a plugin.
#[derive(Debug, thiserror::Error)]
#[error(
    "plugin {alias} {fault}{}",
    stderr.as_ref().map(|it| format!("; its stderr ends: {it}")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct PluginError {
    /// The plugin.
    pub alias: String,
    /// What it did.
    pub fault: Fault,
    /// The end of what it wrote to standard error.
    pub stderr: Option<String>,
}

/// What a plugin did wrong. Its own words are shortened, and cleared of secrets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Its program could not be run.
    #[error("did not start: {0}")]
    Start(#[source] io::Error),
    /// It took too long.
    #[error("did not answer {0} within {1:?}, and was killed")]
    Hung(&'static str, Duration),
    /// It went away, as the text says.
    #[error("ended before it answered {0} ({1})")]
    Ended(&'static str, String),
    /// It printed this.
    #[error("printed {0:?} to stdout, which is for the protocol: have it log to stderr")]
    Printed(String),
    /// A message to or from it had this many bytes.
    #[error("met a message of {0} bytes, and the limit is {MAX_BODY_BYTES}")]
    TooLarge(usize),
    /// Its answer was not as the protocol has it.
    #[error("gave a wrong answer to {0}: {1}")]
    Garbled(&'static str, String),
    /// It answered with an error.
    #[error("failed {method}: {message} (code {code})")]
    #[non_exhaustive]
    Failed {
        /// What it was asked.
        method: &'static str,
        /// JSON-RPC's code.
        code: i64,
        /// Its words.
        message: String,
    },
    /// It refused an automation's parameters.
    #[error("refuses the parameters: {0}")]
    Refused(String),
}
