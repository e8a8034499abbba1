//! Deploys projects from git, and keeps their releases in a store.
//!
//! A [`Deployer`] fetches a ref from a repository that it has been given, has the project there
//! checked, and adds a release to [`Deployments`]. Servers and workers read which release is
//! current, and get its files from their own [`Checkouts`].

mod checkouts;
mod deployer;
mod deployments;
mod error;
mod git;
mod names;
mod repository;

pub use checkouts::Checkouts;
pub use deployer::{Deployer, Order, Validator};
pub use deployments::{Deployment, Deployments, HISTORY, PUBLISHED, Pin, Record};
pub use error::{Error, Result};
pub use repository::Repository;
