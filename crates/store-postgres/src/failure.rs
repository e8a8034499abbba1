//! What a failed attempt means.

use std::{error::Error, fmt, io, iter, time::Duration};

use abide_store_api::StoreError;
use deadpool_postgres::PoolError;
use tokio_postgres::error::{DbError, Severity, SqlState};

/// Why one attempt at a request failed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// No connection was to be had, so nothing was sent.
    Connect(PoolError),
    /// The request failed, or its connection did.
    Request(tokio_postgres::Error),
    /// Nothing came back for this long.
    Silence(Duration),
}

impl Failure {
    /// Whether the same request may fare better soon.
    pub(crate) fn is_transient(&self) -> bool {
        if self.advice().is_some() || matches!(self, Self::Connect(PoolError::Closed)) {
            return false;
        }
        // By class: connection, rollback, resources, a lock's timeout, an operator, a standby.
        let passing = ["08", "40", "53", "55P03", "57", "25006"];
        self.code().is_none_or(|code| passing.iter().any(|class| code.code().starts_with(class)))
    }

    /// Whether the server turned the request down and its connection is as good as before.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Request(_))
            && self.answer().is_some_and(|answer| {
                // After a failover, the primary is at the end of a new connection.
                answer.parsed_severity() == Some(Severity::Error)
                    && *answer.code() != SqlState::READ_ONLY_SQL_TRANSACTION
            })
    }

    /// Whether no server was found to talk to.
    pub(crate) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Connect(_)) && self.answer().is_none()
    }

    /// Whether the request may have taken effect.
    pub(crate) fn leaves_doubt(&self) -> bool {
        // A cancel can strike after a procedure has committed.
        let refused = self.is_refusal() && self.code() != Some(&SqlState::QUERY_CANCELED);
        !refused && !matches!(self, Self::Connect(_))
    }

    pub(crate) fn code(&self) -> Option<&SqlState> {
        self.answer().map(DbError::code)
    }

    /// The error to report about the store at `place`.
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

    /// What to do, if only a person can help.
    fn advice(&self) -> Option<&'static str> {
        const LOGIN: &str = "check the user and password in the URL, PGPASSWORD or ~/.pgpass";
        const DATABASE: &str = "create the database, or correct its name in the URL";
        const TLS: &str = "check sslmode, sslrootcert and the host's name";
        const SETTINGS: &str = "correct the URL or the PG* variables";
        const SCHEMA: &str = "run `abide store migrate` as a role that may create tables";
        const GRANT: &str = "grant the role use of the schema and its tables, after running \
                             `abide store migrate` as a role that may create them";
        let Some(answer) = self.answer() else {
            let Self::Connect(PoolError::Backend(error)) = self else { return None };
            // The driver shows the kind of its own errors only as text.
            return match error.to_string().as_str() {
                _ if is_tls_refusal(error) => Some(TLS),
                "authentication error" => Some(LOGIN),
                "invalid configuration" if self.to_string().contains("password") => Some(LOGIN),
                "invalid configuration" => Some(SETTINGS),
                _ => None,
            };
        };
        let says = |words| answer.message().contains(words);
        match (self, answer.code().code()) {
            (_, "28P01") => Some(LOGIN),
            (_, "28000") => Some("check the user, sslmode and the server's pg_hba.conf"),
            (_, "3D000") => Some(DATABASE),
            // PgBouncer has one code for all of its errors.
            (_, "08P01") if says("authentication failed") || says("no such user") => Some(LOGIN),
            (_, "08P01") if says("no such database") || says("does not exist") => Some(DATABASE),
            (_, "08P01") if says("SSL required") => Some(TLS),
            (_, "08P01") if says("unsupported startup parameter") => Some(SETTINGS),
            (Self::Connect(_), "42501") => Some("grant the role CONNECT on the database"),
            (Self::Connect(_), "22023" | "42601" | "42704") => Some(SETTINGS),
            (_, "42501") => Some(GRANT),
            (_, "3F000" | "42P01" | "42883") => Some(SCHEMA),
            (_, "42P07" | "42710" | "42723") => Some("give abide its own schema, with ?schema="),
            _ => None,
        }
    }

    fn answer(&self) -> Option<&DbError> {
        self.driver_error()?.as_db_error()
    }

    fn driver_error(&self) -> Option<&tokio_postgres::Error> {
        match self {
            Self::Connect(PoolError::Backend(error)) | Self::Request(error) => Some(error),
            _ => None,
        }
    }
}

/// Whether TLS could not be agreed on, as opposed to a connection lost on the way there.
pub(crate) fn is_tls_refusal(error: &tokio_postgres::Error) -> bool {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
        None => error.to_string().contains("TLS handshake"),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match (self, self.answer(), self.source()) {
            (_, Some(answer), _) => answer.message().to_owned(),
            (Self::Silence(waited), ..) => format!("no answer in {waited:.1?}"),
            (Self::Connect(error), _, None) => error.to_string(),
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
