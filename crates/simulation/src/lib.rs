//! Crashes random trees of agents at every commit, and checks the runner's guarantees.

mod tap;

pub use tap::{Tap, Tapped};
