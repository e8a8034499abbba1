//! A store handle's connections, which are opened again if their files are displaced.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use abide_store_api::{
    Result,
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

    /// Runs `request`. If it finds the files displaced, recovers them and runs it again.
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
        let new = Arc::new(Connections::open(old.location.database(), &self.watchers)?);
        *self.connections.write().unwrap_or_else(PoisonError::into_inner) = new;
        self.watchers.watched().iter().for_each(|topic| self.watchers.wake(topic));
        Ok(())
    }
}
