//! The blob store.
//!
//! S3 has no transactions, so a deletion that a sweep has decided on can arrive at any later time.
//! To make that harmless, each upload writes new objects, and no key is ever used twice. An upload
//! writes its pin before its objects. A sweep lists the objects first, then the pins and then the
//! pointers, so for each listed object that is needed, it finds a pin or a pointer.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use abide_store_api::{
    BlobId, Bytes, Damage, LocalAgentStore, Maintenance, Repair, Result, Seq, Timestamp, TreeId,
    async_trait,
    blob_store::{BlobStore, Upload},
    limits::RETRY_WINDOW,
};
use futures_util::{TryStreamExt, future::BoxFuture, stream::BoxStream};
use object_store::{ObjectMeta, path::Path};
use tokio::{sync::OnceCell, time::timeout};

use crate::{
    S3Url, Variables,
    bucket::{Bucket, Failure},
    layout::{self, Layout},
    owners::Owners,
    settings::Settings,
};

/// How long opening waits to learn whether the settings are right.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// A [`BlobStore`] in an S3 bucket, for a
/// [`ComposedLocalAgentStore`](abide_store_api::ComposedLocalAgentStore).
///
/// Wrong settings are reported as [`Invalid`](abide_store_api::StoreError::Invalid) before any work
/// begins. Every later failure, even a refusal, is
/// [`Unavailable`](abide_store_api::StoreError::Unavailable), so that a run is suspended.
pub struct S3BlobStore {
    bucket: Bucket,
    layout: Layout,
    owners: Owners,
    has_access: OnceCell<()>,
}

impl S3BlobStore {
    /// Opens an existing bucket, with the credentials, region and endpoint that AWS's `variables`
    /// and files select.
    ///
    /// `records` is the store whose blobs these are. The first upload adds one entry to it, which
    /// tells its objects apart from those of other stores.
    ///
    /// This succeeds during an outage, so that whatever needs no blobs keeps working.
    ///
    /// # Errors
    ///
    /// Returns [`Invalid`](abide_store_api::StoreError::Invalid) if the settings are wrong or
    /// unsupported, if the bucket does not exist, or if the prefix may not be listed.
    pub async fn open(
        url: &S3Url,
        variables: Variables<'_>,
        records: Arc<dyn LocalAgentStore>,
    ) -> Result<Self> {
        let bucket = Bucket::new(url, Settings::read(variables)?)?;
        let layout = Layout(url.prefix.clone());
        let listed = timeout(OPEN_TIMEOUT, bucket.list(&layout.access_check())).await;
        if let Ok(Err(failure)) = listed
            && failure.is_permanent
        {
            return Err(failure.before_work());
        }
        Ok(Self { bucket, layout, owners: Owners::of(records), has_access: OnceCell::new() })
    }

    /// Makes each kind of request once.
    async fn try_requests(&self) -> Result<(), Failure> {
        let key = self.layout.access_check();
        self.bucket.put(&key, Bytes::new()).await?;
        tokio::try_join!(self.bucket.get(&key), self.bucket.list(&key))?;
        self.bucket.delete(&key).await
    }
}

fn is_owned(object: &ObjectMeta, owners: &BTreeSet<String>) -> bool {
    layout::owner(&object.location).is_some_and(|owner| owners.contains(owner))
}

impl fmt::Debug for S3BlobStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("S3BlobStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl BlobStore for S3BlobStore {
    async fn upload(&self, tree: &TreeId, blobs: BTreeMap<BlobId, Bytes>) -> Result<Upload> {
        let name = layout::new_upload(self.owners.for_uploads().await?);
        let pin = self.layout.pins(tree).join(name.as_str());
        self.bucket.put(&pin, Bytes::new()).await?;
        let mut objects = Vec::new();
        for (hash, bytes) in blobs {
            objects.push((self.layout.copies(tree, &hash).join(name.as_str()), bytes));
        }
        if let Err(failure) = self.bucket.put_all(objects).await {
            // No pointer will be committed. If the pin cannot be deleted either, it expires.
            self.bucket.delete(&pin).await.ok();
            return Err(failure.into());
        }
        Ok(Upload { pin: name, count: Seq::ZERO })
    }

    async fn unpin(&self, tree: &TreeId, upload: Upload) -> Result<()> {
        Ok(self.bucket.delete(&self.layout.pins(tree).join(upload.pin)).await?)
    }

    async fn download(&self, tree: &TreeId, hash: &BlobId) -> Result<Option<Bytes>> {
        let mut copies = self.bucket.list(&self.layout.copies(tree, hash)).await?;
        // Read the newest copy, so that uploading a blob again replaces a damaged one.
        copies.sort_by_key(|copy| copy.last_modified);
        while let Some(copy) = copies.pop() {
            if let Some(bytes) = self.bucket.get(&copy.location).await? {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    async fn hashes(&self, tree: &TreeId) -> Result<HashSet<BlobId>> {
        let objects = self.bucket.list(&self.layout.blobs(tree)).await?;
        Ok(objects.iter().filter_map(|object| layout::hash(&object.location)).collect())
    }

    async fn trees_with_bytes(
        &self,
        mut known: BoxStream<'_, Result<TreeId>>,
    ) -> Result<Vec<TreeId>> {
        let folders = HashSet::<Path>::from_iter(self.bucket.folders(&self.layout.trees()).await?);
        let mut trees = Vec::new();
        while let Some(tree) = known.try_next().await? {
            if folders.contains(&self.layout.tree(&tree)) {
                trees.push(tree);
            }
        }
        Ok(trees)
    }

    async fn sweep(
        &self,
        tree: &TreeId,
        in_use: BoxFuture<'_, Result<HashSet<BlobId>>>,
    ) -> Result<()> {
        let objects = self.bucket.list(&self.layout.blobs(tree)).await?;
        let pins = self.bucket.list(&self.layout.pins(tree)).await?;
        if objects.is_empty() && pins.is_empty() {
            return Ok(());
        }
        let (in_use, owners) = (in_use.await?, self.owners.all().await?);
        let cutoff = Timestamp::now().minus(RETRY_WINDOW);
        let (mut unused, mut pinned) = (Vec::new(), HashSet::new());
        for pin in &pins {
            if Timestamp(pin.last_modified.timestamp_millis()) >= cutoff {
                pinned.insert(pin.location.filename());
            } else if is_owned(pin, &owners) {
                unused.push(pin.location.clone());
            }
        }
        for object in &objects {
            if is_owned(object, &owners)
                && !pinned.contains(&object.location.filename())
                && layout::hash(&object.location).is_some_and(|hash| !in_use.contains(&hash))
            {
                unused.push(object.location.clone());
            }
        }
        Ok(self.bucket.delete_all(unused).await?)
    }

    async fn check_access(&self) -> Result<()> {
        let checked = self.has_access.get_or_try_init(|| self.try_requests()).await;
        checked.map(drop).map_err(Failure::before_work)
    }
}

/// S3 has no structure of its own to check or repair. The composed store checks each blob.
#[async_trait]
impl Maintenance for S3BlobStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        self.bucket.list(&self.layout.access_check()).await.map_err(Failure::before_work)?;
        Ok(Vec::new())
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        Ok(Vec::new())
    }

    async fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    async fn size_bytes(&self) -> Result<u64> {
        let (owners, mut size_bytes) = (self.owners.all().await?, 0);
        let mut objects = self.bucket.stream(&self.layout.trees()).await?;
        while let Some(object) = objects.try_next().await? {
            if is_owned(&object, &owners) {
                size_bytes += object.size;
            }
        }
        Ok(size_bytes)
    }
}
