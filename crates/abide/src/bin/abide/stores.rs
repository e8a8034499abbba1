//! Stores by their URLs.

use std::{
    env, fmt, fs,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use abide::{
    jsonl::JsonlLocalAgentStore,
    postgres::{self, PostgresLocalAgentStore},
    remote::RemoteLocalAgentStore,
    sqlite::SqliteLocalAgentStore,
    store::{ComposedLocalAgentStore, LocalAgentStore, Maintenance, MemoryLocalAgentStore},
};

use crate::{
    checkout::Checkout,
    exit::{Failure, Result},
    variables::Variables,
};

/// Where the default store goes outside git.
pub(crate) const LOCAL_FOLDER: &str = ".abide";

/// Holds the token of a server, for the server itself and for its clients.
pub(crate) const TOKEN_VARIABLE: &str = "ABIDE_TOKEN";

/// A store that can also be looked after, as all of ours can.
pub(crate) trait Backend: LocalAgentStore + Maintenance {}

impl<S: LocalAgentStore + Maintenance> Backend for S {}

/// A store's address. It is displayed without its password.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum StoreUrl {
    Sqlite(PathBuf),
    Jsonl(PathBuf),
    Postgres(String),
    /// An abide server.
    Remote(String),
    Memory,
}

impl StoreUrl {
    /// Reads `url`, in which a relative path starts at `base`.
    pub(crate) fn parse(url: &str, base: &Path) -> Result<Self> {
        let path = |rest: &str| {
            // `sqlite:///var/a.db` is how many tools spell it.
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
            Some(("sqlite", rest)) => path(rest).map(Self::Sqlite),
            Some(("jsonl", rest)) => path(rest).map(Self::Jsonl),
            Some(("postgres" | "postgresql", _)) => Some(Self::Postgres(url.to_owned())),
            Some(("http" | "https", rest)) if rest.contains(['@', '?', '#']) => {
                return Err(Failure::usage(
                    "a server's URL takes no user, password, ? or #: put its token in ABIDE_TOKEN",
                ));
            }
            Some(("http" | "https", _)) => Some(Self::Remote(url.trim_end_matches('/').to_owned())),
            _ => None,
        };
        // It is not quoted back, since a mistyped URL can hold a password anywhere.
        parsed.ok_or_else(|| {
            Failure::usage(
                "a store's URL must be sqlite:PATH, jsonl:DIR, postgres://…, https://… or memory:",
            )
        })
    }

    /// The store of a project that names none.
    pub(crate) fn default_for(project: &Path) -> Self {
        let outside_git = project.join(LOCAL_FOLDER).join("state.db");
        let in_git =
            Checkout::around(project).map(|it| it.common_dir.join("abide").join("state.db"));
        // An agent may run `git init`, and its store must not move because of that.
        Self::Sqlite(
            in_git.filter(|it| it.exists() || !outside_git.exists()).unwrap_or(outside_git),
        )
    }

    /// Its file or folder, if it is on this machine.
    pub(crate) fn path(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) | Self::Jsonl(path) => Some(path),
            Self::Postgres(_) | Self::Remote(_) | Self::Memory => None,
        }
    }

    pub(crate) fn password(&self) -> Option<String> {
        match self {
            Self::Postgres(url) => postgres::password(url),
            _ => None,
        }
    }

    /// Opens it, creating it if need be.
    async fn open(&self) -> Result<Arc<dyn Backend>> {
        Ok(match self {
            Self::Sqlite(path) => {
                let store = SqliteLocalAgentStore::open(path).await?;
                keep_out_of_git(path);
                Arc::new(store)
            }
            Self::Jsonl(path) => Arc::new(JsonlLocalAgentStore::open(path).await?),
            Self::Postgres(url) => Arc::new(PostgresLocalAgentStore::connect(url).await?),
            Self::Remote(url) => {
                Arc::new(RemoteLocalAgentStore::connect(url, &required_token(url)?).await?)
            }
            Self::Memory => Arc::new(MemoryLocalAgentStore::new()),
        })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Jsonl(path) => write!(f, "jsonl:{}", path.display()),
            Self::Postgres(url) => f.write_str(&postgres::display_url(url)),
            Self::Remote(url) => f.write_str(url),
            Self::Memory => f.write_str("memory:"),
        }
    }
}

/// A store for records, and perhaps another for blobs.
#[derive(Clone)]
pub(crate) struct Stores {
    pub(crate) records: StoreUrl,
    blobs: Option<StoreUrl>,
}

impl Stores {
    pub(crate) fn new(records: StoreUrl, blobs: Option<StoreUrl>) -> Result<Self> {
        if blobs.as_ref() == Some(&records) {
            return Err(Failure::usage("blobs need a store of their own: name another, or none"));
        }
        Ok(Self { records, blobs })
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &StoreUrl> {
        [&self.records].into_iter().chain(&self.blobs)
    }

    pub(crate) fn exists(&self) -> bool {
        self.records.path().is_none_or(Path::exists)
    }

    /// Refuses a store that no other process could see.
    pub(crate) fn require_lasting(&self) -> Result<()> {
        if self.urls().any(|url| *url == StoreUrl::Memory) {
            return Err(Failure::usage("workers cannot share the store memory: name another"));
        }
        Ok(())
    }

    /// Opens the store, creating it if need be.
    pub(crate) async fn open(&self) -> Result<Arc<dyn Backend>> {
        let records = self.records.open().await?;
        Ok(match &self.blobs {
            Some(blobs) => Arc::new(
                ComposedLocalAgentStore::new(records, blobs.open().await?)
                    .with_branches(matches!(self.records, StoreUrl::Jsonl(_))),
            ),
            None => records,
        })
    }

    /// Opens a store that should be there already, so that a mistyped path creates nothing.
    pub(crate) async fn open_existing(&self) -> Result<Arc<dyn Backend>> {
        if !self.exists() {
            let url = &self.records;
            return Err(Failure::usage(format!(
                "there is no store at {url}: check --store and --dir"
            )));
        }
        self.open().await
    }
}

/// The value of [`TOKEN_VARIABLE`], unless it is blank.
pub(crate) fn given_token() -> Option<String> {
    Variables::lookup()(TOKEN_VARIABLE).filter(|token| !token.trim().is_empty())
}

/// The token for the server at `url`.
pub(crate) fn required_token(url: &str) -> Result<String> {
    given_token()
        .ok_or_else(|| Failure::usage(format!("set {TOKEN_VARIABLE} to the token of {url}")))
}

/// Makes our own folder ignore itself, should the project become a repository.
fn keep_out_of_git(database: &Path) {
    let folder = database.parent().filter(|folder| folder.ends_with(LOCAL_FOLDER));
    if let Some(ignore) = folder.map(|folder| folder.join(".gitignore")).filter(|it| !it.exists())
        && let Err(error) = fs::write(&ignore, "*\n")
    {
        tracing::warn!("cannot write {}: {error}", ignore.display());
    }
}
