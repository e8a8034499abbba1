//! The errands of an automation's run: notifying the plugin, and saving the work on a branch.

use std::path::Path;

use abide_git as checkpoint;
use abide_runner::{
    Effect, async_trait, inspect,
    journal::CallOutcome,
    origin::{Errand, ErrandError, Errands, Moment, Origin},
};
use abide_store_api::StoreError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Automation, KIND, PluginTrigger, Trigger};
use crate::{
    Placement, Revision, Source,
    plugin::{Item, Session},
};

const ON_STARTED: &str = "onStarted";
const KEEP_BRANCH: &str = "keepBranch";
const ON_FINISHED: &str = "onFinished";

/// The data in the origin of a run that a plugin's item started.
#[derive(Deserialize)]
struct ItemData {
    trigger: String,
    values: Item,
}

impl Automation {
    pub(super) fn origin(&self, data: Value) -> Origin {
        Origin::new(KIND, &self.id, data).errand(Moment::End, KEEP_BRANCH, Effect::Idempotent)
    }

    /// Returns the origin for `item`. The notifications are writes, because the protocol does not
    /// promise that they are safe to repeat.
    pub(super) fn item_origin(&self, plugin: &PluginTrigger, item: &Item) -> Origin {
        self.origin(json!({"trigger": plugin.full_name(), "values": item}))
            .errand(Moment::Start, ON_STARTED, Effect::Write)
            .errand(Moment::End, ON_FINISHED, Effect::Write)
    }

    async fn notify(&self, method: &'static str, errand: &Errand) -> Result<String, ErrandError> {
        let ItemData { trigger, values } =
            ItemData::deserialize(&errand.origin.data).map_err(failed)?;
        let plugin = match &self.trigger {
            Trigger::Plugin(plugin) if plugin.full_name() == trigger => plugin,
            _ => return Ok(format!("not called, since the trigger is no longer {trigger}")),
        };
        // The plugin has not been notified yet, so a failure here is safe to retry.
        let mut session = Session::open(&self.context, &plugin.alias).await.map_err(unavailable)?;
        session.notify(method, &plugin.name, &values).await.map_err(failed)?;
        session.close().await;
        Ok(format!("told plugin {}", plugin.alias))
    }

    /// Creates the branch from the checkpoints, so that any worker can do it without a checkout.
    async fn keep_branch(&self, errand: &Errand) -> Result<String, ErrandError> {
        let (agent, repositories) = (&errand.agent_id, self.repositories());
        let history =
            inspect::checkpoints(&self.options.store, agent).await.map_err(unavailable)?;
        if history.checkpoints.is_empty() {
            return Ok("no files were saved".to_owned());
        }
        let folder = match &self.settings.repository {
            Some(alias) => repositories.ensure(alias, None).await.map_err(unavailable)?,
            None => self.options.workspace.clone(),
        };
        if let Some(base) = checkpoint::base_commit(&history).map_err(failed)? {
            // Ignore errors: the next step reports the commit if it is still missing.
            repositories.fetch(&folder, "origin", &base, None).await.ok();
        }
        if checkpoint::diff(&history, &folder).await.map_err(classify)?.patch.is_empty() {
            return Ok("no files were changed".to_owned());
        }
        let branch = format!("abide/{}/{agent}", self.id);
        let message = format!("Run {}\n\nThe work of abide agent {agent}.", errand.origin);
        let applied =
            checkpoint::apply(&history, &folder, &branch, &message).await.map_err(classify)?;
        Ok(describe(&branch, &folder, &applied.left_out))
    }
}

fn describe(branch: &str, folder: &Path, left_out: &[String]) -> String {
    let without = if left_out.is_empty() { "" } else { ", without " };
    format!("branch {branch} in {}{without}{}", folder.display(), left_out.join(", "))
}

fn failed(error: impl ToString) -> ErrandError {
    ErrandError::Failed(error.to_string())
}

fn unavailable(error: impl ToString) -> ErrandError {
    ErrandError::Unavailable(error.to_string())
}

fn classify(error: checkpoint::Error) -> ErrandError {
    match error {
        checkpoint::Error::Store(StoreError::Unavailable { .. }) | checkpoint::Error::Io { .. } => {
            unavailable(error)
        }
        _ => failed(error),
    }
}

impl Source for Automation {
    fn placement(&self, _: &Origin) -> Placement {
        let settings = &self.settings;
        Placement {
            repository: settings.repository.clone(),
            revision: if settings.is_in_place { Revision::InPlace } else { Revision::Latest },
            profile: settings.profile.clone(),
        }
    }
}

#[async_trait]
impl Errands for Automation {
    async fn run(&self, errand: Errand) -> Result<String, ErrandError> {
        let was_started = errand.earlier.iter().any(|it| {
            it.name == ON_STARTED
                && matches!(it.outcome, CallOutcome::Ok | CallOutcome::Interrupted)
        });
        match errand.name.as_str() {
            ON_STARTED => self.notify("trigger/onStarted", &errand).await,
            KEEP_BRANCH => self.keep_branch(&errand).await,
            ON_FINISHED if was_started => self.notify("trigger/onFinished", &errand).await,
            ON_FINISHED => Ok(format!("not called, since {ON_STARTED} did not go through")),
            other => Err(failed(format!("an automation has no errand {other:?}"))),
        }
    }
}
