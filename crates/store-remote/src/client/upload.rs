//! A request body that records its progress as it is sent.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use abide_store_api::{Bytes, backend::Progress};
use hyper::body::{Body, Frame, SizeHint};

const CHUNK_BYTES: usize = 64 << 10;

/// The slowest rate at which the network's buffers are expected to empty.
const BUFFERED_BYTES_PER_MS: usize = 100;

/// A body that is sent in chunks. The connection asks for a chunk only when it has room for one, so
/// each request for a chunk shows that earlier data has moved.
pub(super) struct Upload {
    unsent: Bytes,
    progress: Arc<Progress>,
}

impl Upload {
    pub(super) fn new(body: Bytes, progress: Arc<Progress>) -> Self {
        Self { unsent: body, progress }
    }

    /// Returns how long the body may stay in the network's buffers, where it cannot be observed.
    pub(super) fn time_in_buffers(&self) -> Duration {
        let buffered_bytes = self.unsent.len().min(Progress::BUFFERED_BYTES);
        Duration::from_millis((buffered_bytes / BUFFERED_BYTES_PER_MS) as u64)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.progress.record();
        let length = self.unsent.len().min(CHUNK_BYTES);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, poll_fn};

    use tokio::time::{Instant, sleep};

    use super::*;

    /// Sends 30 MB at about 13 kB/s, stalling for good after `chunks` chunks. Returns whether it
    /// all arrived, and how many seconds passed.
    async fn send(chunks: usize) -> (bool, u64) {
        let progress = Arc::new(Progress::default());
        let mut upload = Upload::new(vec![0; 30_000_000].into(), progress.clone());
        let (began, limit) = (Instant::now(), upload.time_in_buffers());
        let link = async {
            for _ in 0..chunks {
                if poll_fn(|context| Pin::new(&mut upload).poll_frame(context)).await.is_none() {
                    return;
                }
                sleep(Duration::from_secs(5)).await;
            }
            pending().await
        };
        (progress.unless_stalled(limit, link).await.is_some(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn an_upload_times_out_only_when_it_stops_moving() {
        assert_eq!(send(usize::MAX).await, (true, 458 * 5));
        assert_eq!(send(101).await, (false, 100 * 5 + 83));
    }
}
