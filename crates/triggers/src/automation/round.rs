//! What comes of looking for an automation's work once.

use abide_runner::queue::Submission;
use abide_store_api::{StoreError, Timestamp};

use super::Automation;
use crate::{Event, PluginError, template::TemplateError};

/// What to do with the work that is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Queue it.
    Queue,
    /// Only report it. Plugins are told so, and nothing is written.
    Preview,
}

/// One look for an automation's work.
#[non_exhaustive]
pub struct Round {
    /// The automation's id.
    pub automation: String,
    /// What is new, in order.
    pub found: Vec<Found>,
    /// How many items had been run or queued before.
    pub repeats: usize,
    /// What went wrong. If anything did, there may be more to find.
    pub errors: Vec<AutomationError>,
    /// For a schedule, when it next ticks, if it ever does.
    pub next_tick: Option<Timestamp>,
}

/// A new piece of work.
#[non_exhaustive]
pub struct Found {
    /// Its key and its prompt.
    pub event: Event,
    /// Its run, unless this was a preview.
    pub submission: Option<Submission>,
}

/// Why an automation could not look for work, or could not queue some of it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AutomationError {
    /// Its plugin went wrong.
    #[error(transparent)]
    Plugin(#[from] PluginError),
    /// An item has a field with this name, which is empty, repeated, reserved, or holds a brace.
    #[error("an item was passed over, since no field can be called {0:?}")]
    Field(String),
    /// Its prompt could not be filled in.
    #[error("an item was passed over: {0}")]
    Prompt(#[from] TemplateError),
    /// The run could not be stored.
    #[error(transparent)]
    Intake(#[from] abide_runner::Error),
}

impl AutomationError {
    /// Whether it is only that the project's queue has no room for now.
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
    /// Queues `event` with a prompt made of `fields`, unless it has been before.
    pub(super) async fn offer(
        &self,
        mut event: Event,
        fields: &[(&str, &str)],
        mode: Mode,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let intake = self.intake();
        // This comes first so that old items need not suit today's prompt.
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
