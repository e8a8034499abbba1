//! What every measured program is asked, and what it answers.
//!
//! A program gets an [`Order`] as its last argument, in JSON. It does the work, checks that it was
//! done, prints a [`Report`] on one line, and then waits for its input to close, so that its peak
//! memory can be read.

use std::{fmt, io, time::Instant};

use serde::{Deserialize, Serialize};

use crate::Result;

/// The size of an appended event's JSON.
pub(crate) const EVENT_BYTES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Program {
    Abide,
    /// The least that a backend can do and still sync.
    Floor,
    Cursor,
    Dbos,
    LangGraph,
    Salvor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Backend {
    Sqlite,
    Jsonl,
    Postgres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Workload {
    /// Events, each in its own commit.
    Appends,
    /// Turns whose tool only reads.
    Reads,
    /// Turns whose tool writes.
    Writes,
    /// As `Reads`, but the last request is never answered. It reports once every run waits on it.
    Stall,
    /// Takes up a run that was killed in `Stall`, and reports when that request is sent again.
    Resume,
    /// Adds root agents that are waiting for a worker.
    Fill,
    /// Listings of the 50 newest agents.
    List,
    /// Claims from the queue.
    Claim,
    /// Appends, each of which ends a watch by another handle.
    Wakes,
}

/// A workload, `count` times over in each of `width` trees at once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) program: Program,
    pub(crate) backend: Backend,
    pub(crate) workload: Workload,
    pub(crate) count: usize,
    pub(crate) width: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    #[serde(flatten)]
    pub(crate) trial: Trial,
    /// A folder, or the URL of a database.
    pub(crate) place: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// How long all the operations took, without starting up or checking.
    pub(crate) elapsed_ms: f64,
    /// How long each took.
    pub(crate) latencies_ms: Vec<f64>,
}

impl Report {
    /// Prints it, and waits to be dismissed.
    pub(crate) fn deliver(&self) -> Result<()> {
        println!("{}", serde_json::to_string(self)?);
        io::read_to_string(io::stdin())?;
        Ok(())
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = match self.program {
            Program::Abide => "abide",
            Program::Floor => "floor",
            Program::Cursor => "Cursor SDK",
            Program::Dbos => "DBOS",
            Program::LangGraph => "LangGraph",
            Program::Salvor => "salvor",
        };
        let backend = match (self.program, self.backend) {
            (Program::Cursor, Backend::Sqlite) => "SQLite, unsynced",
            (Program::Floor, Backend::Jsonl) => "files",
            (_, Backend::Sqlite) => "SQLite",
            (_, Backend::Jsonl) => "JSONL",
            (_, Backend::Postgres) => "Postgres",
        };
        write!(f, "{program}, {backend}")
    }
}

pub(crate) fn ms_since(instant: Instant) -> f64 {
    instant.elapsed().as_secs_f64() * 1e3
}

/// Text that compresses no better than hashes do.
pub(crate) fn random_hex(size_bytes: usize) -> String {
    let (mut bytes, mut text) = (vec![0; size_bytes / 2], vec![0; size_bytes]);
    fastrand::fill(&mut bytes);
    // `hex::encode` is slow enough to show in a turn.
    hex::encode_to_slice(bytes, &mut text).expect("the size is even");
    String::from_utf8(text).expect("hex is ASCII")
}
