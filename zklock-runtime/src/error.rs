//! The one error type.

use std::fmt;
use std::sync::Arc;

/// Why a lock call failed. Match on it through [`LockError::kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Somebody else held the lock until the deadline.
    Timeout,
    /// ZooKeeper could not be reached, or did not answer in time.
    Unavailable,
    /// The lock was lost. The body may have run, in part or whole: do not retry blindly.
    Lost,
    /// The body ran past `hold_at_most`. It may have run in part or whole: do not retry blindly.
    Overrun,
    /// The call chain already holds this path in a way that the call cannot re-enter.
    WouldDeadlock,
    /// The path cannot name a lock.
    InvalidPath,
    /// The credentials or a certificate were refused, or an ACL forbids the path.
    Denied,
    /// The configuration, or the call's options, are missing or wrong.
    Config,
    /// The client has no room for another lock.
    Overloaded,
    /// The client has been shut down.
    Shutdown,
    /// The lock directory has used up its sequence numbers, and zklock cannot reset it.
    Exhausted,
}

/// A failed lock call. Its message says what happened, to which path, and what to do.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct LockError(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    path: String,
    message: String,
    body_started: bool,
}

impl LockError {
    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref());
        Self(Arc::new(Details { kind, path: String::new(), message, body_started: false }))
    }

    pub(crate) fn at(mut self, path: &str) -> Self {
        Arc::make_mut(&mut self.0).path = printable(path);
        self
    }

    pub(crate) fn with_body_started(mut self, started: bool) -> Self {
        Arc::make_mut(&mut self.0).body_started = started;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The path of the lock, without chroot or namespace. Empty if the error concerns no single lock.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// Whether the body had begun. If so, some or all of its effects may have happened.
    pub fn body_started(&self) -> bool {
        self.0.body_started
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "lock {}: ", self.path)?;
        }
        f.write_str(&self.message)?;
        if self.body_started {
            f.write_str("; the body may have run in part or whole, so check its effects before a retry")?;
        }
        Ok(())
    }
}

impl fmt::Debug for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockError")
            .field("kind", &self.0.kind)
            .field("path", &self.0.path)
            .field("message", &self.0.message)
            .field("body_started", &self.0.body_started)
            .finish()
    }
}

/// Messages quote node data and config text, and end up in logs and terminals: control characters become escapes.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
