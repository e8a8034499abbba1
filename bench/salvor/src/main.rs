//! Benchmarks appends to salvor's SQLite store.
//!
//! `bench/harness/benches/compare/trial.rs` defines the argument and the report.

use std::{env, error::Error, io, path::Path, sync::Arc, time::Instant};

use salvor_core::{Event, EventEnvelope, RunId, SequenceNumber};
use salvor_store::{EventStore, SqliteStore, StoreError};
use serde_json::{Value, json};
use time::OffsetDateTime;

/// The output size that makes an event about 300 bytes, including its envelope.
const OUTPUT_BYTES: usize = 100;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let trial: Value = serde_json::from_str(&env::args().nth(1).ok_or("no trial was given")?)?;
    let number = |name| trial[name].as_u64().ok_or("the trial lacks a number");
    let (count, width) = (number("count")?, number("width")?);
    let place = Path::new(trial["place"].as_str().ok_or("the trial has no place")?);
    let store = Arc::new(SqliteStore::open(place.join("state.db"))?);

    let runs: Vec<_> = (0..width).map(|_| RunId::new()).collect();
    let began = Instant::now();
    let writers: Vec<_> =
        runs.iter().map(|run| tokio::spawn(append(store.clone(), *run, count))).collect();
    let mut latencies_ms = Vec::new();
    for writer in writers {
        latencies_ms.extend(writer.await??);
    }
    let elapsed_ms = ms_since(began);

    for run in runs {
        assert_eq!(store.read_log(run).await?.len() as u64, count);
    }
    println!("{}", json!({ "elapsedMs": elapsed_ms, "latenciesMs": latencies_ms }));
    io::read_to_string(io::stdin())?;
    Ok(())
}

async fn append(store: Arc<SqliteStore>, run: RunId, count: u64) -> Result<Vec<f64>, StoreError> {
    let mut latencies_ms = Vec::new();
    for seq in (0..count).map(SequenceNumber::new) {
        let output = "x".repeat(OUTPUT_BYTES).into();
        let event =
            Event::ToolCallCompleted { seq, output, deduplicated_from: None, settled_by: None };
        let sent = Instant::now();
        store.append(&EventEnvelope::new(run, seq, OffsetDateTime::now_utc(), event)).await?;
        latencies_ms.push(ms_since(sent));
    }
    Ok(latencies_ms)
}

fn ms_since(instant: Instant) -> f64 {
    instant.elapsed().as_secs_f64() * 1e3
}
