//! What every command needs: the project's settings, and its store.

use std::{
    env,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use abide::{
    Secrets,
    inspect::{self, Found},
    models::Provider,
    project::Settings,
    store::{LocalAgentStore, MemoryLocalAgentStore},
    tools::checkpoint,
};

use crate::{
    args::Place,
    exit::{Failure, Result},
    output,
    stores::{StoreUrl, Stores},
    variables::Variables,
};

/// Variables that always hold secrets, beside the providers' keys.
const SECRET_VARIABLES: [&str; 2] = ["ABIDE_TOKEN", "PGPASSWORD"];

pub(crate) struct Context {
    /// The project's folder.
    pub(crate) dir: PathBuf,
    pub(crate) settings: Settings,
    pub(crate) stores: Stores,
    pub(crate) variables: Variables,
    pub(crate) json: bool,
    pub(crate) trusts_restored: bool,
    /// The flags that a further command needs in order to reach the same store.
    flags: String,
}

impl Context {
    /// Reads `abide.toml` alone, so that a mistake in another file does not hide the agents.
    pub(crate) fn load(place: &Place) -> Result<Self> {
        let dir = absolute(&place.dir)?;
        require_consent(&[dir.join("abide.toml")], place.trust_restored)?;
        Self::new(place, Settings::load(&place.dir)?)
    }

    /// With settings that need no consent, or that are only to be looked at.
    pub(crate) fn new(place: &Place, settings: Settings) -> Result<Self> {
        let dir = absolute(&place.dir)?;
        // A path in a flag starts where the user is, and one in the file where the file is.
        let url = |flag: &Option<String>, file: &Option<String>| match (given(flag), file) {
            (Some(url), _) => StoreUrl::parse(url, Path::new(".")).map(Some),
            (None, file) => file.as_ref().map(|url| StoreUrl::parse(url, &dir)).transpose(),
        };
        let records = url(&place.store, &settings.store)?;
        let records = records.unwrap_or_else(|| StoreUrl::default_for(&dir));
        let stores = Stores::new(records, url(&place.blobs, &settings.blobs)?)?;
        Ok(Self {
            flags: flags(place),
            dir,
            settings,
            stores,
            variables: Variables::load()?,
            json: place.json,
            trusts_restored: place.trust_restored,
        })
    }

    pub(crate) fn project_name(&self) -> String {
        self.settings.name.clone().unwrap_or_else(|| "default".to_owned())
    }

    /// The secrets that are known without reading the rest of the project.
    pub(crate) fn secrets(&self) -> Secrets {
        let keys = Provider::ALL.iter().map(|provider| provider.key_variable());
        let asked_for = self.settings.hooks.iter().flat_map(|hook| &hook.secrets);
        let named = self.settings.secret_names.iter().chain(asked_for).map(String::as_str);
        let names = keys.chain(SECRET_VARIABLES).chain(named);
        let mut secrets = self.variables.add(self.variables.stored(), names);
        // Under these names, the variables that could hold the whole URL are hidden from tools too.
        for (url, name) in self.stores.urls().zip(["ABIDE_STORE", "ABIDE_BLOBS"]) {
            if let Some(password) = url.password() {
                secrets = secrets.with(name, password);
            }
        }
        let providers = self.variables.providers();
        for &provider in Provider::ALL {
            if let Some(password) = providers.base_url_password(provider) {
                secrets = secrets.with(provider.base_url_variable(), password);
            }
        }
        if self.settings.redact_key_shapes == Some(false) {
            secrets.without_shapes()
        } else {
            secrets
        }
    }

    /// The store, or an empty one if nothing has created it yet.
    pub(crate) async fn store_or_empty(&self) -> Result<Arc<dyn LocalAgentStore>> {
        if !self.stores.exists() {
            return Ok(Arc::new(MemoryLocalAgentStore::new()));
        }
        Ok(self.stores.open().await?)
    }

    /// The store, and the agent in it whose id starts with `prefix`.
    pub(crate) async fn find(&self, prefix: &str) -> Result<(Arc<dyn LocalAgentStore>, Found)> {
        let store = self.stores.open_existing().await?;
        let found = find(&*store, prefix).await?;
        Ok((store, found))
    }

    /// A command line that acts on the same store.
    pub(crate) fn command(&self, words: impl std::fmt::Display) -> String {
        format!("abide {words}{}", self.flags)
    }
}

pub(crate) async fn find(store: &dyn LocalAgentStore, prefix: &str) -> Result<Found> {
    inspect::find(store, prefix).await.map_err(|error| match error {
        abide::Error::NotFound(message) => {
            Failure::usage(format!("{message}; see `abide ls --all`"))
        }
        error => error.into(),
    })
}

/// Refuses settings that came out of the store, which anyone who can write to it could have put
/// there, unless the user has consented to them before or does so now.
pub(crate) fn require_consent(settings: &[PathBuf], consents: bool) -> Result<()> {
    let restored = checkpoint::restored_unconfirmed(settings);
    match restored.first() {
        Some(_) if consents => Ok(checkpoint::confirm(&restored)?),
        Some(path) => Err(Failure::usage(format!(
            "a checkpoint restored {}: look it over, then undo that or pass --trust-restored",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// A flag's value, unless it is blank, as a variable that CI has left empty is.
pub(crate) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    path::absolute(path).map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

/// Our folder `name` in the user's cache, if there is one.
pub(crate) fn cache_folder(name: &str) -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("abide").join(name))
}

/// Whom to record as having cancelled or answered.
pub(crate) fn user() -> String {
    let name = ["USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok());
    let host = gethostname::gethostname();
    format!("{}@{}", name.as_deref().unwrap_or("unknown"), host.to_string_lossy())
}

fn flags(place: &Place) -> String {
    let mut flags = String::new();
    if place.dir != Path::new(".") {
        flags += &format!(" --dir {}", output::shell_word(&place.dir.to_string_lossy()));
    }
    let stores = [("store", "ABIDE_STORE", &place.store), ("blobs", "ABIDE_BLOBS", &place.blobs)];
    for (flag, variable, url) in stores {
        let Some(url) = given(url).filter(|_| env::var(variable).ok() != *url) else { continue };
        let shown = match StoreUrl::parse(url, Path::new(".")) {
            Ok(url @ StoreUrl::Postgres(_)) => url.to_string(),
            _ => url.to_owned(),
        };
        flags += &format!(" --{flag} {}", output::shell_word(&shown));
    }
    flags
}
