//! Queues runs for a project's workers.

use std::{path::Path, sync::Arc};

use abide_models::Providers;
use abide_process::{git::Git, unblock};
use abide_runner::{
    Agent, AgentOptions, Prompt, Status, Steer, Steered, inspect, queue::Submission,
};
use abide_store_api::{AgentId, LocalAgentStore};

use crate::{Context, Error, Intent, Recipient, Result, Warning, find, folders};

/// A run that has been queued, either just now or by an earlier submission with the same key.
#[non_exhaustive]
pub struct Submitted {
    /// The run.
    pub submission: Submission,
    /// The store that contains it.
    pub store: Arc<dyn LocalAgentStore>,
    /// The warnings about the project, and about work that a worker will not see.
    pub warnings: Vec<Warning>,
}

/// A steer that has been stored, either just now or by an earlier call with the same key.
#[non_exhaustive]
pub struct SentSteer {
    /// Where the steer was stored.
    pub steered: Steered,
    /// The root of the tree that contains it.
    pub root: AgentId,
    /// The store that contains that tree.
    pub store: Arc<dyn LocalAgentStore>,
}

impl Context {
    /// Queues `prompt` for the project's workers, at the commit that `workspace` has checked out.
    ///
    /// # Errors
    ///
    /// Fails if the project is invalid, the store cannot be shared, the queue is full, or the
    /// recipient belongs to another project.
    pub async fn submit(
        &self,
        recipient: &Recipient,
        mut prompt: Prompt,
        workspace: &Path,
    ) -> Result<Submitted> {
        let workspace = folders::workspace(workspace)?;
        let existing = match recipient {
            Recipient::Existing(prefix) => Some(prefix.as_str()),
            Recipient::New { .. } => None,
        };
        let (options, mut warnings) = self.submitter(existing).await?;
        self.require_own_key(recipient, &prompt, &options).await?;
        // Without a key, each submission is a new run.
        prompt.rejoin = false;
        prompt.base_commit = match abide_git::head_commit(&workspace).await {
            Err(abide_git::Error::NoRepository { .. }) => None,
            commit => commit?,
        };
        let (store, has_commit) = (options.store.clone(), prompt.base_commit.is_some());
        let submission = recipient.agent(&prompt, options).await?.submit(prompt).await?;
        // A follow-up continues from its agent's own files, so this checkout does not matter to it.
        if existing.is_none() && submission.status() == Status::Queued {
            let is_remote = self.stores.records.path().is_none();
            warnings.extend(unblock(move || local_work(&workspace, has_commit, is_remote)).await);
        }
        Ok(Submitted { submission, store, warnings })
    }

    /// Queues the unfinished tree of the agent whose id starts with `prefix` for the workers.
    ///
    /// # Errors
    ///
    /// Fails as [`submit`](Self::submit) does.
    pub async fn resubmit(&self, prefix: &str) -> Result<Submitted> {
        let (options, warnings) = self.submitter(Some(prefix)).await?;
        let store = options.store.clone();
        let root = find(&*store, prefix).await?.root;
        let submission = Agent::resume(&root, options).await?.resubmit().await?;
        Ok(Submitted { submission, store, warnings })
    }

    /// Sends `steer` to the agent or subagent whose id starts with `prefix`.
    ///
    /// # Errors
    ///
    /// Fails as [`submit`](Self::submit) and [`Agent::steer`] do.
    pub async fn steer(&self, prefix: &str, steer: Steer) -> Result<SentSteer> {
        let (options, _) = self.submitter(Some(prefix)).await?;
        let store = options.store.clone();
        let inspect::Found { agent, root, .. } = find(&*store, prefix).await?;
        let steered = Agent::resume(&root, options).await?.steer(steer.to(agent)).await?;
        Ok(SentSteer { steered, root, store })
    }

    /// Returns options that can only queue runs, and the project's warnings.
    async fn submitter(&self, existing: Option<&str>) -> Result<(AgentOptions, Vec<Warning>)> {
        self.stores.require_shared()?;
        let project = self.project()?;
        let (store, root) = match existing {
            Some(prefix) => self.find(prefix).await.map(|(store, it)| (store, Some(it.root)))?,
            None => (self.stores.open().await? as _, None),
        };
        let intent = if root.is_some() { Intent::Read } else { Intent::Write };
        self.identify(store.clone(), intent).await?;
        // The workers choose the models and the tools.
        let mut options = AgentOptions::new(store, Providers::new(), "");
        (options.project, options.secrets) = (self.project_name(), self.secrets_of(&project));
        options.expander = Some(Arc::new(project.commands));
        options.capacity = self.settings.hosting.capacity();
        if let Some(root) = &root {
            require_same_project(root, &options).await?;
            self.require_own(&options.store, root).await?;
        }
        Ok((options, project.warnings.into_iter().map(Warning::Project).collect()))
    }
}

/// Refuses an agent of another project, whose workers have other repositories and tools.
async fn require_same_project(root: &AgentId, options: &AgentOptions) -> Result<()> {
    // Refuse an eval's agent first. It belongs to another project too, but an error about the
    // project would wrongly suggest that the agent could be submitted there.
    Agent::resume(root, options.clone()).await?;
    let (own, project) = (&options.project, inspect::agent(&*options.store, root).await?.project);
    if project == *own {
        return Ok(());
    }
    Err(Error::Settings(format!(
        "agent {root} belongs to project {project:?}, not {own:?}: pass that project's --dir"
    )))
}

/// Returns a warning for each kind of work in `workspace` that a worker will not see. It blocks.
fn local_work(workspace: &Path, has_commit: bool, is_remote: bool) -> Vec<Warning> {
    if !has_commit {
        return vec![Warning::NoCommit];
    }
    let mut warnings = Vec::new();
    if abide_git::has_uncommitted_changes(workspace) {
        warnings.push(Warning::UncommittedChanges);
    }
    let git = Git::new(workspace);
    let unpushed = ["rev-list", "-1", "HEAD", "--not", "--remotes", "--"];
    if is_remote && git.call(&unpushed).run().is_ok_and(|output| !output.is_empty()) {
        warnings.push(Warning::UnpushedCommit);
    }
    warnings
}
