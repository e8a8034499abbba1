//! Looks up who can write to a Bitbucket repository.

use serde::Deserialize;

use super::{Bitbucket, User, path, person};
use crate::channels::api::{self, ApiError};

#[derive(Deserialize)]
struct Grant {
    user: Option<User>,
    permission: String,
}

impl Bitbucket {
    /// Returns the accounts that can write to `repository`.
    ///
    /// Only the workspace's list includes permissions that come from groups. A token that is
    /// limited to one repository may be refused that list, so the repository's own list of direct
    /// grants is the fallback.
    pub(super) async fn writers(&self, repository: &str) -> api::Result<Vec<String>> {
        let (workspace, name) = repository.split_once('/').unwrap_or_default();
        let effective = ["workspaces", workspace, "permissions", "repositories", name];
        let direct = path(repository, &["permissions-config", "users"]);
        let query = [("pagelen", "100"), ("q", r#"permission>"read""#)];
        let grants: Vec<Grant> = match self.list(&effective, &query).await {
            Err(error) if is_refusal(&error) => {
                self.list(&direct, &query[..1]).await.map_err(with_advice)?
            }
            listed => listed?,
        };
        let writers = grants.into_iter().filter(|it| matches!(&*it.permission, "write" | "admin"));
        Ok(writers.map(|grant| person(grant.user).account).collect())
    }
}

fn is_refusal(error: &ApiError) -> bool {
    matches!(error, ApiError::Status { status, .. } if matches!(status.as_u16(), 401 | 403 | 404))
}

fn with_advice(error: ApiError) -> ApiError {
    if !is_refusal(&error) {
        return error;
    }
    ApiError::Settings(format!(
        "{error}; to look up who can write, the token needs admin permission on the repository: \
         grant it, or list the accounts that may start runs in the channel's `authors`"
    ))
}
