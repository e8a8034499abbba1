//! Chooses the agent that a prompt goes to, and checks that this process may resume it.

use std::pin::pin;

use abide_runner::{
    Agent, AgentOptions, Prompt,
    foreign::Frameworks,
    inspect::{self, Found},
};
use abide_store_api::{AgentId, LocalAgentStore, StoreError, StoreExt, overlap};
use futures_util::{Stream, TryStreamExt};

use crate::{Error, Host, Result};

/// Finds the agent whose id starts with `prefix`.
///
/// # Errors
///
/// Fails unless exactly one agent matches.
pub async fn find(store: &dyn LocalAgentStore, prefix: &str) -> Result<Found> {
    find_among(&Frameworks::default(), store, prefix).await
}

/// Like [`find`], but also accepts the ids that `frameworks` use for their agents.
pub(crate) async fn find_among(
    frameworks: &Frameworks,
    store: &dyn LocalAgentStore,
    id: &str,
) -> Result<Found> {
    frameworks.look_up(store, id).await.map_err(|error| match error {
        abide_runner::Error::NotFound(message) => {
            abide_runner::Error::NotFound(format!("{message}; see `abide ls --all`")).into()
        }
        error => error.into(),
    })
}

/// The agent that a prompt goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recipient {
    /// The stored agent whose id starts with this text.
    Existing(String),
    /// The agent of the prompt's key, or a new agent. If the prompt has no key and asks to rejoin,
    /// an unfinished agent with the same prompt and workspace is resumed instead.
    New {
        /// What to call a new agent. By default, the name is the start of the prompt.
        name: Option<String>,
    },
}

impl Recipient {
    pub(crate) async fn agent(&self, prompt: &Prompt, mut options: AgentOptions) -> Result<Agent> {
        match self {
            Self::Existing(prefix) => {
                let id = find(&*options.store, prefix).await?.agent;
                return Ok(Agent::resume(&id, options).await?);
            }
            Self::New { name } => options.name.clone_from(name),
        }
        if let Some(key) = &prompt.key {
            return Ok(Agent::keyed(key, options));
        }
        if prompt.rejoin
            && let Some(agent) = Agent::left_unfinished_with(prompt, &options).await?
        {
            let id = agent.id();
            tracing::info!("resuming {id}, which was left unfinished; to start again, cancel it");
            return Ok(agent);
        }
        Ok(Agent::new(options))
    }
}

impl Host {
    /// Returns the agent to send `prompt` to in this process.
    ///
    /// # Errors
    ///
    /// Fails if the agent is not found, or with [`Error::NeedsRelease`].
    pub async fn agent_for(&self, recipient: &Recipient, prompt: &Prompt) -> Result<Agent> {
        if let Recipient::Existing(prefix) = recipient {
            // The prefix is usually the whole id, so its checks need not wait for the search.
            let (store, whole) = (self.options().store, AgentId::from(prefix.as_str()));
            let (found, agent) = tokio::join!(find(&*store, prefix), self.existing(&whole, false));
            let id = found?.agent;
            return if id == whole { agent } else { self.existing(&id, false).await };
        }
        self.current().context().require_own_key(recipient, prompt, &self.options()).await?;
        let agent = recipient.agent(prompt, self.options()).await?;
        self.check_submitted(agent.id(), false).await?;
        match self.confined_options(agent.id()).await? {
            Some(options) => Ok(Agent::resume(agent.id(), options).await?),
            None => Ok(agent),
        }
    }

    /// Returns the stored root agent `root`, to be resumed in this process.
    ///
    /// # Errors
    ///
    /// Fails if the agent is not found, or with [`Error::NeedsWorker`] or [`Error::NeedsRelease`].
    pub async fn resume(&self, root: &AgentId) -> Result<Agent> {
        self.existing(root, true).await
    }

    /// Makes every check of the stored root agent `root` at once, and returns the agent.
    async fn existing(&self, root: &AgentId, is_resuming: bool) -> Result<Agent> {
        let project = self.current();
        let (is_own, agent, is_ready, confined) = tokio::join!(
            project.context().require_own(&project.options.store, root),
            Agent::resume(root, self.options()),
            self.check_submitted(root, is_resuming),
            self.confined_options(root),
        );
        is_own?;
        let agent = agent?;
        is_ready?;
        Ok(match confined? {
            Some(options) => agent.with_options(options),
            None => agent,
        })
    }

    /// Returns sandboxed options if an event started the agent `root`. Its later runs and its forks
    /// need the sandbox too, because the event's text stays in the conversation.
    async fn confined_options(&self, root: &AgentId) -> Result<Option<AgentOptions>> {
        let project = self.current();
        if !inspect::has_origin(&*project.options.store, root).await? {
            return Ok(None);
        }
        project.resolved.check_confinement()?;
        project.resolved.confine(project.options.clone()).map(Some)
    }

    /// Returns the project's unfinished root agents, oldest first.
    ///
    /// Trees that were submitted to workers are left out.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be read.
    pub async fn unfinished(&self) -> Result<Vec<AgentId>> {
        let mut roots: Vec<_> = unfinished(&self.current().options).try_collect().await?;
        roots.reverse();
        Ok(roots)
    }

    /// Returns the most recent of the [`unfinished`](Self::unfinished) agents.
    ///
    /// An agent that is damaged or needs a newer release is skipped with a warning.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be read, or if every unfinished agent had to be skipped.
    pub async fn latest_unfinished(&self) -> Result<Option<AgentId>> {
        let project = self.current();
        let (mut roots, mut damage) = (pin!(unfinished(&project.options)), None);
        while let Some(root) = roots.try_next().await? {
            match inspect::tree(&*project.options.store, &root).await {
                Err(
                    error @ abide_runner::Error::Store(
                        StoreError::Corrupt { .. } | StoreError::NewerFormat { .. },
                    ),
                ) => {
                    tracing::warn!("skipping agent {root}: {error}");
                    damage.get_or_insert(error);
                }
                _ => return Ok(Some(root)),
            }
        }
        damage.map_or(Ok(None), |error| Err(error.into()))
    }

    /// Checks that this process has what the unfinished run of a submitted tree needs.
    async fn check_submitted(&self, root: &AgentId, is_resuming: bool) -> Result<()> {
        let project = self.current();
        let store = &*project.options.store;
        let Some(tree) = store.tree(&root.as_tree()).await?.filter(|it| it.queue.is_some()) else {
            return Ok(());
        };
        if !inspect::agent(store, root).await?.status.is_unfinished() {
            return Ok(());
        }
        let top = inspect::tree(store, root).await?.into_iter().next();
        let Some(top) = top.filter(|it| it.agent.status.is_unfinished()) else { return Ok(()) };
        let root = root.clone();
        // A run that an automation or a channel started needs a worker, because only a worker
        // creates its checkout and runs its errands.
        if let Some(origin) = top.origin.filter(|_| is_resuming) {
            let is_due = tree.due_at.is_some();
            return Err(Error::NeedsWorker { root, origin, is_due });
        }
        // A run that started on a release must finish with that release's project, so the project's
        // folder must be a checkout of the release's git commit.
        if let Some(release) = top.release {
            let here = abide_git::head_commit(&project.context().dir).await.ok().flatten();
            if here.as_ref() != Some(&release.commit) {
                return Err(Error::NeedsRelease { root, release });
            }
        }
        Ok(())
    }
}

/// Lists the project's unfinished roots that do not belong to workers, most recent first.
fn unfinished(options: &AgentOptions) -> impl Stream<Item = abide_runner::Result<AgentId>> {
    let store = &*options.store;
    let roots = overlap::each(
        inspect::unfinished_ids(store, &options.project),
        |_| 1,
        move |root| async move {
            let tree = store.tree(&root.as_tree()).await?;
            Ok(tree.is_some_and(|tree| tree.queue.is_none()).then_some(root))
        },
    );
    roots.try_filter_map(futures_util::future::ok)
}
