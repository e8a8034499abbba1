//! The wire form of a [`StoreError`].

use abide_store_api::{Conflict, StoreError, Subject, TreeId};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};

/// An error's readable message, together with the fields from which a client rebuilds the error.
#[derive(Serialize, Deserialize)]
pub(crate) struct Problem {
    #[serde(flatten)]
    case: Case,
    message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "snake_case")]
enum Case {
    NotFound { subject: Subject },
    Conflict { conflict: Conflict },
    LeaseLost { tree: TreeId },
    Unavailable { context: String, cause: String },
    TooLarge { what: String, size: u64, limit: u64 },
    Corrupt { place: String, problem: String },
    NewerFormat { place: String, found: u32, supported: u32 },
    InvalidArgument,
}

impl Problem {
    /// Returns the HTTP status for this error. Clients use the `code` field rather than the status.
    pub(crate) fn status(&self) -> StatusCode {
        match self.case {
            Case::InvalidArgument => StatusCode::BAD_REQUEST,
            Case::NotFound { .. } => StatusCode::NOT_FOUND,
            Case::Conflict { .. } | Case::LeaseLost { .. } => StatusCode::CONFLICT,
            Case::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Case::Corrupt { .. } | Case::NewerFormat { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            Case::Unavailable { .. } => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        let case = match error {
            StoreError::NotFound(subject) => Case::NotFound { subject },
            StoreError::Conflict(conflict) => Case::Conflict { conflict },
            StoreError::LeaseLost(tree) => Case::LeaseLost { tree },
            StoreError::Unavailable { context, cause } => {
                Case::Unavailable { context, cause: cause.to_string() }
            }
            StoreError::TooLarge { what, size, limit } => Case::TooLarge { what, size, limit },
            StoreError::Corrupt { place, problem } => Case::Corrupt { place, problem },
            StoreError::NewerFormat { place, found, supported } => {
                Case::NewerFormat { place, found, supported }
            }
            _ => Case::InvalidArgument,
        };
        Self { case, message }
    }
}

impl From<Problem> for StoreError {
    fn from(Problem { case, message }: Problem) -> Self {
        match case {
            Case::NotFound { subject } => Self::NotFound(subject),
            Case::Conflict { conflict } => Self::Conflict(conflict),
            Case::LeaseLost { tree } => Self::LeaseLost(tree),
            Case::Unavailable { context, cause } => Self::unavailable(context, cause),
            Case::TooLarge { what, size, limit } => Self::TooLarge { what, size, limit },
            Case::Corrupt { place, problem } => Self::Corrupt { place, problem },
            Case::NewerFormat { place, found, supported } => {
                Self::NewerFormat { place, found, supported }
            }
            Case::InvalidArgument => Self::Invalid(message),
        }
    }
}
