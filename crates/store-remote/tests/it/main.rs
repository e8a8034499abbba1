//! Tests the remote store over real HTTP on loopback.

mod conformance;
mod connecting;
mod faults;
mod kills;
mod limits;
mod sharing;
mod support;
mod wire;
