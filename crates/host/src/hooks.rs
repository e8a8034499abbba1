//! Builds a project's hooks, and waits for them before a process exits.

use std::{sync::Arc, time::Duration};

use abide_models::Providers;
use abide_runner::{
    AgentOptions, ToolError,
    hooks::{Handler, Hook, Hooks, Reach},
    journal::Record,
};
use abide_store_api::{AgentId, LocalAgentStore, StoreExt};
use abide_tools::CommandHook;
use async_trait::async_trait;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Context, HostConfig, Intent, ResolvedProject, Result, Warning, tools::command_line};

/// How long a process that has finished its work keeps starting hooks.
const GRACE: Duration = Duration::from_secs(10);
/// How long the process waits for hooks before it logs that it is waiting.
const SILENCE: Duration = Duration::from_secs(1);
/// How long hooks may still run after a request to stop.
const STOP_GRACE: Duration = Duration::from_secs(1);

impl ResolvedProject {
    /// Returns the hooks of `abide.toml`. A hook sees only the secrets that it asks for.
    pub(crate) fn hooks(&self) -> Vec<Hook> {
        let session = self.session(&self.context.dir);
        let hooks = self.context.event_hooks().map(|hook| {
            let line = command_line(&hook.command);
            let mut command = CommandHook::new(line, &self.context.dir, self.secrets.clone());
            command.sandbox.clone_from(&session.sandbox);
            command.timeout = hook.timeout.unwrap_or(command.timeout);
            command.wanted_secrets = hook.secrets.clone();
            Hook::new(&hook.name, &hook.events, command)
        });
        hooks.collect()
    }
}

impl Context {
    /// Returns the hooks that receive events. The others only run as guards.
    fn event_hooks(&self) -> impl Iterator<Item = &abide_project::Hook> {
        self.settings.hooks.iter().filter(|hook| !hook.events.is_empty())
    }

    /// Wraps `store` so that the project's hooks receive what is committed to the tree of `root`.
    ///
    /// This is for operations that run no agent, such as a cancel. If the tree belongs to workers,
    /// or the project cannot be loaded, the events are only stored for another process to deliver.
    /// Call [`finish_hooks`] afterwards.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be read, or as [`identify`](Self::identify) does.
    pub async fn attach_hooks(
        &self,
        config: HostConfig,
        store: Arc<dyn LocalAgentStore>,
        root: &AgentId,
    ) -> Result<(Arc<dyn LocalAgentStore>, Hooks)> {
        // A cancel can end runs, and their spans with them.
        self.start_traces();
        if !self.settings.hooks.is_empty() {
            self.identify(store.clone(), Intent::Read).await?;
        }
        let mut options = AgentOptions::new(store, Providers::new(), "");
        options.project = self.project_name();
        let (hooks, store) = (Hooks::attach(&mut options), options.store);
        hooks.set(self.event_hooks().map(|hook| Hook::new(&hook.name, &hook.events, Undelivered)));
        if self.event_hooks().next().is_some()
            && store.tree(&root.as_tree()).await?.is_some_and(|tree| tree.queue.is_none())
        {
            match ResolvedProject::in_context(self.clone(), config) {
                Ok(resolved) => {
                    resolved.warnings().iter().for_each(Warning::log);
                    hooks.set(resolved.hooks());
                    hooks.start(Reach::Unqueued);
                }
                Err(error) => tracing::warn!("hooks are postponed: {error}"),
            }
        }
        Ok((store, hooks))
    }
}

/// The handler of a hook whose events this process stores but never delivers.
struct Undelivered;

#[async_trait]
impl Handler for Undelivered {
    async fn handle(&self, _: &AgentId, _: &Record) -> Result<(), ToolError> {
        Err("this process does not run hooks".into())
    }
}

/// Delivers the remaining events to `hooks`, for up to 10 seconds or until `stop` is cancelled.
///
/// Events that are not delivered stay in the store for the next process.
pub async fn finish_hooks(hooks: &Hooks, stop: &CancellationToken) {
    let mut finishing = std::pin::pin!(hooks.finish(GRACE));
    let explained = async {
        sleep(SILENCE).await;
        tracing::info!(
            "waiting for hooks; press Ctrl-C to leave their events for the next command"
        );
        stop.cancelled().await;
    };
    tokio::select! {
        () = &mut finishing => return,
        _ = stop.run_until_cancelled(explained) => {}
    }
    timeout(STOP_GRACE, finishing).await.ok();
    hooks.abandon().await;
}
