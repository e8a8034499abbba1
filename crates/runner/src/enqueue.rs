//! Finds the existing run for a prompt, or stores a new one. Neither needs a lease.

use abide_store_api::{
    AgentId, BlobInfo, BlobQuery, Change, Expect, LocalAgentStore, RunId, StoreError, StoreExt,
    Timestamp, TreeCommit, overlap,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    AgentOptions, Error, MAX_KEY_BYTES, MAX_PROMPT_BYTES, OutputSchema, Prompt, Result, Status,
    attachment, ids,
    journal::{Event, EventBatch, Request, Root, codec},
    load::no_agent,
    narrowing, plan, prune,
    queue::due,
    records::{AgentRow, RunRow},
    retry,
    runs::unfinished,
    safeguards::Safeguards,
    schema, sender, storable,
};

/// How many of a tree's blobs [`require_blob_store`] looks at.
const SAMPLED_BLOBS: usize = 8;
/// A larger blob is not a pointer to a separate store.
const MAX_POINTER_BYTES: u64 = 256;

/// Which process will work on a new run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runs {
    Here,
    OnAWorker,
    /// The process that next resumes the agent.
    Later,
}

/// The conditions on a follow-up that was sent as a steer.
pub(crate) struct LateSteer {
    /// The version of the root's record for which the sender found no run to steer. If the record
    /// has changed, [`enqueue`] fails with a conflict.
    pub(crate) expect: Expect,
    pub(crate) safeguards: Option<Box<Safeguards>>,
}

/// Returns the run for `prompt` in the root agent `id`, and whether that run is new. If
/// `may_create` is set, a missing agent is created with the run.
pub(crate) async fn enqueue(
    options: &AgentOptions,
    id: &AgentId,
    may_create: bool,
    prompt: &Prompt,
    runs: Runs,
    steer: Option<&LateSteer>,
) -> Result<(RunRow, bool)> {
    check(prompt)?;
    attachment::check(prompt)?;
    let client_tools = without_secrets(&prompt.client_tools, options)?;
    plan::check_alone(client_tools.clone())?;
    let definition = without_secrets(&prompt.definition, options)?.map(Box::new);
    let store = &*options.store;
    let text = options.secrets.redact(&prompt.text);
    let origin = prompt.origin.clone().map(|it| Box::new(it.without_secrets(&options.secrets)));
    loop {
        let (stored, sample) = tokio::join!(store.agent(id), sample_blobs(store, id, runs));
        let stored = stored?;
        let (mut agent, expect) = match &stored {
            Some(stored) => (AgentRow::read(&stored.record)?, Expect::Version(stored.version)),
            None if may_create => (new_root(options, id), Expect::Absent),
            None => return Err(no_agent(id)),
        };
        let expect = steer.map_or(expect, |steer| steer.expect);
        options.check_purpose(agent.body.purpose)?;
        if may_create && agent.project != options.project {
            return Err(occupied(format_args!("agent {id}")));
        }
        let run_id = match find(store, &agent, prompt, &prompt_digests(prompt, options)).await? {
            Found::Run(run) => {
                if let Some(definition) = &definition {
                    let runs = std::slice::from_ref(&*run);
                    narrowing::require_same_definition(store, runs, definition).await?;
                }
                return Ok((*run, false));
            }
            Found::Unused(run_id) => run_id,
        };
        if agent.status == Status::Archived && origin.is_none() {
            return Err(Error::Refused(format!("agent {id} is archived: unarchive it first")));
        }
        let expansion = expand(prompt, options)?;
        if runs == Runs::Here {
            options.check_models()?;
        }

        let earlier = async {
            match runs {
                // A program supplies all of its restrictions with each prompt.
                Runs::Here if options.is_program => Ok(Request::default()),
                _ => narrowing::earlier_request(store, &agent).await,
            }
        };
        let (earlier, blobs) = tokio::join!(earlier, require_blob_store(store, id, &sample));
        let earlier = blobs.and(earlier)?;
        let was_idle = !agent.status.is_unfinished();
        let _turn = if runs == Runs::OnAWorker && was_idle {
            match options.capacity.admit(store, &options.project).await {
                // A concurrent submission of this same key may have filled the queue.
                Err(Error::QueueFull { .. }) if store.agent(id).await? != stored => continue,
                admitted => admitted?,
            }
        } else {
            None
        };

        let (due, now) = (due::for_prompt(store, &agent).await?, Timestamp::now());
        agent.name_after(&text);
        (agent.updated_at, agent.body.turns) = (now, agent.body.turns.saturating_add(1));
        if was_idle {
            (agent.status, agent.body.run_id) = (Status::Queued, Some(run_id.clone()));
        } else {
            *agent.body.queued_runs.get_or_insert(0) += 1;
        }
        let request = Request {
            invocation: expansion.is_some().then(|| text.to_string()),
            prompt: expansion.unwrap_or_else(|| text.to_string()),
            attachments: attachment::without_secrets(prompt, &options.secrets),
            output_schema: stored_schema(prompt, options),
            request_id: ids::request(&run_id),
            turn: agent.body.turns,
            purpose: options.purpose,
            client_tools: client_tools.clone(),
            origin: origin.clone(),
            definition: definition.clone().or_else(|| earlier.definition.clone()),
            needs_program: earlier.needs_program || options.is_program && runs != Runs::OnAWorker,
            base_commit: prompt.base_commit.clone(),
            key: prompt.key.as_ref().map(|key| options.secrets.redact(key).into_owned()),
            by: prompt.by.as_deref().and_then(|name| sender::stored(name, &options.secrets)),
            safeguards: Some(Box::new(Safeguards::of(options)))
                .filter(|it| runs == Runs::Here && **it != Safeguards::default())
                .or_else(|| steer?.safeguards.clone()),
        };
        if was_idle {
            agent.body.started_by = request.started_by();
        }
        narrowing::require_same_sandbox(&request, &earlier, options)?;
        if runs == Runs::Here || runs == Runs::OnAWorker && request.needs_program {
            // A run that its owner may not work on would block the agent's later runs.
            narrowing::options_for(&request, options)?;
        }
        let run = RunRow::queued(run_id, id.clone(), &request, now);
        let mut commit =
            TreeCommit::new(id.as_tree()).with(Change::PutRun(run.record(), Expect::Absent));
        commit.changes.extend(due);
        if runs == Runs::OnAWorker {
            commit.changes.push(Change::SetQueue(Some(options.project.clone())));
        } else if runs == Runs::Here && was_idle && stored.is_some() {
            // The previous run may have been submitted, and workers must not compete for this one.
            commit.changes.push(Change::SetQueue(None));
        }
        let mut events = EventBatch::default();
        events.push(&run.id, now, &Event::RunQueued(request));
        events.add_to(&mut commit, Root { row: &mut agent, expect, is_changed: true });
        match retry::commit(store, commit).await {
            Ok(_) => return Ok((run, true)),
            // Another process committed first, perhaps with this same key.
            Err(StoreError::Conflict(_)) if steer.is_none() && store.agent(id).await? != stored => {
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Lists a few of a tree's blobs if the run will need them here. A sample keeps the cost from
/// growing with the history.
async fn sample_blobs(store: &dyn LocalAgentStore, root: &AgentId, runs: Runs) -> Vec<BlobInfo> {
    if runs != Runs::Here {
        return Vec::new();
    }
    let query = BlobQuery { tree: root.as_tree(), after: None, limit: Some(SAMPLED_BLOBS) };
    store.blobs(query).await.map(|page| page.items).unwrap_or_default()
}

/// Refuses a tree whose blobs are in a separate store that this process has not opened. Any other
/// failure is left for the run, which may not need the blob.
async fn require_blob_store(
    store: &dyn LocalAgentStore,
    root: &AgentId,
    sample: &[BlobInfo],
) -> Result<()> {
    let tree = root.as_tree();
    let mut reads = Vec::new();
    for blob in sample {
        if blob.size_bytes <= MAX_POINTER_BYTES {
            reads.push(store.blob_contents(&tree, &blob.id));
        }
    }
    let contents = overlap::all(reads).await;
    match contents {
        Err(StoreError::Invalid(problem)) => Err(Error::Settings(problem)),
        _ => Ok(()),
    }
}

/// Returns the redacted expansion of the command that `prompt` invokes, if it invokes one.
fn expand(prompt: &Prompt, options: &AgentOptions) -> Result<Option<String>> {
    let (Some(expander), None) = (&options.expander, &prompt.origin) else { return Ok(None) };
    let expansion = expander.expand(&prompt.text);
    let redact = |text: String| options.secrets.redact(&text).into_owned();
    expansion.map(|text| text.map(redact)).map_err(|why| Error::Invalid(redact(why)))
}

pub(crate) fn new_root(options: &AgentOptions, id: &AgentId) -> AgentRow {
    let name = options.secrets.redact(options.name.as_deref().unwrap_or_default()).into_owned();
    let mut root = AgentRow::root(id.clone(), options.project.clone(), name, Some(options.place()));
    root.body.purpose = options.purpose;
    root
}

pub(crate) fn without_secrets<T: Serialize + DeserializeOwned>(
    value: &T,
    options: &AgentOptions,
) -> Result<T> {
    serde_json::from_str(&options.secrets.redact(codec::json(value).as_str()))
        .map_err(|error| Error::Invalid(format!("the client's settings cannot be stored: {error}")))
}

pub(crate) fn check(prompt: &Prompt) -> Result<()> {
    let problem = match (prompt.text.len(), prompt.key.as_ref().map(String::len)) {
        _ if prompt.text.trim().is_empty() => "the prompt is empty".to_owned(),
        (size, _) if size > MAX_PROMPT_BYTES => {
            format!("the prompt is {size} bytes, and the limit is {MAX_PROMPT_BYTES}")
        }
        (_, Some(0)) => "the key is empty".to_owned(),
        (_, Some(size)) if size > MAX_KEY_BYTES => {
            format!("the key is {size} bytes, and the limit is {MAX_KEY_BYTES}")
        }
        _ if let Some(Err(problem)) =
            prompt.origin.as_ref().map(|it| storable::check(&it.data)) =>
        {
            format!("the origin's data cannot be stored: it is {problem}")
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(problem))
}

/// Returns the digests that a stored run of `prompt` may have.
///
/// A value in the prompt can become a secret after the run is stored, for example when the agent
/// writes it to a `.env` file. Repeating the command must still find that run.
pub(crate) fn prompt_digests(prompt: &Prompt, options: &AgentOptions) -> [String; 2] {
    let redacted = attachment::without_secrets(prompt, &options.secrets);
    let redacted = attachment::prompt_digest(&options.secrets.redact(&prompt.text), &redacted);
    let plain = attachment::prompt_digest(&prompt.text, &prompt.attachments);
    [
        schema::add_to_digest(redacted, stored_schema(prompt, options).as_ref()),
        schema::add_to_digest(plain, prompt.output_schema.as_ref()),
    ]
}

fn stored_schema(prompt: &Prompt, options: &AgentOptions) -> Option<OutputSchema> {
    prompt.output_schema.as_ref().map(|schema| schema.without_secrets(&options.secrets))
}

/// Returns the error for a record that has a key's id, but that the key did not create.
///
/// Ids are predictable and shared by all projects, so another project can store such a record.
fn occupied(record: std::fmt::Arguments<'_>) -> Error {
    Error::Refused(format!("the key's {record} belongs to another project: choose a new key"))
}

enum Found {
    Run(Box<RunRow>),
    /// No run matches. A new run should have this id.
    Unused(RunId),
}

async fn find(
    store: &dyn LocalAgentStore,
    row: &AgentRow,
    prompt: &Prompt,
    digests: &[String],
) -> Result<Found> {
    let agent = &row.id;
    let Some(key) = &prompt.key else {
        let unfinished = if prompt.rejoin { unfinished(store, row).await? } else { Vec::new() };
        return Ok(
            match unfinished.into_iter().find(|it| digests.contains(&it.body.prompt_digest)) {
                Some(run) => Found::Run(Box::new(run)),
                None => Found::Unused(ids::random().into()),
            },
        );
    };
    let (mut latest, mut attempt) = (None, 0);
    let vacancy = loop {
        let id = ids::keyed_run(&agent.as_tree(), key, attempt);
        let run = match store.run(&id).await? {
            Some(stored) if stored.tree != agent.as_tree() => {
                return Err(occupied(format_args!("run {id}")));
            }
            Some(stored) => Some(RunRow::read(&stored.record)?),
            None => prune::spent(store, &id).await?,
        };
        let Some(run) = run else { break id };
        (latest, attempt) = (Some(run), attempt + 1);
    };
    let has_other_prompt = |run: &RunRow| !digests.contains(&run.body.prompt_digest);
    match latest {
        Some(run) if prompt.origin.is_none() && has_other_prompt(&run) => {
            Err(Error::Refused(format!(
                "the key {key:?} was used with another prompt or other attachments, or another \
                 output schema, in agent {agent}: choose a new key"
            )))
        }
        Some(run) if prompt.retry && matches!(run.status, Status::Failed | Status::Cancelled) => {
            Ok(Found::Unused(vacancy))
        }
        Some(run) => Ok(Found::Run(Box::new(run))),
        None => Ok(Found::Unused(vacancy)),
    }
}
