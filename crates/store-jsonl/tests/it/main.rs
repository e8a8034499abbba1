//! The JSONL store against the shared suite, real git, real processes and real kills.

mod contract;
