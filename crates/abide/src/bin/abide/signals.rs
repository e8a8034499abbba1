//! Handles INT, TERM and HUP. The first signal requests a clean stop, and a second Ctrl-C exits
//! immediately.

use std::{process, time::Duration};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::{Exit, Failure, Result};

/// How long after a signal the process exits regardless. The runner stops sooner, so this limit
/// only matters when a write is blocked by a reader that has stalled.
const HARD_LIMIT: Duration = Duration::from_millis(4_800);
/// Interrupts this close together count as one Ctrl-C, because `timeout` and some CI runners signal
/// both a process and its group.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// Returns a token that the first signal cancels.
///
/// The process exits without cleaning up on a second Ctrl-C or after [`HARD_LIMIT`]. That is safe,
/// because runs survive being killed.
pub(crate) fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| {
        signal(kind).map_err(|error| Failure::usage(format!("cannot listen for signals: {error}")))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        signalled.cancel();
        let began = tokio::time::Instant::now();
        let again =
            async { while interrupt.recv().await.is_some() && began.elapsed() < DEBOUNCE {} };
        tokio::time::timeout(HARD_LIMIT, again).await.ok();
        process::exit(Exit::Suspended.code().into());
    });
    Ok(stop)
}
