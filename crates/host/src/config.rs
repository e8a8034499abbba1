//! The settings that come from whoever starts a host, as plain data.

use std::{collections::BTreeSet, num::NonZeroUsize, path::PathBuf, time::Duration};

use abide_deploy::Repository;
use abide_project::LimitSettings;
use abide_runner::{OnInterrupted, safeguards::Safeguard, sandbox::Domain};

use crate::folders;

/// Everything that the operator of a [`Host`](crate::Host) decides.
///
/// A field that is set overrides the project's `abide.toml`. The library does not read the
/// variables that stand for the command's flags, such as `ABIDE_MODEL` and `ABIDE_SANDBOX`.
///
/// ```
/// let mut config = abide_host::HostConfig::new("my-agent");
/// config.location.store = Some("jsonl:history".into());
/// config.limits.max_steps = Some(200);
/// config.sandbox.enabled = true;
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct HostConfig {
    /// Where the project and its store are.
    pub location: Location,
    /// The limits on the project's processes.
    pub sandbox: SandboxConfig,
    /// Whether runs that an event starts may work outside the sandbox.
    pub no_sandbox: bool,
    /// The safeguards for which a resumed run uses this configuration, even if it began with
    /// stricter ones.
    pub lifted: BTreeSet<Safeguard>,
    /// The folder where tools work. The default is the current folder, or for a deployment, the
    /// release's folder.
    pub workspace: Option<PathBuf>,
    /// The root agent's model, such as `anthropic/claude-sonnet-4-6`.
    pub model: Option<String>,
    /// The limits on each run.
    pub limits: LimitSettings,
    /// How long a model may be silent before the request is sent again.
    pub idle_timeout: Option<Duration>,
    /// How long a timed lease lasts.
    pub lease: Option<Duration>,
    /// Whether a model reviews each call that is neither a read nor on an allowlist.
    pub auto_review: Option<bool>,
    /// The model that reviews calls.
    pub review_model: Option<String>,
    /// What to do about a write that was running when its process died.
    pub on_interrupted: Option<OnInterrupted>,
    /// Whether to save and restore the workspace's files. The default is `true`.
    pub checkpoints: bool,
    /// Whether to restore saved files when a tree resumes. The default is `true`.
    pub restore: bool,
    /// How many of the project's trees may wait in its queue.
    pub max_queued_trees: Option<NonZeroUsize>,
    /// How many of the project's trees all workers together may run.
    pub max_running_trees: Option<NonZeroUsize>,
    /// Text to append to the project's name, which gives this host a queue of its own.
    pub name_suffix: String,
    /// More secrets to hide from tools and to redact, as names and values.
    pub secrets: Vec<(String, String)>,
    /// The deployment to follow. Its current release is run instead of the project in the folder.
    pub deployment: Option<String>,
    /// The repositories that a deployment may come from.
    pub repositories: Vec<Repository>,
}

impl HostConfig {
    /// Creates a configuration that overrides nothing in the project in `dir`.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            location: Location::new(dir),
            sandbox: SandboxConfig::default(),
            no_sandbox: false,
            lifted: BTreeSet::new(),
            workspace: None,
            model: None,
            limits: LimitSettings::default(),
            idle_timeout: None,
            lease: None,
            auto_review: None,
            review_model: None,
            on_interrupted: None,
            checkpoints: true,
            restore: true,
            max_queued_trees: None,
            max_running_trees: None,
            name_suffix: String::new(),
            secrets: Vec::new(),
            deployment: None,
            repositories: Vec::new(),
        }
    }
}

/// Where a project and its store are.
#[derive(Clone)]
#[non_exhaustive]
pub struct Location {
    /// The project's folder.
    pub dir: PathBuf,
    /// The store's [URL](crate::StoreUrl). A relative path starts at the current folder.
    pub store: Option<String>,
    /// The URL of a separate store for blobs.
    pub blobs: Option<String>,
    /// Whether to use settings files that a checkpoint has restored.
    ///
    /// Anyone who can write to the store could have written such a file, so the default is `false`.
    pub trust_restored: bool,
}

impl Location {
    /// Names the project in `dir`, with the store that its `abide.toml` names.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), store: None, blobs: None, trust_restored: false }
    }

    /// Names the project that contains the current folder, as the command does without `--dir`.
    ///
    /// If there is no such project, the current folder is used.
    pub fn current() -> Self {
        Self::new(folders::current_project())
    }
}

/// The operator's limits on what a project's processes can reach.
///
/// Processes are sandboxed if `enabled` is set, if either list is given, or if the project sets
/// `hosting.egress_domains`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxConfig {
    /// Whether to sandbox a project that does not ask for it.
    pub enabled: bool,
    /// More files and folders that a sandboxed process can read.
    pub readable: Vec<PathBuf>,
    /// The only hosts that a project may ask for. A project that asks for others is refused.
    pub allow_domains: Option<Vec<Domain>>,
    /// The only secrets and variables that a project may ask for.
    pub allow_secrets: Option<Vec<String>>,
}
