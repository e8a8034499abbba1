//! Tests of the model clients against a strict provider on loopback.

mod dialects;
mod failures;
mod history;
mod replies;
mod script;
mod settings;
mod support;
