//! What plugins say of themselves.

use std::{
    env,
    path::{Path, PathBuf},
};

use abide_project::Project;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::fs;

use super::{PROTOCOL_VERSION, Session, command};
use crate::context::TriggerContext;

const MANIFEST_FILE: &str = "curupira-extension.toml";
const MANIFEST_FLAG: &str = "--curupira-print-manifest";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// A plugin that the project names, or that Curupira has installed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its name in `[plugins]`, if it has one.
    pub alias: Option<String>,
    /// Its manifest, if it has one. It needs none to be used.
    pub manifest: Option<Manifest>,
    /// The file that the manifest was read from, unless the plugin printed it.
    pub file: Option<PathBuf>,
    /// The triggers that can be used.
    pub triggers: Vec<ListedTrigger>,
    /// What is wrong with it.
    pub problem: Option<String>,
}

/// One of a plugin's triggers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedTrigger {
    /// The plugin's own name for it.
    #[serde(rename(deserialize = "trigger_type"))]
    pub name: String,
    /// The fields of its items, if it says.
    #[serde(rename(deserialize = "prompt_fields"), default)]
    pub fields: Vec<String>,
}

/// What a `curupira-extension.toml` says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all(serialize = "camelCase"))]
#[non_exhaustive]
pub struct Manifest {
    /// The plugin's name.
    pub name: String,
    /// Its version.
    pub version: String,
    /// `python`, `node` or `executable`.
    pub runtime: String,
    /// The names of its triggers.
    pub trigger_types: Vec<String>,
    manifest_version: u64,
    protocol_version: u64,
}

impl Manifest {
    fn parse(text: &str) -> Result<Self, String> {
        let manifest: Self = toml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("its manifest is not valid: {}", error.message()))?;
        match (manifest.manifest_version, manifest.protocol_version) {
            (1, PROTOCOL_VERSION) => Ok(manifest),
            (1, other) => Err(format!("it speaks protocol {other}, not {PROTOCOL_VERSION}")),
            (other, _) => Err(format!("its manifest is of version {other}, not 1")),
        }
    }

    async fn read(file: &Path) -> Result<Self, String> {
        if fs::metadata(file).await.is_ok_and(|it| it.len() > MAX_MANIFEST_BYTES) {
            return Err("its manifest is larger than the limit of 1 MiB".to_owned());
        }
        let text = fs::read_to_string(file).await;
        Self::parse(&text.map_err(|error| format!("its manifest cannot be read: {error}"))?)
    }
}

/// The project's plugins, which are run, and then those in Curupira's folders, which are not.
pub async fn list(project: &Project, session: &abide_runner::Session) -> Vec<Listed> {
    let context = TriggerContext::new(project, session);
    let mut listed =
        join_all(context.settings.plugins.keys().map(|alias| ask(&context, alias))).await;
    for file in installed(&context).await {
        if listed.iter().all(|it| it.file.as_ref() != Some(&file)) {
            let read = Manifest::read(&file).await;
            let names = read.iter().flat_map(|manifest| manifest.trigger_types.clone());
            let triggers = names.map(|name| ListedTrigger { name, fields: Vec::new() }).collect();
            let (manifest, problem) = (read.clone().ok(), read.err());
            listed.push(Listed { alias: None, manifest, file: Some(file), triggers, problem });
        }
    }
    listed
}

async fn ask(context: &TriggerContext, alias: &str) -> Listed {
    let settings = &context.settings.plugins[alias];
    let mut listed = Listed { alias: Some(alias.to_owned()), ..Listed::default() };
    let described = async {
        let mut session = Session::open(context, alias).await?;
        let triggers = session.describe().await?;
        session.close().await;
        Ok::<_, super::PluginError>(triggers)
    };
    match described.await {
        Ok(all) => listed.triggers.extend(all.into_iter().filter(|it| settings.allows(&it.name))),
        Err(error) => return Listed { problem: Some(error.to_string()), ..listed },
    }

    // A plugin's own folder is that of its script, which is the last argument to be a file.
    let paths = settings.argv.iter().rev().map(|word| context.path(word.as_ref()));
    let mut files = paths.filter(|it| it.is_file()).map(|it| it.with_file_name(MANIFEST_FILE));
    listed.file = files.find(|file| file.is_file());
    let manifest = match &listed.file {
        Some(file) => Some(Manifest::read(file).await),
        None => {
            let (spec, limit) = command(context, alias);
            let launcher = context.launcher(&context.dir);
            let printed = launcher.stdout(spec.args([MANIFEST_FLAG]), limit).await;
            // One that does not know the flag fails, or finds its input closed and prints nothing.
            let printed = printed.ok().filter(|it| !it.trim().is_empty());
            printed.map(|text| Manifest::parse(&text))
        }
    };
    match manifest.transpose() {
        Ok(manifest) => Listed { manifest, ..listed },
        Err(problem) => Listed { problem: Some(problem), ..listed },
    }
}

/// The manifests in the folders where Curupira looks, and in those directly below them.
async fn installed(context: &TriggerContext) -> Vec<PathBuf> {
    let mut roots = vec![context.path(Path::new("~/.curupira/extensions"))];
    roots.extend(env::var_os("CURUPIRA_EXTENSIONS_PATH").iter().flat_map(env::split_paths));
    let mut folders = Vec::new();
    for root in roots.into_iter().filter(|root| !root.as_os_str().is_empty()) {
        if let Ok(mut entries) = fs::read_dir(&root).await {
            while let Ok(Some(entry)) = entries.next_entry().await {
                folders.push(entry.path());
            }
        }
        folders.push(root);
    }
    folders.sort();
    folders.into_iter().map(|it| it.join(MANIFEST_FILE)).filter(|file| file.is_file()).collect()
}
