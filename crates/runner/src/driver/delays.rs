//! Remembers how long providers have asked not to be called.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abide_store_api::Timestamp;
use tokio::time::Instant;

use crate::{SuspendCause, Suspension};

/// A longer delay is shortened to this, so that one wrong header cannot park a tree indefinitely.
const MAX_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The delay for each model, with the provider's message. All of a tree's agents share the delays.
#[derive(Clone, Default)]
pub(super) struct Delays(Arc<Mutex<HashMap<String, (Instant, String)>>>);

impl Delays {
    pub(super) fn add(&self, model: &str, delay: Duration, message: &str) {
        let until = Instant::now() + delay.min(MAX_DELAY);
        let mut delays = self.lock();
        if delays.get(model).is_none_or(|(earlier, _)| *earlier < until) {
            delays.insert(model.to_owned(), (until, message.to_owned()));
        }
    }

    /// Returns what is left of the delay for `model`, and the provider's message.
    pub(super) fn remaining(&self, model: &str) -> Option<(Duration, String)> {
        let delays = self.lock();
        let (until, message) = delays.get(model)?;
        Some((time_left(*until)?, message.clone()))
    }

    /// Adds the end of the longest delay to a suspension that a worker would otherwise resume.
    pub(super) fn add_to(&self, mut suspension: Suspension) -> Suspension {
        use SuspendCause::{Outage, Settings, Stopped};
        if matches!(suspension.cause, Outage | Settings | Stopped) {
            let longest = self.lock().values().filter_map(|(until, _)| time_left(*until)).max();
            suspension.retry_at = longest.map(|delay| Timestamp::now().plus(delay));
        }
        suspension
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Instant, String)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn time_left(until: Instant) -> Option<Duration> {
    until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
}
