//! Plugin errors. An error is never treated as an empty poll result.

use std::{io, time::Duration};

use super::frame::MAX_BODY_BYTES;

/// An error from a trigger plugin.
#[derive(Debug, thiserror::Error)]
#[error(
    "plugin {alias} {fault}{}",
    stderr.as_ref().map(|it| format!("; its stderr ends: {it}")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct PluginError {
    /// The plugin's name in `[plugins]`.
    pub alias: String,
    /// The kind of failure.
    pub fault: Fault,
    /// The end of the plugin's standard error output.
    pub stderr: Option<String>,
}

/// The ways in which a plugin can fail. Text from the plugin is truncated, with secrets redacted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The plugin's program could not be started.
    #[error("did not start: {0}")]
    Start(#[source] io::Error),
    /// The plugin did not answer this method within the timeout.
    #[error("did not answer {0} within {1:?}, and was killed")]
    Hung(&'static str, Duration),
    /// The plugin exited or closed its output before answering. Contains the method and the cause.
    #[error("ended before it answered {0} ({1})")]
    Ended(&'static str, String),
    /// The plugin wrote this text to standard output instead of a protocol frame.
    #[error("printed {0:?} to stdout, which is reserved for the protocol: log to stderr instead")]
    Printed(String),
    /// A request or response exceeded the size limit. Contains the size in bytes.
    #[error("sent or was sent a message of {0} bytes, and the limit is {MAX_BODY_BYTES}")]
    TooLarge(usize),
    /// A response violated the protocol. Contains the method and the problem.
    #[error("gave a wrong answer to {0}: {1}")]
    Garbled(&'static str, String),
    /// The plugin returned an error response.
    #[error("failed {method}: {message} (code {code})")]
    #[non_exhaustive]
    Failed {
        /// The method that was called.
        method: &'static str,
        /// The JSON-RPC error code.
        code: i64,
        /// The plugin's error message.
        message: String,
    },
    /// The plugin rejected an automation's parameters.
    #[error("rejected the parameters: {0}")]
    Refused(String),
}
