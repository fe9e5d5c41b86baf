//! Faults of the file system.

use std::path::Path;
use std::process::Command;

/// Makes a pipe at `path`. Nobody writes to it, so opening it blocks, as a file on a lost mount does.
pub fn make_hanging_file(path: &Path) {
    assert!(Command::new("mkfifo").arg(path).status().expect("cannot start mkfifo").success());
}
