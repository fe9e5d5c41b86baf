//! What the attribute's expansion calls. It is not public API: the macro crate is pinned to this exact version.

use std::future::Future;
use std::time::Duration;

use crate::client::Client;
use crate::error::LockError;
use crate::lock::{Confirmed, HeldLock, Locked, OnLost, Plan, Wait};
pub use crate::path::Piece;
use crate::queue::Kind;

/// One call's arguments. Errors are kept until the call is awaited, so that they are converted in one place.
pub struct Call {
    client: Result<Client, LockError>,
    plan: Plan,
}

impl Call {
    pub fn new(client: &str, template: &'static str) -> Self {
        Self { client: crate::client(client), plan: Plan { template, ..Plan::default() } }
    }

    pub fn path(mut self, pieces: &[Piece<'_>]) -> Self {
        self.plan.add_path(crate::path::fill(pieces));
        self
    }

    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|plan| plan.wait = Some(Wait::AtMost(limit)))
    }

    pub fn forever(self) -> Self {
        self.with(|plan| plan.wait = Some(Wait::Forever))
    }

    pub fn read(self) -> Self {
        self.with(|plan| plan.kind = Kind::Read)
    }

    pub fn write(self) -> Self {
        self.with(|plan| plan.kind = Kind::Write)
    }

    pub fn permits(self, permits: impl TryInto<u32>) -> Self {
        self.with(|plan| plan.kind = Kind::Permit(permits.try_into().unwrap_or(0)))
    }

    pub fn batched(self) -> Self {
        self.with(|plan| plan.batched = true)
    }

    pub fn finish_on_loss(self) -> Self {
        self.with(|plan| plan.on_lost = OnLost::Finish)
    }

    pub fn non_reentrant(self) -> Self {
        self.with(|plan| plan.reentrant = false)
    }

    pub fn hold_at_most(self, limit: Duration) -> Self {
        self.with(|plan| plan.hold_at_most = Some(limit))
    }

    fn with(mut self, set: impl FnOnce(&mut Plan)) -> Self {
        set(&mut self.plan);
        self
    }
}

pub fn run<F: Future>(call: Call, body: F) -> Locked<F> {
    Locked::new(call.client, call.plan, body)
}

pub fn run_confirmed<F: Future>(call: Call, body: F) -> Confirmed<F> {
    Confirmed::new(call.client, call.plan, body)
}

/// The lock at this position of the attribute's `path`.
pub fn bound(index: usize) -> HeldLock {
    HeldLock::innermost(index).expect("the attribute calls this inside the body, for a path that it has locked")
}

pub fn handle<R>(handler: impl FnOnce(LockError) -> R, error: LockError) -> R {
    handler(error)
}

/// Borrows a parameter. Through a macro, clippy does not blame the user for using a name that starts with `_`.
#[doc(hidden)]
#[macro_export]
macro_rules! __zklock_borrow {
    ($parameter:ident) => {
        &$parameter
    };
}
pub use __zklock_borrow as borrow;

#[diagnostic::on_unimplemented(
    message = "a `#[distributed_lock]` function that returns `{Self}` cannot report a lock error",
    label = "a `LockError` cannot be converted to this",
    note = "return a `Result<_, E>` where `E: From<LockError>`, or add `on_lock_error = |error| ...` to the attribute"
)]
pub trait FromLockError {
    fn from_lock_error(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> FromLockError for Result<T, E> {
    fn from_lock_error(error: LockError) -> Self {
        Err(error.into())
    }
}
