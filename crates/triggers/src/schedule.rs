//! Computes the times at which a schedule ticks. This module never reads a clock.

use abide_project::triggers;
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil, tz::TimeZone};

const ONE_SECOND: SignedDuration = SignedDuration::from_secs(1);

pub(crate) struct Schedule {
    /// The normalised cron expression and time zone, which identify the schedule.
    pub(crate) identity: String,
    cron: Cron,
    zone: TimeZone,
    /// The inclusive bounds on the schedule's ticks.
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl Schedule {
    /// Parses a schedule, or returns a description of the problem.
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
            // Each fixed time of day ticks exactly once on a day when daylight saving starts or
            // ends.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let text = &written.cron;
        let cron = parser.parse(text).map_err(|error| {
            format!("`{text}` is not a five-field cron expression such as \"0 9 * * MON\": {error}")
        })?;
        if cron
            .find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true)
            .is_err()
        {
            return Err(format!("`{text}` specifies a date that never occurs"));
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

    /// Returns the first tick after `time`, if there is one.
    pub(crate) fn next(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let before_start = self.start.and_then(|start| start.checked_sub(ONE_SECOND).ok());
        let from =
            Timestamp::from_second(time.max(before_start.unwrap_or(time)).as_second()).ok()?;
        let tick = self
            .cron
            .find_next_occurrence(&from.to_zoned_datetime(self.zone.clone()), false)
            .ok()?;
        self.end.is_none_or(|end| tick.timestamp() <= end).then_some(tick)
    }

    /// Returns the last tick that is after `since` and not after `now`.
    pub(crate) fn latest(&self, since: Timestamp, now: Timestamp) -> Option<ZonedDateTime> {
        let next = |time| self.next(time).filter(|tick| tick.timestamp() <= now);
        let mut latest = next(since)?;
        // Use a binary search, so that a year of missed one-minute ticks takes about twenty steps.
        let mut no_ticks_after = now;
        while let Some(tick) = next(latest.timestamp()) {
            let middle = tick.timestamp() + no_ticks_after.duration_since(tick.timestamp()) / 2;
            latest = next(middle).unwrap_or_else(|| {
                no_ticks_after = middle;
                tick
            });
        }
        Some(latest)
    }
}

/// Parses a time with an offset, or a local time or date in `zone`. A date uses `time_of_day`.
fn instant(text: &str, time_of_day: civil::Time, zone: &TimeZone) -> Option<Timestamp> {
    text.parse().ok().or_else(|| {
        let local = match text.contains(['T', 't', ' ']) {
            true => text.parse().ok()?,
            false => text.parse::<civil::Date>().ok()?.to_datetime(time_of_day),
        };
        zone.to_timestamp(local).ok()
    })
}
