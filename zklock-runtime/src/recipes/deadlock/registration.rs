//! The call path's entry to deadlock detection.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::detector::Detector;
use super::resources::{HeldResource, WantedResource};
use super::ring::Ring;
use super::wait::NestedWait;
use crate::engine::{Handle, task};
use crate::signal::{self, Listener};

/// Keeps one wait in its client's search for deadlocks. Dropping it withdraws the wait's notices, so drop it before
/// releasing anything that the wait holds.
///
/// As a future, it completes with the cycle if this call has to fail so that the others can go on. The search does not
/// depend on its being polled.
pub(crate) struct WaitRegistration {
    detector: Arc<Detector>,
    wait: Arc<NestedWait>,
    listener: Listener,
}

impl WaitRegistration {
    /// `held` lists what the call chain holds. It is called on any thread, and must not keep a lock alive.
    pub(crate) fn new(
        client: &Arc<Handle>,
        wanted: WantedResource,
        has_deadline: bool,
        held: impl Fn() -> Vec<HeldResource> + Send + Sync + 'static,
    ) -> Self {
        let detector = client.extension::<Detector>();
        let wait = detector.add(|number| NestedWait::new(number, client.clone(), wanted, has_deadline, Box::new(held)));
        drop(task::spawn(start_rounds(detector.clone(), wait.clone())));
        Self { detector, listener: wait.signal.listener(), wait }
    }

    /// The confirmed cycle that the wait is in, for the message of a timeout.
    pub(crate) fn cycle(&self) -> Option<Ring> {
        self.wait.cycle()
    }
}

impl Future for WaitRegistration {
    type Output = Ring;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ring> {
        self.listener.arm(cx);
        self.wait.cycle_to_end().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for WaitRegistration {
    fn drop(&mut self) {
        self.detector.remove(&self.wait);
        self.wait.end();
    }
}

/// Starts the client's rounds until `wait` is over.
///
/// Each wait has a timer of its own, because in-process a timer lasts only as long as its caller's runtime.
async fn start_rounds(detector: Arc<Detector>, wait: Arc<NestedWait>) {
    let engine = &wait.client.engine;
    loop {
        detector.start_round_if_due(engine);
        let (start, tick) = (engine.clock.now(), detector.tick_length());
        let is_over = signal::until(vec![wait.signal.listener()], || wait.is_over().then_some(()));
        // An alarm rings early when its runtime ends, or if there is none. Another alarm would only do the same.
        if engine.clock.within(tick, is_over).await.is_some() || engine.clock.now() < start + tick / 2 {
            return;
        }
    }
}
