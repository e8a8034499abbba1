//! Resolves a model's name to a client or a script.

use std::{env, fmt, path::PathBuf, sync::Arc, time::Duration};

use abide_core::{Model, ModelError, Models};

use crate::{
    Script,
    dialect::Family,
    http::{Client, Endpoint, Limits, Pool, headers},
};

const FORMS: &str =
    "anthropic/NAME, openai/NAME, openai-chat/NAME, openai-responses/NAME or script/PATH";

/// A model service that is configured with an API key and a base URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// The provider of `anthropic/NAME` models.
    Anthropic,
    /// The provider of `openai/NAME`, `openai-chat/NAME` and `openai-responses/NAME` models.
    OpenAi,
}

impl Provider {
    /// All of the providers.
    pub const ALL: &[Self] = &[Self::Anthropic, Self::OpenAi];

    /// Returns the name of the environment variable that contains the provider's API key.
    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
        }
    }

    /// Returns the name of the environment variable that contains the provider's base URL.
    pub fn base_url_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::OpenAi => "OPENAI_BASE_URL",
        }
    }

    /// Returns the name of the environment variable that contains the provider's [extra
    /// headers](Providers::with_headers).
    pub fn headers_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_CUSTOM_HEADERS",
            Self::OpenAi => "OPENAI_CUSTOM_HEADERS",
        }
    }

    pub(crate) fn default_host(self) -> &'static str {
        match self {
            Self::Anthropic => "api.anthropic.com",
            Self::OpenAi => "api.openai.com",
        }
    }
}

/// The built-in models, and the settings for connecting to them.
///
/// Call [`Models::resolve`] to get a model by name. A provider's settings are validated only when
/// one of its models is resolved, so invalid settings for an unused provider cause no error. Clones
/// of this value, and the models that they resolve, share TLS connections.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// use abide_core::Models;
/// use abide_models::{Provider, Providers};
///
/// let providers = Providers::new()
///     .with_key(Provider::Anthropic, "my-api-key")
///     .with_idle_timeout(Duration::from_secs(60));
/// assert!(providers.resolve("anthropic/my-model").is_ok());
///
/// // OpenAI has neither a key nor another base URL.
/// assert!(providers.resolve("openai/my-model").is_err());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Providers {
    anthropic: Account,
    openai: Account,
    script_dir: PathBuf,
    limits: Limits,
}

impl Providers {
    /// Creates providers with no keys and the default base URLs.
    ///
    /// Relative script paths are resolved against the current directory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates providers whose [keys](Provider::key_variable), [base
    /// URLs](Provider::base_url_variable) and [extra headers](Provider::headers_variable) are read
    /// from the environment.
    pub fn from_env() -> Self {
        let variable = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        Provider::ALL.iter().fold(Self::new(), |providers, &provider| {
            providers
                .with_key(provider, variable(provider.key_variable()))
                .with_base_url(provider, variable(provider.base_url_variable()))
                .with_headers(provider, variable(provider.headers_variable()))
        })
    }

    /// Sets a provider's API key.
    ///
    /// White space and quotes around the key are removed. A blank key is treated as no key.
    #[must_use]
    pub fn with_key(mut self, provider: Provider, key: impl AsRef<str>) -> Self {
        self.account_mut(provider).key = setting(key.as_ref());
        self
    }

    /// Sets a provider's base URL. A blank URL selects the provider's default.
    #[must_use]
    pub fn with_base_url(mut self, provider: Provider, url: impl AsRef<str>) -> Self {
        let account = self.account_mut(provider);
        account.base_url = setting(url.as_ref());
        account.pool = Pool::default();
        self
    }

    /// Sets the extra headers of a provider's requests, written one to a line as `Name: value`.
    ///
    /// An extra header replaces one of the same name that the client would send.
    #[must_use]
    pub fn with_headers(mut self, provider: Provider, headers: impl AsRef<str>) -> Self {
        let text = headers.as_ref().trim_start_matches('\u{feff}').trim();
        // A value may end in a quote, so remove only a pair of quotes around the whole text.
        let unquote = |quote: &char| text.strip_prefix(*quote)?.strip_suffix(*quote);
        self.account_mut(provider).headers =
            ['"', '\''].iter().find_map(unquote).unwrap_or(text).into();
        self
    }

    /// Sets the directory against which a relative `script/PATH` is resolved.
    #[must_use]
    pub fn with_script_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.script_dir = dir.into();
        self
    }

    /// Sets how long a request may receive nothing before it fails, including the time to connect.
    ///
    /// The default is 5 minutes. A stream of nothing but keep-alives may last six times as long.
    #[must_use]
    pub fn with_idle_timeout(mut self, timeout: Duration) -> Self {
        self.limits.idle_timeout = timeout;
        self
    }

    /// Sets the maximum size of the response body for one reply. The default is 128 MiB.
    #[must_use]
    pub fn with_max_reply_bytes(mut self, bytes: usize) -> Self {
        self.limits.max_reply_bytes = bytes;
        self
    }

    /// Returns the password in a provider's base URL, if any. Treat it as a secret, like the key.
    pub fn base_url_password(&self, provider: Provider) -> Option<String> {
        Endpoint::password_in(self.account(provider).base_url.as_deref()?)
    }

    /// Returns the values in a provider's extra headers that must be treated as secrets.
    pub fn header_secrets(&self, provider: Provider) -> impl Iterator<Item = &str> {
        headers::secrets(&self.account(provider).headers)
    }

    fn account(&self, provider: Provider) -> &Account {
        match provider {
            Provider::Anthropic => &self.anthropic,
            Provider::OpenAi => &self.openai,
        }
    }

    fn account_mut(&mut self, provider: Provider) -> &mut Account {
        match provider {
            Provider::Anthropic => &mut self.anthropic,
            Provider::OpenAi => &mut self.openai,
        }
    }

    fn client(&self, family: Family, model: &str) -> Result<Arc<dyn Model>, String> {
        let provider = family.provider();
        let Account { base_url, key, headers, pool } = self.account(provider);
        let root = Endpoint::new(provider, base_url.as_deref(), key.as_deref(), headers)?;
        Ok(Arc::new(Client::new(family, model, root, pool.clone(), self.limits)))
    }

    fn model(&self, name: &str) -> Result<Arc<dyn Model>, String> {
        let parts = name.trim().split_once('/').filter(|(_, model)| !model.is_empty());
        let Some((provider, model)) = parts else {
            return Err(format!("{name:?} is not a full model name: write {FORMS}"));
        };
        match provider {
            "anthropic" => self.client(Family::Anthropic, model),
            "openai" => self.client(Family::OpenAi, model),
            "openai-chat" => self.client(Family::Chat, model),
            "openai-responses" => self.client(Family::Responses, model),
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
    /// Returns the model called `name`, without making a network request.
    ///
    /// # Errors
    ///
    /// Returns [`ModelError::Settings`] if the name is malformed or its provider is unknown, if the
    /// provider's key is missing or invalid, if its base URL or extra headers are invalid, or if a
    /// script cannot be loaded. A key is required only for a provider's default host.
    fn resolve(&self, name: &str) -> Result<Arc<dyn Model>, ModelError> {
        self.model(name).map_err(ModelError::Settings)
    }
}

#[derive(Clone, Default)]
struct Account {
    key: Option<String>,
    base_url: Option<String>,
    headers: String,
    pool: Pool,
}

/// Prints no values, because a URL or a header can also contain a secret.
impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account")
            .field("has_key", &self.key.is_some())
            .field("has_base_url", &self.base_url.is_some())
            .field("has_headers", &!self.headers.is_empty())
            .finish()
    }
}

/// Trims the white space, quotes and byte order marks that pasting or reading a file can leave
/// around a value. Returns `None` if nothing remains.
fn setting(value: &str) -> Option<String> {
    let value = value.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'".contains(c));
    (!value.is_empty()).then(|| value.to_owned())
}
