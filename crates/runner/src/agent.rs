use std::{sync::Arc, time::Duration};

use abide_store_api::{AgentId, AgentQuery, Change, Expect, LocalAgentStore, StoreExt, TreeCommit};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    AgentOptions, Error, Prompt, Result, Run, Status,
    control::root_tree,
    driver::{Start, read_run},
    enqueue::{Runs, enqueue, new_root, unfinished},
    ids, load, prune,
    queue::{self, Submission},
    records::{AgentRow, ORIGIN, RunRow},
    retry,
};

/// A handle on a root agent: one conversation, which each prompt continues.
///
/// Clones share one queue, so runs sent through them are worked on in order.
#[derive(Clone)]
pub struct Agent {
    id: AgentId,
    options: Arc<AgentOptions>,
    /// Whether its first prompt may create it.
    may_create: bool,
    /// Cancelled once the latest run that was started through this handle has stopped.
    previous_stopped: Arc<Mutex<CancellationToken>>,
}

impl Agent {
    /// A new agent, which is stored with its first prompt.
    pub fn new(options: AgentOptions) -> Self {
        Self::handle(ids::random().into(), options, true)
    }

    /// The agent that `key` names in the options' project, which is stored with its first prompt
    /// unless it exists. Give that prompt a [key](field@Prompt::key) too, and the program is safe
    /// to run again.
    pub fn keyed(key: &str, options: AgentOptions) -> Self {
        Self::handle(ids::keyed_agent(&options.project, key), options, true)
    }

    /// Stores a new agent that has had no prompt.
    pub async fn create(options: AgentOptions) -> Result<Self> {
        Self::new(options).save().await
    }

    /// Stores a [`new`](Self::new) or [`keyed`](Self::keyed) agent now, unless it exists.
    pub async fn save(self) -> Result<Self> {
        let put = Change::PutAgent(new_root(&self.options, &self.id).record(), Expect::Absent);
        let commit = TreeCommit::new(self.id.as_tree()).with(put);
        retry::commit_unless_conflict(self.store(), commit).await?;
        Ok(Self { may_create: false, ..self })
    }

    /// A stored root agent. Nothing runs until [`carry_on`](Self::carry_on) or a prompt.
    pub async fn resume(id: &AgentId, options: AgentOptions) -> Result<Self> {
        root_tree(&*options.store, id).await?;
        options.check_purpose(load::agent(&*options.store, id).await?.1.body.purpose)?;
        Ok(Self::handle(id.clone(), options, false))
    }

    /// The agent that was left part-way through `prompt`, sent with no key from this machine and
    /// workspace, and that no live process is working on.
    ///
    /// Sending it the prompt with [`rejoin`](Prompt::rejoin) resumes that run.
    pub async fn left_unfinished(prompt: &str, options: &AgentOptions) -> Result<Option<Self>> {
        let store = &*options.store;
        let place = Some(options.place());
        let digest = ids::digest(&[&options.secrets.redact(prompt)]);
        let mut agents = store.all_agents(AgentQuery {
            roots_only: true,
            origin: Some(ORIGIN.to_owned()),
            project: Some(options.project.clone()),
            // A queued one may be another process's that is just about to start.
            statuses: [Status::Running, Status::Waiting, Status::Suspended]
                .map(|it| it.to_string())
                .into(),
            ..AgentQuery::default()
        });
        while let Some(stored) = agents.try_next().await? {
            let is_match = async {
                let AgentRow { id, body, .. } = AgentRow::read(&stored.record)?;
                let Some(run) = body.run_id.filter(|_| body.place == place) else {
                    return Ok(false);
                };
                let has_prompt = async || {
                    let RunRow { status, body, .. } = read_run(store, &run).await?;
                    Ok::<_, Error>(
                        status.is_unfinished() && !body.is_keyed && body.prompt_digest == digest,
                    )
                };
                // The run is read again, because an owner that has exited may have finished it.
                Ok(has_prompt().await? && is_unowned(store, &id).await? && has_prompt().await?)
            };
            if load::skip_unreadable(&stored.tree, is_match.await)? == Some(true) {
                return Ok(Some(Self::handle(stored.record.id, options.clone(), false)));
            }
        }
        Ok(None)
    }

    fn handle(id: AgentId, options: AgentOptions, may_create: bool) -> Self {
        let open = CancellationToken::new();
        open.cancel();
        Self {
            id,
            options: Arc::new(options),
            may_create,
            previous_stopped: Arc::new(Mutex::new(open)),
        }
    }

    /// Its id, by which it can be [resumed](Self::resume).
    pub fn id(&self) -> &AgentId {
        &self.id
    }

    /// Stores `prompt`, and works on it in the background after any unfinished runs before it.
    pub async fn send(&self, prompt: impl Into<Prompt>) -> Result<Run> {
        let prompt = prompt.into();
        let mut previous_stopped = self.previous_stopped.lock().await;
        let (run, _) =
            enqueue(&self.options, &self.id, self.may_create, &prompt, Runs::Here).await?;
        let mut options = self.options.clone();
        if let Some(tools) = prompt.custom_tools {
            Arc::make_mut(&mut options).custom_tools = Some(tools);
        }
        Ok(Run::spawn(options, run, Start::Acquire, &mut previous_stopped))
    }

    /// Stores `prompt` for any of the project's [workers](crate::queue), which use their own
    /// models, tools and limits. Submitting a run again wakes it if a limit had stopped it.
    pub async fn submit(&self, prompt: impl Into<Prompt>) -> Result<Submission> {
        let (options, prompt) = (&self.options, prompt.into());
        let (run, is_new) =
            enqueue(options, &self.id, self.may_create, &prompt, Runs::OnAWorker).await?;
        // A new run was offered in its own commit, and an event's repeat is to change nothing.
        if is_new || prompt.origin.is_some() {
            return Ok(self.submission(run, is_new));
        }
        self.offer(run).await
    }

    /// Hands the agent's unfinished runs to the project's workers, and returns the last, or else
    /// the latest to have ended. This is how a person lets a tree go on that a limit has stopped.
    pub async fn resubmit(&self) -> Result<Submission> {
        self.offer(self.last_run().await?).await
    }

    async fn offer(&self, run: RunRow) -> Result<Submission> {
        if run.status.is_unfinished() {
            queue::offer(self.store(), &self.id.as_tree(), &self.options.project).await?;
        }
        Ok(self.submission(run, false))
    }

    fn submission(&self, run: RunRow, is_new: bool) -> Submission {
        Submission { store: self.options.store.clone(), tree: self.id.as_tree(), run, is_new }
    }

    /// Whether it has been given a prompt with this [key](field@Prompt::key), even if pruned since.
    pub async fn has_key(&self, key: &str) -> Result<bool> {
        let (store, run) = (self.store(), ids::keyed_run(&self.id.as_tree(), key, 0));
        Ok(store.run(&run).await?.is_some() || prune::spent(store, &run).await?.is_some())
    }

    /// Works on the agent's unfinished runs, and returns the last. If it has none, the run that is
    /// returned reports how its latest ended.
    pub async fn carry_on(&self) -> Result<Run> {
        self.start_last_run(Start::Acquire).await
    }

    /// As [`carry_on`](Self::carry_on), but first moves the run under way and its subagents from
    /// the models that they were pinned to, to those in today's options.
    pub async fn switch_model(&self) -> Result<Run> {
        self.start_last_run(Start::SwitchModel).await
    }

    async fn start_last_run(&self, start: Start) -> Result<Run> {
        let mut previous_stopped = self.previous_stopped.lock().await;
        Ok(Run::spawn(self.options.clone(), self.last_run().await?, start, &mut previous_stopped))
    }

    /// The last of its unfinished runs, or else the latest to have ended.
    async fn last_run(&self) -> Result<RunRow> {
        let (store, id) = (self.store(), &self.id);
        match unfinished(store, id).await?.pop() {
            Some(run) => Ok(run),
            None => match load::agent(store, id).await?.1.body.run_id {
                Some(latest) => read_run(store, &latest).await,
                None => Err(Error::Refused(format!("agent {id} has had no prompt yet"))),
            },
        }
    }

    fn store(&self) -> &dyn LocalAgentStore {
        &*self.options.store
    }
}

/// Whether a tree has no live owner. A timed lease is watched until it is renewed or runs out.
async fn is_unowned(store: &dyn LocalAgentStore, root: &AgentId) -> Result<bool> {
    let mut first_seen = None;
    while let Some(holder) = store.tree(&root.as_tree()).await?.and_then(|tree| tree.holder) {
        if holder.expires_at.is_none_or(|expiry| expiry != *first_seen.get_or_insert(expiry)) {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(true)
}
