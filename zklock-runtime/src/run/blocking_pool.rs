//! `HeldLock::spawn_blocking`: a closure that runs on tokio's blocking pool, and keeps its chain's locks.

use std::future::{Future, ready};
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tracing::Span;

use super::blocking::block_on;
use super::body_guard::BodyGuard;
use super::locked::{Finished, Locked};
use crate::chain::Call;
use crate::error::{ErrorKind, LockError};
use crate::signal::{self, lock};

/// A closure that waits for a thread of the pool.
struct QueuedClosure<F> {
    /// The call that has asked for it.
    owner: Arc<Call>,
    /// The closure comes first, so that it is dropped before its locks even if it never runs.
    work: Mutex<Option<(F, BodyGuard)>>,
}

impl<F> QueuedClosure<F> {
    /// Gives `None` if the closure has been taken already.
    fn take(&self) -> Option<Result<(F, BodyGuard), LockError>> {
        let work = lock(&self.work).take()?;
        // Nothing can stop the closure once it has begun, so it does not begin after a loss, whatever `on_lost` says.
        Some(match self.owner.reason_not_held() {
            Some(error) => Err(work.1.note_what_has_run(error)),
            None => Ok(work),
        })
    }

    /// Frees the locks as soon as the closure can no longer begin. The pool may be full of callers that wait for them.
    async fn withdraw_after_loss(self: Arc<Self>) -> Option<LockError> {
        signal::until(self.owner.chain_listeners(), || self.owner.reason_not_held()).await;
        self.take()?.err()
    }
}

/// Starts `work` on tokio's blocking pool, under `scope`, unless `owner` has lost its lock by then.
pub(crate) fn spawn_blocking<F, T>(
    owner: Arc<Call>,
    scope: Result<BodyGuard, LockError>,
    work: F,
) -> impl Future<Output = Result<T, LockError>> + Send + use<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let tasks = scope.and_then(|guard| {
        let queued = Arc::new(QueuedClosure { owner: owner.clone(), work: Mutex::new(Some((work, guard))) });
        let runtime = Handle::try_current().map_err(|_| {
            let message = "`spawn_blocking` needs tokio's blocking pool; call it in a runtime";
            LockError::new(ErrorKind::Config, message).at(owner.first_path())
        })?;
        let withdrawal = runtime.spawn(queued.clone().withdraw_after_loss());
        let (needless, span) = (withdrawal.abort_handle(), Span::current());
        let run = runtime.spawn_blocking(move || {
            let work = queued.take()?;
            needless.abort();
            let call = work.map(|(work, guard)| Locked::new(ready(Ok(guard)), async { work() }, |_| false));
            Some(call.and_then(|call| span.in_scope(|| block_on(call))).map(Finished::release))
        });
        Ok((run, withdrawal))
    });
    async move {
        let (run, withdrawal) = tasks?;
        let outcome = match run.await {
            Ok(Some(outcome)) => Some(outcome),
            Ok(None) => withdrawal.await.ok().flatten().map(Err),
            Err(failure) => failure.try_into_panic().ok().map(|panic| resume_unwind(panic)),
        };
        let never_began = || {
            let message = "the runtime ended before the closure of `spawn_blocking` began";
            Err(LockError::new(ErrorKind::Shutdown, message).at(owner.first_path()))
        };
        outcome.unwrap_or_else(never_began)
    }
}
