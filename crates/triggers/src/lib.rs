//! Turns events into durable, keyed runs.
