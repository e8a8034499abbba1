//! The URL of one store, and how it is opened.

use std::{
    env, fmt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use abide_git::Checkout;
use abide_store_api::MemoryLocalAgentStore;

use super::{Backend, LOCAL_FOLDER};
use crate::{Error, Result};

/// A store's address. `Display` leaves out its password.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreUrl {
    /// `sqlite:PATH`, a database file.
    Sqlite(PathBuf),
    /// `jsonl:DIR`, a folder of logs.
    Jsonl(PathBuf),
    /// `postgres://…`, a database server.
    #[cfg(feature = "postgres")]
    Postgres(String),
    /// `https://…`, an abide server.
    Remote(String),
    /// `s3://BUCKET/PREFIX`, which stores only blobs.
    #[cfg(feature = "s3")]
    S3(abide_store_s3::S3Url),
    /// `memory:`, which lasts only as long as the process.
    Memory,
}

impl StoreUrl {
    /// Parses `url`. A relative path in it starts at `base`.
    ///
    /// # Errors
    ///
    /// Fails if `url` has none of the known forms. The message never quotes it.
    pub fn parse(url: &str, base: &Path) -> Result<Self> {
        let path = |rest: &str| {
            // Also accept `sqlite:///var/a.db`, which is the form that many other tools use.
            let rest = rest.strip_prefix("//").unwrap_or(rest);
            let path = match (rest.strip_prefix("~/"), env::home_dir()) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => base.join(rest),
            };
            path::absolute(path).ok().filter(|_| !rest.is_empty())
        };
        let url = url.trim();
        let parsed = match url.split_once(':') {
            Some(("sqlite", ":memory:") | ("memory", "")) => Some(Self::Memory),
            Some(("sqlite" | "jsonl", rest)) if rest.contains('?') => {
                return Err(Error::settings(
                    "a sqlite: or jsonl: URL is only a path, and has no parameters: remove the ? \
                     and what follows it",
                ));
            }
            // SQLite's own URI form would otherwise name a file or folder called `file:…`.
            Some(("sqlite", rest)) if rest.starts_with("file:") => {
                return Err(Error::settings("write sqlite:PATH, without file:"));
            }
            Some(("sqlite", rest)) => path(rest).map(Self::Sqlite),
            Some(("jsonl", rest)) => path(rest).map(Self::Jsonl),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Some(Self::Postgres(url.to_owned())),
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => return Err(not_built("a Postgres store")),
            #[cfg(feature = "s3")]
            Some(("s3", _)) => Some(Self::S3(url.parse().map_err(Error::settings)?)),
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => return Err(not_built("an S3 bucket")),
            Some(("http" | "https", rest)) if rest.contains(['@', '?', '#']) => {
                return Err(Error::settings(
                    "a server's URL cannot have a user, password, ? or #: put its token in \
                     ABIDE_TOKEN",
                ));
            }
            Some(("http" | "https", _)) => Some(Self::Remote(url.trim_end_matches('/').to_owned())),
            _ => None,
        };
        // The URL is not quoted, because a mistyped one can contain a password anywhere.
        parsed.ok_or_else(|| {
            Error::settings(
                "a store's URL must be sqlite:PATH, jsonl:DIR, postgres://…, https://… or memory:, \
                 or s3://BUCKET/PREFIX for blobs",
            )
        })
    }

    /// Returns the store of a project that does not name one.
    pub(crate) fn default_for(project: &Path) -> Self {
        let outside_git = project.join(LOCAL_FOLDER).join("state.db");
        let in_git_dir = |git_dir: &Path| git_dir.join("abide").join("state.db");
        let checkout = Checkout::around(project);
        // If an agent deletes `.git`, the store is restored there, in what is no repository.
        let is_below_checkout =
            |folder: &&Path| checkout.as_ref().is_none_or(|it| **folder != it.top);
        let real = project.canonicalize().unwrap_or_else(|_| project.to_owned());
        let folders = real.ancestors().take_while(is_below_checkout);
        let restored = folders.map(|it| in_git_dir(&it.join(".git"))).find(|it| it.exists());
        let in_git = restored.or_else(|| checkout.map(|it| in_git_dir(&it.common_dir)));
        // Keep using an existing store outside git if there is none inside. Otherwise, an agent
        // that ran `git init` would make the next command open a new, empty store.
        Self::Sqlite(
            in_git.filter(|it| it.exists() || !outside_git.exists()).unwrap_or(outside_git),
        )
    }

    /// Returns the store's file or folder, if it is on this machine.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) | Self::Jsonl(path) => Some(path),
            _ => None,
        }
    }

    /// Returns the files on this machine that contain the store or give access to it.
    pub(crate) fn local_paths(&self) -> Vec<PathBuf> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => abide_store_postgres::local_paths(url),
            other => other.path().map(Path::to_owned).into_iter().collect(),
        }
    }

    /// Returns whether this is an S3 bucket, which can store only blobs.
    pub(crate) fn is_bucket(&self) -> bool {
        match self {
            #[cfg(feature = "s3")]
            Self::S3(_) => true,
            _ => false,
        }
    }

    pub(crate) fn password(&self) -> Option<String> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => abide_store_postgres::password(url),
            _ => None,
        }
    }

    /// Restores the files of a JSONL store that an agent's killed git command deleted.
    pub(crate) async fn repair(&self) {
        if let Self::Jsonl(path) = self {
            let path = path.clone();
            abide_process::unblock(move || abide_process::git::repair_after_kill(&path)).await;
        }
    }

    #[cfg(feature = "jsonl")]
    pub(super) async fn open_jsonl(
        &self,
        path: &Path,
    ) -> Result<Arc<abide_store_jsonl::JsonlLocalAgentStore>> {
        self.repair().await;
        Ok(Arc::new(abide_store_jsonl::JsonlLocalAgentStore::open(path).await?))
    }

    /// Opens the store, and creates it if it does not exist.
    pub(super) async fn open(&self) -> Result<Arc<dyn Backend>> {
        Ok(match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => {
                let store = abide_store_sqlite::SqliteLocalAgentStore::open(path).await?;
                keep_out_of_git(path);
                Arc::new(store)
            }
            #[cfg(feature = "jsonl")]
            Self::Jsonl(path) => self.open_jsonl(path).await?,
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => {
                Arc::new(abide_store_postgres::PostgresLocalAgentStore::connect(url).await?)
            }
            #[cfg(feature = "remote")]
            Self::Remote(url) => {
                let token = crate::required_token(url)?;
                Arc::new(abide_store_remote::RemoteLocalAgentStore::connect(url, &token).await?)
            }
            #[cfg(feature = "s3")]
            Self::S3(_) => return Err(Error::settings(super::ONLY_BLOBS)),
            Self::Memory => Arc::new(MemoryLocalAgentStore::new()),
            #[cfg(not(all(feature = "sqlite", feature = "jsonl", feature = "remote")))]
            _ => return Err(not_built(self)),
        })
    }
}

#[allow(dead_code, reason = "it is used only if the feature of a backend is off")]
fn not_built(store: impl fmt::Display) -> Error {
    Error::Settings(format!("cannot open {store}: enable the Cargo feature of its backend"))
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Jsonl(path) => write!(f, "jsonl:{}", path.display()),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => f.write_str(&abide_store_postgres::display_url(url)),
            Self::Remote(url) => f.write_str(url),
            #[cfg(feature = "s3")]
            Self::S3(url) => write!(f, "{url}"),
            Self::Memory => f.write_str("memory:"),
        }
    }
}

/// Makes git ignore the default store's folder, in case the project becomes a repository.
#[cfg(feature = "sqlite")]
fn keep_out_of_git(database: &Path) {
    let folder = database.parent().filter(|folder| folder.ends_with(LOCAL_FOLDER));
    if let Some(ignore) = folder.map(|folder| folder.join(".gitignore")).filter(|it| !it.exists())
        && let Err(error) = std::fs::write(&ignore, "*\n")
    {
        tracing::warn!("cannot write {}: {error}", ignore.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_tools_url_syntax_does_not_become_part_of_a_path() {
        let parse = |url| StoreUrl::parse(url, Path::new("/what?")).map(|it| it.to_string());
        for url in ["sqlite:x.db?mode=rwc", "sqlite::memory:?a=b", "jsonl:x?a", "sqlite:file:x.db"]
        {
            assert!(matches!(parse(url), Err(Error::Settings(_))), "{url}");
        }
        assert_eq!(parse("sqlite:x.db").unwrap(), "sqlite:/what?/x.db");
    }
}
