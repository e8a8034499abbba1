//! The list of a server's tools, which is read again when the server reports a change.

use std::{
    cmp::Reverse,
    sync::{self, Arc, PoisonError},
    time::Duration,
};

use abide_runner::ToolError;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ProtocolVersion, SubscriptionFilter, Tool},
};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use super::wire;

const MAX_LIST_PAGES: usize = 1000;
/// Limits the rate of listings for a server that reports a change during each one.
const LISTING_PAUSE: Duration = Duration::from_secs(1);

/// A server's tools, sorted by name.
pub(super) type Tools = Arc<[Tool]>;

/// The latest list that was read because of a change, until it is taken.
#[derive(Clone, Default)]
pub(super) struct ChangedList(Arc<sync::Mutex<Option<Tools>>>);

impl ChangedList {
    pub(super) fn take(&self) -> Option<Tools> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn set(&self, tools: Tools) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(tools);
    }
}

/// The tools of one connection.
pub(super) struct Catalogue {
    peer: Peer<RoleClient>,
    /// The time limit for reading the list again.
    limit: Duration,
    /// The number of changes that the server has reported.
    changes: watch::Receiver<u64>,
    /// The tools, and the number of changes that they include.
    listed: Mutex<(Tools, u64)>,
    changed: ChangedList,
}

impl Catalogue {
    pub(super) async fn read(
        peer: Peer<RoleClient>,
        limit: Duration,
        changes: watch::Receiver<u64>,
        changed: ChangedList,
    ) -> Result<Self, ServiceError> {
        let count = *changes.borrow();
        let tools = list(&peer).await?;
        // The tools may have changed since an earlier connection.
        if declares_changes(&peer) {
            changed.set(tools.clone());
        }
        let listed = Mutex::new((tools, count));
        Ok(Self { peer, limit, changes, listed, changed })
    }

    /// Returns the tools, after reading them again if the server has reported a change.
    ///
    /// After a failure, the next call tries again.
    pub(super) async fn current(&self) -> Result<Tools, ToolError> {
        let mut listed = self.listed.lock().await;
        let count = *self.changes.borrow();
        if count != listed.1 {
            let Ok(tools) = timeout(self.limit, list(&self.peer)).await else {
                return Err(format!("it did not list its tools within {:?}", self.limit).into());
            };
            *listed = (tools?, count);
            self.changed.set(listed.0.clone());
        }
        Ok(listed.0.clone())
    }

    /// Returns the [current](Self::current) tools, or the last list if they cannot be read.
    pub(super) async fn latest(&self) -> Tools {
        self.current().await.ok();
        self.listed.lock().await.0.clone()
    }

    /// Reads the tools again after each change, for a server that reports one between calls.
    pub(super) async fn follow(self: Arc<Self>) {
        let reading = async {
            let mut changes = self.changes.clone();
            while changes.changed().await.is_ok() {
                self.current().await.ok();
                sleep(LISTING_PAUSE).await;
            }
        };
        tokio::join!(reading, self.subscribe());
    }

    /// Asks for reports of changes, in the versions of the protocol that send none unasked.
    async fn subscribe(&self) {
        let is_needed = self.peer.peer_info().is_some_and(|info| {
            info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE
                && declares_changes(&self.peer)
        });
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        if is_needed && let Ok(mut subscription) = self.peer.listen(filter).await {
            // The transport records each report.
            while let Ok(Some(_)) = subscription.next().await {}
        }
    }
}

/// Returns whether the server has declared that its tools can change.
pub(super) fn declares_changes(peer: &Peer<RoleClient>) -> bool {
    peer.peer_info().is_some_and(|info| {
        info.capabilities.tools.as_ref().is_some_and(|it| it.list_changed == Some(true))
    })
}

/// Lists the server's tools. If two have the same name, the one with the stricter effect is kept.
async fn list(peer: &Peer<RoleClient>) -> Result<Tools, ServiceError> {
    if peer.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
        return Ok(Tools::default());
    }
    peer.clear_response_cache().await;
    let mut tools = peer.list_all_tools_with_max_pages(MAX_LIST_PAGES).await?.items;
    tools.sort_by_cached_key(|tool| (tool.name.clone(), Reverse(wire::effect(tool))));
    tools.dedup_by(|a, b| a.name == b.name);
    Ok(tools.into())
}
