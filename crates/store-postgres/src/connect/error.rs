//! The errors of the steps of a connection that abide performs itself.
//!
//! A pool accepts only the driver's error type, so these errors travel inside that type.

use std::{error::Error, fmt, io};

use futures_util::{FutureExt, stream};
use tokio_postgres::{Config, NoTls};
use tokio_util::io::StreamReader;

/// The reason that a server is not acceptable under the settings. Retrying will not help.
#[derive(Debug)]
pub(crate) struct Unacceptable {
    problem: String,
    /// What the user can do about it.
    pub(crate) advice: &'static str,
}

impl Unacceptable {
    pub(super) fn error(problem: impl fmt::Display, advice: &'static str) -> io::Error {
        io::Error::other(Self { problem: problem.to_string(), advice })
    }

    /// Returns the reason inside `error`, if it has one.
    pub(crate) fn inside(error: &tokio_postgres::Error) -> Option<&Self> {
        error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for Unacceptable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl Error for Unacceptable {}

/// Wraps `error` in the driver's error type.
///
/// That type has no public constructor, so the driver is given a stream that fails with `error`.
pub(super) fn driver_error(error: io::Error) -> tokio_postgres::Error {
    let reader = StreamReader::new(stream::iter([Err::<&[u8], _>(error)]));
    let mut config = Config::new();
    config.user("unused").ssl_mode(tokio_postgres::config::SslMode::Disable);
    let connecting = config.connect_raw(tokio::io::join(reader, Vec::new()), NoTls);
    connecting.now_or_never().and_then(Result::err).expect("the stream fails without waiting")
}
