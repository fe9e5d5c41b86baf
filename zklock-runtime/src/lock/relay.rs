//! A waker that runs no application code.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Wake;

use crate::signal::{Listener, Signal};

/// Counts its wake-ups and passes them on through a [`Signal`].
///
/// It stands in for a task's waker wherever a waker is cloned or dropped under a mutex, or woken in a row with others
/// that must not be skipped if it panics.
#[derive(Default)]
pub(super) struct Relay {
    wakes: AtomicU64,
    signal: Signal,
}

impl Relay {
    pub(super) fn wakes(&self) -> u64 {
        self.wakes.load(Ordering::Acquire)
    }

    pub(super) fn listener(&self) -> Listener {
        self.signal.listener()
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wakes.fetch_add(1, Ordering::AcqRel);
        self.signal.raise();
    }
}
