//! What a body knows of its lock.

use std::fmt;
use std::future::{Future, ready};
use std::sync::{Arc, Weak};

use futures_util::TryFutureExt;

use crate::chain::{Call, CallContext, HeldPath, Hold};
use crate::error::{ErrorKind, LockError};
use crate::names::FencingToken;
use crate::run::{self, BodyGuard, Finished, Locked};
use crate::signal;

/// The innermost lock of the call chain that is running; of a list, the first written. `None` outside a locked body.
///
/// # Examples
///
/// ```
/// /// Deep inside a locked body, with no need to pass the lock down.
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
    call: Arc<Call>,
    /// What keeps the lock, for as long as anybody does.
    hold: Weak<Hold>,
    /// The position of the lock among the call's paths.
    position: usize,
}

impl HeldLock {
    /// The lock on the path that the call of `hold` has written at this index.
    pub(super) fn written(hold: &Arc<Hold>, index: usize) -> Option<Self> {
        let position = hold.call.position(hold.call.options.paths.get(index)?)?;
        Some(Self { call: hold.call.clone(), hold: Arc::downgrade(hold), position })
    }

    /// [`Self::written`] for the innermost call of the chain that is running.
    pub(crate) fn innermost(index: usize) -> Option<Self> {
        Self::written(CallContext::current_chain()?.original(), index)
    }

    fn held(&self) -> &HeldPath {
        &self.call.paths[self.position]
    }

    /// The fencing token: the zxid at which the lock's node was created. Send it with each write.
    pub fn token(&self) -> FencingToken {
        FencingToken(self.held().token)
    }

    /// The encoded path, without chroot or namespace.
    pub fn path(&self) -> &str {
        &self.held().path
    }

    /// The number for which the body runs [once](crate::Once), or `None` if it is an ordinary call.
    ///
    /// It is the same in every attempt at that run, so it serves as an idempotency key.
    pub fn run_number(&self) -> Option<i64> {
        self.call.run_number(self.path())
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
        !self.call.has_ended.is_set() && self.call.reason_not_held().is_none()
    }

    /// Completes when the lock is no longer held, for any reason: a loss, an overrun or its release. Cancel safe.
    ///
    /// # Examples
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
        let mut listeners = self.call.chain_listeners();
        listeners.push(self.call.has_ended.listener());
        signal::until(listeners, || (!self.is_held()).then_some(())).await;
    }

    /// Completes when somebody has asked for the lock back. Whether to let go is up to the holder. Cancel safe.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn serve() {}
    /// # async fn example(lock: zklock_runtime::HeldLock) {
    /// tokio::select! {
    ///     () = serve() => {}
    ///     () = lock.revoke_requested() => eprintln!("stepping down"),
    /// }
    /// # }
    /// ```
    pub async fn revoke_requested(&self) {
        let claim = &self.held().claim;
        claim.signal.until(|| claim.is_revoked()).await;
    }

    /// Completes this holder's [`revoke_requested`](Self::revoke_requested) from inside the process.
    ///
    /// Unlike [`Lock::revoke`](crate::Lock::revoke) it sends nothing, so it also works in an outage or a shutdown.
    pub fn request_revoke(&self) {
        let claim = &self.held().claim;
        claim.revoke();
        claim.signal.raise();
    }

    /// Completes when this lock's client has been told to [shut down](crate::Client::shutdown). Cancel safe.
    ///
    /// A shutdown waits for running bodies, so one that never ends by itself should end on this.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn serve() {}
    /// use zklock_runtime::{LockError, distributed_lock};
    ///
    /// #[distributed_lock(path = "/leader", bind = lock)]
    /// async fn lead() -> Result<(), LockError> {
    ///     tokio::select! {
    ///         () = serve() => {}
    ///         () = lock.shutdown_requested() => println!("handing over"),
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn shutdown_requested(&self) {
        self.call.client.engine.shutdown_requested().await;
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
        Locked::new(ready(self.join("scope")), future, |_| false).map_ok(Finished::release)
    }

    /// Starts `work` on tokio's blocking pool at once, and keeps the locks of the call chain until it has returned.
    ///
    /// With tokio's own `spawn_blocking`, the lock passes on when the body is dropped, while the thread runs on. Here
    /// the locks stay, whatever becomes of the body or of the returned future. The closure is part of the call chain,
    /// so its blocking lock calls re-enter.
    ///
    /// A closure that has not begun when the lock is lost never begins. One that has cannot be stopped, so a long one
    /// should check [`is_held`](Self::is_held) between its steps.
    ///
    /// # Errors
    ///
    /// `Lost` or `Overrun`, if the closure was not begun or has returned too late: see [`LockError::body_started`].
    /// `Config` outside a tokio runtime, and `Shutdown` if the runtime ends before the closure begins.
    ///
    /// # Panics
    ///
    /// If the closure panics, so does the returned future.
    ///
    /// # Examples
    ///
    /// ```
    /// use zklock_runtime::distributed_lock;
    ///
    /// #[distributed_lock(path = "/reports/<id>", bind = lock)]
    /// async fn save(id: u64, report: String) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    ///     lock.spawn_blocking(move || std::fs::write(format!("/mnt/reports/{id}"), report)).await??;
    ///     Ok(())
    /// }
    /// ```
    pub fn spawn_blocking<F, T>(&self, work: F) -> impl Future<Output = Result<T, LockError>> + Send + use<F, T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        run::spawn_blocking(self.call.clone(), self.join("spawn_blocking"), work)
    }

    /// Takes a share in this lock's chain and in the running one, on behalf of the method of this name.
    fn join(&self, method: &str) -> Result<BodyGuard, LockError> {
        let Some(hold) = self.hold.upgrade() else {
            let message = format!("its holder had ended; call `{method}` while the lock is held");
            return Err(LockError::new(ErrorKind::Lost, message).at(self.path()));
        };
        Ok(BodyGuard::scope(hold))
    }
}

impl fmt::Debug for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldLock").field("path", &self.path()).field("token", &self.held().token).finish()
    }
}
