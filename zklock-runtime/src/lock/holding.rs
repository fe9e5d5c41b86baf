//! Running a body under locks that have been granted, and stopping it when they are lost.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::chain::{self, Entry, Hold};
use crate::error::LockError;
use crate::signal::{self, Listener};
use crate::telemetry::CallRecord;

/// One body's, scope's or guard's share in an entry.
pub(super) struct Holding {
    pub(super) entry: Arc<Entry>,
    listeners: Vec<Listener>,
    started: bool,
    completed: bool,
    record: Option<CallRecord>,
}

impl Holding {
    pub(super) fn new(entry: Arc<Entry>, mut record: Option<CallRecord>) -> Self {
        if let (Some(record), Some(slot)) = (&mut record, entry.view.slots.first()) {
            record.granted(&slot.path, slot.token);
        }
        Self { entry, listeners: Vec::new(), started: false, completed: false, record }
    }

    /// Polls `body`, unless it must not go on. An error means that the caller has to drop it.
    pub(super) fn poll<F: Future>(
        &mut self,
        body: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, LockError>> {
        self.check(!self.started)?;
        self.started = true;
        let polled = chain::inside(&self.entry, || body.poll(cx));
        if polled.is_pending() {
            self.listen(cx);
        }
        // A body that ends after the loss has done some of its work without the lock.
        self.check(false)?;
        self.completed = polled.is_ready();
        polled.map(Ok)
    }

    /// Logs nothing: a subscriber may block, and the body has to be dropped first.
    fn check(&self, strict: bool) -> Result<(), LockError> {
        self.entry.view.trouble(strict).map_or(Ok(()), |error| Err(error.with_body_started(self.started)))
    }

    fn listen(&mut self, cx: &mut Context<'_>) {
        if self.listeners.is_empty() {
            // A call is polled by its outer body, which listens for itself. A scope is on its own.
            self.listeners = self.entry.view.listeners(self.entry.view.slots.is_empty());
        }
        self.listeners.iter_mut().for_each(|listener| listener.arm(cx));
    }

    /// For a guard, whose work is not seen from here.
    pub(super) fn mark_completed(&mut self) {
        self.completed = true;
    }

    /// Releases, and gives a wait, bounded by `connect_timeout`, for the server to have deleted the nodes.
    pub(super) fn release(self) -> impl Future<Output = ()> + Send + use<> {
        let nodes =
            self.entry.holds.iter().zip(&self.entry.view.slots).filter(|(hold, _)| matches!(hold, Hold::Node(_)));
        let claims: Vec<_> = nodes.map(|(_, slot)| slot.claim.clone()).collect();
        let hub = self.entry.view.client.0.hub.clone();
        drop(self);
        async move {
            let listeners = claims.iter().map(|claim| claim.signal.listener()).collect();
            let cleared = signal::until(listeners, || claims.iter().all(|claim| claim.is_cleared()).then_some(()));
            if hub.clock.within(hub.connect_timeout, cleared).await.is_none() {
                tracing::warn!(client = &*hub.name, "a release is not confirmed yet; it goes on in the background");
            }
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if !self.completed {
            self.entry.view.taint();
        }
        if let Some(record) = &mut self.record {
            match self.entry.view.trouble(true) {
                Some(error) => record.end(Some(&error)),
                None if self.completed || !self.started => record.end(None),
                None => {}
            }
        }
    }
}
