//! The URL that names a bucket and a prefix.

use std::{fmt, str::FromStr};

use abide_store_api::StoreError;
use object_store::path::Path;

/// S3 allows 1,024 bytes in a key, and abide's own part of a key takes fewer than 256.
const MAX_PREFIX_BYTES: usize = 768;

/// `s3://BUCKET` or `s3://BUCKET/PREFIX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Url {
    pub(crate) bucket: String,
    pub(crate) prefix: Path,
}

impl FromStr for S3Url {
    type Err = StoreError;

    /// Parses a URL. An error never quotes it, because a mistaken one may contain a key.
    fn from_str(url: &str) -> Result<Self, StoreError> {
        let invalid = |problem| StoreError::Invalid(format!("an S3 URL {problem}"));
        let rest = url.strip_prefix("s3://").ok_or(invalid("must be s3://BUCKET/PREFIX"))?;
        if rest.contains(['@', '?', '#']) {
            return Err(invalid(
                "cannot have keys, ? or #: set AWS's variables, such as AWS_ACCESS_KEY_ID, \
                 AWS_REGION and AWS_ENDPOINT_URL",
            ));
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        if !bucket.starts_with(|it: char| it.is_ascii_alphanumeric())
            || !bucket.chars().all(is_allowed)
        {
            return Err(invalid(
                "must start with a bucket's name: put a server's address in AWS_ENDPOINT_URL",
            ));
        }
        let prefix = Path::parse(prefix).ok().filter(|_| prefix.len() <= MAX_PREFIX_BYTES);
        let prefix = prefix.ok_or(invalid(
            "needs a prefix of at most 768 bytes, with no control characters and no part that is \
             empty, . or ..",
        ))?;
        Ok(Self { bucket: bucket.to_owned(), prefix })
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.prefix.is_root() { "" } else { "/" };
        write!(f, "s3://{}{separator}{}", self.bucket, self.prefix)
    }
}
