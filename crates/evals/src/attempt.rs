//! What is kept about a case from its start until its suite completes.
//!
//! That is an entry in the store, which names the case's agent, and a workspace on this machine.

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

/// One go at a case. What its agents and judges did is in their journals.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    /// Of the case and the project when it began.
    pub(crate) fingerprint: String,
    /// What its agents' keys are made from.
    pub(crate) key: String,
    /// What came of its `command` checks, by their positions.
    pub(crate) commands: BTreeMap<usize, CheckReport>,
    /// Whether every check has been made, so that it needs its workspace no more.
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

/// Where one case of one project's folder keeps its attempt.
#[derive(Clone)]
pub(crate) struct Slot {
    name: String,
    folder: PathBuf,
}

impl Slot {
    pub(crate) fn new(scratch: &Path, project: (&str, &Path), case: &str) -> Self {
        let name = Fingerprint::default().with((project, case)).finish();
        Self { folder: scratch.join(&name), name }
    }

    pub(crate) async fn read(&self, store: &dyn LocalAgentStore) -> Result<Option<Attempt>> {
        let Some(entry) = store.entry(NAMESPACE, &self.name).await? else { return Ok(None) };
        match entry.value.decode_versioned(FORMAT, format_args!("eval attempt {}", self.name)) {
            // One that cannot be read costs only a fresh start.
            Err(StoreError::Corrupt { .. }) => Ok(None),
            attempt => Ok(Some(attempt?)),
        }
    }

    pub(crate) async fn save(&self, store: &dyn LocalAgentStore, attempt: &Attempt) -> Result<()> {
        let value = Json::encode_versioned(attempt, FORMAT).expect("an attempt is plain data");
        store.commit(EntryCommit::new([self.change(Some(value))]).into()).await?;
        Ok(())
    }

    /// The change that gives its entry `value`, or deletes it.
    pub(crate) fn change(&self, value: Option<Json>) -> EntryChange {
        EntryChange {
            namespace: NAMESPACE.into(),
            key: self.name.clone(),
            value,
            expect: Expect::Any,
        }
    }

    /// Keeps other processes on this machine away until the file is dropped, unless one is there.
    /// It blocks.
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

    /// An attempt's own folder, so that what could not be cleared away never reaches the next.
    pub(crate) fn workspace(&self, attempt: &Attempt) -> PathBuf {
        // The key comes from the store, which does not get to choose a path.
        self.folder.join(Fingerprint::default().with(&attempt.key).finish())
    }

    /// Removes what it can of its workspaces. It blocks.
    pub(crate) fn clear(&self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

/// Makes a workspace that holds `files`. It blocks.
pub(crate) fn furnish(workspace: &Path, files: &BTreeMap<PathBuf, Fixture>) -> Result<()> {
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
    fn format_1_reads_back_whole() {
        assert_reads_back::<Attempt>(serde_json::json!({
            "fingerprint": "f", "key": "k", "isDone": true,
            "commands": {"0": {"line": 1, "passed": true, "expected": "e", "actual": "a"}},
        }));
    }
}
