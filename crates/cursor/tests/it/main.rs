//! The route and the import, by themselves and with both real Cursor SDKs.

mod calls;
mod import;
mod sdks;
mod support;
