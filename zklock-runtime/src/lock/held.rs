//! What a body knows of its lock.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use super::chain::{self, Slot, View};
use super::future::Locked;
use super::holding::Holding;
use crate::error::{ErrorKind, LockError};
use crate::signal;

/// Orders the exclusive holders of one path: a later holder has a higher token.
///
/// Send it with each write, and have the store reject a token *lower* than the highest that it has seen. That stops a
/// holder that was frozen past its lease. Re-entries and batches repeat a token. Readers and permit holders overlap, so
/// theirs do not fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FencingToken(pub(super) i64);

impl From<FencingToken> for i64 {
    fn from(token: FencingToken) -> Self {
        token.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The innermost lock of the call chain that is running; of a list, the first written. `None` outside a locked body.
pub fn current() -> Option<HeldLock> {
    HeldLock::innermost(0)
}

/// A view of a lock that was granted. Neither it nor its clones keep the lock.
#[derive(Clone)]
pub struct HeldLock {
    view: Arc<View>,
    slot: usize,
}

impl HeldLock {
    pub(super) fn written(view: &Arc<View>, index: usize) -> Option<Self> {
        let path = view.written.get(index)?;
        Some(Self { view: view.clone(), slot: view.slots.iter().position(|slot| slot.path == *path)? })
    }

    pub(crate) fn innermost(index: usize) -> Option<Self> {
        Self::written(chain::current()?.view.chain().find(|view| !view.slots.is_empty())?, index)
    }

    fn slot(&self) -> &Slot {
        &self.view.slots[self.slot]
    }

    /// The zxid at which the lock's node was created.
    pub fn token(&self) -> FencingToken {
        FencingToken(self.slot().token)
    }

    /// The encoded path, without chroot or namespace.
    pub fn path(&self) -> &str {
        &self.slot().path
    }

    /// Whether the lock is held now. It compares the clock with the lease, so blocking code can rely on it too.
    ///
    /// Once false, it stays false.
    pub fn is_held(&self) -> bool {
        !self.view.has_ended() && self.view.trouble(true).is_none()
    }

    /// Completes when the lock is no longer held, for any reason: a loss, an overrun or its release. Cancel safe.
    pub async fn lost(&self) {
        signal::until(self.view.listeners(true), || (!self.is_held()).then_some(())).await;
    }

    /// Completes when somebody has asked for the lock back. Whether to let go is up to the holder. Cancel safe.
    pub async fn revoke_requested(&self) {
        let claim = &self.slot().claim;
        signal::until(vec![claim.signal.listener()], || claim.is_revoked().then_some(())).await;
    }

    /// Lets `future` run under this lock, on any task. It re-enters the lock, and all others of the call chain.
    ///
    /// The chain is joined now, not at the first poll, and its locks stay until the returned future has ended or is
    /// dropped. A parent is not excluded from its own scoped children.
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
        let holding = self.view.entry.upgrade().map(|entry| Holding::new(entry.scope(), None)).ok_or_else(|| {
            LockError::new(ErrorKind::Lost, "its holder had ended; call `scope` while the lock is held").at(self.path())
        });
        Locked::scoped(holding, future)
    }
}

impl fmt::Debug for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldLock").field("path", &self.path()).field("token", &self.slot().token).finish()
    }
}
