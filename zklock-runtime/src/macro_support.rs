//! What the attribute's expansion calls. It is not public API: the macro crate is pinned to this exact version.

use std::ops::Deref;

use futures_util::TryFutureExt;

pub use crate::call::OnLost;
use crate::call::{Finished, Locked};
use crate::error::LockError;
use crate::held::HeldLock;
use crate::lock::Lock;
pub use crate::names::path::Piece;
pub use crate::recipes::blocking::block_on;
pub use crate::recipes::once::Mark;
use crate::recipes::shield;

/// A lock with no path yet. A missing client is reported when the call is awaited, like any other error.
pub fn lock(client: &str, template: &'static str) -> Lock {
    Lock::new(crate::client(client).map(|client| client.0), [""; 0]).label(template)
}

/// A computed `permits` of any integer type. One that is out of range becomes zero, which the call refuses.
pub fn permits(permits: impl TryInto<u32>) -> u32 {
    permits.try_into().unwrap_or(0)
}

/// A body's value with its locks, or the error of its call.
type Ran<T> = Result<Finished<T>, LockError>;

/// Where a plain call begins. `is_failure` serves only the warning about a body that fails after its caller has gone.
pub fn run<F: Future>(lock: Lock, body: F, is_failure: fn(&F::Output) -> bool) -> Locked<F> {
    Locked::new(lock.0, body, is_failure)
}

/// The same for `on_cancel = "finish"`.
pub fn run_to_completion<F: Future + Send + 'static>(
    lock: Lock,
    body: F,
    is_failure: fn(&F::Output) -> bool,
) -> impl Future<Output = Ran<F::Output>> + Send {
    shield::run_to_completion(lock.0.first_path().into(), run(lock, body, is_failure))
}

/// The same two, for `once` and `once_per`.
pub mod once {
    use super::Ran;
    use crate::recipes::once::{Once, Outcome};

    pub fn run<F: Future<Output: Outcome>>(once: Once, body: F) -> impl Future<Output = Ran<F::Output>> {
        once.run_and_mark(body)
    }

    pub fn run_to_completion<F: Future<Output: Outcome + Send> + Send + 'static>(
        once: Once,
        body: F,
    ) -> impl Future<Output = Ran<F::Output>> + Send {
        super::shield::run_to_completion(once.lock.0.first_path().into(), once.run_and_mark(body))
    }
}

pub fn release<T>(ran: Ran<T>) -> Result<T, LockError> {
    ran.map(Finished::release)
}

pub fn confirm_release<T>(call: impl Future<Output = Ran<T>>) -> impl Future<Output = Result<T, LockError>> {
    call.and_then(Finished::confirm_release)
}

/// The body of a blocking fn, as a future that is ready at its first poll.
pub async fn blocking_body<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// `Returned(&value).is_err()` works for a value of any type: for all but a `Result`, the call reaches [`NoResult`].
pub struct Returned<'a, T>(pub &'a T);

pub struct NoResult;

impl<T, E> Returned<'_, Result<T, E>> {
    pub fn is_err(&self) -> bool {
        self.0.is_err()
    }
}

impl<T> Deref for Returned<'_, T> {
    type Target = NoResult;

    fn deref(&self) -> &NoResult {
        &NoResult
    }
}

impl NoResult {
    pub fn is_err(&self) -> bool {
        false
    }
}

/// The lock at this position of the attribute's `path`.
pub fn bound(index: usize) -> HeldLock {
    HeldLock::innermost(index).expect("the attribute calls this inside the body, for a path that it has locked")
}

/// All the locks of the running call, in the order in which their paths were added.
pub fn bound_all() -> Vec<HeldLock> {
    (0..).map_while(HeldLock::innermost).collect()
}

/// Calls `on_lock_error`. The bound gives a closure the type of its parameter.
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

/// The body's response or that of `on_lock_error`, in a fn that returns `impl IntoResponse`.
pub struct Responses<Body, Handled>(pub Result<Body, Handled>);

impl<Body, Handled> Responses<Body, Handled> {
    /// As a method's bound, `SameResponse` is checked only once both types are known, and so can name them.
    pub fn into_one(self) -> Body
    where
        (): SameResponse<Body, Handled>,
    {
        self.0.unwrap_or_else(<()>::convert)
    }
}

#[diagnostic::on_unimplemented(
    message = "`on_lock_error` gives `{Handled}`, but the body gives `{Body}`",
    label = "`impl IntoResponse` stands for one type, which this must give too",
    note = "return `Result<impl IntoResponse, StatusCode>`, with `on_lock_error = |_| Err(StatusCode::CONFLICT)`",
    note = "or return `Response`, and call `.into_response()` in the body and in `on_lock_error`"
)]
pub trait SameResponse<Body, Handled> {
    fn convert(handled: Handled) -> Body;
}

#[diagnostic::do_not_recommend]
impl<T> SameResponse<T, T> for () {
    fn convert(handled: T) -> T {
        handled
    }
}
