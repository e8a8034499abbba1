//! Tests of the route and the import, alone and with both real Cursor SDKs.

mod calls;
mod import;
mod sdks;
mod support;
