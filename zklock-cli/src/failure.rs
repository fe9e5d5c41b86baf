//! What can go wrong, and the exit code of each. Scripts rely on these numbers.

use std::fmt::Display;
use std::process::ExitCode;

use zklock_runtime::{ErrorKind, LockError};

/// From `sysexits.h`, and from `timeout` and the shell above 123.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    NobodyHolds = 1,
    Usage = 64,
    Unreachable = 69,
    System = 70,
    AlreadyDone = 73,
    Busy = 75,
    Lost = 76,
    Denied = 77,
    Config = 78,
    Overrun = 124,
    CannotStart = 126,
    NotFound = 127,
}

impl From<Code> for ExitCode {
    fn from(code: Code) -> Self {
        Self::from(code as u8)
    }
}

pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// For `map_err`, when the operating system does not let zklock do `what`.
    pub(crate) fn system<E: Display>(what: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self::new(Code::System, format!("cannot {what}: {cause}"))
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let code = match error.kind() {
            ErrorKind::AlreadyDone => Code::AlreadyDone,
            ErrorKind::Timeout => Code::Busy,
            ErrorKind::Unavailable => Code::Unreachable,
            ErrorKind::Lost => Code::Lost,
            ErrorKind::InvalidPath => Code::Usage,
            ErrorKind::Denied => Code::Denied,
            ErrorKind::Config => Code::Config,
            _ => Code::System,
        };
        Self::new(code, error.to_string())
    }
}
