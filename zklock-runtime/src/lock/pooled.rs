//! `HeldLock::spawn_blocking`: a closure that runs on tokio's blocking pool, and keeps its chain's locks.

use std::future::Future;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tracing::Span;

use super::call::Call;
use super::future::LockedBody;
use super::holding::Holding;
use super::view::View;
use super::{Locked, block_on, note_enclosing_body};
use crate::error::{ErrorKind, LockError};
use crate::signal::{self, lock};

/// A closure that waits for a thread of the pool.
struct Queued<F> {
    /// The call that has asked for it.
    owner: Arc<View>,
    /// `Locked` owns the closure and the locks together, and drops them in that order even if it never runs.
    work: Mutex<Option<Pin<Box<Locked<F>>>>>,
}

impl<F: Future> Queued<F> {
    /// Gives `None` if the closure has been taken already.
    fn take(&self) -> Option<Result<Pin<Box<Locked<F>>>, LockError>> {
        let mut work = lock(&self.work).take()?;
        // Nothing can stop the closure once it has begun, so it does not begin after a loss, whatever `on_lost` says.
        if let Call::Holding(holding) = work.as_mut().call()
            && let Some(error) = self.owner.reason_not_held()
        {
            return Some(Err(holding.note_what_has_run(error)));
        }
        Some(Ok(work))
    }

    /// Frees the locks as soon as the closure can no longer begin. The pool may be full of callers that wait for them.
    async fn withdraw_after_loss(self: Arc<Self>) -> Option<LockError> {
        signal::until(self.owner.chain_listeners(), || self.owner.reason_not_held()).await;
        self.take()?.err()
    }
}

/// Starts `work` on tokio's blocking pool, under `scope`, unless the call of `view` has lost its lock by then.
pub(super) fn spawn<F, T>(
    view: Arc<View>,
    scope: Result<Holding, LockError>,
    work: F,
) -> impl Future<Output = Result<T, LockError>> + Send + use<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let tasks = scope.and_then(|holding| {
        let work = Box::pin(Locked::scoped(Ok(holding), async move { work() }));
        let runtime = Handle::try_current().map_err(|_| {
            let message = "`spawn_blocking` needs tokio's blocking pool; call it in a runtime";
            LockError::new(ErrorKind::Config, message).at(view.first_path())
        })?;
        let queued = Arc::new(Queued { owner: view.clone(), work: Mutex::new(Some(work)) });
        let withdrawal = runtime.spawn(queued.clone().withdraw_after_loss());
        let (needless, span) = (withdrawal.abort_handle(), Span::current());
        let run = runtime.spawn_blocking(move || {
            let work = queued.take()?;
            needless.abort();
            Some(work.and_then(|work| span.in_scope(|| block_on(work))))
        });
        Ok((run, withdrawal))
    });
    async move {
        let (run, withdrawal) = tasks.map_err(note_enclosing_body)?;
        let outcome = match run.await {
            Ok(Some(outcome)) => Some(outcome),
            Ok(None) => withdrawal.await.ok().flatten().map(Err),
            Err(failure) => failure.try_into_panic().ok().map(|panic| resume_unwind(panic)),
        };
        let never_began = || {
            let message = "the runtime ended before the closure of `spawn_blocking` began";
            Err(LockError::new(ErrorKind::Shutdown, message).at(view.first_path()))
        };
        outcome.unwrap_or_else(never_began).map_err(note_enclosing_body)
    }
}
