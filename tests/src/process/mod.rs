//! Processes and directories that cannot outlive the test process.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus};

use tempfile::TempDir;

#[cfg(unix)]
use self::unix::Watchdog;
#[cfg(windows)]
use self::windows::Watchdog;

/// A child process, killed with its descendants on drop.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    _watchdog: Watchdog,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let watchdog = Watchdog::of_process(command);
        let child = command.spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, _watchdog: watchdog }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn take_pipes(&mut self) -> (ChildStdin, ChildStdout) {
        self.child.stdin.take().zip(self.child.stdout.take()).expect("stdin and stdout are piped")
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot poll a child process")
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary directory.
#[derive(Debug)]
pub(crate) struct Scratch {
    directory: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let directory = TempDir::with_prefix("zklock-test-").expect("cannot create a temporary directory");
        let watchdog = Watchdog::of_directory(directory.path());
        Self { directory, _watchdog: watchdog }
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// The last lines of a log, for a panic's message.
pub(crate) fn log_tail(log: &Path) -> String {
    let bytes = std::fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
