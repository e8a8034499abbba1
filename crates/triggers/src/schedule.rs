//! When a schedule ticks. Nothing here reads a clock.

use abide_project::triggers;
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil, tz::TimeZone};

const MOMENT: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Schedule {
    /// What tells it from another schedule.
    pub(crate) identity: String,
    cron: Cron,
    zone: TimeZone,
    /// Its ticks are within these, both included.
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl Schedule {
    /// Reads a schedule, or says what is wrong with it.
    pub(crate) fn parse(written: &triggers::Schedule) -> Result<Self, String> {
        let zone = match &written.timezone {
            None => TimeZone::UTC,
            Some(name) => TimeZone::get(name).map_err(|_| {
                format!("there is no time zone `{name}`; write one such as Europe/Lisbon or UTC")
            })?,
        };
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // Times of day, however many are listed, tick once on a day when the clocks change.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let text = &written.cron;
        let cron = parser.parse(text).map_err(|error| {
            format!("`{text}` is not five fields of cron, as in \"0 9 * * MON\": {error}")
        })?;
        if cron
            .find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true)
            .is_err()
        {
            return Err(format!("`{text}` names a day that never comes"));
        }
        let bound = |key, text: &Option<String>, time_of_day| {
            let wrong =
                || format!("write `{key}` as 2027-01-31, 2027-01-31T09:00 or with an offset");
            text.as_ref().map(|it| instant(it, time_of_day, &zone).ok_or_else(wrong)).transpose()
        };
        let start = bound("start_date", &written.start_date, civil::Time::MIN)?;
        let end = bound("end_date", &written.end_date, civil::Time::MAX)?;
        if start.zip(end).is_some_and(|(start, end)| end < start) {
            return Err("`end_date` is before `start_date`".to_owned());
        }
        let fields = text.split_whitespace().chain(zone.iana_name());
        let identity = fields.collect::<Vec<_>>().join(" ").to_lowercase();
        Ok(Self { identity, cron, zone, start, end })
    }

    /// Its first tick after `time`, if it has one.
    pub(crate) fn next(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let before_start = self.start.and_then(|start| start.checked_sub(MOMENT).ok());
        let from =
            Timestamp::from_second(time.max(before_start.unwrap_or(time)).as_second()).ok()?;
        let tick = self
            .cron
            .find_next_occurrence(&from.to_zoned_datetime(self.zone.clone()), false)
            .ok()?;
        self.end.is_none_or(|end| tick.timestamp() <= end).then_some(tick)
    }

    /// The last of its ticks after `since` and up to `now`.
    pub(crate) fn latest(&self, since: Timestamp, now: Timestamp) -> Option<ZonedDateTime> {
        let next = |time| self.next(time).filter(|tick| tick.timestamp() <= now);
        let mut latest = next(since)?;
        // Halving the time that is left makes a year of missed minutes cost twenty steps.
        let mut barren_from = now;
        while let Some(tick) = next(latest.timestamp()) {
            let middle = tick.timestamp() + barren_from.duration_since(tick.timestamp()) / 2;
            latest = next(middle).unwrap_or_else(|| {
                barren_from = middle;
                tick
            });
        }
        Some(latest)
    }
}

/// A time with an offset, or a time or a date in `zone`.
fn instant(text: &str, time_of_day: civil::Time, zone: &TimeZone) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        let local = match text.contains(['T', 't', ' ']) {
            true => text.parse().ok()?,
            false => text.parse::<civil::Date>().ok()?.to_datetime(time_of_day),
        };
        zone.to_timestamp(local).ok()
    })
}
