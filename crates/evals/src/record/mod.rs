//! Makes a case of a stored run.

mod expectations;
mod files;
mod rehearsal;
mod script;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use abide_project::evals::{FOLDER, SUFFIX};
use abide_runner::{Secrets, Session, Toolset, review::Permissions};
use abide_store_api::{AgentId, LocalAgentStore};
use serde_json::{Value, json};

use self::expectations::Replay;
use crate::{Error, Result, attempt::create_parent, transcript::Transcript, unblock};

/// The largest file that a project can have.
const MAX_CASE_BYTES: usize = 1 << 20;

/// What a [`Recording`] is made with.
#[derive(Clone)]
#[non_exhaustive]
pub struct RecordOptions {
    /// The id that the case is to have.
    pub id: String,
    /// The session of the recorded run's project.
    ///
    /// A file that the journal does not contain in full is read from its workspace. Its secrets are
    /// redacted from the case and the case's files, and custom tools are tried in its sandbox.
    pub session: Session,
    /// Today's custom tools. Each read among them is tried on the recorded calls, and if it gives
    /// the same outputs, the case runs it and does not stand in for it.
    pub custom_tools: Option<Arc<dyn Toolset>>,
    /// Today's rules. What they deny is not tried.
    pub permissions: Permissions,
    /// Whether the project reviews calls, so that the case need not ask for it.
    pub auto_review: bool,
}

impl RecordOptions {
    /// Options for the case `id`, with no custom tools and no rules.
    pub fn new(id: impl Into<String>, session: Session) -> Self {
        Self {
            id: id.into(),
            session,
            custom_tools: None,
            permissions: Permissions::default(),
            auto_review: false,
        }
    }
}

/// A case whose scripted model replays a stored agent, with its subagents and follow-ups.
///
/// File tools run again, as do custom reads that [can](RecordOptions::custom_tools). All other calls
/// get their recorded results, so that replaying repeats no effect and needs no service.
#[derive(Clone, Debug)]
pub struct Recording {
    id: String,
    case: String,
    files: BTreeMap<PathBuf, String>,
    caveats: Vec<String>,
}

impl Recording {
    /// Records the tree of the root agent `root`.
    pub async fn of(
        store: &Arc<dyn LocalAgentStore>,
        root: &AgentId,
        options: RecordOptions,
    ) -> Result<Self> {
        let is_plain = |part: Component<'_>| matches!(part, Component::Normal(name) if !name.to_string_lossy().starts_with(['.', '#', '~']));
        let id = &options.id;
        if id.is_empty() || id.ends_with('/') || !Path::new(id).components().all(is_plain) {
            let rule = "write a name, or a path below evals/, such as bugs/leap-year";
            return Err(Error::Unrecordable(format!("{id:?} cannot be a case's id: {rule}")));
        }
        let transcript = Transcript::read(store, root).await?;
        if transcript.runs.iter().all(|run| run.replies.is_empty()) {
            return Err(Error::Unrecordable(format!("agent {root} has had no reply to replay")));
        }
        let workspace = options.session.workspace.clone();
        let (transcript, workspace, mut files, mut caveats) = unblock(move || {
            let workspace = workspace.canonicalize().map_err(Error::at(&workspace))?;
            let mut caveats = Vec::new();
            let files = files::before_the_run(&transcript, &workspace, &mut caveats);
            Ok::<_, Error>((transcript, workspace, files, caveats))
        })
        .await?;
        files
            .values_mut()
            .for_each(|text| *text = options.session.secrets.redact(text).into_owned());
        let repeatable = rehearsal::repeatable(&transcript, root, &files, &options).await?;
        let replay = Replay { transcript: &transcript, repeatable };
        let RecordOptions { id, session: Session { secrets, .. }, auto_review, .. } = options;

        let messages: Vec<_> = transcript.turns().map(|run| &run.prompt).collect();
        let was_reviewed = transcript.calls.iter().any(|call| call.fate.review.is_some());
        let name = id.rsplit('/').next().unwrap_or_default();
        let mut case = json!({
            "description": format!("Replays agent {root}."),
            "tags": ["recorded"],
            "messages": messages,
            "fixtures": (!files.is_empty()).then(|| format!("{name}.fixtures")),
            "auto_review": (was_reviewed && !auto_review).then_some(true),
            "approve": replay.approved(),
            "stand_in": replay.stand_ins(&mut caveats),
            "check": replay.checks(),
            "conversation": script::conversations(&transcript, &mut caveats),
        });
        let prefix = format!("{}/", workspace.display());
        tidy(&mut case, &prefix, &secrets);
        if let Value::Object(keys) = &mut case {
            keys.retain(|_, value| *value != json!([]) && *value != json!({}));
        }
        let case =
            toml::to_string(&case).map_err(|error| Error::Unrecordable(error.to_string()))?;
        if case.len() > MAX_CASE_BYTES {
            let size = case.len();
            return Err(Error::Unrecordable(format!(
                "the case would be {size} bytes, and the limit is {MAX_CASE_BYTES}: fork the agent \
                 at an earlier event, and record that"
            )));
        }
        Ok(Self { id, case, files, caveats })
    }

    /// The ways in which replaying may differ from the run, one to a line.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// Writes the case, and its folder of fixtures, into the project in `dir`. Returns the path of
    /// the case's file from there.
    ///
    /// It blocks, and overwrites nothing. If it fails, it leaves neither behind.
    pub fn save(&self, dir: &Path) -> Result<PathBuf> {
        let place = |suffix| Path::new(FOLDER).join(format!("{}{suffix}", self.id));
        let (path, folder) = (dir.join(place(SUFFIX)), dir.join(place(".fixtures")));
        let blame = |path: &Path, error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::Unrecordable(format!(
                "{} exists already: choose another name",
                path.display()
            )),
            _ => Error::at(path)(error),
        };
        create_parent(&path).map_err(Error::at(&path))?;
        let mut file = File::create_new(&path).map_err(|error| blame(&path, error))?;
        let saved = file
            .write_all(self.case.as_bytes())
            .map_err(Error::at(&path))
            .and_then(|()| self.save_files(&folder).map_err(|error| blame(&folder, error)));
        saved.inspect_err(|_| drop(fs::remove_file(&path))).map(|()| place(SUFFIX))
    }

    fn save_files(&self, folder: &Path) -> io::Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        fs::create_dir(folder)?;
        let saved = self.files.iter().try_for_each(|(path, text)| {
            let path = folder.join(path);
            create_parent(&path).and_then(|()| fs::write(&path, text))
        });
        saved.inspect_err(|_| drop(fs::remove_dir_all(folder)))
    }
}

/// Drops what is unset, hides secrets, and makes each `path` that starts with `workspace` relative.
fn tidy(value: &mut Value, workspace: &str, secrets: &Secrets) {
    match value {
        Value::String(text) => *text = secrets.redact(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, workspace, secrets)),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            if let Some(Value::String(path)) = fields.get_mut("path")
                && let Some(relative) = path.strip_prefix(workspace)
            {
                *path = relative.to_owned();
            }
            fields.values_mut().for_each(|field| tidy(field, workspace, secrets));
        }
        _ => {}
    }
}

/// Whether TOML can hold `value`, which it cannot if there is a null or a huge number in it.
fn fits_toml(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(fits_toml),
        Value::Object(fields) => fields.values().all(fits_toml),
        _ => true,
    }
}
