//! The spans that wait to be sent. Adding one never waits for the collector.

use std::{
    collections::VecDeque,
    mem,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::sync::Notify;

/// A span is dropped if the queue already has this many spans, or this many encoded bytes.
const MAX_SPANS: usize = 8_192;
const MAX_BYTES: usize = 16 << 20;
/// A request takes no more spans once it has this many bytes.
const BATCH_BYTES: usize = 512 << 10;
/// A problem is logged only if there has been none for this long.
const QUIET_TIME: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    added: Notify,
    /// Tells the sender to make its next attempt now.
    pub(crate) hurry: Notify,
    attempted: Condvar,
}

#[derive(Default)]
struct State {
    spans: VecDeque<Span>,
    bytes: usize,
    /// The number of spans that have been added.
    added: u64,
    /// The number of spans that have been sent, or that the sender has given up on.
    settled: u64,
    /// The value of `added` at the latest flush.
    flushed: u64,
    /// The number of requests that have failed.
    failures: u64,
    /// When the latest problem happened, whether or not it was logged.
    last_problem: Option<Instant>,
}

impl Queue {
    pub(crate) fn push(&self, span: Span) {
        let mut state = self.state();
        if state.spans.len() >= MAX_SPANS || state.bytes >= MAX_BYTES {
            drop(state);
            return self.report("the collector is too slow, so some spans are dropped");
        }
        state.bytes += span.encoded_len();
        state.added += 1;
        state.spans.push_back(span);
        self.added.notify_one();
    }

    /// Waits for a span, and takes it with those that are behind it.
    ///
    /// There is no delay to gather more, because a kill loses whatever has not been sent.
    pub(crate) async fn next_batch(&self) -> Vec<Span> {
        loop {
            let batch = self.take();
            if !batch.is_empty() {
                return batch;
            }
            self.added.notified().await;
        }
    }

    fn take(&self) -> Vec<Span> {
        let (mut state, mut batch, mut bytes) = (self.state(), Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(span) = state.spans.pop_front()
        {
            bytes += span.encoded_len();
            batch.push(span);
        }
        state.bytes -= bytes;
        batch
    }

    /// Notes that `count` spans need no further attempt.
    pub(crate) fn settle(&self, count: usize) {
        self.state().settled += count as u64;
        self.attempted.notify_all();
    }

    /// Notes that a request has failed, which ends any flush.
    pub(crate) fn fail(&self, problem: &str) {
        self.report(problem);
        self.state().failures += 1;
        self.attempted.notify_all();
    }

    /// Blocks until the current spans are settled, a request fails, or `limit` has passed.
    pub(crate) fn flush(&self, limit: Duration) {
        let mut state = self.state();
        let (added, failures) = (state.added, state.failures);
        if mem::replace(&mut state.flushed, added) == added || state.settled >= added {
            return;
        }
        self.hurry.notify_one();
        let is_waiting = |state: &mut State| state.settled < added && state.failures == failures;
        let waited = self.attempted.wait_timeout_while(state, limit, is_waiting);
        let has_timed_out = waited.unwrap_or_else(PoisonError::into_inner).1.timed_out();
        if has_timed_out {
            self.report("the collector did not answer in time, so the last spans may be lost");
        }
    }

    /// Logs `problem`, unless it continues a series of problems.
    fn report(&self, problem: &str) {
        let previous = self.state().last_problem.replace(Instant::now());
        if previous.is_none_or(|it| it.elapsed() >= QUIET_TIME) {
            tracing::warn!("cannot export traces: {problem}");
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_never_read_stays_within_its_limits() {
        for (name_bytes, kept) in [(1, MAX_SPANS), (1 << 20, 16)] {
            let queue = Queue::default();
            for _ in 0..kept + 5 {
                queue.push(Span { name: "a".repeat(name_bytes), ..Span::default() });
            }
            assert_eq!(queue.state().spans.len(), kept);
            assert!(queue.state().last_problem.is_some());
        }
    }
}
