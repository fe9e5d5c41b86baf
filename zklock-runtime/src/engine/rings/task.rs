//! A task without a runtime: whoever wakes it polls it.
//!
//! Answers are delivered once the engine's mutex is free, so a round goes on right there, on the library's thread as a
//! rule. It depends on no caller's task or runtime.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::signal::lock;

struct Task {
    /// `None` while it is being polled, and after its end.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    /// The wakes that no poll has followed yet. Whoever raises this from zero does the polling.
    wakes: AtomicUsize,
}

pub(super) fn spawn(future: impl Future<Output = ()> + Send + 'static) {
    // It may be polled inside a tokio task whose budget is spent, and would then be woken again and again.
    let future = tokio::task::coop::unconstrained(future).boxed();
    Arc::new(Task { future: Mutex::new(Some(future)), wakes: AtomicUsize::new(0) }).wake();
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if self.wakes.fetch_add(1, Ordering::AcqRel) > 0 {
            return;
        }
        let waker = Waker::from(self.clone());
        let mut wakes = 1;
        while wakes > 0 {
            let future = lock(&self.future).take();
            if let Some(mut future) = future
                && future.poll_unpin(&mut Context::from_waker(&waker)).is_pending()
            {
                *lock(&self.future) = Some(future);
            }
            wakes = self.wakes.fetch_sub(wakes, Ordering::AcqRel) - wakes;
        }
    }
}
