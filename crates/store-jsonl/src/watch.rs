//! Detects changes that other processes make.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use abide_store_api::{
    Result, Revision, TreeId, Watch,
    backend::{Topic, Watchers},
};

use crate::{
    engine::{Session, locked},
    layout::{Layout, TreeName},
    tree::{Mirror, log},
};

const STAT_INTERVAL: Duration = Duration::from_millis(50);

/// Returns how often a watcher rechecks its condition when nothing wakes it.
pub(crate) fn poll_interval(watch: &Watch) -> Duration {
    match watch {
        Watch::Tree(..) => Duration::from_secs(5),
        // No file changes when a tree becomes due or its owner dies, so queues are polled often.
        Watch::Queue(_) => Duration::from_millis(100),
    }
}

/// Starts a thread that wakes the watchers of trees whose logs change, until `watchers` is dropped.
///
/// One thread that stats a thousand logs is far cheaper than a thousand watchers that each poll.
pub(crate) fn start_file_watcher(layout: Layout, watchers: &Arc<Watchers>) -> io::Result<()> {
    let watchers = Arc::downgrade(watchers);
    let thread = thread::Builder::new().name("abide-jsonl-watch".to_owned());
    thread.spawn(move || poll_logs(&layout, &watchers)).map(drop)
}

fn poll_logs(layout: &Layout, watchers: &Weak<Watchers>) {
    let mut seen = HashMap::new();
    while let Some(watchers) = watchers.upgrade() {
        let stamp = |topic: Topic| {
            let Topic::Tree(id) = &topic else { return None };
            let now = log::stamp(&layout.tree(&TreeName::of(id))).ok();
            if seen.get(&topic) != Some(&now) {
                watchers.wake(&topic);
            }
            Some((topic, now))
        };
        seen = watchers.watched().into_iter().filter_map(stamp).collect();
        thread::sleep(STAT_INTERVAL);
    }
}

impl Session<'_> {
    pub(crate) fn holds(&self, watch: &Watch) -> Result<bool> {
        match watch {
            Watch::Tree(id, revision) => Ok(self.revision(id)? != *revision),
            Watch::Queue(project) => self.has_claimable(project),
        }
    }

    fn revision(&self, id: &TreeId) -> Result<Revision> {
        let name = TreeName::of(id);
        // While an owned tree's files are missing, use the revision in its mirror. Restoring the
        // files now would break a tool that runs `git stash -u`, then tests, then `git stash pop`.
        if let Some(slot) = self.engine.cached_slot(&name) {
            let log = &locked(&slot).log;
            if log.state.record.is_some()
                && !log.only_grew(&log::stamp(&log.dir)?)
                && self.holder(self.peek_lease(&name)?.as_ref())?.is_some()
                && Mirror::new(self, name.clone()).is_as_long_as(&log.stamp())?
            {
                return Ok(log.state.revision());
            }
        }
        Ok(self.with_existing(&name, |tree| Ok(tree.state().revision()))?.unwrap_or_default())
    }
}
