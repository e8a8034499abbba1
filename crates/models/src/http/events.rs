//! Splits a response body into server-sent events.
//!
//! The splitter works on bytes, so it tolerates invalid UTF-8 and characters that are split between
//! chunks.

use std::mem;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    pub(super) data: Vec<u8>,
    /// Whether the event is named `error`. Other names are ignored, because the data repeats them.
    pub(super) is_error: bool,
}

#[derive(Default)]
pub(super) struct EventSplitter {
    line: Vec<u8>,
    after_carriage_return: bool,
    event: Event,
}

impl EventSplitter {
    /// Processes the next chunk of the body, and returns the events that it completes.
    pub(super) fn push(&mut self, chunk: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for &byte in chunk {
            match (byte, mem::replace(&mut self.after_carriage_return, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => events.extend(self.end_line()),
                _ => self.line.push(byte),
            }
        }
        events
    }

    /// Returns the last event, if the body ended without a blank line after it.
    pub(super) fn finish(mut self) -> Option<Event> {
        self.end_line().or_else(|| self.end_line())
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        if line.is_empty() {
            return Some(mem::take(&mut self.event)).filter(|event| !event.data.is_empty());
        }
        if let Some(name) = line.strip_prefix(b"event:") {
            self.event.is_error = name.trim_ascii() == b"error";
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.event.data.extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
            self.event.data.push(b'\n');
        }
        self.line.clear();
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_body_is_split() {
        let body = "\u{feff}data: é\r\ndata:b\r\n\r\n: ping\n\nevent: error\rdata: c\r\rdata: d";
        let expected = [("é\nb\n", false), ("c\n", true), ("d\n", false)]
            .map(|(data, is_error)| Event { data: data.into(), is_error });
        for cut in 0..=body.len() {
            let (first, second) = body.as_bytes().split_at(cut);
            let mut splitter = EventSplitter::default();
            let mut events = splitter.push(first);
            events.extend(splitter.push(second));
            events.extend(splitter.finish());
            assert_eq!(events, expected, "cut at {cut}");
        }
    }
}
