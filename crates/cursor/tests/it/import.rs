//! Tests that import stores written by the real SDK.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use abide_cursor::{ImportError, Imported, Options, import};
use serde_json::json;

use crate::support::{Backend, Service, on_every_backend};

on_every_backend!(
    a_sqlite_store_is_imported_completely_with_its_log,
    a_jsonl_store_is_imported_completely
);

async fn a_sqlite_store_is_imported_completely_with_its_log(service: Service) {
    let (source, contents) = fill(&service, "sqlite");
    assert!(fs::metadata(source.join("index.db-wal")).unwrap().len() > 0);
    fs::remove_file(source.join("index.db-shm")).unwrap();
    assert_imported_completely(&service, &source, &contents).await;
}

async fn a_jsonl_store_is_imported_completely(service: Service) {
    let (source, contents) = fill(&service, "jsonl");
    assert_imported_completely(&service, &source, &contents).await;
}

async fn assert_imported_completely(service: &Service, source: &Path, contents: &str) {
    let before = files(source);
    let (one, other) = tokio::join!(run_import(service, source), run_import(service, source));
    assert_eq!((one.events + other.events, one.left_out, other.left_out), (123, vec![], vec![]));
    assert_eq!(service.node("dump.mjs", &["abide"]), contents);

    let again = run_import(service, source).await;
    assert_eq!((added(&again), again.unchanged_agents), ([0; 4], 2));
    assert!(files(source) == before, "the source was changed");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_interrupted_within_a_runs_events_resumes() {
    let service = Service::start(Backend::Memory).await;
    let (source, contents) = fill(&service, "jsonl");
    let events = source.join("run_events.ndjson");
    let whole = edit(&events, |text| text.split_inclusive('\n').take(70).collect());
    assert_eq!(added(&run_import(&service, &source).await), [2, 3, 70, 2]);

    // Save the file as an editor on Windows would, with a byte order mark and CRLF line endings.
    fs::write(&events, format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n"))).unwrap();
    let rest = run_import(&service, &source.join("agents.ndjson")).await;
    assert_eq!((added(&rest), rest.left_out), ([0, 0, 53, 0], vec![]));
    assert_eq!(service.node("dump.mjs", &["abide"]), contents);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_differ_in_the_store_are_kept_and_reported() {
    let service = Service::start(Backend::Memory).await;
    let (source, _) = fill(&service, "jsonl");
    run_import(&service, &source).await;
    let (agent, run) = (crate::support::agent("agent-busy"), crate::support::run);
    for (operation, input) in [
        ("agents.update", json!({"agent": agent})),
        ("runs.update", json!({"run": run("agent-done", "run-long")})),
        ("runEvents.delete", json!({"filter": {"runIds": ["run-bad"]}})),
        ("runEvents.append", json!({"runId": "run-bad", "eventType": "other"})),
        ("checkpoints.update", json!({"agentId": "agent-done", "blobId": "0a", "data": ""})),
    ] {
        service.ok(operation, input).await;
    }
    let before = service.node("dump.mjs", &["abide"]);
    let left_out = run_import(&service, &source).await.left_out;
    assert_eq!(
        Vec::from_iter(left_out.iter().map(|it| &it.what)),
        [
            r#"agent "agent-busy""#,
            r#"blob "0a" of agent "agent-done""#,
            r#"the events of run "run-bad" from 1 on"#,
            r#"run "run-long""#,
        ]
    );
    assert_eq!(service.node("dump.mjs", &["abide"]), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_lines_are_reported_by_location_and_the_rest_is_imported() {
    let service = Service::start(Backend::Memory).await;
    let (source, _) = fill(&service, "jsonl");
    edit(&source.join("agents.ndjson"), |text| text.replace(r#""5ec2e7""#, r#""5ec2e7"#));
    edit(&source.join("run_events.ndjson"), |text| text.replace(r#""seq":101,"#, ""));
    let imported = run_import(&service, &source).await;
    assert_eq!(added(&imported), [1, 2, 103, 1]);
    let report: String = imported.left_out.iter().map(|it| format!("{it}\n")).collect();
    for part in [
        "agents.ndjson:2: expected a JSON object, but found invalid JSON at column",
        r#"runs.ndjson:3: agent "agent-busy" does not exist"#,
        "run_events.ndjson:101: seq must be",
        r#"the events of run "run-long" from 102 on: event 101 is missing"#,
    ] {
        assert!(report.contains(part) && !report.contains("5ec2e7"), "{part} in {report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_row_is_reported_and_a_newer_database_refused() {
    let service = Service::start(Backend::Memory).await;
    let (source, _) = fill(&service, "sqlite");
    let index = rusqlite::Connection::open(source.join("index.db")).unwrap();
    let damage = "UPDATE runs SET usage_json = '{' WHERE run_id = 'run-live';
                  ALTER TABLE runs DROP COLUMN model_max_mode";
    index.execute_batch(damage).unwrap();
    let imported = run_import(&service, &source).await;
    assert_eq!(added(&imported), [2, 2, 123, 2]);
    assert!(imported.left_out[0].to_string().ends_with("row 3 of runs: malformed JSON"));

    index.execute_batch("PRAGMA user_version = 1").unwrap();
    let error = import(&source, service.store.clone(), Options::default()).await.unwrap_err();
    assert!(error.to_string().ends_with("format 1, and this abide reads up to 0"), "{error}");
    let error = import(&service.home, service.store.clone(), Options::default()).await;
    assert!(matches!(error, Err(ImportError::NotAStore(_))));
}

/// Creates an SDK store, and returns its path and its contents as the SDK reads them.
fn fill(service: &Service, kind: &str) -> (PathBuf, String) {
    let source = service.home.join("source");
    let contents = service.node("fill.mjs", &[kind, source.to_str().unwrap()]);
    (source, contents)
}

async fn run_import(service: &Service, source: &Path) -> Imported {
    import(source, service.store.clone(), Options::default()).await.unwrap()
}

fn added(imported: &Imported) -> [u64; 4] {
    [imported.agents, imported.runs, imported.events, imported.blobs]
}

/// Changes a file, and returns its previous contents.
fn edit(path: &Path, change: impl Fn(&str) -> String) -> String {
    let text = fs::read_to_string(path).unwrap();
    fs::write(path, change(&text)).unwrap();
    text
}

/// Records every file and folder under `path`. A folder's modification time reveals a file that was
/// created and then deleted.
fn files(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Option<Vec<u8>>)> {
    let state = (fs::metadata(path).unwrap().modified().unwrap(), fs::read(path).ok());
    let entries = fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|it| files(&it.unwrap().path())).chain([(path.to_owned(), state)]).collect()
}
