use std::fmt;

use abide_store_api::{Result, StoreError};
use url::Url;

/// A server's URL. It has no user, password, query or fragment, so it is safe to display.
#[derive(Clone)]
pub(super) struct Address(Url);

impl Address {
    /// Validates `url`. Errors never quote it, because it could contain a token anywhere.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let invalid = |why: &str| StoreError::Invalid(format!("a remote store's URL {why}"));
        let url = Url::parse(url).map_err(|error| invalid(&format!("is malformed: {error}")))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid("must start with http:// or https://"));
        }
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("must have no user, password, ? or #: pass the token separately"));
        }
        Ok(Self(url))
    }

    /// Returns the URL of `path`, under the address's path prefix.
    pub(super) fn join(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&[self.0.path().trim_end_matches('/'), path].concat());
        url
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
