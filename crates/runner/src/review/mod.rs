//! Decides which calls may run unasked.
