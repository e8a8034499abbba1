//! Tests of blobs in S3, on a real MinIO.

mod cleanup;
mod contract;
mod credentials;
mod failures;
mod mock;
mod support;
