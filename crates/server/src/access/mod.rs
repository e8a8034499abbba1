//! Who may call what.

mod guard;
mod routes;
mod secret;
mod shield;
mod tokens;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::{guard::Caller, routes::Routes, shield::store_routes};
pub use self::{
    secret::{InvalidToken, Token},
    tokens::{TokenError, TokenInfo, Tokens},
};

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Role {
    /// Reads.
    Viewer,
    /// Also starts, cancels, approves and deploys.
    Editor,
    /// Also manages tokens.
    Owner,
    /// A scope apart from the other three: the raw store, less its tokens and deployments.
    Worker,
}

impl Role {
    fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Owner, Self::Editor | Self::Viewer) | (Self::Editor, Self::Viewer) => true,
            _ => self == other,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Viewer => "viewer",
            Self::Editor => "editor",
            Self::Owner => "owner",
            Self::Worker => "worker",
        })
    }
}
