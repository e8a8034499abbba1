//! Classifies failed attempts, and converts them to store errors.

use std::{error::Error, fmt, io, iter, time::Duration};

use abide_store_api::StoreError;
use deadpool_postgres::PoolError;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::connect::{TLS_ADVICE, Unacceptable};

/// Why one attempt at a request failed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// No connection could be obtained, so nothing was sent.
    Connect(PoolError),
    /// The request or its connection failed.
    Request(tokio_postgres::Error),
    /// No response arrived within this time.
    Timeout(Duration),
}

impl Failure {
    /// Returns whether retrying the request soon may succeed.
    pub(crate) fn is_transient(&self) -> bool {
        if self.advice().is_some() || matches!(self, Self::Connect(PoolError::Closed)) {
            return false;
        }
        // These SQLSTATE prefixes mean: connection error, rollback, insufficient resources, lock
        // timeout, operator intervention, and read-only standby.
        let transient = ["08", "40", "53", "55P03", "57", "25006"];
        self.code().is_none_or(|code| transient.iter().any(|class| code.code().starts_with(class)))
    }

    /// Returns whether the server rejected the request and the connection is still usable.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Request(_))
            && self.db_error().is_some_and(|db_error| {
                // After a failover this server is read-only, and only a new connection reaches the
                // primary.
                db_error.parsed_severity() == Some(Severity::Error)
                    && *db_error.code() != SqlState::READ_ONLY_SQL_TRANSACTION
            })
    }

    /// Returns whether no server could be reached.
    pub(crate) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Connect(_)) && self.db_error().is_none()
    }

    /// Returns whether the request may have taken effect despite the failure.
    pub(crate) fn may_have_applied(&self) -> bool {
        // A cancellation can arrive after a procedure has committed.
        let refused = self.is_refusal() && self.code() != Some(&SqlState::QUERY_CANCELED);
        !refused && !matches!(self, Self::Connect(_))
    }

    pub(crate) fn code(&self) -> Option<&SqlState> {
        self.db_error().map(DbError::code)
    }

    /// Converts the failure to an error about the store at `place`.
    pub(crate) fn into_error(self, place: &str) -> StoreError {
        match (self.advice(), self.code()) {
            (Some(advice), _) => StoreError::Invalid(format!("{place}: {self}; {advice}")),
            (_, Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED)) => {
                StoreError::corrupt(place, format_args!("{self}; restore it from a backup"))
            }
            _ => self.into_unavailable(place),
        }
    }

    pub(crate) fn into_unavailable(self, place: &str) -> StoreError {
        StoreError::unavailable(format!("cannot use {place}"), self)
    }

    /// Returns advice for the user, if this is a failure that only a person can fix.
    fn advice(&self) -> Option<&'static str> {
        const LOGIN: &str = "check the user and password in the URL, PGPASSWORD or ~/.pgpass";
        const DATABASE: &str = "create the database, or correct its name in the URL";
        const SETTINGS: &str = "correct the URL or the PG* variables";
        const SCHEMA: &str = "run `abide store migrate` as a role that may create tables";
        const GRANT: &str = "grant the role use of the schema and its tables, after running \
                             `abide store migrate` as a role that may create them";
        let Some(db_error) = self.db_error() else {
            let Self::Connect(PoolError::Backend(error)) = self else { return None };
            if let Some(reason) = Unacceptable::inside(error) {
                return Some(reason.advice);
            }
            // The driver exposes the kind of its own errors only as text.
            return match error.to_string().as_str() {
                _ if is_tls_alert(error) => Some(TLS_ADVICE),
                "authentication error" => Some(LOGIN),
                "invalid configuration" if self.to_string().contains("password") => Some(LOGIN),
                "invalid configuration" => Some(SETTINGS),
                _ => None,
            };
        };
        let mentions = |words| db_error.message().contains(words);
        match (self, db_error.code().code()) {
            (_, "28P01") => Some(LOGIN),
            (_, "28000") => Some("check the user, sslmode and the server's pg_hba.conf"),
            (_, "3D000") => Some(DATABASE),
            // PgBouncer uses the same code for all of its errors.
            (_, "08P01") if mentions("authentication failed") || mentions("no such user") => {
                Some(LOGIN)
            }
            (_, "08P01") if mentions("no such database") || mentions("does not exist") => {
                Some(DATABASE)
            }
            (_, "08P01") if mentions("SSL required") => Some(TLS_ADVICE),
            (_, "08P01") if mentions("unsupported startup parameter") => Some(SETTINGS),
            (Self::Connect(_), "42501") => Some("grant the role CONNECT on the database"),
            (Self::Connect(_), "22023" | "42601" | "42704") => Some(SETTINGS),
            (_, "42501") => Some(GRANT),
            (_, "3F000" | "42P01" | "42883") => Some(SCHEMA),
            (_, "42P07" | "42710" | "42723") => Some("give abide its own schema, with ?schema="),
            _ => None,
        }
    }

    fn db_error(&self) -> Option<&DbError> {
        self.driver_error()?.as_db_error()
    }

    fn driver_error(&self) -> Option<&tokio_postgres::Error> {
        match self {
            Self::Connect(PoolError::Backend(error)) | Self::Request(error) => Some(error),
            _ => None,
        }
    }
}

/// Returns whether the server sent a TLS alert. With TLS 1.3, a server rejects a client's
/// certificate only after the handshake.
pub(crate) fn is_tls_alert(error: &tokio_postgres::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    cause.is_some_and(|cause| cause.is::<rustls::Error>())
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match (self, self.db_error(), self.source()) {
            (_, Some(db_error), _) => db_error.message().to_owned(),
            (Self::Timeout(waited), ..) => format!("no answer in {waited:.1?}"),
            (Self::Connect(error), _, None) => error.to_string(),
            (Self::Connect(_), _, Some(error))
                if let Some(cause) = error.source().filter(|it| it.is::<io::Error>()) =>
            {
                format!("cannot connect: {cause}")
            }
            (.., first) => {
                let causes = iter::successors(first, |&error| error.source());
                causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
            }
        };
        f.write_str(&text.replace(char::is_control, " "))
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.driver_error().map(|error| error as _)
    }
}
