//! Deploys projects from git, and stores their releases.
//!
//! A [`Deployer`] fetches a ref from an allowed repository, validates the project at that commit,
//! and adds a release to [`Deployments`]. Servers and workers read the current release from the
//! store, and fetch its files into their own [`Checkouts`].
//!
//! ```no_run
//! use abide_deploy::{Checkouts, Deployments};
//!
//! # use abide_store_api::LocalAgentStore;
//! # async fn open(store: std::sync::Arc<dyn LocalAgentStore>) -> abide_deploy::Result<()> {
//! let checkouts = Checkouts::new("releases", vec!["https://example.com/bots.git".parse()?]);
//! let current = Deployments::new(store).pin("reviewer", None).await?;
//! println!("its files are in {}", checkouts.open(&current).await?.as_ref().display());
//! # Ok(()) }
//! ```

mod checkouts;
mod deployer;
mod deployments;
mod error;
mod git;
mod names;
mod repository;

pub use checkouts::Checkouts;
pub use deployer::{Deployer, InvalidProject, Order, ValidProject, Validator};
pub use deployments::{Deployment, Deployments, HISTORY, PUBLISHED, Pin, Record};
pub use error::{Error, Result};
pub use repository::Repository;
