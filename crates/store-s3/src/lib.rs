//! Stores the blobs of an abide store in S3.
