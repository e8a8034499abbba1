//! Tells an owner when another process commits to its tree.

use std::{sync::Arc, time::Duration};

use abide_store_api::{LocalAgentStore, Receipt, Seq, StoreExt, TreeId, Watch};
use tokio::{sync::watch, time::sleep};

use super::delays::Delays;

/// The pause between checks for other processes' commits. Without a pause, [`watch_tree`] would
/// wake up for each of the owner's own commits too.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Sends the tree's last sequence number to `seen` when another process commits.
///
/// A commit that adds no event comes from a person who is resuming the tree, so it ends `delays`.
///
/// Errors from the store are ignored. They only delay the notification, and the owner's next commit
/// would detect the new events anyway.
///
/// `own` is the receipt of the owner's latest commit, and is used to avoid reading the tree after
/// the owner's own commits. Such a read would happen just as a tool starts. If the store is inside
/// the workspace, the read could recreate files that the tool's git command is removing.
pub(super) async fn watch_tree(
    store: Arc<dyn LocalAgentStore>,
    id: TreeId,
    mut own: watch::Receiver<Receipt>,
    seen: watch::Sender<Seq>,
    delays: Delays,
) {
    let mut known = *own.borrow();
    // Watching may open its own connections, which would delay the first step. That step follows
    // the owner's first commit, which finds any earlier events by itself.
    own.changed().await.ok();
    sleep(WATCH_INTERVAL).await;
    loop {
        store.watch(Watch::Tree(id.clone(), known.revision)).await.ok();
        sleep(WATCH_INTERVAL).await;
        let committed = *own.borrow();
        if committed.revision > known.revision {
            known = committed;
        } else if let Ok(Some(tree)) = store.tree(&id).await {
            seen.send_replace(tree.last_seq);
            if tree.revision > known.revision && tree.last_seq == known.last_seq {
                delays.end();
            }
            known = Receipt { revision: tree.revision, last_seq: tree.last_seq };
        }
    }
}
