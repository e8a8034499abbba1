use std::{
    fmt,
    path::{self, Component, Path},
    str::FromStr,
};

use url::Url;

use crate::{Error, Result};

const MAX_URL_BYTES: usize = 1_024;

/// The transports that git may use. Other transports can run commands.
pub(crate) const PROTOCOLS: [&str; 5] = ["https", "http", "ssh", "git", "file"];

/// The address of a git repository: a URL, `user@host:path`, or a local folder.
///
/// Credentials in a URL are stored separately, and neither `Display` nor `Debug` shows them.
#[derive(Clone)]
pub struct Repository {
    address: String,
    with_credentials: Option<Url>,
}

impl FromStr for Repository {
    type Err = Error;

    /// Parses an address. A relative path is resolved against the current directory.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if the address is malformed or unsafe to pass to git. The message
    /// never quotes `text`, which may contain credentials.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_plain = !text.starts_with('-') && !text.contains(char::is_control);
        let repository = match text.split_once(':') {
            _ if !is_plain => None,
            Some((_, rest)) if rest.starts_with("//") => Self::from_url(text),
            Some((host, path)) if !host.contains('/') => Self::from_scp(host, path),
            _ => Self::from_folder(Path::new(text)),
        };
        repository.filter(|it| it.address.len() <= MAX_URL_BYTES).ok_or_else(|| {
            Error::Invalid(format!(
                "a repository is a folder, user@host:path, or a URL ({}) with no ? or #, \
                 of up to {MAX_URL_BYTES} bytes",
                PROTOCOLS.join(", ")
            ))
        })
    }
}

impl Repository {
    fn without_credentials(address: &str) -> Self {
        Self { address: address.to_owned(), with_credentials: None }
    }

    fn from_folder(folder: &Path) -> Option<Self> {
        let mut folder = path::absolute(folder).ok()?;
        // Resolve `..`, so that a folder has the same address from every working directory.
        if folder.components().any(|part| part == Component::ParentDir) {
            folder = folder.canonicalize().unwrap_or(folder);
        }
        Some(Self::without_credentials(folder.to_str()?))
    }

    fn from_url(text: &str) -> Option<Self> {
        let given = Url::parse(text).ok()?;
        let is_valid = PROTOCOLS.contains(&given.scheme())
            && given.query().or(given.fragment()).is_none()
            && !given.host_str().is_some_and(|host| host.starts_with('-'))
            && !given.username().starts_with('-')
            // A password that contains a slash would be parsed as part of the path, and displayed.
            && (given.scheme() == "file" || !given.path().contains('@'));
        let mut url = is_valid.then(|| given.clone())?;
        // These setters fail only for URLs that cannot have credentials. Over HTTP, the user name
        // may be a token, so remove it too.
        url.set_password(None).ok();
        if url.scheme() != "ssh" {
            url.set_username("").ok();
        }
        Some(Self { address: url.to_string(), with_credentials: (url != given).then_some(given) })
    }

    fn from_scp(host: &str, path: &str) -> Option<Self> {
        let is_valid = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "@._-".contains(c))
            && !host.contains("@-")
            && !path.is_empty()
            && !path.starts_with([':', '-'])
            && !path.contains('@');
        is_valid.then(|| Self::without_credentials(&format!("{host}:{path}")))
    }

    /// Returns the password or token exactly as it is written in the URL.
    pub fn credential(&self) -> Option<&str> {
        self.with_credentials.as_ref().map(|url| url.password().unwrap_or(url.username()))
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn address_with_credentials(&self) -> Option<&str> {
        self.with_credentials.as_ref().map(Url::as_str)
    }

    /// Returns whether `other` is the same, ignoring credentials and a trailing `/` or `.git`.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        fn stem(address: &str) -> &str {
            let address = address.trim_end_matches('/');
            address.strip_suffix(".git").unwrap_or(address)
        }
        stem(&self.address) == stem(&other.address)
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl fmt::Debug for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Repository").field(&self.address).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_never_shown() {
        for (text, shown) in [
            ("https://me:sesame@example.com/a.git", "https://example.com/a.git"),
            ("https://sesame@example.com/a", "https://example.com/a"),
            ("ssh://git:sesame@example.com/a", "ssh://git@example.com/a"),
        ] {
            let repository: Repository = text.parse().unwrap();
            assert_eq!(
                (&*repository.to_string(), repository.credential()),
                (shown, Some("sesame"))
            );
            assert!(!format!("{repository:?}").contains("sesame"));
        }
    }

    #[test]
    fn unsafe_addresses_are_rejected_without_being_quoted() {
        let long = |bytes: usize| format!("/{}", "a".repeat(bytes - 1));
        for text in ["git@example.com:a/b.git", "/srv/a b.git", "file:///srv/a", &long(1_024)] {
            assert_eq!(text.parse::<Repository>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "--sesame",
            "ext::sesame",
            "ext::sesame://a",
            "ftp://example.com/sesame",
            "ssh://-sesame/a",
            "https://example.com/a?token=sesame",
            "https://me:1/sesame@example.com/a",
            "me:sesame@example.com:a",
            "/a\nsesame",
            &long(1_025),
        ] {
            assert!(!text.parse::<Repository>().expect_err(text).to_string().contains("sesame"));
        }
    }
}
