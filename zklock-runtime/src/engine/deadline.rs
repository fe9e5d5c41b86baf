//! Ends a wait at its deadline, even if nobody polls it.
//!
//! An ordinary timeout only wakes the caller, so a future that is neglected would keep its place in the queue, and then
//! its lock, for ever. Here a task takes the wait over at the deadline. The wait sees that it is overdue, gives up what it
//! has, and leaves its error for the caller.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::FutureExt;
use tokio::sync::{Mutex, oneshot};

use super::{Engine, task};
use crate::error::{ErrorKind, LockError};
use crate::signal::Boxed;
use crate::time::Moment;

/// Awaits `wait`, which has to fail as soon as it is polled with `is_overdue` set.
pub(crate) async fn enforce<T: Send + 'static>(
    engine: Arc<Engine>,
    deadline: Moment,
    is_overdue: Arc<AtomicBool>,
    wait: Boxed<'static, Result<T, LockError>>,
) -> Result<T, LockError> {
    let wait = Arc::new(Mutex::new(Some(wait)));
    // The task ends when this function does, since that drops the sender.
    let (_is_waiting, has_ended) = oneshot::channel::<()>();
    let shared_wait = Arc::downgrade(&wait);
    let mut take_over = pin!(async {
        let task = task::spawn(async move {
            if engine.clock.within(deadline.since(engine.clock.now()), has_ended).await.is_some() {
                return None;
            }
            is_overdue.store(true, Ordering::Release);
            let wait = shared_wait.upgrade()?.lock().await.take()?;
            Some(wait.await)
        });
        // The task gives nothing only if a log subscriber has panicked in it.
        let after_panic = || Err(LockError::new(ErrorKind::Timeout, "not granted before its deadline"));
        task.await.ok().flatten().unwrap_or_else(after_panic)
    });
    poll_fn(|cx| {
        if let Ok(mut slot) = wait.try_lock()
            && let Some(Poll::Ready(outcome)) = slot.as_mut().map(|wait| wait.poll_unpin(cx))
        {
            *slot = None;
            return Poll::Ready(outcome);
        }
        take_over.poll_unpin(cx)
    })
    .await
}
