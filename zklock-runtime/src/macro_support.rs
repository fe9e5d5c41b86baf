//! What the attribute's expansion calls. It is not public API: the macro crate is pinned to this exact version.

use std::future::Future;

use crate::error::LockError;
use crate::lock::{CallersRuntime, Confirmed, HeldLock, Lock, Locked, block_on};
pub use crate::lock::{Mark, OnLost};
pub use crate::names::path::Piece;

/// A lock with no path yet. A missing client is reported when the call is awaited, like any other error.
pub fn lock(client: &str, template: &'static str) -> Lock {
    Lock::without_paths(crate::client(client).map(|client| client.0)).label(template)
}

/// A computed `permits` of any integer type. One that is out of range becomes zero, which the call refuses.
pub fn permits(permits: impl TryInto<u32>) -> u32 {
    permits.try_into().unwrap_or(0)
}

pub fn run<F: Future>(lock: Lock, body: F) -> Locked<F> {
    Locked::new(lock, body)
}

pub fn run_confirmed<F: Future>(lock: Lock, body: F) -> Confirmed<F> {
    Confirmed::new(lock, body)
}

pub fn run_to_completion<F>(lock: Lock, body: F) -> impl Future<Output = Result<F::Output, LockError>> + Send
where
    F: Future + Send + 'static,
{
    Locked::run_to_completion(lock, body, CallersRuntime::default())
}

pub fn run_to_completion_confirmed<F>(lock: Lock, body: F) -> impl Future<Output = Result<F::Output, LockError>>
where
    F: Future + Send + 'static,
{
    Locked::run_to_completion_confirmed(lock, body, CallersRuntime::default())
}

#[track_caller]
pub fn run_blocking<T>(lock: Lock, body: impl FnOnce() -> T) -> Result<T, LockError> {
    block_on(Locked::new(lock, async { body() }))
}

#[track_caller]
pub fn run_blocking_confirmed<T>(lock: Lock, body: impl FnOnce() -> T) -> Result<T, LockError> {
    block_on(Confirmed::new(lock, async { body() }))
}

/// The same ways to run a body, for `once` and `once_per`. The last argument tells whether its value is an `Err`.
pub mod once {
    use std::future::Future;
    use std::ops::Deref;

    use crate::error::LockError;
    use crate::lock::{Marked, Once, block_on};

    type IsErr<T> = fn(&T) -> bool;

    pub fn run<F: Future>(
        once: Once,
        body: F,
        is_err: IsErr<F::Output>,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        Marked::new(once, body, is_err)
    }

    pub fn run_confirmed<F: Future>(
        once: Once,
        body: F,
        is_err: IsErr<F::Output>,
    ) -> impl Future<Output = Result<F::Output, LockError>> {
        Marked::confirmed(once, body, is_err)
    }

    pub fn run_to_completion<F: Future<Output: Send> + Send + 'static>(
        once: Once,
        body: F,
        is_err: IsErr<F::Output>,
    ) -> impl Future<Output = Result<F::Output, LockError>> + Send {
        Marked::run_to_completion(once, body, is_err)
    }

    pub fn run_to_completion_confirmed<F: Future<Output: Send> + Send + 'static>(
        once: Once,
        body: F,
        is_err: IsErr<F::Output>,
    ) -> impl Future<Output = Result<F::Output, LockError>> + Send {
        Marked::run_to_completion_confirmed(once, body, is_err)
    }

    #[track_caller]
    pub fn run_blocking<T>(once: Once, body: impl FnOnce() -> T, is_err: IsErr<T>) -> Result<T, LockError> {
        block_on(Marked::new(once, async { body() }, is_err))
    }

    #[track_caller]
    pub fn run_blocking_confirmed<T>(once: Once, body: impl FnOnce() -> T, is_err: IsErr<T>) -> Result<T, LockError> {
        block_on(Marked::confirmed(once, async { body() }, is_err))
    }

    /// `Returned(&value).is_err()` works for a value of any type: for all but a `Result`, the call reaches [`Other`].
    pub struct Returned<'a, T>(pub &'a T);

    pub struct Other;

    impl<T, E> Returned<'_, Result<T, E>> {
        pub fn is_err(&self) -> bool {
            self.0.is_err()
        }
    }

    impl<T> Deref for Returned<'_, T> {
        type Target = Other;

        fn deref(&self) -> &Other {
            &Other
        }
    }

    impl Other {
        pub fn is_err(&self) -> bool {
            false
        }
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
