//! Named tokens, which are saved as entries in the store.
//!
//! A token has the form `abide_ID_SECRET`. The id is derived from the project and the token's name,
//! and is the key of the entry. The secret has 128 random bits, so storing an unsalted hash of the
//! whole token is enough.

use std::{future::ready, sync::Arc};

use abide_store_api::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, Json, LocalAgentStore, StoreError,
    StoreExt, Timestamp,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{Role, Token};

pub(super) const TOKENS: &str = "abide.tokens";
const PREFIX: &str = "abide_";
const ID_CHARS: usize = 24;
const MAX_NAME_BYTES: usize = 64;
const FORMAT: u32 = 1;

/// The details of a named token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenInfo {
    /// The token's name, which is unique in its project and is recorded with the token's actions.
    pub name: String,
    /// The token's permissions.
    pub role: Role,
    /// The project whose servers accept the token.
    pub project: String,
    /// When the token was created.
    #[schema(value_type = i64)]
    pub created_at: Timestamp,
    /// Who created the token.
    pub created_by: String,
}

/// An error from creating, listing or revoking tokens.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The name is not a valid token name.
    #[error(
        "a token's name has up to {MAX_NAME_BYTES} ASCII letters, digits and any of . _ @ -, and \
         begins with a letter or a digit"
    )]
    Misnamed,
    /// The project already has a token with this name.
    #[error("there is already a token {0}: revoke it, or choose another name")]
    Exists(String),
    /// The project has no token with this name.
    #[error("there is no token {0}")]
    NotFound(String),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    sha256: String,
    #[serde(flatten)]
    info: TokenInfo,
}

/// Manages the named tokens of one project.
///
/// Nothing is cached, so a change takes effect immediately on every server that uses the store.
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
///
/// use abide_server::{Role, Tokens};
/// use abide_store_api::MemoryLocalAgentStore;
///
/// # async fn example() -> Result<(), abide_server::TokenError> {
/// let tokens = Tokens::new(Arc::new(MemoryLocalAgentStore::new()), "default");
/// let (token, _) = tokens.create("ci", Role::Editor, "ada").await?;
/// println!("Authorization: Bearer {}", token.expose());
/// tokens.revoke("ci").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tokens {
    store: Arc<dyn LocalAgentStore>,
    project: String,
}

impl Tokens {
    /// Returns a handle to the tokens of `project` in `store`.
    pub fn new(store: Arc<dyn LocalAgentStore>, project: impl Into<String>) -> Self {
        Self { store, project: project.into() }
    }

    /// Creates a token, and records `by` as its creator.
    ///
    /// Only a hash is stored, so the returned secret cannot be retrieved later.
    ///
    /// # Errors
    ///
    /// Returns [`TokenError::Misnamed`] if `name` is invalid, [`TokenError::Exists`] if the name is
    /// already in use, and [`TokenError::Store`] if the store fails.
    pub async fn create(
        &self,
        name: &str,
        role: Role,
        by: &str,
    ) -> Result<(Token, TokenInfo), TokenError> {
        let id = self.id(name)?;
        let token = Token(format!("{PREFIX}{id}_{}", Token::random().expose()));
        let info = TokenInfo {
            name: name.to_owned(),
            role,
            project: self.project.clone(),
            created_at: Timestamp::now(),
            created_by: by.to_owned(),
        };
        let stored = Stored { sha256: digest(token.expose()), info };
        let value =
            Json::encode_versioned(&stored, FORMAT).expect("its fields are text and numbers");
        match self.write(id, Some(value), Expect::Absent).await {
            Err(StoreError::Conflict(_)) => Err(TokenError::Exists(name.to_owned())),
            written => Ok(written.map(|()| (token, stored.info))?),
        }
    }

    /// Returns the project's tokens, sorted by name.
    ///
    /// # Errors
    ///
    /// Returns [`TokenError::Store`] if the store fails or a stored token cannot be decoded.
    pub async fn list(&self) -> Result<Vec<TokenInfo>, TokenError> {
        let query = EntryQuery { namespace: Some(TOKENS.to_owned()), ..EntryQuery::default() };
        let all = self.store.all_entries(query).and_then(|entry| ready(decode(&entry)));
        let own = all.map_ok(|it| it.info).try_filter(|it| ready(it.project == self.project));
        let mut tokens: Vec<_> = own.try_collect().await?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// Deletes a token. Its name can then be used for a new token.
    ///
    /// # Errors
    ///
    /// Returns [`TokenError::Misnamed`] if `name` is invalid, [`TokenError::NotFound`] if no token
    /// has that name, and [`TokenError::Store`] if the store fails.
    pub async fn revoke(&self, name: &str) -> Result<(), TokenError> {
        match self.write(self.id(name)?, None, Expect::Present).await {
            Err(StoreError::NotFound(_)) => Err(TokenError::NotFound(name.to_owned())),
            written => Ok(written?),
        }
    }

    /// Returns the details of `token`, or `None` if it is not a valid token for this project.
    pub(super) async fn find(&self, token: &Token) -> Result<Option<TokenInfo>, StoreError> {
        let parts = token.expose().strip_prefix(PREFIX).and_then(|rest| rest.split_once('_'));
        let Some((id, _)) = parts.filter(|(id, _)| id.len() == ID_CHARS) else { return Ok(None) };
        let stored = self.store.entry(TOKENS, id).await?.as_ref().map(decode).transpose()?;
        let stored = stored.filter(|stored| stored.sha256 == digest(token.expose()));
        Ok(stored.map(|stored| stored.info).filter(|info| info.project == self.project))
    }

    fn id(&self, name: &str) -> Result<String, TokenError> {
        let is_valid = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c));
        let id = || digest(&format!("{name}/{}", self.project))[..ID_CHARS].to_owned();
        is_valid.then(id).ok_or(TokenError::Misnamed)
    }

    async fn write(
        &self,
        key: String,
        value: Option<Json>,
        expect: Expect,
    ) -> Result<(), StoreError> {
        let change = EntryChange { namespace: TOKENS.to_owned(), key, value, expect };
        self.store.commit(EntryCommit::new([change]).into()).await.map(drop)
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn decode(entry: &Entry) -> Result<Stored, StoreError> {
    entry.value.decode_versioned(FORMAT, format_args!("token {}", entry.key))
}
