//! Records the notifications that a server sends: progress, and changes to its tools.
//!
//! They are read from the transport. An rmcp handler would run in a task of its own, so it could
//! learn of a change after the result of the call that caused it. It also could not match progress
//! to a call, because rmcp does not reveal a call's progress token.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abide_runner::CallId;
use rmcp::{
    RoleClient,
    model::{ClientRequest, GetMeta, JsonRpcMessage, ProgressToken, ServerNotification},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::wire::Caller;

/// Progress extends a call to at most this multiple of its limit, so that every call times out.
const MAX_EXTENSION: u32 = 30;

#[derive(Default)]
pub(super) struct Notifications {
    /// How many times the server has reported that its tools changed.
    pub(super) tool_changes: watch::Sender<u64>,
    calls: Mutex<HashMap<CallId, Progress>>,
}

struct Progress {
    token: Option<ProgressToken>,
    /// When the call started or last reported progress.
    at: Instant,
}

impl Notifications {
    /// Waits for the `result` of the call `id`, unless `limit` passes without a report of progress.
    ///
    /// The error is the limit that was exceeded.
    pub(super) async fn timeout<T>(
        &self,
        id: &CallId,
        limit: Duration,
        result: impl Future<Output = T>,
    ) -> Result<T, Duration> {
        let (began, total_limit) = (Instant::now(), limit.saturating_mul(MAX_EXTENSION));
        self.calls().insert(id.clone(), Progress { token: None, at: began });
        let _watched = WatchedCall(self, id);
        let silence = async {
            loop {
                let since = self.calls().get(id).map_or(began, |call| call.at);
                match limit.saturating_sub(since.elapsed()) {
                    Duration::ZERO => break,
                    left => sleep(left).await,
                }
            }
        };
        tokio::select! {
            biased;
            result = result => Ok(result),
            () = silence => Err(limit),
            () = sleep(total_limit) => Err(total_limit),
        }
    }

    fn sent(&self, message: &TxJsonRpcMessage<RoleClient>) {
        if let JsonRpcMessage::Request(message) = message
            && let ClientRequest::CallToolRequest(request) = &message.request
            && let Some(caller) = request.params.meta.as_ref().and_then(Caller::from_meta)
            && let Some(call) = self.calls().get_mut(&caller.call_id)
        {
            call.token = message.request.get_meta().get_progress_token();
        }
    }

    fn received(&self, message: &RxJsonRpcMessage<RoleClient>) {
        let JsonRpcMessage::Notification(message) = message else { return };
        match &message.notification {
            ServerNotification::ToolListChangedNotification(_) => {
                self.tool_changes.send_modify(|count| *count += 1);
            }
            ServerNotification::ProgressNotification(progress) => {
                let (mut calls, token) = (self.calls(), Some(&progress.params.progress_token));
                if let Some(call) = calls.values_mut().find(|call| call.token.as_ref() == token) {
                    call.at = Instant::now();
                }
            }
            _ => {}
        }
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<CallId, Progress>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Forgets a call when it is dropped.
struct WatchedCall<'a>(&'a Notifications, &'a CallId);

impl Drop for WatchedCall<'_> {
    fn drop(&mut self) {
        self.0.calls().remove(self.1);
    }
}

/// A transport that shows each message to [`Notifications`].
pub(super) struct Observed<T> {
    pub(super) transport: T,
    pub(super) notifications: Arc<Notifications>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Observed<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        self.notifications.sent(&message);
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.transport.receive().await?;
        self.notifications.received(&message);
        Some(message)
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        self.transport.close().await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use serde_json::{from_value, json};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(120);

    /// Returns how long a call lasts if progress is reported for `token` each minute.
    async fn lifetime(token: u32) -> Duration {
        let notifications = Notifications::default();
        let id = CallId::from("call");
        let reporting = async {
            notifications.calls().get_mut(&id).unwrap().token = from_value(json!(1)).ok();
            let params = json!({"progressToken": token, "progress": 1});
            let report =
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
            for _ in 0..100 {
                sleep(LIMIT / 2).await;
                notifications.received(&from_value(report.clone()).unwrap());
            }
            pending::<()>().await;
        };
        let began = Instant::now();
        let limit = notifications.timeout(&id, LIMIT, reporting).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), limit.as_secs());
        limit
    }

    #[tokio::test(start_paused = true)]
    async fn only_its_own_progress_extends_a_call_and_at_most_thirtyfold() {
        assert_eq!([lifetime(2).await, lifetime(1).await], [LIMIT, LIMIT * 30]);
    }
}
