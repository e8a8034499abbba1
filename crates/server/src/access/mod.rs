//! Access control: tokens, their roles, and the checks on each route.

mod guard;
mod project_store;
mod routes;
mod secret;
mod store_routes;
mod tokens;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::{guard::Caller, routes::Routes, store_routes::store_routes};
pub use self::{
    secret::{InvalidToken, Token},
    tokens::{TokenError, TokenInfo, Tokens},
};

/// The permissions of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Role {
    /// Can read agents, runs, approvals, deployments and metrics.
    Viewer,
    /// Can do everything that a viewer can, and can also start, cancel, approve and deploy.
    Editor,
    /// Can do everything that an editor can, and can also manage tokens.
    Owner,
    /// Can use the store API, for its own project and without tokens or deployments. This
    /// scope neither includes the other three roles nor is included in them.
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
