use std::fmt;

use abide_store_api::Fence;
use sha2::{Digest, Sha256};

const MIN_TOKEN_CHARS: usize = 16;

/// A secret that a server's clients send. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(pub(super) String);

/// A token that could be guessed, or could not be sent in a header.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a token needs {MIN_TOKEN_CHARS} or more printable ASCII characters, and no space")]
pub struct InvalidToken(());

impl Token {
    /// The token `text`, less any white space around it.
    pub fn new(text: &str) -> Result<Self, InvalidToken> {
        let text = text.trim();
        let is_fit = text.len() >= MIN_TOKEN_CHARS && text.chars().all(|c| c.is_ascii_graphic());
        is_fit.then(|| Self(text.to_owned())).ok_or(InvalidToken(()))
    }

    /// A new token of 128 random bits.
    pub fn random() -> Self {
        Self(format!("{}{}", Fence::random(), Fence::random()))
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Hashes are compared, so the time that this takes says nothing of the token.
    pub(super) fn is(&self, offered: &str) -> bool {
        Sha256::digest(&self.0) == Sha256::digest(offered)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}
