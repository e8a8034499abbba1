//! Fires a schedule.
//!
//! A cursor in the store records the time up to which ticks have been handled. The cursor only
//! determines which tick is due. Each tick's idempotency key ensures that it runs once, so servers
//! do not need to coordinate.

use std::time::Duration;

use abide_store_api::{EntryChange, EntryCommit, Expect, Json, StoreError, StoreExt, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::{Automation, AutomationError, Mode, Round, TICK_FIELD};
use crate::schedule::Schedule;

const CURSORS: &str = "abide.schedules";
const FORMAT: u32 = 1;
/// How often to read the wall clock. A single timer would fire late after the machine has slept.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Cursor {
    until: Timestamp,
}

impl Automation {
    pub(super) async fn tick(&self, schedule: &Schedule, now: Timestamp, mode: Mode) -> Round {
        let mut round = Round::of(self);
        round.next_tick =
            schedule.next(instant(now)).map(|it| Timestamp(it.timestamp().as_millisecond()));
        if let Err(error) = self.fire(schedule, now, mode, &mut round).await {
            round.errors.push(error);
        }
        round
    }

    pub(super) async fn watch_schedule(
        &self,
        schedule: &Schedule,
        report: &(impl Fn(Round) + Sync),
    ) {
        loop {
            let now = Timestamp::now();
            let round = self.tick(schedule, now, Mode::Queue).await;
            let retry = (!round.errors.is_empty()).then(|| now.plus(RETRY));
            let wake = retry.or(round.next_tick);
            report(round);
            let Some(wake) = wake else { return };
            while let Ok(left_ms @ 1..) = u64::try_from(wake.0 - Timestamp::now().0) {
                sleep(CLOCK_POLL_INTERVAL.min(Duration::from_millis(left_ms))).await;
            }
        }
    }

    async fn fire(
        &self,
        schedule: &Schedule,
        now: Timestamp,
        mode: Mode,
        round: &mut Round,
    ) -> Result<(), AutomationError> {
        let (store, key) = (&self.options.store, self.cursor_key(schedule));
        let stored = store.entry(CURSORS, &key).await?;
        if let Some(stored) = &stored {
            let place = format!("the cursor of automation {}", self.id);
            let Cursor { until } = stored.value.decode_versioned(FORMAT, place)?;
            let Some(tick) = schedule.latest(instant(until), instant(now)) else { return Ok(()) };
            let time = tick.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string();
            let origin = self.origin(json!({"scheduledFor": time}));
            let mut event = self.event(origin, "cron", &tick.timestamp().as_second().to_string());
            event.title = Some(format!("{} at {time}", self.id));
            self.enqueue(event, &[(TICK_FIELD, &time)], mode, round).await?;
        }
        if mode == Mode::Preview {
            return Ok(());
        }
        let moved = Json::encode_versioned(&Cursor { until: now }, FORMAT);
        let change = EntryChange {
            namespace: CURSORS.to_owned(),
            key,
            value: Some(moved.expect("a time is a number")),
            expect: stored.map_or(Expect::Absent, |stored| Expect::Version(stored.version)),
        };
        match store.commit(EntryCommit::new(vec![change]).into()).await {
            // A conflict means that another server has already advanced the cursor.
            Ok(_) | Err(StoreError::Conflict(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the cursor's key. The key depends on the schedule's times, so an edited schedule
    /// gets a new cursor and does not fire for past ticks.
    fn cursor_key(&self, schedule: &Schedule) -> String {
        let identity = json!([self.options.project, schedule.identity]).to_string();
        format!("{}:{}", self.id, hex::encode(&Sha256::digest(identity)[..10]))
    }
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_round_trips() {
        assert_reads_back::<Cursor>(serde_json::json!({"until": 1}));
    }
}
