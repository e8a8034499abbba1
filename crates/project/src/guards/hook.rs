//! A hook that a run waits for, in any of the three formats.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use abide_runner::{guards::Stage, review::CallPattern};
use regex::{Regex, RegexBuilder};

use super::named_paths::{self, NamedPaths};
use crate::{Command, Hook, Severity, field::Field, folder::Folder, syntax::Kind};

const OWN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;

/// The tool whose conventions a hook's input and output follow.
///
/// This enum is exhaustive on purpose: code that runs hooks must handle every format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookFormat {
    /// A `[hooks.NAME]` table in `abide.toml`.
    Abide,
    /// Claude Code's settings, or the front matter of one of its subagents.
    Claude,
    /// `.cursor/hooks.json`.
    Cursor,
}

/// A command that checks a prompt, a call or a result while the run waits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GuardHook {
    /// Identifies the hook in messages.
    pub name: String,
    /// The folder whose settings define the hook. The command gets it as its project's folder.
    pub dir: PathBuf,
    /// The file that defines the hook, relative to [`dir`](Self::dir).
    pub file: PathBuf,
    /// The conventions that the command follows.
    pub format: HookFormat,
    /// The format's name for the event, such as `PreToolUse`.
    pub event: &'static str,
    /// When the hook runs.
    pub stage: Stage,
    /// Selects the tools, or for some of Cursor's events the commands or subagents.
    pub matcher: Matcher,
    /// If this is not empty, the hook runs only for the calls that may match one of the patterns.
    pub condition: Vec<CallPattern>,
    /// If set, the hook applies only to this subagent and to the subagents below it.
    pub subagent: Option<String>,
    /// The command, or `None` if abide cannot run this kind of hook and a person must decide.
    pub command: Option<Command>,
    /// The folder that the command must start in, because it names the project's files by relative
    /// paths.
    pub start_dir: Option<PathBuf>,
    /// The project's scripts that the command names, relative to the project's folder.
    pub scripts: Vec<PathBuf>,
    /// How long the command may take.
    pub timeout: Duration,
    /// Variables to set for the command.
    pub variables: BTreeMap<String, String>,
    /// The names of the secret variables that the command receives.
    pub secrets: Vec<String>,
    /// Whether the model must not see a tool's output if this hook fails after the call.
    pub withholds_on_failure: bool,
}

impl GuardHook {
    /// Returns a hook without a command, for the entry `field` of another tool's file.
    pub(super) fn at(
        field: Field<'_>,
        format: HookFormat,
        (event, stage): (&'static str, Stage),
    ) -> Self {
        let file = field.file.path.clone();
        let name = format!("{event} at {}:{}", file.display(), field.node.line);
        Self::new(name, field.file.folder, file, format, event, stage)
    }

    fn new(
        name: String,
        folder: &Folder,
        file: PathBuf,
        format: HookFormat,
        event: &'static str,
        stage: Stage,
    ) -> Self {
        Self {
            name,
            dir: folder.dir.clone(),
            file,
            format,
            event,
            stage,
            matcher: Matcher::default(),
            condition: Vec::new(),
            subagent: None,
            command: None,
            start_dir: None,
            scripts: Vec::new(),
            timeout: OWN_TIMEOUT,
            variables: BTreeMap::new(),
            secrets: Vec::new(),
            withholds_on_failure: false,
        }
    }

    /// Returns the guards that the `before` and `after` lists of `hook` define.
    pub(super) fn own(hook: &Hook, folder: &Folder) -> Vec<Self> {
        let lists = [("before", Stage::Before, &hook.before), ("after", Stage::After, &hook.after)];
        let guard = |(event, stage, tools): (_, _, &Vec<String>)| {
            let (name, file) = (hook.name.clone(), crate::settings::FILE.into());
            let mut guard = Self::new(name, folder, file, HookFormat::Abide, event, stage);
            guard.matcher = Matcher::names(tools.iter().map(String::as_str));
            guard.timeout = hook.timeout.unwrap_or(OWN_TIMEOUT);
            guard.secrets.clone_from(&hook.secrets);
            guard.with_command(hook.command.clone(), folder)
        };
        lists.into_iter().filter(|(.., tools)| !tools.is_empty()).map(guard).collect()
    }

    pub(super) fn with_command(self, command: Command, folder: &Folder) -> Self {
        let NamedPaths { scripts, start } = named_paths::find(&command, &folder.dir, self.format);
        Self { command: Some(command), scripts, start_dir: start, ..self }
    }

    /// Handles a hook that is not a command, such as one that asks a model. `kind` is its type.
    pub(super) fn unsupported(self, field: Field<'_>, kind: &str) -> Option<Self> {
        let problem = format!("abide cannot run a `{}` hook of type `{kind}`", self.event);
        match self.stage {
            Stage::Before => {
                let outcome = "each call that it matches waits for a person's approval";
                field.report(Severity::Warning, format!("{problem}, so {outcome}"));
                return Some(self);
            }
            Stage::After => field.note_unused(format!("{}: {kind}", self.event)),
            _ => field.report(Severity::Error, format!("{problem}; replace it with a command")),
        }
        None
    }

    /// Returns text that is the same for two hooks that select the same calls and do the same.
    pub fn fingerprint(&self) -> String {
        let Self { event, matcher, condition, subagent, command, .. } = self;
        let on_failure = (self.timeout, self.withholds_on_failure);
        format!(
            "{event} {} {condition:?} {subagent:?} {command:?} {on_failure:?}",
            matcher.as_str()
        )
    }
}

/// Reads a timeout in seconds, which other tools write as a plain number.
pub(super) fn timeout(field: Option<Field<'_>>, default_seconds: u64) -> Duration {
    let seconds = field.and_then(|field| match field.scalar()?.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Some(seconds.min(MAX_TIMEOUT_SECONDS)),
        _ => field.expected("a number of seconds"),
    });
    let seconds = seconds.filter(|seconds| *seconds > 0.0);
    seconds.map_or(Duration::from_secs(default_seconds), Duration::from_secs_f64)
}

/// Selects the calls that a hook runs for. The default matches everything.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    text: String,
    regex: Option<Regex>,
}

impl Matcher {
    /// Returns whether the hook runs for `name`.
    pub fn is_match(&self, name: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(name))
    }

    /// Returns the matcher as text, which is empty if it matches everything.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Matches any of `names` as a whole. In a name, `*` matches any text.
    pub(super) fn names<'n>(names: impl Iterator<Item = &'n str>) -> Self {
        let names: Vec<_> = names.map(str::trim).collect();
        let choices: Vec<_> =
            names.iter().map(|it| regex::escape(it).replace(r"\*", ".*")).collect();
        let regex = Regex::new(&format!("^(?i:{})$", choices.join("|"))).ok();
        Self { text: names.join("|"), regex }
    }

    /// Reads a regular expression. If abide cannot compile it, the hook runs for every call.
    pub(super) fn regex(field: Field<'_>) -> Self {
        let regex = match &field.node.kind {
            Kind::Text(text) if matches!(text.trim(), "" | "*") => return Self::default(),
            Kind::Text(text) => RegexBuilder::new(text).case_insensitive(true).build().ok(),
            _ => None,
        };
        if regex.is_none() {
            let message = "abide cannot read this `matcher`, so the hook runs for every call";
            field.report(Severity::Warning, message);
        }
        Self { text: regex.as_ref().map_or("", Regex::as_str).to_owned(), regex }
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Matcher {}
