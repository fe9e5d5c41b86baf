//! Waking futures from other threads, and locking that survives a panic.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

/// Tells any number of futures to look again at some shared state.
#[derive(Clone, Default)]
pub(crate) struct Signal(Arc<Notify>);

impl Signal {
    pub(crate) fn raise(&self) {
        self.0.notify_waiters();
    }

    pub(crate) fn listener(&self) -> Listener {
        Listener { signal: self.clone(), next: None }
    }
}

/// One future's subscription to a [`Signal`].
pub(crate) struct Listener {
    signal: Signal,
    next: Option<Pin<Box<OwnedNotified>>>,
}

impl Listener {
    /// Has the task woken by the next raise. Read the state *after* this, or a change may slip between the two.
    pub(crate) fn arm(&mut self, cx: &mut Context<'_>) {
        loop {
            let next = self.next.get_or_insert_with(|| Box::pin(self.signal.0.clone().notified_owned()));
            if next.as_mut().poll(cx).is_pending() {
                return;
            }
            self.next = None;
        }
    }
}

/// Waits until `look` finds something, looking again whenever one of the listeners' signals is raised.
pub(crate) async fn until<T>(mut listeners: Vec<Listener>, mut look: impl FnMut() -> Option<T>) -> T {
    std::future::poll_fn(|cx| {
        listeners.iter_mut().for_each(|listener| listener.arm(cx));
        look().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

/// Locks are released from destructors, so a poisoned mutex must not turn one panic into an abort.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
