//! Asking a plugin for items.

use std::{collections::HashSet, time::Duration};

use abide_runner::Error;
use tokio::time::sleep;

use super::{Automation, AutomationError, HOST_FIELDS, Mode, Polled, Round};
use crate::plugin::{Item, Session};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
/// The wait doubles with each round that finds nothing new, up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const DEFAULT_BATCH_SIZE: usize = 100;
/// The most items from earlier rounds that one round reads past.
const MAX_REPEATS: usize = 10_000;

impl Automation {
    /// Plugins keep their place in memory, so each round has a new process. Of its batch, earlier
    /// rounds have `taken` so many items.
    pub(super) async fn poll(&self, polled: &Polled, mode: Mode, taken: usize) -> Round {
        let mut round = Round::of(self);
        if let Err(error) = self.drain(polled, mode, taken, &mut round).await {
            round.errors.push(error);
        }
        round
    }

    pub(super) async fn keep_polling(&self, polled: &Polled, report: &(impl Fn(Round) + Sync)) {
        let interval = self.context.settings.poll_interval.unwrap_or(DEFAULT_INTERVAL);
        let mut wait = interval;
        loop {
            let round = self.poll(polled, Mode::Queue, 0).await;
            if !round.found.is_empty() {
                wait = interval;
            }
            report(round);
            sleep(wait).await;
            wait = (wait * 2).min(LONGEST_WAIT).max(interval);
        }
    }

    async fn drain(
        &self,
        polled: &Polled,
        mode: Mode,
        taken: usize,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let mut session = Session::open(&self.context, &polled.alias).await?;
        let parameters = session.validate(&polled.name, &polled.parameters).await?;
        let batch_size = self.context.settings.batch_size.map_or(DEFAULT_BATCH_SIZE, usize::from);
        let (mut ids, mut polls) = (HashSet::new(), 0);
        // Items that have run take no room in a batch, so they cannot hide those behind them.
        while taken + polls - round.repeats < batch_size && round.repeats < MAX_REPEATS {
            if mode == Mode::Queue {
                // An item that is never asked for cannot be lost to a full queue.
                let options = &self.options;
                options.capacity.require_room(&*options.store, &options.project).await?;
            }
            let item = session.poll(&polled.name, &parameters, mode == Mode::Preview).await?;
            let Some(item) = item else { break };
            polls += 1;
            if ids.insert(item.id()) {
                match self.offer_item(polled, &item, mode, round).await {
                    // The next would fare no better, and a plugin may give an item only once.
                    Err(AutomationError::Intake(error)) if !matches!(error, Error::Invalid(_)) => {
                        return Err(error.into());
                    }
                    result => round.errors.extend(result.err()),
                }
            }
        }
        session.close().await;
        Ok(())
    }

    async fn offer_item(
        &self,
        polled: &Polled,
        item: &Item,
        mode: Mode,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let fields =
            item.fields(&HOST_FIELDS).map_err(|name| AutomationError::Field(name.into()))?;
        let event = self.event(self.item_origin(polled, item), &polled.full_name(), &item.id());
        self.offer(event, &fields, mode, round).await
    }
}

impl Polled {
    /// As `trigger_type` has it.
    pub(super) fn full_name(&self) -> String {
        format!("{}/{}", self.alias, self.name)
    }
}
