//! Looks up secrets: first in the environment, and then in the file that `abide secret` writes.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use abide_models::{Provider, Providers};
use abide_runner::Secrets;
use abide_tools::SecretFile;

use crate::{Error, Result, folders};

/// The variable that contains a server's token, for the server itself and for its clients.
pub const TOKEN_VARIABLE: &str = "ABIDE_TOKEN";
const FOLDER_VARIABLE: &str = "ABIDE_SECRETS_DIR";

/// The environment, with the secrets file as it was when it was read.
#[derive(Clone, Default)]
pub(crate) struct Variables {
    /// `None` if the user has no folder for a secrets file.
    file: Option<SecretFile>,
    stored: BTreeMap<String, String>,
    /// The secrets of a program's definition, which take precedence over the environment.
    pub(crate) given: BTreeMap<String, String>,
}

impl Variables {
    pub(crate) fn load() -> Result<Self> {
        let Ok(file) = secret_file() else { return Ok(Self::default()) };
        Ok(Self {
            stored: file.read().map_err(Error::settings)?,
            file: Some(file),
            given: BTreeMap::new(),
        })
    }

    /// Returns a variable from the environment, or from the secrets file if the variable is unset
    /// or blank. CI systems set a variable to a blank value when they have no value for it.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        if let Some(value) = self.given.get(name) {
            return Some(value.clone());
        }
        match env::var_os(name).map(|value| value.to_string_lossy().into_owned()) {
            Some(value) if !value.trim().is_empty() => Some(value),
            blank => self.stored.get(name).cloned().or(blank),
        }
    }

    /// Returns [`get`](Self::get) as a function. An invalid file is ignored here, because loading
    /// the context reports it.
    pub(crate) fn lookup() -> impl Fn(&str) -> Option<String> {
        let variables = Self::load().unwrap_or_default();
        move |name| variables.get(name)
    }

    /// Adds each of the variables `names` to `secrets`, if it is set.
    pub(crate) fn add<'n>(
        &self,
        secrets: Secrets,
        names: impl IntoIterator<Item = &'n str>,
    ) -> Secrets {
        let set = names.into_iter().filter_map(|name| Some((name, self.get(name)?)));
        set.fold(secrets, |secrets, (name, value)| secrets.with(name, value))
    }

    /// Adds the AWS credentials to `secrets`, because they give access to the store's blobs.
    #[cfg(feature = "s3")]
    pub(crate) fn add_aws(&self, mut secrets: Secrets) -> Secrets {
        let found = abide_store_s3::CredentialSources::find(&|name| self.get(name));
        for (name, value) in found.variables {
            secrets = secrets.with_variable(name, value);
        }
        for (name, value) in &found.profile_values {
            secrets = secrets.with_value(name, value);
        }
        found.files.into_iter().fold(secrets, Secrets::with_file)
    }

    /// Returns the providers, with their keys, base URLs and extra headers.
    pub(crate) fn providers(&self) -> Providers {
        let variable = |name| self.get(name).unwrap_or_default();
        Provider::ALL.iter().fold(Providers::new(), |providers, &provider| {
            providers
                .with_key(provider, variable(provider.key_variable()))
                .with_base_url(provider, variable(provider.base_url_variable()))
                .with_headers(provider, variable(provider.headers_variable()))
        })
    }

    /// Returns secrets that redact every value in the secrets file, and hide the file's folder.
    pub(crate) fn stored(&self) -> Secrets {
        let mut secrets = self.folder().into_iter().fold(Secrets::default(), Secrets::with_file);
        for (name, value) in &self.stored {
            secrets = self.add(secrets, [name.as_str()]);
            if secrets.value(name) != Some(value) {
                // The environment overrides this value, but it is still a secret and must be
                // redacted. Add it under a name that no tool can ask for.
                secrets = secrets.with(format!("stored-{name}"), value);
            }
        }
        secrets
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.file.as_ref().map(SecretFile::folder)
    }
}

/// Returns this user's secrets file, which need not exist yet.
///
/// # Errors
///
/// Fails if the user has no home folder and `ABIDE_SECRETS_DIR` is not set.
pub fn secret_file() -> Result<SecretFile> {
    let named = env::var_os(FOLDER_VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || Some(folders::base("XDG_CONFIG_HOME", ".config")?.join("abide/secrets"));
    let nowhere =
        || Error::Settings(format!("cannot find a home directory: set {FOLDER_VARIABLE}"));
    Ok(SecretFile::new(folders::absolute(&named.or_else(usual).ok_or_else(nowhere)?)?))
}

/// Returns the value of [`TOKEN_VARIABLE`], unless it is unset or blank.
pub fn token() -> Option<String> {
    Variables::lookup()(TOKEN_VARIABLE).filter(|token| !token.trim().is_empty())
}

/// Returns the [`token`] to send to the server at `url`.
///
/// # Errors
///
/// Fails if there is none.
pub fn required_token(url: &str) -> Result<String> {
    token().ok_or_else(|| Error::Settings(format!("set {TOKEN_VARIABLE} to the token of {url}")))
}
