//! On Windows only destructors clean up. The quick tests start no server, so they leave nothing that runs on.

use std::path::Path;
use std::process::Command;

#[derive(Debug)]
pub(super) struct Watchdog;

impl Watchdog {
    pub(super) fn of_process(_: &mut Command) -> Self {
        Self
    }

    pub(super) fn of_directory(_: &Path) -> Self {
        Self
    }
}
