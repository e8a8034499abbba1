use std::fmt;

use abide_store_api::Fence;
use sha2::{Digest, Sha256};

const MIN_TOKEN_CHARS: usize = 16;

/// A bearer token that clients send to the server. Its `Debug` output omits the secret.
#[derive(Clone)]
pub struct Token(pub(super) String);

/// The error for a token that is short enough to guess, or that cannot be sent in a header.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a token needs {MIN_TOKEN_CHARS} or more printable ASCII characters, and no space")]
pub struct InvalidToken(());

impl Token {
    /// Creates a token from `text`, without any surrounding whitespace.
    ///
    /// # Errors
    ///
    /// Returns [`InvalidToken`] if the token has fewer than 16 characters, or contains a space or
    /// any character that is not printable ASCII.
    pub fn new(text: &str) -> Result<Self, InvalidToken> {
        let text = text.trim();
        let is_valid = text.len() >= MIN_TOKEN_CHARS && text.chars().all(|c| c.is_ascii_graphic());
        is_valid.then(|| Self(text.to_owned())).ok_or(InvalidToken(()))
    }

    /// Generates a token with 128 random bits.
    pub fn random() -> Self {
        Self(format!("{}{}", Fence::random(), Fence::random()))
    }

    /// Returns the secret text of the token.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Returns whether `offered` is this token.
    ///
    /// Comparing hashes ensures that the time taken reveals nothing about the token.
    pub(super) fn matches(&self, offered: &str) -> bool {
        Sha256::digest(&self.0) == Sha256::digest(offered)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}
