//! On other systems than Linux, no sandboxed process starts.

use std::{io, path::Path};

use abide_runner::Session;
use tokio::process::Command;

use super::Unavailable;

pub(crate) enum Enclosure {}

pub(super) fn check() -> Result<(), Unavailable> {
    Err(Unavailable::System)
}

pub(crate) async fn enclose(
    _: &Command,
    _: &Session,
    _: &Path,
) -> io::Result<(Command, Enclosure)> {
    Err(Unavailable::System.into())
}
