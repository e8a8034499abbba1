//! Checks a new connection against `target_session_attrs`.

use std::io;

use abide_store_api::Result;
use tokio_postgres::{Client, Error, SimpleQueryMessage};

use super::{connector::Connection, error::driver_error, params::Params};

/// The kind of server to connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Target {
    /// Returns the kinds to look for, in order. Each is tried on every server before the next.
    pub(super) fn of(params: &Params) -> Result<&'static [Self]> {
        let choices: [(_, &[Self]); 6] = [
            ("any", &[Self::Any]),
            ("read-write", &[Self::ReadWrite]),
            ("read-only", &[Self::ReadOnly]),
            ("primary", &[Self::Primary]),
            ("standby", &[Self::Standby]),
            ("prefer-standby", &[Self::Standby, Self::Any]),
        ];
        Ok(params.choice("target_session_attrs", &choices)?.unwrap_or(&[Self::Any]))
    }

    /// Fails if the server is of another kind. The failure is transient, because a failover may be
    /// in progress.
    pub(super) async fn check(
        self,
        client: &Client,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        const READ_ONLY: &str = "SHOW transaction_read_only";
        const STANDBY: &str = "SELECT pg_catalog.pg_is_in_recovery()";
        let (query, wanted, problem) = match self {
            Self::Any => return Ok(()),
            Self::ReadWrite => (READ_ONLY, "off", "is read-only"),
            Self::ReadOnly => (READ_ONLY, "on", "is not read-only"),
            Self::Primary => (STANDBY, "f", "is a standby"),
            Self::Standby => (STANDBY, "t", "is not a standby"),
        };
        let messages = tokio::select! {
            messages = client.simple_query(query) => messages?,
            ended = connection => {
                ended?;
                return Err(driver_error(io::ErrorKind::UnexpectedEof.into()));
            }
        };
        let is_wanted = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).is_ok_and(|it| it == Some(wanted)),
            _ => false,
        };
        if messages.iter().any(is_wanted) {
            return Ok(());
        }
        let problem = format!("the server {problem}, which target_session_attrs does not allow");
        Err(driver_error(io::Error::other(problem)))
    }
}
