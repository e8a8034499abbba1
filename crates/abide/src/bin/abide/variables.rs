//! The one place where a secret is looked up: the environment, and then `abide secret`'s file.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use abide::{
    Secrets,
    models::{Provider, Providers},
    tools::SecretFile,
};

use crate::{
    context::absolute,
    exit::{Failure, Result},
};

const FOLDER_VARIABLE: &str = "ABIDE_SECRETS_DIR";

/// The environment, over one reading of the file.
#[derive(Default)]
pub(crate) struct Variables {
    /// `None` if there is nowhere for a file to be.
    file: Option<SecretFile>,
    stored: BTreeMap<String, String>,
}

impl Variables {
    pub(crate) fn load() -> Result<Self> {
        let Ok(file) = secret_file() else { return Ok(Self::default()) };
        Ok(Self { stored: file.read().map_err(Failure::usage)?, file: Some(file) })
    }

    /// A variable that is blank, as CI leaves one that it has no value for, yields to the file.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        match env::var_os(name).map(|value| value.to_string_lossy().into_owned()) {
            Some(value) if !value.trim().is_empty() => Some(value),
            blank => self.stored.get(name).cloned().or(blank),
        }
    }

    /// [`get`](Self::get), for a caller that leaves a bad file for its context to report.
    pub(crate) fn lookup() -> impl Fn(&str) -> Option<String> {
        let variables = Self::load().unwrap_or_default();
        move |name| variables.get(name)
    }

    /// Adds those of the variables `names` that are set to `secrets`.
    pub(crate) fn add<'n>(
        &self,
        secrets: Secrets,
        names: impl IntoIterator<Item = &'n str>,
    ) -> Secrets {
        let set = names.into_iter().filter_map(|name| Some((name, self.get(name)?)));
        set.fold(secrets, |secrets, (name, value)| secrets.with(name, value))
    }

    /// The providers, with their keys and base URLs.
    pub(crate) fn providers(&self) -> Providers {
        let variable = |name| self.get(name).unwrap_or_default();
        Provider::ALL.iter().fold(Providers::new(), |providers, &provider| {
            providers
                .with_key(provider, variable(provider.key_variable()))
                .with_base_url(provider, variable(provider.base_url_variable()))
        })
    }

    /// The file, and all that is in it.
    pub(crate) fn stored(&self) -> Secrets {
        let mut secrets = self.folder().into_iter().fold(Secrets::default(), Secrets::with_file);
        for (name, value) in &self.stored {
            secrets = self.add(secrets, [name.as_str()]);
            if secrets.value(name) != Some(value) {
                // It is redacted too, under a name that nothing can ask for.
                secrets = secrets.with(format!("stored-{name}"), value);
            }
        }
        secrets
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.file.as_ref().map(SecretFile::folder)
    }
}

pub(crate) fn secret_file() -> Result<SecretFile> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || {
        let config = folder("XDG_CONFIG_HOME").filter(|path| path.is_absolute());
        Some(config.or_else(|| Some(env::home_dir()?.join(".config")))?.join("abide/secrets"))
    };
    let nowhere = || Failure::usage(format!("there is no home folder: set {FOLDER_VARIABLE}"));
    Ok(SecretFile::new(absolute(&folder(FOLDER_VARIABLE).or_else(usual).ok_or_else(nowhere)?)?))
}
