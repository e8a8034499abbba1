//! Tests of the route and the import, alone and with both real Cursor SDKs.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod calls;
mod import;
mod sdks;
mod support;
