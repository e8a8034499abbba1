//! Tests of schedules, using a simulated clock.

use abide_runner::{control, inspect};
use abide_store_api::{Entry, EntryChange, EntryCommit, EntryQuery, Expect, Json, Timestamp};
use abide_triggers::{Automations, Mode};
use futures_util::{TryStreamExt, future::join_all};

use crate::support::{TestProject, prompts};

fn settings(cron: &str, more: &str) -> String {
    format!("[automations.report]\nschedule = '{cron}'\nprompt = '${{scheduled_for}}'\n{more}")
}

fn at(time: &str) -> Timestamp {
    Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

async fn poll_at(automations: &Automations, time: &str) -> Vec<String> {
    prompts(automations.poll(at(time), Mode::Queue).await)
}

/// Returns the ticks that fire when the schedule is polled about every 7 minutes for `hours`.
async fn ticks(cron: &str, more: &str, from: &str, hours: i64) -> Vec<String> {
    let (project, mut fired) = (TestProject::new(), Vec::new());
    let automations = project.load(&settings(cron, more));
    for offset_ms in (0..hours * 3_600_000).step_by(420_007) {
        fired.extend(prompts(
            automations.poll(Timestamp(at(from).0 + offset_ms), Mode::Queue).await,
        ));
    }
    fired
}

#[tokio::test]
async fn a_new_or_edited_schedule_does_not_fire_for_the_past() {
    let project = TestProject::new();
    let daily = project.load(&settings("0 9 * * *", "start_date = 2020-01-01"));
    assert!(poll_at(&daily, "2026-05-04T09:00:30Z").await.is_empty());
    assert!(poll_at(&daily, "2026-05-05T08:59:59.999Z").await.is_empty());
    assert_eq!(poll_at(&daily, "2026-05-05T09:00:00Z").await, ["2026-05-05T09:00:00+00:00"]);
    let hourly = project.load(&settings("0 * * * *", ""));
    assert!(poll_at(&hourly, "2026-05-05T15:30:00Z").await.is_empty());
}

#[tokio::test]
async fn a_cursor_of_a_newer_format_is_refused_untouched() {
    let project = TestProject::new();
    let (daily, store) = (project.load(&settings("0 9 * * *", "")), &project.options.store);
    poll_at(&daily, "2026-05-04T08:00:00Z").await;
    let cursor = async || store.entries(EntryQuery::default()).await.unwrap().items.remove(0);
    let Entry { namespace, key, .. } = cursor().await;
    let newer = Json::parse(r#"{"format":2,"until":0}"#).unwrap();
    let change = EntryChange { namespace, key, value: Some(newer.clone()), expect: Expect::Any };
    store.commit(EntryCommit::new([change]).into()).await.unwrap();

    let round = daily.poll(at("2026-05-04T09:00:00Z"), Mode::Queue).await.remove(0);
    assert!(round.errors[0].to_string().contains("upgrade abide"), "{:?}", round.errors);
    assert!(round.found.is_empty());
    assert_eq!(cursor().await.value, newer);
}

#[tokio::test]
async fn missed_ticks_merge_into_the_latest() {
    for (cron, now, latest) in [
        ("* * * * *", "2036-03-01T10:20:30Z", "2036-03-01T10:20:00+00:00"),
        ("* 3 * * *", "2026-09-09T23:00:00Z", "2026-09-09T03:59:00+00:00"),
        ("0 0 29 2 *", "2033-01-01T00:00:00Z", "2032-02-29T00:00:00+00:00"),
        ("0 9 * * 1-5", "2026-05-17T12:00:00Z", "2026-05-15T09:00:00+00:00"),
    ] {
        let project = TestProject::new();
        let automations = project.load(&settings(cron, ""));
        poll_at(&automations, "2026-01-01T00:00:01Z").await;
        assert_eq!(poll_at(&automations, now).await, [latest]);
        assert!(poll_at(&automations, now).await.is_empty());
    }
}

#[tokio::test]
async fn a_time_of_day_fires_once_when_daylight_saving_starts_or_ends() {
    let zone = "timezone = 'America/New_York'";
    assert_eq!(
        ticks("30 2,14 * * *", zone, "2026-03-07T12:00:00Z", 45).await,
        [
            "2026-03-07T14:30:00-05:00",
            "2026-03-08T03:00:00-04:00",
            "2026-03-08T14:30:00-04:00",
            "2026-03-09T02:30:00-04:00"
        ]
    );
    assert_eq!(
        ticks("30 1 * * *", zone, "2026-10-31T12:00:00Z", 48).await,
        ["2026-11-01T01:30:00-04:00", "2026-11-02T01:30:00-05:00"]
    );
}

#[tokio::test]
async fn an_interval_follows_elapsed_time_when_daylight_saving_starts_or_ends() {
    let zone = "[agents.defaults]\ntimezone = 'Europe/Berlin'";
    assert_eq!(
        ticks("30 * * * *", zone, "2026-03-29T00:00:00Z", 2).await,
        ["2026-03-29T01:30:00+01:00", "2026-03-29T03:30:00+02:00"]
    );
    assert_eq!(
        ticks("30 * * * *", zone, "2026-10-25T00:00:00Z", 3).await,
        ["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00", "2026-10-25T03:30:00+01:00"]
    );
}

#[tokio::test]
async fn start_and_end_dates_are_included_and_in_the_schedules_zone() {
    let dates = "timezone = 'Asia/Tokyo'\nstart_date = 2026-06-02\nend_date = '2026-06-02'";
    assert_eq!(
        ticks("0 0,23 * * *", dates, "2026-05-31T00:00:00Z", 96).await,
        ["2026-06-02T00:00:00+09:00", "2026-06-02T23:00:00+09:00"]
    );
    let times = "start_date = 2026-06-02T01:00:00\nend_date = 2026-06-02T04:00:00+02:00";
    assert_eq!(
        ticks("0 * * * *", times, "2026-06-01T22:00:00Z", 9).await,
        ["2026-06-02T01:00:00+00:00", "2026-06-02T02:00:00+00:00"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_fires_once_among_servers_whose_clocks_differ_and_after_its_agent_is_deleted() {
    let project = TestProject::new();
    let servers = [(); 4].map(|()| project.load(&settings("* * * * *", "")));
    let mut fired = Vec::new();
    for minute in 0..20 {
        let polls = servers.iter().zip([0, 0, 20, 59]).map(|(server, second)| {
            let (server, time) =
                (server.clone(), format!("2026-01-01T00:{minute:02}:{second:02}Z"));
            tokio::spawn(async move { poll_at(&server, &time).await })
        });
        fired.extend(join_all(polls).await.into_iter().flat_map(Result::unwrap));
    }
    let all: Vec<_> = (1..20).map(|minute| format!("2026-01-01T00:{minute:02}:00+00:00")).collect();
    assert_eq!(fired, all);

    let store = &project.options.store;
    let agents: Vec<_> = inspect::roots(&**store, Default::default()).try_collect().await.unwrap();
    assert_eq!(agents.len(), 19);
    for agent in agents {
        control::remove(store, &agent.agent_id).await.unwrap();
    }
    for time in ["2026-01-01T00:10:00Z", "2026-01-01T00:19:59Z"] {
        assert!(poll_at(&servers[0], time).await.is_empty());
    }
}

#[tokio::test]
async fn a_preview_shows_a_due_tick_and_leaves_it_due() {
    let project = TestProject::new();
    let automations = project.load(&settings("0 * * * *", ""));
    let preview = async |time| prompts(automations.poll(at(time), Mode::Preview).await);
    assert!(preview("2026-01-01T00:30:00Z").await.is_empty());
    assert!(poll_at(&automations, "2026-01-01T01:30:00Z").await.is_empty());
    let shown = preview("2026-01-01T02:30:00Z").await;
    assert_eq!((shown.len(), poll_at(&automations, "2026-01-01T02:30:00Z").await), (1, shown));
}

#[test]
fn an_invalid_schedule_is_rejected_with_its_line_and_cause() {
    for (cron, more, cause) in [
        ("0 0 9 * * *", "", "not a five-field cron"),
        ("61 * * * *", "", "not a five-field cron"),
        ("*/0 * * * *", "", "not a five-field cron"),
        ("é * * * *", "", "not a five-field cron"),
        ("0 0 30 2 *", "", "never occurs"),
        ("0 0 * * *", "timezone = 'Mars/Olympus'", "no time zone `Mars/Olympus`"),
        ("0 0 * * *", "end_date = 'soon'", "write `end_date` as"),
        ("0 0 * * *", "start_date = 2027-01-02\nend_date = 2027-01-01", "is before"),
    ] {
        let problem =
            TestProject::new().try_load(&settings(cron, more)).err().unwrap()[0].to_string();
        assert!(problem.starts_with("abide.toml:1: error: automation report: "), "{problem}");
        assert!(problem.contains(cause), "{problem}");
    }
}
