//! Stores the blobs of an abide store in S3, or in a service that is compatible with it.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use abide_store_api::{ComposedLocalAgentStore, LocalAgentStore, Result};
//! use abide_store_s3::S3BlobStore;
//!
//! async fn with_s3(records: Arc<dyn LocalAgentStore>) -> Result<impl LocalAgentStore> {
//!     let url = "s3://my-bucket/agents".parse()?;
//!     let variables = |name: &str| std::env::var(name).ok();
//!     let blobs = S3BlobStore::open(&url, &variables, records.clone()).await?;
//!     Ok(ComposedLocalAgentStore::new(records, Arc::new(blobs)))
//! }
//! ```

mod address;
mod bucket;
mod layout;
mod owners;
mod settings;
mod store;
mod transport;

pub use address::S3Url;
pub use settings::{CredentialSources, Variables};
pub use store::S3BlobStore;
