//! Measures the floors: the simplest synced append that each storage engine can do.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    thread,
    time::Instant,
};

use rusqlite::Connection;

use crate::{
    Result,
    trial::{Backend, EVENT_BYTES, Report, Trial, TrialRequest, ms_since, random_hex},
};

/// The tables that the Postgres floor needs.
pub(crate) const POSTGRES_TABLES: &str = "
    CREATE TABLE trees (id bigint PRIMARY KEY, fence bigint, seq bigint);
    CREATE TABLE events (tree bigint, seq bigint, payload text, PRIMARY KEY (tree, seq));
    INSERT INTO trees SELECT generate_series(0, 31), 1, 0;";

pub(crate) fn run(TrialRequest { trial, place }: &TrialRequest) -> Result<()> {
    let report = match trial.backend {
        Backend::Sqlite => sqlite(trial, Path::new(place)),
        Backend::Jsonl => files(trial, Path::new(place)),
        Backend::Postgres => postgres(trial, place),
    };
    report?.print_and_wait()
}

fn time_each(count: usize, mut append: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let timed = |_| {
        let sent = Instant::now();
        append().map(|()| ms_since(sent))
    };
    (0..count).map(timed).collect()
}

/// Runs one prepared insert per commit, on a single connection.
///
/// The page size and the log size are as small as abide's, which makes each sync faster.
fn sqlite(trial: &Trial, folder: &Path) -> Result<Report> {
    let db = Connection::open(folder.join("state.db"))?;
    db.execute_batch(
        "PRAGMA page_size = 1024;
         PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA wal_autocheckpoint = 512;
         CREATE TABLE events (payload TEXT);",
    )?;
    let (mut insert, event) =
        (db.prepare("INSERT INTO events VALUES (?)")?, random_hex(EVENT_BYTES));
    let began = Instant::now();
    let latencies_ms = time_each(trial.count, || Ok(insert.execute([&event]).map(drop)?))?;
    let elapsed_ms = ms_since(began);
    let stored: i64 = db.query_row("SELECT count(*) FROM events", [], |row| row.get(0))?;
    assert_eq!(usize::try_from(stored)?, trial.count);
    Ok(Report { elapsed_ms, latencies_ms })
}

/// Writes and syncs each event. Each writer has its own file and thread.
fn files(trial: &Trial, folder: &Path) -> Result<Report> {
    let event = random_hex(EVENT_BYTES);
    let write = |number: usize| -> Result<_> {
        let mut file = File::create(folder.join(number.to_string()))?;
        let latencies_ms = time_each(trial.count, || {
            file.write_all(event.as_bytes())?;
            Ok(file.sync_data()?)
        })?;
        assert_eq!(file.metadata()?.len(), (trial.count * EVENT_BYTES) as u64);
        Ok(latencies_ms)
    };
    let began = Instant::now();
    let latencies_ms = thread::scope(|scope| {
        let writers: Vec<_> = (0..trial.width).map(|it| scope.spawn(move || write(it))).collect();
        writers
            .into_iter()
            .map(|it| it.join().expect("no writer panics"))
            .collect::<Result<Vec<_>>>()
    })?;
    Ok(Report { elapsed_ms: ms_since(began), latencies_ms: latencies_ms.concat() })
}

/// Runs pgbench with one prepared statement, which checks a fence and inserts an event.
fn postgres(trial: &Trial, url: &str) -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let script = format!(
        "WITH owned AS (
             UPDATE trees SET seq = seq + 1 WHERE id = :client_id AND fence = 1 RETURNING id, seq
         ) INSERT INTO events SELECT id, seq, '{}' FROM owned",
        random_hex(EVENT_BYTES)
    );
    fs::write(folder.path().join("append.sql"), script)?;
    let output = Command::new("pgbench")
        .args(["--no-vacuum", "--protocol=prepared", "--file=append.sql", "--log", url])
        .arg(format!("--client={}", trial.width))
        .arg(format!("--jobs={}", thread::available_parallelism()?.get().min(trial.width)))
        .arg(format!("--transactions={}", trial.count))
        .current_dir(&folder)
        .output()?;
    let summary = String::from_utf8(output.stdout)?;
    let rate = summary.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
    let rate: f64 = rate.ok_or_else(|| String::from_utf8_lossy(&output.stderr))?.parse()?;

    // Each pgbench thread writes a log. Its third column is a transaction's time in microseconds.
    fs::remove_file(folder.path().join("append.sql"))?;
    let mut latencies_ms = Vec::new();
    for log in fs::read_dir(&folder)? {
        for line in fs::read_to_string(log?.path())?.lines() {
            latencies_ms.push(line.split(' ').nth(2).unwrap_or_default().parse::<f64>()? / 1e3);
        }
    }
    assert_eq!(latencies_ms.len(), trial.count * trial.width);
    Ok(Report { elapsed_ms: latencies_ms.len() as f64 / rate * 1e3, latencies_ms })
}
