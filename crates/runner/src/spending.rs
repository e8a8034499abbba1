//! Adds up the tokens and the money that agents have used, from their journals.
//!
//! ```
//! # async fn example(store: &dyn abide_store_api::LocalAgentStore) -> abide_runner::Result<()> {
//! use abide_runner::spending::{self, Grouping, Query};
//! use abide_store_api::Timestamp;
//!
//! let query = Query::new(Timestamp::now().minus(spending::DEFAULT_PERIOD), Grouping::Model);
//! for row in spending::report(store, &query).await?.rows {
//!     println!("{:?} used {} tokens", row.key, row.tally.usage.total_tokens());
//! }
//! # Ok(()) }
//! ```

mod steps;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    str::FromStr,
    time::Duration,
};

use abide_store_api::{LocalAgentStore, Timestamp, overlap};
use futures_util::TryStreamExt;
use jiff::{civil::Date, tz::TimeZone};

use crate::{
    Error, Result, Tally,
    inspect::{self, Filter},
    load,
};

/// The period that the command and the HTTP API report by default.
pub const DEFAULT_PERIOD: Duration = Duration::from_secs(30 * 86_400);

/// The most days after the first that get a row even if nothing was used.
const MAX_EMPTY_DAYS: usize = 3_660;

/// What each row of a [`Report`] stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// The date on which a model replied.
    #[default]
    Day,
    /// The model that replied. The journal does not name the model of a review.
    Model,
    /// The sender of the root run that a step belongs to.
    Person,
}

impl FromStr for Grouping {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "day" => Ok(Self::Day),
            "model" => Ok(Self::Model),
            "person" => Ok(Self::Person),
            _ => Err(Error::Invalid("group by day, model or person".to_owned())),
        }
    }
}

/// Selects the steps to add up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Query {
    /// Counts only the steps that ended at or after this time.
    pub since: Timestamp,
    /// How to group the steps.
    pub by: Grouping,
    /// Counts only the agents of this project.
    pub project: Option<String>,
    /// The IANA name of the time zone in which days begin. The default is UTC.
    pub time_zone: Option<String>,
}

impl Query {
    /// Selects the steps of every project.
    pub fn new(since: Timestamp, by: Grouping) -> Self {
        Self { since, by, project: None, time_zone: None }
    }
}

/// The usage of one day, model or person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The date, such as `2026-01-31`, or the name. It is `None` if that was not recorded.
    pub key: Option<String>,
    /// The steps, with their tokens and cost. It counts no calls or subagents.
    pub tally: Tally,
}

/// The result of [`report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Days are in order, from the first with usage to the last. Other rows have the highest known
    /// cost first, and then the most tokens.
    pub rows: Vec<Row>,
    /// The sum of the rows.
    pub total: Tally,
}

/// Adds up the steps of all runs, finished or not, at every depth.
///
/// The history that a fork or a repair has copied from another tree is not counted again. A tree
/// that cannot be read is skipped with a warning.
///
/// # Errors
///
/// Returns [`Error::Invalid`] if the time zone is unknown, and [`Error::Store`] if the store fails.
pub async fn report(store: &dyn LocalAgentStore, query: &Query) -> Result<Report> {
    let zone = match &query.time_zone {
        None => TimeZone::UTC,
        Some(name) => TimeZone::get(name).map_err(|_| {
            Error::Invalid(format!("{name:?} is not a time zone, such as Europe/Paris"))
        })?,
    };
    let filter = Filter { since: Some(query.since), ..Filter::of_project(query.project.clone()) };
    let since = query.since;
    let mut trees = overlap::each(
        inspect::roots(store, filter),
        |_| 6,
        |root| async move {
            let read = steps::of_tree(store, &root.agent_id, since).await;
            load::skip_unreadable(&root.agent_id.as_tree(), read)
        },
    );
    let (mut groups, mut counted) = (BTreeMap::<Option<String>, Tally>::new(), HashSet::new());
    while let Some(steps) = trees.try_next().await? {
        for step in steps.unwrap_or_default() {
            if !counted.insert(step.id) {
                continue;
            }
            let key = match query.by {
                Grouping::Day => jiff::Timestamp::from_millisecond(step.at.0)
                    .ok()
                    .map(|at| zone.to_datetime(at).date().to_string()),
                Grouping::Model => step.model,
                Grouping::Person => step.person,
            };
            *groups.entry(key).or_default() += Tally::step(step.usage);
        }
    }
    if query.by == Grouping::Day {
        add_empty_days(&mut groups);
    }
    let mut rows: Vec<_> = groups.into_iter().map(|(key, tally)| Row { key, tally }).collect();
    if query.by != Grouping::Day {
        rows.sort_by_key(|row| Reverse((row.tally.usage.cost, row.tally.usage.total_tokens())));
    }
    Ok(Report { total: rows.iter().map(|row| row.tally).sum(), rows })
}

fn add_empty_days(groups: &mut BTreeMap<Option<String>, Tally>) {
    let days: Vec<Date> = groups.keys().flatten().filter_map(|day| day.parse().ok()).collect();
    let following = std::iter::successors(days.first().copied(), |day| day.tomorrow().ok());
    for day in following.take_while(|day| Some(day) < days.last()).take(MAX_EMPTY_DAYS) {
        groups.entry(Some(day.to_string())).or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_without_usage_get_a_row() {
        let used = ["2026-02-27", "2026-03-02"];
        let mut groups = BTreeMap::from(used.map(|day| (Some(day.to_owned()), Tally::default())));
        add_empty_days(&mut groups);
        let days: Vec<_> = groups.into_keys().flatten().collect();
        assert_eq!(days, ["2026-02-27", "2026-02-28", "2026-03-01", "2026-03-02"]);
    }
}
