//! Stores whose blobs are in MinIO.

pub(crate) use std::sync::Arc;

pub(crate) use abide_store_api::{MemoryLocalAgentStore as Memory, *};
pub(crate) use abide_store_s3::S3BlobStore;
pub(crate) use abide_test_minio::{Minio, fresh_url};

pub(crate) type Store = ComposedLocalAgentStore<Memory, S3BlobStore>;

/// The SHA-256 of `abc`.
pub(crate) const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Opens `url` with no variables but these. Of two with the same name, the later one applies.
pub(crate) async fn open_with(
    url: &str,
    variables: &[(&str, String)],
    records: &Memory,
) -> Result<S3BlobStore> {
    let get = |name: &str| Some(variables.iter().rfind(|it| it.0 == name)?.1.clone());
    S3BlobStore::open(&url.parse()?, &get, Arc::new(records.reopen())).await
}

pub(crate) fn compose(records: &Memory, blobs: S3BlobStore) -> Store {
    ComposedLocalAgentStore::new(Arc::new(records.reopen()), Arc::new(blobs))
}

/// A record store, and a prefix on the shared server.
pub(crate) struct Pair {
    pub(crate) records: Memory,
    pub(crate) url: String,
}

impl Pair {
    pub(crate) fn new() -> Self {
        Self { records: Memory::new(), url: fresh_url() }
    }

    pub(crate) async fn blobs(&self) -> S3BlobStore {
        open_with(&self.url, &Minio::shared().variables(), &self.records).await.unwrap()
    }

    pub(crate) async fn store(&self) -> Store {
        compose(&self.records, self.blobs().await)
    }

    pub(crate) fn object_count(&self) -> usize {
        Minio::shared().objects(&self.url).len()
    }
}

pub(crate) fn tree() -> TreeId {
    "t".into()
}

/// Returns a commit that creates the tree if needed, and sets its blob `b`.
pub(crate) fn put(bytes: &'static str) -> Commit {
    let root = AgentRecord {
        id: tree().root(),
        parent: None,
        origin: "test".into(),
        project: "project".into(),
        status: "idle".into(),
        updated_at: Timestamp(1),
        body: Json::default(),
    };
    let blob = Change::PutBlob("b".into(), bytes.into(), Expect::Any);
    TreeCommit::new(tree()).with(Change::PutAgent(root, Expect::Any)).with(blob).into()
}

pub(crate) fn change(change: Change) -> Commit {
    TreeCommit::new(tree()).with(change).into()
}

pub(crate) async fn read(store: &Store) -> Result<Bytes> {
    Ok(store.blob(&tree(), &"b".into()).await?.expect("the blob exists"))
}

#[track_caller]
pub(crate) fn assert_invalid<T: std::fmt::Debug>(result: Result<T>, part: &str) -> String {
    match result {
        Err(StoreError::Invalid(message)) if message.contains(part) => message,
        other => panic!("expected a refusal with {part:?}, and got {other:?}"),
    }
}
