use abide_store_api::{StoreError, Subject};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// The reason that a call failed. A message may quote an id, but no other value, because any other
/// value may be secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("no agent matches the filter")]
    NoMatch,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Failure {
    pub(crate) fn missing(subject: Subject) -> Self {
        StoreError::NotFound(subject).into()
    }
}
