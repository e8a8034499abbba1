//! The result of checking an automation for work once.

use abide_runner::queue::Submission;
use abide_store_api::{StoreError, Timestamp};

use super::Automation;
use crate::{Event, PluginError, template::TemplateError};

/// Whether to queue the work that a round finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Queue the work.
    Queue,
    /// Only report the work. Plugins are told that this is a preview, and nothing is stored.
    Preview,
}

/// The result of one check for an automation's work.
#[non_exhaustive]
pub struct Round {
    /// The automation's id.
    pub automation: String,
    /// The new work, in the order in which it was found.
    pub found: Vec<Found>,
    /// The number of items that had already been run or queued.
    pub repeats: usize,
    /// The errors that occurred. If there are any, the round may have missed some work.
    pub errors: Vec<AutomationError>,
    /// For a schedule, the time of its next tick, if there is one.
    pub next_tick: Option<Timestamp>,
}

/// A new piece of work.
#[non_exhaustive]
pub struct Found {
    /// The event, including its key and prompt.
    pub event: Event,
    /// The queued run, or `None` for a preview.
    pub submission: Option<Submission>,
}

/// An error from checking for an automation's work or queueing it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AutomationError {
    /// The plugin failed.
    #[error(transparent)]
    Plugin(#[from] PluginError),
    /// An item has a field whose name is empty, duplicated or reserved, or contains `}` or `${`.
    #[error("an item was skipped because no field can be called {0:?}")]
    Field(String),
    /// The prompt template could not be rendered for an item.
    #[error("an item was skipped: {0}")]
    Prompt(#[from] TemplateError),
    /// The run could not be stored.
    #[error(transparent)]
    Intake(#[from] abide_runner::Error),
}

impl AutomationError {
    /// Returns whether the error only means that the project's queue is currently full.
    pub fn is_full_queue(&self) -> bool {
        matches!(self, Self::Intake(abide_runner::Error::QueueFull { .. }))
    }
}

impl From<StoreError> for AutomationError {
    fn from(error: StoreError) -> Self {
        Self::Intake(error.into())
    }
}

impl Round {
    pub(super) fn of(automation: &Automation) -> Self {
        let automation = automation.id.clone();
        Self { automation, found: Vec::new(), repeats: 0, errors: Vec::new(), next_tick: None }
    }
}

impl Automation {
    /// Renders the prompt from `fields` and queues `event`, unless the event was queued before.
    pub(super) async fn enqueue(
        &self,
        mut event: Event,
        fields: &[(&str, &str)],
        mode: Mode,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let intake = self.intake();
        // Check before rendering, so that old items do not have to fit the current template.
        if intake.has_seen(&event).await? {
            round.repeats += 1;
            return Ok(());
        }
        event.prompt = self.context.session.secrets.redact(&self.prompt(fields)?).into_owned();
        let submission = match mode {
            Mode::Queue => Some(intake.accept(event.clone()).await?),
            Mode::Preview => None,
        };
        match submission {
            Some(submission) if !submission.is_new() => round.repeats += 1,
            submission => round.found.push(Found { event, submission }),
        }
        Ok(())
    }
}
