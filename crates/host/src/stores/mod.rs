//! Opens stores by their URLs.

mod deletion;
mod url;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use abide_store_api::{ComposedLocalAgentStore, LocalAgentStore, Maintenance};
use sha2::{Digest, Sha256};

use self::deletion::Blobs;
pub use self::{deletion::DeletionCheck, url::StoreUrl};
use crate::{Context, Error, Result, folders};

/// The folder of the default store, in a project that is not in git.
pub(crate) const LOCAL_FOLDER: &str = ".abide";

const ONLY_BLOBS: &str = "S3 can store only blobs: pass its URL to --blobs, and not as the store";

/// A store that also supports maintenance, as all of abide's own stores do.
pub trait Backend: LocalAgentStore + Maintenance {}

impl<S: LocalAgentStore + Maintenance> Backend for S {}

/// The address of a store, and optionally of a separate store for its blobs.
#[derive(Clone)]
pub struct Stores {
    /// The store for everything except separate blobs.
    pub records: StoreUrl,
    blobs: Option<StoreUrl>,
    /// The project that names the store. Transcripts need its folder and its secrets.
    #[cfg_attr(not(feature = "jsonl"), allow(dead_code))]
    pub(crate) context: Option<Arc<Context>>,
    /// The workspace, if the user has chosen one.
    pub(crate) workspace: Option<PathBuf>,
}

impl PartialEq for Stores {
    fn eq(&self, other: &Self) -> bool {
        self.urls().eq(other.urls())
    }
}

impl Eq for Stores {}

impl Stores {
    /// Pairs two addresses.
    ///
    /// # Errors
    ///
    /// Fails if they are the same, if `records` is in S3, or if a server's blobs would be.
    pub fn new(records: StoreUrl, blobs: Option<StoreUrl>) -> Result<Self> {
        if blobs.as_ref() == Some(&records) {
            return Err(Error::settings(
                "the blob store must differ from the main store: choose another, or omit it",
            ));
        }
        if records.is_bucket() {
            return Err(Error::settings(ONLY_BLOBS));
        }
        if matches!(records, StoreUrl::Remote(_)) && blobs.as_ref().is_some_and(StoreUrl::is_bucket)
        {
            return Err(Error::settings(
                "a server saves its clients' blobs in S3 for them: pass --blobs to `abide serve`, \
                 and leave it out here",
            ));
        }
        Ok(Self { records, blobs, context: None, workspace: None })
    }

    /// Tells a JSONL store which project's secrets to remove from the diffs in its transcripts.
    /// Without a project, the transcripts have no diffs.
    #[must_use]
    pub fn with_secrets_of(self, context: &Context) -> Self {
        Self { context: Some(Arc::new(context.clone())), ..self }
    }

    /// Returns the address of the records, and then any address of the blobs.
    pub fn urls(&self) -> impl Iterator<Item = &StoreUrl> {
        [&self.records].into_iter().chain(&self.blobs)
    }

    /// Returns the files and folders of those stores that are on this machine.
    pub(crate) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.urls().filter_map(|url| url.path().map(Path::to_owned))
    }

    pub(crate) fn exists(&self) -> bool {
        self.records.path().is_none_or(Path::exists)
    }

    /// Returns the folder for the store's search index, which is in the user's cache.
    ///
    /// Returns `None` if the store is in memory or does not exist, or if the user has no cache.
    pub fn search_folder(&self) -> Option<PathBuf> {
        let address = match self.records.path() {
            Some(path) => path.canonicalize().ok()?.display().to_string(),
            None if self.records == StoreUrl::Memory => return None,
            None => self.records.to_string(),
        };
        Some(folders::cache("search")?.join(hex::encode(&Sha256::digest(address)[..16])))
    }

    /// Checks that other processes can open the store too.
    ///
    /// # Errors
    ///
    /// Fails if either store is `memory:`.
    pub fn require_shared(&self) -> Result<()> {
        if self.urls().any(|url| *url == StoreUrl::Memory) {
            return Err(Error::settings(
                "workers cannot share an in-memory store: choose another store",
            ));
        }
        Ok(())
    }

    /// Opens the store, and creates it if it does not exist.
    ///
    /// A JSONL store writes a tree's transcript whenever one of its runs stops.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be opened, or if its backend's Cargo feature is off.
    pub async fn open(&self) -> Result<Arc<dyn Backend>> {
        Ok(self.open_with_check().await?.0)
    }

    async fn open_with_check(&self) -> Result<(Arc<dyn Backend>, DeletionCheck)> {
        #[cfg(feature = "jsonl")]
        if let StoreUrl::Jsonl(path) = &self.records {
            let files = self.records.open_jsonl(path).await?;
            let mut clones = Vec::from_iter(self.workspace.clone());
            clones.extend(self.context.iter().map(|context| context.dir.clone()));
            clones.extend([path.clone(), PathBuf::from(".")]);
            let (store, check) = self.with_blobs(files.clone()).await?;
            let context = self.context.clone();
            let store: Arc<dyn Backend> =
                Arc::new(crate::transcripts::TranscribedStore { store, files, clones, context });
            return Ok((store, check));
        }
        self.with_blobs(self.records.open().await?).await
    }

    async fn with_blobs(
        &self,
        records: Arc<dyn Backend>,
    ) -> Result<(Arc<dyn Backend>, DeletionCheck)> {
        let has_branches = matches!(self.records, StoreUrl::Jsonl(_));
        let (store, blobs) = match &self.blobs {
            #[cfg(feature = "s3")]
            Some(StoreUrl::S3(url)) => {
                let variables = crate::variables::Variables::lookup();
                let bucket =
                    abide_store_s3::S3BlobStore::open(url, &variables, records.clone()).await?;
                let bucket = Arc::new(bucket);
                let store = ComposedLocalAgentStore::new(records.clone(), bucket.clone())
                    .with_branches(has_branches);
                (Arc::new(store) as Arc<dyn Backend>, Blobs::Bucket(bucket))
            }
            Some(url) => {
                let blobs = url.open().await?;
                let store = ComposedLocalAgentStore::new(records.clone(), blobs.clone())
                    .with_branches(has_branches)
                    .with_loss_check(url.path().is_some());
                let blobs =
                    if *url == StoreUrl::Memory { Blobs::Ignored } else { Blobs::Store(blobs) };
                (Arc::new(store) as Arc<dyn Backend>, blobs)
            }
            None => (records.clone(), Blobs::Unnamed),
        };
        Ok((store, DeletionCheck { records, blobs }))
    }

    /// Opens a store that should exist already, so that a mistyped path creates nothing.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does, or if the store does not exist.
    pub async fn open_existing(&self) -> Result<Arc<dyn Backend>> {
        Ok(self.open_for_deleting().await?.0)
    }

    /// Like [`open_existing`](Self::open_existing), and also returns the check that a tree should
    /// pass before it is deleted.
    ///
    /// # Errors
    ///
    /// Fails as [`open_existing`](Self::open_existing) does.
    pub async fn open_for_deleting(&self) -> Result<(Arc<dyn Backend>, DeletionCheck)> {
        self.records.repair().await;
        if !self.exists() {
            let url = &self.records;
            return Err(Error::settings(format!(
                "there is no store at {url}: check --store and --dir"
            )));
        }
        self.open_with_check().await
    }
}
