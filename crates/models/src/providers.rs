//! Finds a model by its name.

use std::{env, fmt, path::PathBuf, sync::Arc, time::Duration};

use abide_core::{Model, ModelError, Models};

use crate::{
    Script,
    api::{Anthropic, Api, Chat, Responses},
    http::{Client, Endpoint, Limits, Pool},
};

const FORMS: &str = "anthropic/NAME, openai/NAME, openai-responses/NAME or script/PATH";

/// A service that has a key and a base URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// Serves `anthropic/NAME`.
    Anthropic,
    /// Serves `openai/NAME` and `openai-responses/NAME`.
    OpenAi,
}

impl Provider {
    /// Every provider.
    pub const ALL: &[Self] = &[Self::Anthropic, Self::OpenAi];

    /// The environment variable that holds its key.
    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
        }
    }

    /// The environment variable that holds its base URL.
    pub fn base_url_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::OpenAi => "OPENAI_BASE_URL",
        }
    }

    pub(crate) fn default_host(self) -> &'static str {
        match self {
            Self::Anthropic => "api.anthropic.com",
            Self::OpenAi => "api.openai.com",
        }
    }
}

/// The built-in models, and the settings by which they are reached.
///
/// Settings are checked when a model that needs them is resolved, so a bad one for a provider that
/// is not used does no harm. Clones, and the models that they resolve, share TLS connections.
#[derive(Clone, Debug, Default)]
pub struct Providers {
    anthropic: Account,
    openai: Account,
    script_dir: PathBuf,
    limits: Limits,
}

impl Providers {
    /// No keys, the providers' own URLs, and scripts relative to the current folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes each provider's [key](Provider::key_variable) and
    /// [base URL](Provider::base_url_variable) from the environment.
    pub fn from_env() -> Self {
        let variable = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        Provider::ALL.iter().fold(Self::new(), |providers, &provider| {
            providers
                .with_key(provider, variable(provider.key_variable()))
                .with_base_url(provider, variable(provider.base_url_variable()))
        })
    }

    /// Sets a provider's key. White space around it is dropped, and a blank key is no key.
    #[must_use]
    pub fn with_key(mut self, provider: Provider, key: impl AsRef<str>) -> Self {
        self.account_mut(provider).key = setting(key.as_ref());
        self
    }

    /// Sets where a provider is. A blank URL means the provider's own.
    #[must_use]
    pub fn with_base_url(mut self, provider: Provider, url: impl AsRef<str>) -> Self {
        let account = self.account_mut(provider);
        account.base_url = setting(url.as_ref());
        account.pool = Pool::default();
        self
    }

    /// Sets the folder that a relative `script/PATH` starts from.
    #[must_use]
    pub fn with_script_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.script_dir = dir.into();
        self
    }

    /// Sets how long a provider may send nothing, from connecting on. The default is 5 minutes.
    #[must_use]
    pub fn with_idle_timeout(mut self, timeout: Duration) -> Self {
        self.limits.idle_timeout = timeout;
        self
    }

    /// Sets the most that one reply may take on the wire. The default is 128 MiB.
    #[must_use]
    pub fn with_max_reply_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_reply_bytes = bytes;
        self
    }

    /// The password in a provider's base URL, which is as secret as its key.
    pub fn base_url_password(&self, provider: Provider) -> Option<String> {
        let account = match provider {
            Provider::Anthropic => &self.anthropic,
            Provider::OpenAi => &self.openai,
        };
        Endpoint::password_in(account.base_url.as_deref()?)
    }

    fn account_mut(&mut self, provider: Provider) -> &mut Account {
        match provider {
            Provider::Anthropic => &mut self.anthropic,
            Provider::OpenAi => &mut self.openai,
        }
    }

    fn client<A: Api>(&self, account: &Account, model: &str) -> Result<Arc<dyn Model>, String> {
        let Account { base_url, key, pool } = account;
        let endpoint = Endpoint::new(A::PROVIDER, A::PATH, base_url.as_deref(), key.as_deref())?;
        Ok(Arc::new(Client::<A>::new(model, endpoint, pool.clone(), self.limits)))
    }

    fn model(&self, name: &str) -> Result<Arc<dyn Model>, String> {
        let parts = name.trim().split_once('/').filter(|(_, model)| !model.is_empty());
        let Some((provider, model)) = parts else {
            return Err(format!("{name:?} is not a model's full name: write {FORMS}"));
        };
        match provider {
            "anthropic" => self.client::<Anthropic>(&self.anthropic, model),
            "openai" => self.client::<Chat>(&self.openai, model),
            "openai-responses" => self.client::<Responses>(&self.openai, model),
            "script" => match Script::load(self.script_dir.join(model)) {
                Ok(script) => Ok(Arc::new(script)),
                Err(error) => Err(error.to_string()),
            },
            _ => Err(format!(
                "unknown provider {provider:?} in the model {name:?}: write {FORMS} (for another \
                 service, openai/NAME with OPENAI_BASE_URL)"
            )),
        }
    }
}

impl Models for Providers {
    fn resolve(&self, name: &str) -> Result<Arc<dyn Model>, ModelError> {
        self.model(name).map_err(ModelError::Settings)
    }
}

#[derive(Clone, Default)]
struct Account {
    key: Option<String>,
    base_url: Option<String>,
    pool: Pool,
}

/// Shows neither value, since a URL too can hold a secret.
impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account")
            .field("has_key", &self.key.is_some())
            .field("has_base_url", &self.base_url.is_some())
            .finish()
    }
}

/// A value without what files and clipboards leave around it, unless that is all there is.
fn setting(value: &str) -> Option<String> {
    let value = value.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'".contains(c));
    (!value.is_empty()).then(|| value.to_owned())
}
