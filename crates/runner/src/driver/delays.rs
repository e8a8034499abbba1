//! Decides how long to wait before a provider is called again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abide_store_api::Timestamp;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::{SuspendCause, Suspension};

/// A longer delay is shortened to this, so that one wrong header cannot park a tree indefinitely.
const MAX_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

/// How long workers wait before retrying a tree after an outage. The delay doubles with each
/// suspension, up to [`MAX_RETRY_DELAY`].
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
pub(super) const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);

/// The delay for each model, with the provider's message. All of a tree's agents share the delays.
#[derive(Clone, Default)]
pub(super) struct Delays {
    by_model: Arc<Mutex<HashMap<String, (Instant, String)>>>,
    ended: Arc<Notify>,
}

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

    /// Sleeps for `delay`, or until the delays are [ended](Self::end).
    pub(super) async fn sleep(&self, delay: Duration) {
        timeout(delay, self.ended.notified()).await.ok();
    }

    /// Ends every delay, because a person has asked to try now.
    pub(super) fn end(&self) {
        self.lock().clear();
        self.ended.notify_waiters();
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
        self.by_model.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn time_left(until: Instant) -> Option<Duration> {
    until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
}

/// Returns how long workers wait before they retry a suspended tree.
pub(super) fn retry_delay(suspensions_without_progress: u32) -> Duration {
    FIRST_RETRY_DELAY
        .saturating_mul(2u32.saturating_pow(suspensions_without_progress.saturating_sub(1)))
        .min(MAX_RETRY_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retry_delay_doubles_from_two_seconds_to_ten_minutes() {
        let seconds = [1, 2, 9, 10, u32::MAX].map(|suspensions_without_progress| {
            retry_delay(suspensions_without_progress).as_secs()
        });
        assert_eq!(seconds, [2, 4, 512, 600, 600]);
    }
}
