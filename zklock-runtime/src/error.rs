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
    /// The call chain already holds this path in a way that the call cannot re-enter, or the call was in a deadlock
    /// and was chosen to end it.
    WouldDeadlock,
    /// The path cannot name a lock.
    InvalidPath,
    /// The credentials or a certificate were refused, or an ACL forbids the path.
    Denied,
    /// The configuration, or the call's options, are missing or wrong.
    Config,
    /// The client has no room for another lock, or its root has none for another [mark](crate::Once).
    Overloaded,
    /// The client has been shut down.
    Shutdown,
    /// The lock directory has used up its sequence numbers, and zklock cannot reset it.
    Exhausted,
    /// The call is to run [once](crate::Once) for its number, and that number is done.
    AlreadyDone,
}

/// A failed lock call. Its message says what happened, to which path, and what to do.
///
/// # Retrying
///
/// Only a fn's own `on_lock_error` can know that a retry is safe, because it sees no other fn's errors. An error that has
/// come up through `?` says nothing of what its callers did before, such as charging a card, so never call it retryable.
///
/// ```
/// use zklock_runtime::{LockError, distributed_lock};
///
/// fn http_status(error: LockError) -> u16 {
///     if error.body_started() { 500 } else { 503 }
/// }
///
/// #[distributed_lock(path = "/accounts/<id>", timeout = "5s", on_lock_error = http_status)]
/// async fn handle_withdrawal(id: u64) -> u16 {
///     204
/// }
/// ```
#[derive(Clone)]
pub struct LockError(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    path: String,
    message: String,
    body_started: bool,
    holder: Option<String>,
}

impl LockError {
    pub(crate) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref());
        Self(Arc::new(Details { kind, path: String::new(), message, body_started: false, holder: None }))
    }

    pub(crate) fn at(mut self, path: &str) -> Self {
        Arc::make_mut(&mut self.0).path = printable(path);
        self
    }

    /// Continues the message with a further statement.
    pub(crate) fn adding(mut self, statement: &str) -> Self {
        Arc::make_mut(&mut self.0).message += &format!("; {statement}");
        self
    }

    pub(crate) fn with_body_started(mut self, started: bool) -> Self {
        Arc::make_mut(&mut self.0).body_started = started;
        self
    }

    pub(crate) fn held_by(mut self, identity: Option<String>) -> Self {
        Arc::make_mut(&mut self.0).holder = identity;
        self
    }

    /// Whether trying again can mend this error.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded | ErrorKind::Lost)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The path of the lock, without chroot or namespace. Empty if the error concerns no single lock.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// Whether this call's own body had begun. If so, some or all of its effects may have happened.
    ///
    /// It speaks of that body alone, so false allows a [retry](Self#retrying) only in the fn's own `on_lock_error`.
    pub fn body_started(&self) -> bool {
        self.0.body_started
    }

    /// The identity of the holder that was in the way, for a `Timeout`, where it is known.
    ///
    /// It is the text that the holder wrote in its node: escape it before printing.
    pub fn holder(&self) -> Option<&str> {
        self.0.holder.as_deref()
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.path.is_empty() {
            write!(f, "lock {}: ", self.0.path)?;
        }
        f.write_str(&self.0.message)?;
        if self.0.body_started {
            f.write_str("; the body may have run in part or whole, so check its effects before a retry")?;
        }
        Ok(())
    }
}

impl std::error::Error for LockError {}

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
