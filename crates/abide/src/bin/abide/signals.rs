//! INT, TERM and HUP: the first asks for a clean stop, and a second Ctrl-C quits at once.

use std::{process, time::Duration};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::{Exit, Failure, Result};

/// The runner stops sooner than this. It is for when we are stuck writing to a reader that is.
const HARD_LIMIT: Duration = Duration::from_millis(4_800);
/// `timeout` and some CI runners signal both a process and its group, which is one Ctrl-C.
const ECHO: Duration = Duration::from_millis(50);

/// A token that is cancelled by the first signal. Quitting outright is as safe as any kill.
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
        let again = async { while interrupt.recv().await.is_some() && began.elapsed() < ECHO {} };
        tokio::time::timeout(HARD_LIMIT, again).await.ok();
        process::exit(Exit::Suspended.code().into());
    });
    Ok(stop)
}
