//! A command's output, in bounded memory.

use std::{
    collections::VecDeque,
    io::{self, PipeWriter},
    sync::{Mutex, MutexGuard, PoisonError},
};

use abide_core::Secrets;
use tokio::net::unix::pipe;

const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe can hold.
const PIPE_BYTES: usize = 1 << 20;
/// Longer than any key that is known only by its shape.
const KEY_BYTES: usize = 16 << 10;
/// The most that one byte of a secret can take when escaped, as in `\u001b`.
const ESCAPE_BYTES: usize = 6;

/// Reads a pipe, and keeps the start and the end of what comes.
pub struct Capture {
    pipe: pipe::Receiver,
    kept: Mutex<Ends>,
}

impl Capture {
    /// What is kept of a tool's output.
    pub const OUTPUT_BYTES: usize = 8 << 20;
    /// What is kept of a stderr that is read apart.
    pub const STDERR_BYTES: usize = 256 << 10;

    /// A capture that keeps up to `limit_bytes`, and the end of the pipe to give the command.
    pub fn new(limit_bytes: usize) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        let kept = Mutex::new(Ends { half_bytes: limit_bytes / 2, ..Ends::default() });
        Ok((Self { pipe, kept }, writer))
    }

    /// Reads until the pipe closes. Nothing is lost if the future is dropped.
    pub async fn fill(&self) {
        let mut chunk = vec![0; CHUNK_BYTES];
        while self.pipe.readable().await.is_ok() {
            {
                let mut kept = self.kept();
                match self.pipe.try_read(&mut chunk) {
                    Ok(length @ 1..) => kept.push(&chunk[..length]),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Ok(0) | Err(_) => return,
                }
            }
            // A command that never stops printing must not starve its own timeout.
            tokio::task::consume_budget().await;
        }
    }

    /// What has been written so far, redacted.
    ///
    /// It does not wait for the pipe to close, since a daemon may hold it open and go on writing.
    pub fn text(&self, secrets: &Secrets) -> String {
        let mut kept = self.kept();
        let mut chunk = vec![0; CHUNK_BYTES];
        for _ in 0..PIPE_BYTES / CHUNK_BYTES {
            let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut chunk[..]) else { break };
            kept.push(&chunk[..length]);
        }
        kept.text(secrets)
    }

    fn kept(&self) -> MutexGuard<'_, Ends> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Ends {
    half_bytes: usize,
    head: Vec<u8>,
    dropped_bytes: usize,
    tail: VecDeque<u8>,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half_bytes - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half_bytes);
        self.tail.drain(..excess);
        self.dropped_bytes += excess;
    }

    fn text(&mut self, secrets: &Secrets) -> String {
        let redact = |bytes: &[u8]| secrets.redact(&String::from_utf8_lossy(bytes)).into_owned();
        let tail = self.tail.make_contiguous();
        if self.dropped_bytes == 0 {
            return redact(&[&self.head[..], tail].concat());
        }
        // The gap may have split a secret, or a character, so a margin goes from each side of it.
        let longest = secrets.names().filter_map(|name| secrets.value(name)).map(str::len).max();
        let margin = KEY_BYTES + longest.unwrap_or(0) * ESCAPE_BYTES;
        let (head, tail) = (redact(&self.head), redact(tail));
        let (head, before) =
            head.split_at(head.floor_char_boundary(head.len().saturating_sub(margin)));
        let (after, tail) = tail.split_at(tail.ceil_char_boundary(margin));
        let omitted = before.len() + self.dropped_bytes + after.len();
        format!("{head}\n[about {omitted} bytes left out; send long output to a file]\n{tail}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_or_a_character_survives_on_either_edge_of_the_gap() {
        let secrets = Secrets::default().with("KEY", "QQQQQQQQ");
        for shift in 0..12 {
            let mut ends = Ends { half_bytes: 2 * KEY_BYTES + shift, ..Ends::default() };
            ends.push("QQQQQQQQ🦀".repeat(KEY_BYTES).as_bytes());
            let text = ends.text(&secrets);
            assert!(text.contains("bytes left out") && text.ends_with("[redacted:KEY]🦀"));
            assert!(!text.contains(['Q', char::REPLACEMENT_CHARACTER]), "shift {shift}");
        }
    }
}
