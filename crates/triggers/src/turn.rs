//! Lets one agent at a time work directly in a repository's own folder.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use abide_runner::{Error, Status};
use abide_store_api::{AgentId, LocalAgentStore, StoreError, StoreExt, TreeRecord};
use tokio::{fs, time::sleep};

use crate::{
    Repositories, RepositoryError,
    repository::{LOCK_POLL, at, lock},
};

/// One agent's exclusive use of a folder, enforced across all processes on this machine.
///
/// After this value is dropped, the folder stays reserved for as long as the agent is unfinished,
/// because the folder contains the agent's incomplete work.
#[derive(Debug)]
pub struct Turn {
    _lock: File,
}

/// An error from acquiring a [`Turn`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TurnError {
    /// The folder is reserved for another unfinished agent, which no process is running.
    #[error("{} is in use by agent {agent}, which is unfinished", folder.display())]
    #[non_exhaustive]
    Taken {
        /// The folder.
        folder: PathBuf,
        /// The other agent.
        agent: AgentId,
    },
    /// The folder could not be locked.
    #[error(transparent)]
    Repository(#[from] RepositoryError),
    /// The other agent could not be read from the store.
    #[error(transparent)]
    Store(#[from] Error),
}

impl Repositories {
    /// Waits until no process is running another agent in `folder`, then reserves it for `agent`.
    ///
    /// `on_wait` is called each time the folder is found to be in use.
    ///
    /// # Errors
    ///
    /// Returns [`TurnError::Taken`] if the folder is reserved for an unfinished agent that no
    /// process is running. Also returns an error if the lock file or the store cannot be accessed.
    pub async fn take_turn(
        &self,
        folder: &Path,
        agent: &AgentId,
        store: &dyn LocalAgentStore,
        mut on_wait: impl FnMut(),
    ) -> Result<Turn, TurnError> {
        let is_in_git = folder.ancestors().any(|it| it.join(".git").exists());
        let state_dir =
            if is_in_git { self.state_dir(folder).await? } else { folder.join(".abide") };
        let path = state_dir.join("turn");
        loop {
            let lock = lock(&path, &mut on_wait).await?;
            let last = AgentId::from(fs::read_to_string(&path).await.map_err(at(&path))?);
            let other = match &last {
                last if last == agent || last.as_str().is_empty() => None,
                last => unfinished_tree(store, last).await.map_err(Error::from)?,
            };
            match other.map(|other| other.holder) {
                None => {
                    fs::write(&path, agent.as_str()).await.map_err(at(&path))?;
                    return Ok(Turn { _lock: lock });
                }
                Some(None) => return Err(TurnError::Taken { folder: folder.into(), agent: last }),
                // The other agent has an owner, which is about to request the lock.
                Some(Some(_)) => drop(lock),
            }
            on_wait();
            sleep(2 * LOCK_POLL).await;
        }
    }
}

/// Returns the tree of `root` if it has work left. No record's body is read, so a finished tree in
/// a newer format does not block the folder.
async fn unfinished_tree(
    store: &dyn LocalAgentStore,
    root: &AgentId,
) -> Result<Option<TreeRecord>, StoreError> {
    // The status is read last, because an owner may finish the run and exit between the reads.
    let tree = store.tree(&root.as_tree()).await?;
    let status = store.agent(root).await?.map(|stored| stored.record.status);
    Ok(tree.filter(|_| Status::UNFINISHED.iter().any(|it| Some(it.as_str()) == status.as_deref())))
}
