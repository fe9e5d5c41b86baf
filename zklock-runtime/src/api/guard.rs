//! A lock that is held for as long as a value lives.

use std::fmt;
use std::ops::Deref;

use super::held::HeldLock;
use crate::chain::{Guard, Progress};

/// Keeps a lock until it is dropped. It dereferences to the [`HeldLock`] of its first path.
///
/// A guard is told of a loss but stops nothing, so prefer [`Lock::run`](crate::Lock::run) where it fits. Otherwise run
/// the work in [`scope`](HeldLock::scope), or watch [`lost`](HeldLock::lost). `scope` is also the only way to re-enter it:
/// any other call on the same path waits for the guard, even in the task that owns it.
///
/// To share a guard, put it in an `Arc`.
///
/// # Examples
///
/// ```no_run
/// # async fn serve() {}
/// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
/// let guard = client.lock("/leader").acquire().await?;
/// println!("leading under token {}", guard.token());
/// guard.scope(serve()).await?; // Fails with `Lost`, and drops `serve()`, if the lock is lost.
/// guard.release().await;
/// # Ok(()) }
/// ```
#[must_use = "the lock is released when the guard is dropped"]
pub struct LockGuard {
    /// Never empty: a call without paths is refused.
    locks: Vec<HeldLock>,
    guard: Guard,
}

impl LockGuard {
    pub(crate) fn new(guard: Guard) -> Self {
        guard.hold.start_hold_limit();
        Self { locks: (0..).map_while(|index| HeldLock::written(&guard.hold, index)).collect(), guard }
    }

    /// The guard, for work that has come to its end.
    pub(crate) fn into_finished(mut self) -> Guard {
        self.guard.progress = Progress::Returned;
        self.guard
    }

    /// One lock for each path, in the order given.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let guard = client.lock_all(["/accounts/2", "/accounts/1"]).acquire().await?;
    /// for lock in guard.locks() {
    ///     println!("{} has token {}", lock.path(), lock.token());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn locks(&self) -> &[HeldLock] {
        &self.locks
    }

    /// Releases, and waits until the server has deleted the node, for at most `connect_timeout`.
    ///
    /// Dropping the guard releases too, without the wait. Under a [batched](crate::Lock::batched) lock only this
    /// continues the batch, since a drop may be a cancellation.
    pub async fn release(self) {
        self.into_finished().release().await;
    }

    /// Does not compile. Without this method, `guard.clone()` would give a [`HeldLock`], which keeps no lock.
    #[doc(hidden)]
    #[expect(clippy::should_implement_trait, reason = "it exists to stop those who take a guard to be `Clone`")]
    pub fn clone(&self) -> Self
    where
        for<'a> &'a Self: CannotBeCloned,
    {
        unreachable!("nothing implements `CannotBeCloned`")
    }

    /// Does not compile, for the same reason.
    #[doc(hidden)]
    pub fn to_owned(&self) -> Self
    where
        for<'a> &'a Self: CannotBeCloned,
    {
        unreachable!("nothing implements `CannotBeCloned`")
    }
}

/// Nothing implements this trait. It is there for its message.
#[diagnostic::on_unimplemented(
    message = "a lock guard cannot be cloned",
    label = "only the guard itself keeps the lock",
    note = "share the guard in an `Arc`, or give other tasks `guard.scope(future)`",
    note = "for a handle that does not keep the lock, write `HeldLock::clone(&guard)`"
)]
pub trait CannotBeCloned {}

impl Deref for LockGuard {
    type Target = HeldLock;

    fn deref(&self) -> &HeldLock {
        &self.locks[0]
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.locks).finish()
    }
}
