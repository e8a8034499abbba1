//! The tools, on real files and real processes.

mod confinement;
mod files;
mod kills;
mod search;
mod shell;
mod support;
