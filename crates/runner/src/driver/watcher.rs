//! Tells an owner when another process commits to its tree.

use std::{sync::Arc, time::Duration};

use abide_store_api::{LocalAgentStore, Revision, Seq, StoreExt, TreeId, Watch};
use tokio::{sync::watch, time::sleep};

/// The pause between checks for other processes' commits. Without a pause, [`watch_tree`] would
/// wake up for each of the owner's own commits too.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Sends the tree's last sequence number to `seen` when another process commits.
///
/// Errors from the store are ignored. They only delay the notification, and the owner's next commit
/// would detect the new events anyway.
///
/// `own` is the revision of the owner's latest commit, and is used to avoid reading the tree after
/// the owner's own commits. Such a read would happen just as a tool starts. If the store is inside
/// the workspace, the read could recreate files that the tool's git command is removing.
pub(super) async fn watch_tree(
    store: Arc<dyn LocalAgentStore>,
    id: TreeId,
    own: watch::Receiver<Revision>,
    seen: watch::Sender<Seq>,
) {
    let mut known = *own.borrow();
    // Watching may open its own connections, which would delay the first step.
    sleep(WATCH_INTERVAL).await;
    loop {
        store.watch(Watch::Tree(id.clone(), known)).await.ok();
        sleep(WATCH_INTERVAL).await;
        let committed = *own.borrow();
        if committed > known {
            known = committed;
        } else if let Ok(Some(tree)) = store.tree(&id).await {
            seen.send_replace(tree.last_seq);
            known = tree.revision;
        }
    }
}
