//! `--once` and `--once-per`: a lock that is granted only if the run is due, and that records a success.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use zklock_runtime::{HeldLock, Lock, LockError, Mark, OnLost, Once, current};

use crate::arguments::{MarkAt, RunOptions};

/// A call whose body waits for the command's verdict. Dropping it releases the lock, and raises no mark.
pub(super) struct Run {
    call: LocalBoxFuture<'static, Result<(), LockError>>,
    succeeded: oneshot::Sender<()>,
}

/// `None` if the command is to run every time.
pub(super) fn requested(lock: &Lock, options: &RunOptions) -> Option<Once> {
    // It is the supervisor that stops the command after a loss.
    let lock = lock.clone().on_lost(OnLost::Finish);
    let once = match options.once_per {
        Some(period) => lock.once_per(period),
        None => lock.once(options.once?),
    };
    Some(once.mark(if options.mark == MarkAt::Before { Mark::Before } else { Mark::After }))
}

impl Run {
    pub(super) async fn begin(once: Once) -> Result<(Vec<HeldLock>, Self), LockError> {
        let ((started, has_started), (succeeded, has_succeeded)) = (oneshot::channel(), oneshot::channel());
        let body = async {
            let _ = started.send(current());
            has_succeeded.await
        };
        let mut call = once.run(body).map(|outcome| outcome.map(drop)).boxed_local();
        tokio::select! {
            Err(error) = &mut call => Err(error),
            Ok(Some(lock)) = has_started => Ok((vec![lock], Self { call, succeeded })),
        }
    }

    /// Raises the mark, unless that was done before the command, and releases.
    pub(super) async fn succeed(self) -> Result<(), LockError> {
        let _ = self.succeeded.send(());
        self.call.await
    }
}
