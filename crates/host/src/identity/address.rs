//! Reduces the URL of a git remote to a form that is the same for all of its spellings.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use url::Url;

use super::digest;

/// A longer address is replaced with its digest, so that it fits in an entry's key.
const MAX_BYTES: usize = 300;

/// Where a remote is.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Remote {
    Folder(PathBuf),
    Network(Address),
}

/// The host and path of a repository, without a scheme, port or credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address(pub(super) String);

impl Remote {
    /// Interprets `url` as git does. A relative path starts at `base`.
    pub(super) fn parse(url: &str, base: &Path) -> Self {
        let address = match url.split_once(':') {
            Some((_, rest)) if rest.starts_with("//") => match Url::parse(url) {
                Ok(url)
                    if url.scheme() == "file"
                        && let Ok(path) = url.to_file_path() =>
                {
                    return Self::Folder(path);
                }
                Ok(url) => url.host_str().and_then(|host| Address::on(host, url.path())),
                Err(_) => None,
            },
            // The form is `user@host:path`, or `helper::address`.
            Some((host, path)) if !host.contains('/') => {
                Address::on(host.rsplit_once('@').map_or(host, |(_, host)| host), path)
            }
            _ => return Self::Folder(base.join(url)),
        };
        // An unusual URL may have a password anywhere, so only its digest is used.
        Self::Network(address.unwrap_or_else(|| Address(digest(url.as_bytes()))))
    }
}

impl Address {
    /// Returns the address of a bare repository on this machine.
    pub(super) fn of_folder(folder: &Path) -> Self {
        Self::bounded(folder.display().to_string())
    }

    fn on(host: &str, path: &str) -> Option<Self> {
        if path.contains(['@', ':']) {
            return None;
        }
        let (host, path) = (host.to_lowercase(), path.to_lowercase());
        let host =
            ["ssh.", "altssh.", "www."].iter().fold(&*host, |it, by| it.trim_start_matches(by));
        let path = path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        // Azure DevOps and Bitbucket Data Center add these segments for only one protocol.
        let is_added = |(index, it): &(usize, &str)| {
            matches!((index, *it), (0, "v3" | "scm") | (_, "_git" | ""))
        };
        let segments = path.split('/').enumerate().filter(|it| !is_added(it)).map(|(_, it)| it);
        Some(Self::bounded([host].into_iter().chain(segments).collect::<Vec<_>>().join("/")))
    }

    fn bounded(text: String) -> Self {
        Self(if text.len() > MAX_BYTES { digest(text.as_bytes()) } else { text })
    }

    /// Returns whether only the hosts may differ, as with a mirror or an SSH alias.
    pub(super) fn has_path_of(&self, other: &Self) -> bool {
        self.path().is_some_and(|path| Some(path) == other.path())
    }

    fn path(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.1)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> String {
        match Remote::parse(url, Path::new("/base")) {
            Remote::Network(address) => address.0,
            Remote::Folder(folder) => folder.display().to_string(),
        }
    }

    #[test]
    fn every_spelling_of_a_remote_has_one_address() {
        for (url, expected) in [
            ("https://github.com/Acme/App", "github.com/acme/app"),
            ("https://x-access-token:sesame@GitHub.com/acme/app.git/", "github.com/acme/app"),
            ("https://sesame@www.github.com:443/acme/app?token=sesame", "github.com/acme/app"),
            ("git@github.com:acme/app.git", "github.com/acme/app"),
            ("github.com:/acme/app", "github.com/acme/app"),
            ("ssh://git@ssh.github.com:443/acme/app.git", "github.com/acme/app"),
            ("https://acme@dev.azure.com/acme/web/_git/app", "dev.azure.com/acme/web/app"),
            ("git@ssh.dev.azure.com:v3/acme/web/app", "dev.azure.com/acme/web/app"),
            ("https://git.test/scm/web/app.git", "git.test/web/app"),
            ("ssh://git@git.test:7999/web/app.git", "git.test/web/app"),
            ("file:///srv/my%20app", "/srv/my app"),
            ("./a:b", "/base/./a:b"),
        ] {
            assert_eq!(address(url), expected, "{url}");
        }
    }

    #[test]
    fn an_unusual_url_leaves_no_credential_in_its_address() {
        for url in [
            "https://me:1/sesame@git.test/a",
            "https://me:ses/sesame@git.test/a",
            "me:sesame@git.test:a",
            "helper::https://me:sesame@git.test/a",
        ] {
            assert!(!address(url).contains("sesame"), "{url}");
            assert_ne!(address(url), address(&format!("{url}b")));
        }
    }
}
