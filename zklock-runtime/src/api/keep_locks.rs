//! Locks that last until the caller's transaction has committed.

use std::future::Future;

use futures_util::TryFutureExt;

use crate::error::LockError;
use crate::run::{Finished, KeepGuard, Locked};

/// Runs `future`, and keeps every lock that a call inside it takes until it has ended.
///
/// A locked fn releases its lock when it returns. If it has written through its caller's transaction, that is before the
/// commit, and the next holder reads the old data. Wrap the whole transaction in `keep_locks`, and the locks last as
/// PostgreSQL's transaction-level advisory locks do.
///
/// A second call on a kept path re-enters. The future may borrow. A `keep_locks` inside another leaves its locks to the
/// outer one. Locks are taken in the order of the calls, so two transactions can [deadlock](crate::Ring); one of them
/// then fails with `WouldDeadlock`.
///
/// # Errors
///
/// `Lost`, if a kept lock is lost. The future is then dropped.
///
/// # Cancel safety
///
/// If this future is dropped, the kept locks stay for their [lock delay](crate::Lock::lock_delay). Inside a
/// [`shield`](crate::shield), it runs to its end once it has taken a lock.
///
/// # Examples
///
/// ```
/// use zklock_runtime::{LockError, distributed_lock, keep_locks};
/// # struct Transaction;
/// # impl Transaction { async fn commit(self) {} }
///
/// #[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
/// async fn add(transaction: &mut Transaction, id: u64, amount: i64) -> Result<(), LockError> {
///     Ok(())
/// }
///
/// async fn transfer(mut transaction: Transaction, from: u64, to: u64) -> Result<(), LockError> {
///     keep_locks(async {
///         add(&mut transaction, from, -10).await?;
///         add(&mut transaction, to, 10).await?;
///         transaction.commit().await;
///         Ok(())
///     })
///     .await?
/// }
/// ```
pub fn keep_locks<F: Future>(future: F) -> impl Future<Output = Result<F::Output, LockError>> {
    Locked::new(async { Ok(KeepGuard::new()) }, future, |_| false).map_ok(Finished::release)
}
