//! `abide.toml`.

use std::{path::Path, time::Duration};

use abide_runner::{Limits, ModelOptions, OnInterrupted, ToolFilter};

use crate::{
    Channel, Command, Hook, Hosting, Problems, Severity, channels,
    field::{Field, Table},
    filter,
    folder::{Folder, Owner},
    hooks,
    problem::advice,
    syntax, tools,
    triggers::Triggers,
    variables,
};

pub(crate) const FILE: &str = "abide.toml";

const MAX_CHECKPOINT_MIB: u64 = 60;
const PROVIDERS: [&str; 4] = ["anthropic", "openai", "openai-responses", "script"];

/// What `abide.toml` says. What it does not say is `None`, and is left to flags and defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The project's name.
    pub name: Option<String>,
    /// The store's URL, as written.
    pub store: Option<String>,
    /// The URL of a separate store for blobs, as written.
    pub blobs: Option<String>,
    /// The root agent's model, as `provider/NAME`.
    pub model: Option<String>,
    /// `effort` and `max_output_tokens`.
    pub model_options: ModelOptions,
    /// Which tools the root agent gets.
    pub tools: ToolFilter,
    /// How long a lease lasts unless it is renewed.
    pub lease: Option<Duration>,
    /// How long a model may be silent.
    pub idle_timeout: Option<Duration>,
    /// Whether calls are reviewed.
    pub auto_review: Option<bool>,
    /// The model that reviews them, as `provider/NAME`.
    pub review_model: Option<String>,
    /// What to do about a write that a crash interrupted.
    pub on_interrupted: Option<OnInterrupted>,
    /// The variables that hold secrets, those of `[hosting]` and `[channels]` included, sorted.
    pub secret_names: Vec<String>,
    /// Whether to redact what only looks like a key.
    pub redact_key_shapes: Option<bool>,
    /// Whether to save checkpoints of the workspace.
    pub checkpoints: Option<bool>,
    /// The most that one checkpoint takes, in MiB.
    pub max_checkpoint_mib: Option<u64>,
    /// What rebuilds ignored files after a checkpoint is restored.
    pub setup: Option<Command>,
    /// `[hosting]`.
    pub hosting: Hosting,
    /// `[limits]`.
    pub limits: LimitSettings,
    /// `[hooks.NAME]`, sorted by name.
    pub hooks: Vec<Hook>,
    /// `[automations]`, and the tables that they name.
    pub triggers: Triggers,
    /// `[channels.NAME]`, in the order of the file.
    pub channels: Vec<Channel>,
}

/// The [`Limits`] that a project sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimitSettings {
    /// [`Limits::max_steps`].
    pub max_steps: Option<u64>,
    /// [`Limits::max_tokens`].
    pub max_tokens: Option<u64>,
    /// [`Limits::timeout`].
    pub timeout: Option<Duration>,
    /// [`Limits::max_depth`].
    pub max_depth: Option<u32>,
    /// [`Limits::max_subagents`].
    pub max_subagents: Option<u64>,
    /// [`Limits::max_concurrency`].
    pub max_concurrency: Option<usize>,
    /// [`Limits::max_retries`].
    pub max_retries: Option<u32>,
    /// [`Limits::context_tokens`].
    pub context_tokens: Option<u64>,
}

impl LimitSettings {
    const KEYS: [&str; 8] = [
        "max_steps",
        "max_tokens",
        "timeout",
        "max_depth",
        "max_subagents",
        "max_concurrency",
        "max_retries",
        "context_tokens",
    ];

    /// `limits`, with each one that is set here in its place.
    pub fn over(&self, mut limits: Limits) -> Limits {
        limits.max_steps = self.max_steps.or(limits.max_steps);
        limits.max_tokens = self.max_tokens.or(limits.max_tokens);
        limits.timeout = self.timeout.or(limits.timeout);
        limits.max_depth = self.max_depth.unwrap_or(limits.max_depth);
        limits.max_subagents = self.max_subagents.unwrap_or(limits.max_subagents);
        limits.max_concurrency = self.max_concurrency.unwrap_or(limits.max_concurrency);
        limits.max_retries = self.max_retries.unwrap_or(limits.max_retries);
        limits.context_tokens = self.context_tokens.or(limits.context_tokens);
        limits
    }

    pub(crate) fn read(table: &mut Table<'_>) -> Self {
        Self {
            max_steps: table.get("max_steps").and_then(|field| field.count(1)),
            max_tokens: table.get("max_tokens").and_then(|field| field.count(1)),
            timeout: table.get("timeout").and_then(Field::duration),
            max_depth: table.get("max_depth").and_then(|field| field.count(0)),
            max_subagents: table.get("max_subagents").and_then(|field| field.count(0)),
            max_concurrency: table.get("max_concurrency").and_then(|field| field.count(1)),
            max_retries: table.get("max_retries").and_then(|field| field.count(0)),
            context_tokens: table.get("context_tokens").and_then(|field| field.count(1)),
        }
    }
}

impl Settings {
    /// Reads `abide.toml` alone, for a command that needs the store but runs no agent.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, Problems> {
        let folder = Folder::open(dir.as_ref())?;
        let settings = load(&folder, &tools::names(&folder));
        folder.finish().map(|_| settings)
    }
}

pub(crate) fn load(folder: &Folder, custom_tools: &[String]) -> Settings {
    let settings = folder.optional(FILE, Owner::Abide).and_then(|file| {
        let root = syntax::toml::parse(&file)?;
        Field::root(&file, &root).table(|table| read(table, custom_tools))
    });
    settings.unwrap_or_default()
}

fn read(table: &mut Table<'_>, custom_tools: &[String]) -> Settings {
    let interrupted = [("tell", OnInterrupted::Tell), ("ask", OnInterrupted::Ask)];
    let mut settings = Settings {
        name: table.get("name").and_then(Field::text),
        store: table.get("store").and_then(Field::text),
        blobs: table.get("blobs").and_then(Field::text),
        model: table.get("model").and_then(model),
        model_options: model_options(table),
        tools: table.get("tools").and_then(|f| filter::root(f, custom_tools)).unwrap_or_default(),
        lease: table.get("lease").and_then(Field::duration),
        idle_timeout: table.get("idle_timeout").and_then(Field::duration),
        auto_review: table.get("auto_review").and_then(Field::boolean),
        review_model: table.get("review_model").and_then(model),
        on_interrupted: table.get("on_interrupted").and_then(|field| field.choice(&interrupted)),
        secret_names: variables::names(table.get("secret_names")),
        redact_key_shapes: table.get("redact_key_shapes").and_then(Field::boolean),
        checkpoints: table.get("checkpoints").and_then(Field::boolean),
        max_checkpoint_mib: table.get("max_checkpoint_mib").and_then(|field| {
            match field.count(1)? {
                mib @ ..=MAX_CHECKPOINT_MIB => Some(mib),
                _ => field.expected(&format!("at most {MAX_CHECKPOINT_MIB}")),
            }
        }),
        setup: table.get("setup").and_then(Command::read),
        hosting: Hosting::default(),
        limits: LimitSettings::default(),
        hooks: Vec::new(),
        triggers: Triggers::default(),
        channels: Vec::new(),
    };
    let top_keys = table.known();
    let above = "above the first [table]";
    table.refuse(&LimitSettings::KEYS, "under [limits]");
    if let Some(limits) = table.get("limits") {
        limits.table(|table| {
            settings.limits = LimitSettings::read(table);
            table.refuse(&top_keys, above);
        });
    }
    settings.triggers = Triggers::read(table);
    settings.hooks = table.get("hooks").map(hooks::read).unwrap_or_default();
    settings.channels = channels::read(table.get("channels"));
    settings
        .secret_names
        .extend(settings.channels.iter().flat_map(Channel::secret_names).map(str::to_owned));
    table.refuse(&["egress_domains"], "under [hosting]");
    if let Some(hosting) = table.get("hosting") {
        hosting.table(|table| {
            settings.hosting = Hosting::read(table);
            settings.secret_names.extend_from_slice(&settings.hosting.secret_names);
            table.refuse(&top_keys, above);
        });
    }
    settings.secret_names.sort();
    settings.secret_names.dedup();
    settings
}

pub(crate) fn model_options(table: &mut Table<'_>) -> ModelOptions {
    let mut options = ModelOptions::default();
    options.effort = table.get("effort").and_then(Field::text).map(|word| word.to_lowercase());
    options.max_output_tokens = table.get("max_output_tokens").and_then(|field| field.count(1));
    options
}

pub(crate) fn model(field: Field<'_>) -> Option<String> {
    let name = field.text()?;
    let Some(fix) = model_fix(&name) else { return Some(name) };
    field.report(Severity::Error, format!("unknown model `{name}`; {fix}"));
    None
}

/// What to do about `name`, unless it is `provider/NAME`.
pub(crate) fn model_fix(name: &str) -> Option<String> {
    match name.split_once('/').filter(|(_, model)| !model.is_empty()) {
        Some((provider, _)) if PROVIDERS.contains(&provider) => None,
        Some((provider, _)) => Some(format!("for its provider, {}", advice(provider, &PROVIDERS))),
        None => Some(format!("write provider/NAME, with one of {}", PROVIDERS.join(", "))),
    }
}
