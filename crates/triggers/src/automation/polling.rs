//! Polls a plugin for items.

use std::{collections::HashSet, time::Duration};

use abide_runner::Error;
use tokio::time::sleep;

use super::{Automation, AutomationError, COMMON_FIELDS, Mode, PluginTrigger, Round};
use crate::plugin::{Item, Session};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
/// The delay doubles after each round that finds nothing new, up to this limit.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const DEFAULT_BATCH_SIZE: usize = 100;
/// The maximum number of previously seen items that one round skips.
const MAX_REPEATS: usize = 10_000;

impl Automation {
    /// Runs one round. `already_found` is the number of items that earlier rounds of this batch
    /// found.
    ///
    /// Each round starts a new process, because plugins keep their position in memory.
    pub(super) async fn poll(
        &self,
        plugin: &PluginTrigger,
        mode: Mode,
        already_found: usize,
    ) -> Round {
        let mut round = Round::of(self);
        if let Err(error) = self.drain(plugin, mode, already_found, &mut round).await {
            round.errors.push(error);
        }
        round
    }

    pub(super) async fn watch_plugin(
        &self,
        plugin: &PluginTrigger,
        report: &(impl Fn(Round) + Sync),
    ) {
        let interval = self.context.settings.poll_interval.unwrap_or(DEFAULT_INTERVAL);
        let mut wait = interval;
        loop {
            let round = self.poll(plugin, Mode::Queue, 0).await;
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
        plugin: &PluginTrigger,
        mode: Mode,
        already_found: usize,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let mut session = Session::open(&self.context, &plugin.alias).await?;
        let parameters = session.validate(&plugin.name, &plugin.parameters).await?;
        let batch_size = self.context.settings.batch_size.map_or(DEFAULT_BATCH_SIZE, usize::from);
        let (mut ids, mut polls) = (HashSet::new(), 0);
        // Previously seen items do not count towards the batch, so they cannot block new ones.
        while already_found + polls - round.repeats < batch_size && round.repeats < MAX_REPEATS {
            if mode == Mode::Queue {
                // Check for room before polling, so that a full queue cannot cause an item to be
                // lost.
                let options = &self.options;
                options.capacity.require_room(&*options.store, &options.project).await?;
            }
            let item = session.poll(&plugin.name, &parameters, mode == Mode::Preview).await?;
            let Some(item) = item else { break };
            polls += 1;
            if ids.insert(item.id()) {
                match self.enqueue_item(plugin, &item, mode, round).await {
                    // Stop, because the next item would fail too, and a plugin may return each item
                    // only once.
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

    async fn enqueue_item(
        &self,
        plugin: &PluginTrigger,
        item: &Item,
        mode: Mode,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let fields =
            item.fields(&COMMON_FIELDS).map_err(|name| AutomationError::Field(name.into()))?;
        let event = self.event(self.item_origin(plugin, item), &plugin.full_name(), &item.id());
        self.enqueue(event, &fields, mode, round).await
    }
}

impl PluginTrigger {
    /// Returns the name as it is written in `trigger_type`.
    pub(super) fn full_name(&self) -> String {
        format!("{}/{}", self.alias, self.name)
    }
}
