//! Lists plugins with their manifests and triggers.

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

/// A plugin that the project configures or that Curupira has installed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// The plugin's name in `[plugins]`, or `None` if the project does not configure it.
    pub alias: Option<String>,
    /// The plugin's manifest. A plugin can be used without one.
    pub manifest: Option<Manifest>,
    /// The manifest's file, or `None` if the plugin printed its manifest or has none.
    pub file: Option<PathBuf>,
    /// The triggers that can be used.
    pub triggers: Vec<ListedTrigger>,
    /// The error that occurred while inspecting the plugin, if any.
    pub problem: Option<String>,
}

/// One of a plugin's triggers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListedTrigger {
    /// The trigger's name within the plugin.
    #[serde(rename(deserialize = "trigger_type"))]
    pub name: String,
    /// The fields of the trigger's items. Empty if the plugin does not declare them.
    #[serde(rename(deserialize = "prompt_fields"), default)]
    pub fields: Vec<String>,
}

/// The contents of a `curupira-extension.toml` file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all(serialize = "camelCase"))]
#[non_exhaustive]
pub struct Manifest {
    /// The plugin's name.
    pub name: String,
    /// The plugin's version.
    pub version: String,
    /// `python`, `node` or `executable`.
    pub runtime: String,
    /// The names of the plugin's triggers.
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
            (1, other) => Err(format!("it uses protocol {other}, not {PROTOCOL_VERSION}")),
            (other, _) => Err(format!("its manifest has version {other}, not 1")),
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

/// Lists the project's plugins, followed by the plugins in Curupira's folders.
///
/// The project's plugins are started in `session` so that they can describe themselves. For the
/// others, only the manifest is read. Failures are reported in [`Listed::problem`].
pub async fn list(project: &Project, session: &abide_runner::Session) -> Vec<Listed> {
    let context = TriggerContext::new(project, session);
    let mut listed =
        join_all(context.settings.plugins.keys().map(|alias| inspect(&context, alias))).await;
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

async fn inspect(context: &TriggerContext, alias: &str) -> Listed {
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

    // Look for the manifest beside the plugin's script. Any argument that is a file could be the
    // script, so try them from last to first.
    let paths = settings.argv.iter().rev().map(|word| context.path(word.as_ref()));
    let mut files = paths.filter(|it| it.is_file()).map(|it| it.with_file_name(MANIFEST_FILE));
    listed.file = files.find(|file| file.is_file());
    let manifest = match &listed.file {
        Some(file) => Some(Manifest::read(file).await),
        None => {
            let (spec, limit) = command(context, alias);
            let launcher = context.launcher(&context.dir);
            let printed = launcher.stdout(spec.args([MANIFEST_FLAG]), limit).await;
            // A plugin that does not support the flag either fails, or sees that its input is
            // closed and prints nothing.
            let printed = printed.ok().filter(|it| !it.trim().is_empty());
            printed.map(|text| Manifest::parse(&text))
        }
    };
    match manifest.transpose() {
        Ok(manifest) => Listed { manifest, ..listed },
        Err(problem) => Listed { problem: Some(problem), ..listed },
    }
}

/// Returns the manifests in Curupira's search folders and their immediate subfolders.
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
