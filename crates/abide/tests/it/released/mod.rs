//! The data and programs of users of abide 0.1.0, which must keep working.
//!
//! These tests are frozen. Change one only for a break that `CHANGELOG.md` announces.

mod stores;
