//! What the application has of a granted lock: a [`HeldLock`], which tells of it, and a [`LockGuard`], which keeps it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::{Either, ready};

use crate::call::{Context, Finished, Frame, Guard, HeldPath, Progress, recheck_on_change};
use crate::error::{ErrorKind, LockError};
use crate::names::FencingToken;

/// The innermost lock of the call chain that is running; of a list, the first written. `None` outside a locked body.
///
/// Each path of a list has its own token. To fence under a list, take the locks from the attribute's `bind`.
///
/// # Examples
///
/// ```
/// /// Deep inside a body that locks one path, with no need to pass the lock down.
/// fn fence() -> Option<i64> {
///     zklock_runtime::current().map(|lock| lock.token().into())
/// }
///
/// assert_eq!(fence(), None);
/// ```
pub fn current() -> Option<HeldLock> {
    HeldLock::innermost(0)
}

/// A handle to a lock that was granted. Neither it nor its clones keep the lock.
///
/// A body gets it from the attribute's `bind`, or from [`current`]. A [`LockGuard`](crate::LockGuard) dereferences to it.
///
/// # Examples
///
/// ```
/// use zklock_runtime::{LockError, distributed_lock};
///
/// #[distributed_lock(path = "/accounts/<id>", bind = lock)]
/// async fn close(id: u64) -> Result<(), LockError> {
///     println!("closing {} under token {}", lock.path(), lock.token());
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct HeldLock {
    pub(crate) frame: Arc<Frame>,
    /// The position of the lock among the frame's paths.
    position: usize,
}

impl HeldLock {
    /// The lock on one of the paths of `frame`. `index` counts them as the caller gave them, not in byte order.
    fn nth(frame: &Arc<Frame>, index: usize) -> Option<Self> {
        Some(Self { frame: frame.clone(), position: frame.position(frame.options.paths.get(index)?)? })
    }

    /// [`Self::nth`] for the innermost call of the chain that is running.
    pub(crate) fn innermost(index: usize) -> Option<Self> {
        Self::nth(Context::current().frames.first()?, index)
    }

    fn held(&self) -> &HeldPath {
        &self.frame.paths[self.position]
    }

    /// The fencing token: the zxid at which the lock's node was created. Send it with each write.
    pub fn token(&self) -> FencingToken {
        FencingToken(self.held().token())
    }

    /// The encoded path, without chroot or namespace.
    pub fn path(&self) -> &str {
        &self.held().path
    }

    /// Whether the lock is held now. It compares the clock with the lease, so blocking code can rely on it too.
    ///
    /// Once false, it stays false.
    ///
    /// # Examples
    ///
    /// ```
    /// # fn upload(_: &str) {}
    /// fn upload_all(lock: &zklock_runtime::HeldLock, files: &[&str]) {
    ///     for file in files.iter().take_while(|_| lock.is_held()) {
    ///         upload(file);
    ///     }
    /// }
    /// ```
    pub fn is_held(&self) -> bool {
        !self.frame.has_ended() && self.frame.reason_not_held().is_none()
    }

    /// Completes when the lock is no longer held, for any reason: a loss, an overrun or its release. Cancel safe.
    ///
    /// # Examples
    ///
    /// [`revoke_requested`](Self::revoke_requested) and [`shutdown_requested`](Self::shutdown_requested) are used in the
    /// same way.
    ///
    /// ```
    /// # async fn serve() {}
    /// # async fn example(guard: zklock_runtime::LockGuard) {
    /// tokio::select! {
    ///     () = serve() => {}
    ///     () = guard.lost() => eprintln!("no longer the leader"),
    /// }
    /// # }
    /// ```
    pub async fn lost(&self) {
        recheck_on_change(self.frame.chain().cloned().collect(), |_| (!self.is_held()).then_some(())).await;
    }

    /// Completes when somebody has asked for the lock back. Whether to let go is up to the holder. Cancel safe.
    pub async fn revoke_requested(&self) {
        self.held().claim.until(|claim| claim.is_revoked()).await;
    }

    /// Completes this holder's [`revoke_requested`](Self::revoke_requested) from inside the process.
    ///
    /// Unlike [`Lock::revoke`](crate::Lock::revoke) it sends nothing, so it also works in an outage or a shutdown.
    pub fn request_revoke(&self) {
        let claim = &self.held().claim;
        claim.revoke();
        claim.changed.notify_waiters();
    }

    /// Completes when this lock's client has been told to [shut down](crate::Client::shutdown). Cancel safe.
    ///
    /// A shutdown waits for running bodies, so one that never ends by itself should end on this.
    pub async fn shutdown_requested(&self) {
        self.frame.client.engine.shutdown_requested().await;
    }

    /// Lets `future` run under this lock, on any task. It re-enters the lock, and all others of the call chain.
    ///
    /// The chain is joined now, not at the first poll, and its locks stay until the returned future has ended or is
    /// dropped. A parent is not excluded from its own scoped children. If `future` is cut short, the
    /// [lock delay](crate::Lock::lock_delay) applies as it does to a body.
    ///
    /// A thread that `future` starts is not covered. For that, use [`spawn_blocking`](Self::spawn_blocking).
    ///
    /// # Errors
    ///
    /// `Lost` or `Overrun`, when `future` is dropped as the body would be. `Lost`, if the holder had already ended.
    ///
    /// # Examples
    ///
    /// ```
    /// use zklock_runtime::{LockError, distributed_lock};
    ///
    /// #[distributed_lock(path = "/reports/<id>", bind = lock)]
    /// async fn publish(id: u64) -> Result<(), LockError> {
    ///     tokio::spawn(lock.scope(async move { println!("uploading report {id}") }));
    ///     Ok(())
    /// }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F> {
        match self.join_chain("scope") {
            Ok(guard) => Either::Left(guard.run(future).map_ok(Finished::release)),
            Err(error) => Either::Right(ready(Err(error))),
        }
    }

    /// Takes a share in this lock's chain and in the running one, for the `method` that an error names.
    pub(crate) fn join_chain(&self, method: &str) -> Result<Guard, LockError> {
        Guard::scope(&self.frame).ok_or_else(|| {
            let message = format!("its holder had ended; call `{method}` while the lock is held");
            LockError::new(ErrorKind::Lost, message).at(self.path())
        })
    }
}

impl fmt::Debug for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldLock").field("path", &self.path()).field("token", &self.held().token()).finish()
    }
}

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
        guard.frame().start_hold_limit();
        Self { locks: (0..).map_while(|index| HeldLock::nth(guard.frame(), index)).collect(), guard }
    }

    /// The guard, for work that has come to its end.
    pub(crate) fn into_finished(mut self) -> Guard {
        self.guard.progress = Progress::Returned;
        self.guard
    }

    /// One lock for each path, in the order given.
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
