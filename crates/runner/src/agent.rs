use std::{sync::Arc, time::Duration};

use abide_store_api::{AgentId, AgentQuery, Change, Expect, LocalAgentStore, StoreExt, TreeCommit};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    AgentOptions, Error, Prompt, Result, Run, Status, Steer, Steered,
    control::not_a_root,
    driver::{Start, read_run},
    enqueue::{Runs, enqueue, new_root, without_secrets},
    ids, load, narrowing, prune,
    queue::{
        Submission,
        due::{self, Delay},
    },
    records::{AgentRow, ORIGIN, RunRow},
    retry,
    runs::unfinished,
    steer,
};

/// A handle to a root agent. The agent is one conversation, and each prompt continues it.
///
/// Clones share one queue, so runs that are sent through them are worked on in order.
///
/// # Examples
///
/// ```
/// # use abide_runner::{Agent, AgentOptions, Result};
/// # async fn example(options: AgentOptions) -> Result<()> {
/// let agent = Agent::new(options);
/// agent.send("Find the slowest test.").await?.wait().await?;
/// // The second prompt continues the same conversation.
/// let outcome = agent.send("Now make it faster.").await?.wait().await?;
/// println!("{}", outcome.text);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Agent {
    id: AgentId,
    options: Arc<AgentOptions>,
    /// Whether the first prompt may create the agent.
    may_create: bool,
    /// Cancelled when the latest run that was started through this handle has stopped.
    previous_stopped: Arc<Mutex<CancellationToken>>,
}

impl Agent {
    /// Returns a handle to a new agent. The agent is stored together with its first prompt.
    pub fn new(options: AgentOptions) -> Self {
        Self::handle(ids::random().into(), options, true)
    }

    /// Returns a handle to the agent that `key` names in the options' project.
    ///
    /// If the agent does not exist, it is stored together with its first prompt. Give that prompt a
    /// [key](field@Prompt::key) too, and the program is safe to run again.
    pub fn keyed(key: &str, options: AgentOptions) -> Self {
        Self::handle(ids::keyed_agent(&options.project, key), options, true)
    }

    /// Stores a new agent that has no prompt yet.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn create(options: AgentOptions) -> Result<Self> {
        Self::new(options).save().await
    }

    /// Stores a [`new`](Self::new) or [`keyed`](Self::keyed) agent immediately, unless it exists.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn save(self) -> Result<Self> {
        let put = Change::PutAgent(new_root(&self.options, &self.id).record(), Expect::Absent);
        let commit = TreeCommit::new(self.id.as_tree()).with(put);
        retry::commit_unless_conflict(self.store(), commit).await?;
        Ok(Self { may_create: false, ..self })
    }

    /// Returns a handle to a stored root agent. Nothing runs until you call
    /// [`carry_on`](Self::carry_on) or send a prompt.
    ///
    /// # Errors
    ///
    /// Returns [`Error::NotFound`] if the agent does not exist, [`Error::Refused`] if it is a
    /// subagent or is half copied, and [`Error::Settings`] if it was created for another
    /// [purpose](AgentOptions::purpose). Returns [`Error::Store`] if the store fails or the tree
    /// needs a newer release.
    ///
    /// # Examples
    ///
    /// ```
    /// # use abide_runner::{Agent, AgentOptions, Result};
    /// # async fn example(id: abide_store_api::AgentId, options: AgentOptions) -> Result<()> {
    /// let agent = Agent::resume(&id, options).await?;
    /// let outcome = agent.carry_on().await?.wait().await?;
    /// println!("{}", outcome.status);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn resume(id: &AgentId, options: AgentOptions) -> Result<Self> {
        let (tree, row) = load::agent(&*options.store, id).await?;
        if row.parent.is_some() {
            return Err(not_a_root(id, &tree));
        }
        options.check_purpose(row.body.purpose)?;
        Ok(Self::handle(id.clone(), options, false))
    }

    /// Finds an agent whose run of `prompt` was left unfinished and has no live owner.
    ///
    /// Only a prompt that was sent without a key, from this machine and workspace, can match. To
    /// resume the run, send the agent the same prompt with [`rejoin`](Prompt::rejoin) set.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails. An unreadable tree is skipped with a warning.
    pub async fn left_unfinished(prompt: &str, options: &AgentOptions) -> Result<Option<Self>> {
        Self::left_unfinished_with(&Prompt::new(prompt), options).await
    }

    /// Like [`left_unfinished`](Self::left_unfinished), for a prompt that may have attachments.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn left_unfinished_with(
        prompt: &Prompt,
        options: &AgentOptions,
    ) -> Result<Option<Self>> {
        let store = &*options.store;
        let place = Some(options.place());
        let digests = crate::enqueue::prompt_digests(prompt, options);
        let mut agents = store.all_agents(AgentQuery {
            roots_only: true,
            origin: Some(ORIGIN.to_owned()),
            project: Some(options.project.clone()),
            // A queued run is excluded, because another process may be about to start it.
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
                        status.is_unfinished()
                            && !body.is_keyed
                            && digests.contains(&body.prompt_digest),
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

    /// Returns a handle to the same agent that has other options, and shares this handle's queue.
    #[must_use]
    pub fn with_options(&self, options: AgentOptions) -> Self {
        Self { options: Arc::new(options), ..self.clone() }
    }

    /// Returns the agent's id, which you can pass to [`resume`](Self::resume).
    pub fn id(&self) -> &AgentId {
        &self.id
    }

    /// Stores `prompt`, and works on it in the background after any earlier unfinished runs.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if the prompt or its key is empty or too long, and
    /// [`Error::Settings`] if a model cannot be resolved or a client tool is invalid. Returns
    /// [`Error::Refused`] if the agent is archived or the key was used with another prompt, and
    /// [`Error::Store`] if the store fails. [`Run::wait`] returns any later error.
    ///
    /// The run inherits the [definition](Prompt::definition) of the agent's previous prompt, unless
    /// it has its own. Returns [`Error::Settings`] if these options cannot enforce it.
    pub async fn send(&self, prompt: impl Into<Prompt>) -> Result<Run> {
        let prompt = prompt.into();
        let mut previous_stopped = self.previous_stopped.lock().await;
        let (run, _) =
            enqueue(&self.options, &self.id, self.may_create, &prompt, Runs::Here, None).await?;
        let mut options = self.options.clone();
        if let Some(tools) = prompt.custom_tools {
            Arc::make_mut(&mut options).custom_tools = Some(tools);
        }
        Ok(Run::spawn(options, run, Start::Sent, &mut previous_stopped))
    }

    /// Stores `prompt` for one of the project's [workers](crate::queue) to run.
    ///
    /// The worker uses its own models, tools and limits. If a limit has stopped the run, submitting
    /// it again makes it due again.
    ///
    /// # Errors
    ///
    /// Fails like [`send`](Self::send), except that models are not checked. Returns
    /// [`Error::QueueFull`] if the project's queue is at its limit.
    ///
    /// # Examples
    ///
    /// ```
    /// # use abide_runner::{Agent, AgentOptions, Prompt, Result};
    /// # async fn example(options: AgentOptions) -> Result<()> {
    /// let agent = Agent::keyed("nightly", options);
    /// let submission = agent.submit(Prompt::new("Update the lock file.").key("monday")).await?;
    /// println!("{}", submission.wait().await?.text);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn submit(&self, prompt: impl Into<Prompt>) -> Result<Submission> {
        let (options, prompt) = (&self.options, prompt.into());
        let (run, is_new) =
            enqueue(options, &self.id, self.may_create, &prompt, Runs::OnAWorker, None).await?;
        // A new run was queued by its own commit, and a repeated event must change nothing.
        if is_new || prompt.origin.is_some() {
            return Ok(self.submission(run, is_new));
        }
        self.offer(run, Delay::Keep).await
    }

    /// Sends a message to the run in progress, whichever process owns it. The model receives the
    /// message once, before its next request, and the run does not finish until it has.
    ///
    /// If the run has ended, the message is queued as a follow-up. Workers run the follow-up if the
    /// agent was [submitted](Self::submit); otherwise, call [`carry_on`](Self::carry_on). A message
    /// for a subagent that has ended goes to the nearest agent above it that is still working.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if the text or its key is empty or too long, and
    /// [`Error::NotFound`] if the recipient is not in this agent's tree. Returns [`Error::Refused`]
    /// if the agent is archived or has had no prompt, or if the key was used with other text.
    /// Returns [`Error::QueueFull`] if a follow-up does not fit in the queue, and [`Error::Store`]
    /// if the store fails.
    ///
    /// # Examples
    ///
    /// ```
    /// # use abide_runner::{Agent, Result};
    /// # async fn example(agent: Agent) -> Result<()> {
    /// let mut run = agent.send("Fix the parser.").await?;
    /// if agent.steer("Leave the lexer alone.").await?.is_follow_up {
    ///     run = agent.carry_on().await?;
    /// }
    /// println!("{}", run.wait().await?.text);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn steer(&self, steer: impl Into<Steer>) -> Result<Steered> {
        steer::steer(&self.options, &self.id, steer.into()).await
    }

    /// Puts the agent's unfinished runs in the workers' queue, and returns the last of them.
    ///
    /// If no run is unfinished, returns the run that ended last. Call this to continue a tree that
    /// a limit has stopped, or to retry a postponed tree now.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Refused`] if the agent has had no prompt, and [`Error::Store`] if the store
    /// fails.
    pub async fn resubmit(&self) -> Result<Submission> {
        self.offer(self.last_run().await?, Delay::End).await
    }

    /// Checks that continuing the agent would use this [definition](Prompt::definition).
    ///
    /// # Errors
    ///
    /// Returns [`Error::Refused`] if its unfinished runs were sent with other definitions, and
    /// [`Error::Store`] if the store fails.
    pub async fn require_definition(&self, definition: &serde_json::Value) -> Result<()> {
        let definition = without_secrets(definition, &self.options)?;
        let Some(stored) = self.store().agent(&self.id).await? else { return Ok(()) };
        let runs = unfinished(self.store(), &AgentRow::read(&stored.record)?).await?;
        narrowing::require_same_definition(self.store(), &runs, &definition).await
    }

    async fn offer(&self, run: RunRow, delay: Delay) -> Result<Submission> {
        if run.status.is_unfinished() {
            due::offer(self.store(), &self.id.as_tree(), &self.options.project, delay).await?;
        }
        Ok(self.submission(run, false))
    }

    fn submission(&self, run: RunRow, is_new: bool) -> Submission {
        Submission { store: self.options.store.clone(), tree: self.id.as_tree(), run, is_new }
    }

    /// Returns whether the agent has had a prompt with this [key](field@Prompt::key), even if its
    /// tree has been pruned since.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn has_key(&self, key: &str) -> Result<bool> {
        let (store, run) = (self.store(), ids::keyed_run(&self.id.as_tree(), key, 0));
        Ok(store.run(&run).await?.is_some() || prune::spent(store, &run).await?.is_some())
    }

    /// Works on the agent's unfinished runs in the background, and returns the last of them.
    ///
    /// If no run is unfinished, the returned run reports how the latest one ended.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Refused`] if the agent has had no prompt, and [`Error::Store`] if the store
    /// fails.
    pub async fn carry_on(&self) -> Result<Run> {
        self.start_last_run(Start::Acquire).await
    }

    /// Like [`carry_on`](Self::carry_on), but first switches the current run and its subagents from
    /// their pinned models to the models in this handle's options.
    ///
    /// # Errors
    ///
    /// Fails like [`carry_on`](Self::carry_on).
    pub async fn switch_model(&self) -> Result<Run> {
        self.start_last_run(Start::SwitchModel).await
    }

    async fn start_last_run(&self, start: Start) -> Result<Run> {
        let mut previous_stopped = self.previous_stopped.lock().await;
        Ok(Run::spawn(self.options.clone(), self.last_run().await?, start, &mut previous_stopped))
    }

    /// Returns the last unfinished run, or else the run that ended last.
    async fn last_run(&self) -> Result<RunRow> {
        let (store, id) = (self.store(), &self.id);
        match unfinished(store, &load::agent(store, id).await?.1).await?.pop() {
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

/// Returns whether a tree has no live owner. For a timed lease, waits until it is renewed or
/// expires.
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
