//! Noticing what other processes do.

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

/// How often a watcher looks for itself, without being woken.
pub(crate) fn poll_interval(watch: &Watch) -> Duration {
    match watch {
        Watch::Tree(..) => Duration::from_secs(5),
        // No file changes when a tree falls due or its owner dies.
        Watch::Queue(_) => Duration::from_millis(100),
    }
}

/// Starts a thread that wakes the watchers of trees whose logs change, until `watchers` is dropped.
///
/// One thread that stats a thousand logs is far cheaper than a thousand watchers that each poll.
pub(crate) fn start_lookout(layout: Layout, watchers: &Arc<Watchers>) -> io::Result<()> {
    let watchers = Arc::downgrade(watchers);
    let thread = thread::Builder::new().name("abide-jsonl-watch".to_owned());
    thread.spawn(move || look_out(&layout, &watchers)).map(drop)
}

fn look_out(layout: &Layout, watchers: &Weak<Watchers>) {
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
        // While its files are away, an owned tree is what its mirror says. Putting them back now
        // would get in the way of a tool that runs `git stash -u`, some tests and `git stash pop`.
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
