//! The state that is saved for a case from its start until its suite completes.
//!
//! The state consists of an entry in the store, which identifies the case's agent, and a local
//! workspace.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use abide_project::evals::Fixture;
use abide_store_api::{
    EntryChange, EntryCommit, Expect, Fence, Json, LocalAgentStore, StoreError, StoreExt,
};
use serde::{Deserialize, Serialize};

use crate::{CheckReport, Error, Result, fingerprint::Fingerprint};

const NAMESPACE: &str = "abide.evals";
const FORMAT: u32 = 1;

/// One attempt to run a case. The work of its agents and judges is in their own journals.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    /// The fingerprint of the case and the project when the attempt began.
    pub(crate) fingerprint: String,
    /// The value from which the keys of the attempt's agents are derived.
    pub(crate) key: String,
    /// The results of the `command` checks, by their position in the case.
    pub(crate) commands: BTreeMap<usize, CheckReport>,
    /// Whether every check has run, in which case the workspace is not needed again.
    pub(crate) is_done: bool,
}

impl Attempt {
    pub(crate) fn new(fingerprint: &str) -> Self {
        Self {
            fingerprint: fingerprint.to_owned(),
            key: Fingerprint::default().with((Fence::random(), Fence::random())).finish(),
            commands: BTreeMap::new(),
            is_done: false,
        }
    }
}

/// The store entry and local folder in which one case of one project folder saves its attempt.
#[derive(Clone)]
pub(crate) struct AttemptSlot {
    name: String,
    folder: PathBuf,
}

impl AttemptSlot {
    pub(crate) fn new(scratch: &Path, project: (&str, &Path), case: &str) -> Self {
        let name = Fingerprint::default().with((project, case)).finish();
        Self { folder: scratch.join(&name), name }
    }

    pub(crate) async fn read(&self, store: &dyn LocalAgentStore) -> Result<Option<Attempt>> {
        let Some(entry) = store.entry(NAMESPACE, &self.name).await? else { return Ok(None) };
        match entry.value.decode_versioned(FORMAT, format_args!("eval attempt {}", self.name)) {
            // If the entry is unreadable, the case simply starts again.
            Err(StoreError::Corrupt { .. }) => Ok(None),
            attempt => Ok(Some(attempt?)),
        }
    }

    pub(crate) async fn save(&self, store: &dyn LocalAgentStore, attempt: &Attempt) -> Result<()> {
        let value = Json::encode_versioned(attempt, FORMAT).expect("an attempt is plain data");
        store.commit(EntryCommit::new([self.change(Some(value))]).into()).await?;
        Ok(())
    }

    /// Returns a change that sets the entry to `value`, or deletes it for `None`.
    pub(crate) fn change(&self, value: Option<Json>) -> EntryChange {
        EntryChange {
            namespace: NAMESPACE.into(),
            key: self.name.clone(),
            value,
            expect: Expect::Any,
        }
    }

    /// Locks the case against other processes on this machine until the file is dropped.
    ///
    /// Returns `None` if another process has the lock. Does blocking I/O.
    pub(crate) fn lock(&self) -> Result<Option<File>> {
        let path = self.folder.with_extension("lock");
        let file =
            create_parent(&path).and_then(|()| File::create(&path)).map_err(Error::at(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::File { path, cause }),
        }
    }

    /// Returns the attempt's workspace. Each attempt has its own, so files that could not be
    /// removed never affect the next attempt.
    pub(crate) fn workspace(&self, attempt: &Attempt) -> PathBuf {
        // Hash the key, because data from the store must not control a path.
        self.folder.join(Fingerprint::default().with(&attempt.key).finish())
    }

    /// Removes the case's workspaces, ignoring errors. Blocks the thread.
    pub(crate) fn clear(&self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Creates a workspace that contains `files`. Blocks the thread.
pub(crate) fn create_workspace(workspace: &Path, files: &BTreeMap<PathBuf, Fixture>) -> Result<()> {
    fs::create_dir_all(workspace).map_err(Error::at(workspace))?;
    for (path, fixture) in files {
        let path = workspace.join(path);
        create_parent(&path).map_err(Error::at(&path))?;
        match fixture {
            Fixture::Text(text) => fs::write(&path, text).map_err(Error::at(&path))?,
            Fixture::Copy(source) => drop(fs::copy(source, &path).map_err(Error::at(source))?),
        }
    }
    Ok(())
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_round_trips() {
        assert_reads_back::<Attempt>(serde_json::json!({
            "fingerprint": "f", "key": "k", "isDone": true,
            "commands": {"0": {"line": 1, "passed": true, "expected": "e", "actual": "a"}},
        }));
    }
}
