use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::watch;

use crate::{Result, TreeId, Watch};

/// The kind of change that a watcher waits for.
///
/// This type is exhaustive on purpose, because a backend must wake the watchers of every topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A commit was made to this tree.
    Tree(TreeId),
    /// Some tree may have become claimable.
    Queues,
}

impl From<&Watch> for Topic {
    fn from(watch: &Watch) -> Self {
        match watch {
            Watch::Tree(tree, _) => Self::Tree(tree.clone()),
            Watch::Queue(_) => Self::Queues,
        }
    }
}

/// The callers that are waiting in a store's `watch` method.
///
/// Wake-ups only reduce latency. Polling guarantees that a watch ends, so a lost or spurious
/// wake-up is harmless.
#[derive(Debug, Default)]
pub struct Watchers {
    topics: Mutex<HashMap<Topic, watch::Sender<()>>>,
}

impl Watchers {
    /// Waits until `holds` returns `true`.
    ///
    /// Calls `holds` immediately, after each wake-up for `topic`, and at least once every `poll`.
    ///
    /// # Errors
    ///
    /// Returns the first error from `holds`.
    pub async fn wait<F: Future<Output = Result<bool>>>(
        &self,
        topic: Topic,
        poll: Duration,
        holds: impl Fn() -> F,
    ) -> Result<()> {
        // Declared before the receiver so that it is dropped after the receiver.
        let _guard = TopicGuard { watchers: self, topic: &topic };
        let mut woken = self.topics().entry(topic.clone()).or_default().subscribe();
        while !holds().await? {
            tokio::time::timeout(poll, woken.changed()).await.ok();
        }
        Ok(())
    }

    /// Makes the watchers of `topic` check their conditions again.
    pub fn wake(&self, topic: &Topic) {
        if let Some(sender) = self.topics().get(topic) {
            sender.send_replace(());
        }
    }

    /// Returns the topics that have at least one watcher.
    pub fn watched(&self) -> Vec<Topic> {
        self.topics().keys().cloned().collect()
    }

    fn topics(&self) -> MutexGuard<'_, HashMap<Topic, watch::Sender<()>>> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes a topic from the map when its last watcher is dropped.
struct TopicGuard<'a> {
    watchers: &'a Watchers,
    topic: &'a Topic,
}

impl Drop for TopicGuard<'_> {
    fn drop(&mut self) {
        let mut topics = self.watchers.topics();
        if topics.get(self.topic).is_some_and(|sender| sender.receiver_count() == 0) {
            topics.remove(self.topic);
        }
    }
}
