//! A lock that is held for as long as a value lives.

use std::fmt;
use std::ops::Deref;

use super::held::HeldLock;
use super::holding::Holding;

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
    holding: Holding,
}

impl LockGuard {
    pub(super) fn new(holding: Holding) -> Self {
        let locks = (0..).map_while(|index| HeldLock::written(holding.view(), index)).collect();
        Self { locks, holding }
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
    pub async fn release(mut self) {
        self.holding.mark_completed();
        self.holding.release().await;
    }

    /// Clones the [`HeldLock`] of the first path, which does **not** keep the lock.
    ///
    /// ```compile_fail
    /// #![deny(deprecated)]
    /// fn share(guard: zklock_runtime::LockGuard) -> zklock_runtime::HeldLock {
    ///     guard.clone()
    /// }
    /// ```
    #[deprecated = "this clone is a `HeldLock`, which does not keep the lock; share the guard in an `Arc` or use \
                    `scope`, or write `HeldLock::clone(&guard)` if a handle is all that you want"]
    #[expect(clippy::should_implement_trait, reason = "it exists to warn those who take a guard to be `Clone`")]
    pub fn clone(&self) -> HeldLock {
        HeldLock::clone(self)
    }
}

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
