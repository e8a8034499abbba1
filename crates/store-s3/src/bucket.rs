//! Requests to a bucket, and what their failures mean.

use std::{error::Error, iter, time::Duration};

use abide_store_api::{Bytes, StoreError};
use futures_util::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use object_store::{
    BackoffConfig, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3, path::Path,
};

use crate::{
    S3Url,
    settings::{Credentials, Settings},
    transport::{Problem, Transport},
};

/// How many objects one upload or sweep writes or deletes at a time.
const CONCURRENT_REQUESTS: usize = 16;

/// Covers a dropped connection or a moment of throttling. The runner waits out longer outages.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(1),
        base: 3.0,
    },
    max_retries: 3,
    retry_timeout: Duration::from_secs(3),
};

type Result<T> = std::result::Result<T, Failure>;

/// A failed request. Its text never contains a credential.
pub(crate) struct Failure {
    context: String,
    problem: String,
    /// Whether someone has to change a setting or a permission.
    pub(crate) is_permanent: bool,
}

impl Failure {
    /// Converts a failure that happened while the settings were being checked.
    pub(crate) fn before_work(self) -> StoreError {
        if self.is_permanent {
            StoreError::Invalid(format!("{}: {}", self.context, self.problem))
        } else {
            self.into()
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self::unavailable(failure.context, failure.problem)
    }
}

pub(crate) struct Bucket {
    client: AmazonS3,
    url: S3Url,
    credentials: Credentials,
}

impl Bucket {
    pub(crate) fn new(url: &S3Url, settings: Settings) -> abide_store_api::Result<Self> {
        let builder = settings.builder(&url.bucket).with_retry(RETRY);
        let Settings { credentials, certificates, .. } = settings;
        let transport = Transport::new(certificates, credentials.container_token());
        // Not every service that is compatible with S3 can delete in bulk.
        let client = builder.with_disable_bulk_delete(true).with_http_connector(transport).build();
        let client = client.map_err(|it| StoreError::Invalid(format!("cannot use {url}: {it}")))?;
        Ok(Self { client, url: url.clone(), credentials })
    }

    pub(crate) async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        let put = self.client().await?.put(key, bytes.into()).await;
        put.map(drop).map_err(|error| failure("write to", &self.url, &error))
    }

    pub(crate) async fn get(&self, key: &Path) -> Result<Option<Bytes>> {
        let read = match self.client().await?.get(key).await {
            Ok(object) => object.bytes().await,
            Err(error) => Err(error),
        };
        match read {
            Err(error) if is_missing_key(&error) => Ok(None),
            read => read.map(Some).map_err(|error| failure("read from", &self.url, &error)),
        }
    }

    pub(crate) async fn delete(&self, key: &Path) -> Result<()> {
        match self.client().await?.delete(key).await {
            Err(error) if !is_missing_key(&error) => Err(failure("delete from", &self.url, &error)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn put_all(&self, objects: Vec<(Path, Bytes)>) -> Result<()> {
        let mut puts = Vec::<BoxFuture<'_, Result<()>>>::new();
        for (key, bytes) in objects {
            puts.push(Box::pin(async move { self.put(&key, bytes).await }));
        }
        concurrently(puts).await
    }

    pub(crate) async fn delete_all(&self, keys: Vec<Path>) -> Result<()> {
        let mut deletes = Vec::<BoxFuture<'_, Result<()>>>::new();
        for key in keys {
            deletes.push(Box::pin(async move { self.delete(&key).await }));
        }
        concurrently(deletes).await
    }

    /// Streams the objects below `folder`, at any depth.
    pub(crate) async fn stream(
        &self,
        folder: &Path,
    ) -> Result<BoxStream<'static, Result<ObjectMeta>>> {
        let (objects, url) = (self.client().await?.list(Some(folder)), self.url.clone());
        Ok(objects.map_err(move |error| failure("list", &url, &error)).boxed())
    }

    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        self.stream(folder).await?.try_collect().await
    }

    /// Returns the folders that are directly in `folder`.
    pub(crate) async fn folders(&self, folder: &Path) -> Result<Vec<Path>> {
        let listed = self.client().await?.list_with_delimiter(Some(folder)).await;
        listed.map(|it| it.common_prefixes).map_err(|error| failure("list", &self.url, &error))
    }

    /// Returns the client once it has credentials, so that a failure to get them is reported as
    /// such.
    async fn client(&self) -> Result<&AmazonS3> {
        let Err(error) = self.client.credentials().get_credential().await else {
            return Ok(&self.client);
        };
        let mut failure = failure("get AWS credentials for", &self.url, &error);
        failure.problem = self.credentials.explain(&failure.problem);
        // The instance's role is the last resort, so its absence is a lack of settings. A failure
        // that is not a request's comes from a token file or a reply that cannot be read.
        failure.is_permanent |= problem(&error).is_none_or(|it| {
            matches!((&self.credentials, it), (Credentials::Instance(_), Problem::NoAnswer { .. }))
        });
        Err(failure)
    }
}

fn concurrently(requests: Vec<BoxFuture<'_, Result<()>>>) -> BoxFuture<'_, Result<()>> {
    Box::pin(stream::iter(requests).buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>())
}

fn failure(verb: &str, url: &S3Url, error: &object_store::Error) -> Failure {
    let problem = problem(error);
    Failure {
        context: format!("cannot {verb} {url}"),
        problem: problem.map_or_else(|| error.to_string(), Problem::to_string),
        is_permanent: problem.is_none_or(Problem::is_permanent),
    }
}

fn problem(error: &object_store::Error) -> Option<&Problem> {
    let first: &(dyn Error + 'static) = error;
    iter::successors(Some(first), |&error| error.source()).find_map(|error| error.downcast_ref())
}

fn is_missing_key(error: &object_store::Error) -> bool {
    matches!(problem(error), Some(Problem::Refused { code, .. }) if code == "NoSuchKey")
}
