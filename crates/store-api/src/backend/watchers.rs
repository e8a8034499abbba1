use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::watch;

use crate::{Result, TreeId, Watch};

/// What a change concerns.
///
/// Closed on purpose: a backend must wake each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// This tree had a commit.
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

/// The callers that are waiting in `watch`.
///
/// Wake-ups make a watch quick and polling makes it correct, so a wake-up may be lost or needless.
#[derive(Debug, Default)]
pub struct Watchers {
    topics: Mutex<HashMap<Topic, watch::Sender<()>>>,
}

impl Watchers {
    /// Waits until `holds` says so, asking at once, at each wake-up for `topic` and every `poll`.
    pub async fn wait<F: Future<Output = Result<bool>>>(
        &self,
        topic: Topic,
        poll: Duration,
        holds: impl Fn() -> F,
    ) -> Result<()> {
        // Declared first so that it is dropped last, once the receiver is gone.
        let _leave = Leave { watchers: self, topic: &topic };
        let mut woken = self.topics().entry(topic.clone()).or_default().subscribe();
        while !holds().await? {
            tokio::time::timeout(poll, woken.changed()).await.ok();
        }
        Ok(())
    }

    /// Has the watchers of `topic` look again.
    pub fn wake(&self, topic: &Topic) {
        if let Some(sender) = self.topics().get(topic) {
            sender.send_replace(());
        }
    }

    /// The topics that someone is waiting on.
    pub fn watched(&self) -> Vec<Topic> {
        self.topics().keys().cloned().collect()
    }

    fn topics(&self) -> MutexGuard<'_, HashMap<Topic, watch::Sender<()>>> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Forgets a topic when its last watcher goes.
struct Leave<'a> {
    watchers: &'a Watchers,
    topic: &'a Topic,
}

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        let mut topics = self.watchers.topics();
        if topics.get(self.topic).is_some_and(|sender| sender.receiver_count() == 0) {
            topics.remove(self.topic);
        }
    }
}
