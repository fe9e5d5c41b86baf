//! Waiting for other threads, on tokio's primitives.
//!
//! A waker is application code: its `clone`, `wake` and `drop` may do anything, such as panic or call into zklock. So
//! none of them runs under a mutex of ours, and tokio gets a waker only through [`contained`].

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::select;
use tokio::sync::Notify;

/// A boxed future. It is `Sync`, so that the future of a locked fn is `Sync` whenever its body is.
pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + Sync + 'a>>;

/// Polls `future` with a waker whose panic reaches nobody, so that it costs no other task its wake-up.
pub(crate) fn contained<F: Future>(future: F) -> impl Future<Output = F::Output> {
    struct Contained(Option<Waker>);

    impl Wake for Contained {
        fn wake(self: Arc<Self>) {
            contain_panic(|| self.0.iter().for_each(Waker::wake_by_ref));
        }
    }

    impl Drop for Contained {
        fn drop(&mut self) {
            contain_panic(|| drop(self.0.take()));
        }
    }

    let mut future = Box::pin(future);
    poll_fn(move |cx| {
        let waker = Waker::from(Arc::new(Contained(Some(cx.waker().clone()))));
        future.poll_unpin(&mut Context::from_waker(&waker))
    })
}

/// Runs application code on behalf of somebody who must not be unwound by it. The panic hook has reported any panic.
pub(crate) fn contain_panic(application_code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(application_code)) {
        // The payload's destructor is application code too.
        if let Err(second_payload) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(second_payload);
        }
    }
}

/// Waits until `look` finds something. It looks again whenever `changed` notifies its waiters.
pub(crate) async fn until<T>(changed: &Notify, mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        let next_change = pin!(changed.notified());
        match look() {
            Some(found) => return found,
            None => contained(next_change).await,
        }
    }
}

/// The value of whichever future is ready first. If both are, `first` wins.
pub(crate) async fn race<T>(first: impl Future<Output = T> + Unpin, second: impl Future<Output = T> + Unpin) -> T {
    select(first, second).await.factor_first().0
}

/// A boolean that can be awaited. Unlike a channel, it can be set under a mutex, and wake its waiters afterwards.
#[derive(Default)]
pub(crate) struct Flag {
    is_set: AtomicBool,
    pub(crate) raised: Notify,
}

impl Flag {
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    /// Sets the flag and wakes nobody, so the caller may hold a mutex.
    pub(crate) fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
    }

    pub(crate) fn clear(&self) {
        self.is_set.store(false, Ordering::SeqCst);
    }

    /// Sets the flag, and wakes its waiters even if it was set already. The caller must hold no mutex.
    pub(crate) fn raise(&self) {
        self.set();
        self.raised.notify_waiters();
    }

    /// Completes once the flag is set.
    pub(crate) async fn raised(&self) {
        until(&self.raised, || self.is_set().then_some(())).await;
    }
}

/// A flag can be the waker of a timer.
impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

#[cfg(test)]
thread_local! {
    /// Set while shuttle runs its threads on this one. It may then switch between them wherever one takes a mutex.
    pub(crate) static IS_EXPLORING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Locks are released from destructors, so a poisoned mutex must not turn one panic into an abort.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(test)]
    if IS_EXPLORING.get() {
        shuttle::thread::yield_now();
        while matches!(mutex.try_lock(), Err(std::sync::TryLockError::WouldBlock)) {
            shuttle::thread::yield_now();
        }
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
