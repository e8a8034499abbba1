//! A store handle's connections, which are opened again if their files are displaced.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::Duration,
};

use abide_store_api::{
    Result, StoreError,
    backend::{Presence, PresenceId, Watchers},
};

use crate::{
    db::Db,
    location::Location,
    poller::Poller,
    readers::Readers,
    recovery::{self, is_displaced},
    schema,
    worker::blocking,
    writer::Writer,
};

/// How long a request waits before it recovers displaced files. The command that removed them may
/// still be running, and `rm -r` fails if files appear in a folder that it is removing.
const RECOVERY_DELAY: Duration = Duration::from_secs(1);

/// The connections to one database file.
#[derive(Debug)]
pub(crate) struct Connections {
    pub(crate) location: Arc<Location>,
    // Fields are dropped in this order. The writer's connection closes last, so that it checkpoints
    // the log into the file.
    pub(crate) poller: Poller,
    pub(crate) readers: Readers,
    writer: Writer,
}

impl Connections {
    fn open(path: &Path, watchers: &Arc<Watchers>) -> Result<Self> {
        let location = Arc::new(Location::prepare(path)?);
        location.check_no_saved_copy()?;
        let db = schema::open(&location)?;
        location.pin(&db)?;
        Ok(Self {
            writer: Writer::start(db)?,
            poller: Poller::start(&location, watchers.clone())?,
            readers: Readers::new(location.clone()),
            location,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Handle {
    pub(crate) watchers: Arc<Watchers>,
    pub(crate) presence_id: PresenceId,
    connections: RwLock<Arc<Connections>>,
    /// Dropped after the connections, so that leases outlast the commits made under them. The mutex
    /// is held during a recovery.
    presence: Mutex<Presence>,
}

impl Handle {
    /// Opens the store at `path`. This function blocks.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let watchers = Arc::default();
        let connections = Connections::open(path, &watchers)?;
        let location = &connections.location;
        let presence =
            Presence::announce(&location.locks()).map_err(|error| location.io_error(error))?;
        Ok(Self {
            watchers,
            presence_id: presence.id(),
            connections: RwLock::new(Arc::new(connections)),
            presence: Mutex::new(presence),
        })
    }

    pub(crate) fn connections(&self) -> Arc<Connections> {
        self.connections.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Runs `work` in a write transaction. See [`Writer::write`].
    pub(crate) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&Db) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        self.run(|connections| {
            let work = work.clone();
            async move { connections.writer.write(move |db| work(db)).await }
        })
        .await
    }

    /// Runs `read` against a consistent snapshot of the store.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Db) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let read = Arc::new(read);
        self.run(|connections| {
            let read = read.clone();
            async move { connections.readers.read(move |db| read(db)).await }
        })
        .await
    }

    /// Like [`read`](Self::read), for a request that is repeated while nothing else happens.
    ///
    /// Such a request never creates a missing store again, because the command that moved its
    /// folder may be about to move it back.
    pub(crate) async fn poll<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Db) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let read = Arc::new(read);
        self.run(|connections| {
            let read = read.clone();
            async move {
                let pooled = read.clone();
                let result = connections.readers.read(move |db| pooled(db)).await;
                if !is_displaced(&result) || !connections.location.is_vacant() {
                    return result;
                }
                blocking(move || {
                    let db = connections.poller.db();
                    db.snapshot(|db| read(db))
                })
                .await
            }
        })
        .await
    }

    /// Runs `request`. If the files stay displaced, recovers them and runs it again.
    ///
    /// Repeating a write is safe, because the store recognises commit ids and fences.
    pub(crate) async fn run<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        request: impl Fn(Arc<Connections>) -> F,
    ) -> Result<T> {
        match request(self.connections()).await {
            result if is_displaced(&result) => {}
            result => return result,
        }
        tokio::time::sleep(RECOVERY_DELAY).await;
        match request(self.connections()).await {
            result if is_displaced(&result) => {}
            result => return result,
        }
        let handle = self.clone();
        blocking(move || handle.reconnect()).await?;
        request(self.connections()).await
    }

    fn reconnect(&self) -> Result<()> {
        let mut presence = self.presence.lock().unwrap_or_else(PoisonError::into_inner);
        let old = self.connections();
        // Another request may have reconnected already.
        if !is_displaced(&old.location.verify()) {
            return Ok(());
        }
        // A new connection would open the files by their paths, so use one that is already open.
        recovery::recover(&old.poller.db(), &mut presence)?;
        let new = Connections::open(old.location.database(), &self.watchers)
            .map_err(|cause| StoreError::unavailable("cannot reopen the store", cause))?;
        *self.connections.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
        self.watchers.watched().iter().for_each(|topic| self.watchers.wake(topic));
        Ok(())
    }
}
