//! Any abide store as the store of the Cursor SDK.
//!
//! [`router`] serves the SDK's `CallStore` procedure, and [`import()`] reads its on-disk stores. Each
//! of the SDK's agents is a tree of its own whose origin is [`ORIGIN`], and nothing here sees or
//! changes a tree of any other origin.
//!
//! ```
//! use std::sync::Arc;
//!
//! let store = Arc::new(abide_store_api::MemoryLocalAgentStore::new());
//! let routes: axum::Router = abide_cursor::router(store, abide_cursor::Options::default());
//! ```

mod adapter;
mod failure;
mod import;
mod object;
mod options;
mod record;
mod route;

pub use import::{ImportError, Imported, Omission, import};
pub use options::Options;
pub use record::ORIGIN;
pub use route::{PATH, router};
