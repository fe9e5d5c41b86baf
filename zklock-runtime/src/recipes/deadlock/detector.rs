//! One client's long waits, and when a round runs for them.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use super::ring::Ring;
use super::round::{Round, RoundMemory};
use super::wait::{HeldResource, LongWait, WantedResource};
use crate::engine::{Engine, Handle, task};
use crate::signal::lock;
use crate::time::Moment;

/// The time between two ticks of a wait's timer. A tick starts a round, if one is due.
const TICK: Duration = Duration::from_millis(250);
/// The tick grows by its own length for every so many waits, since any one of them is enough to start a round.
const WAITS_PER_TICK: usize = 64;
const LONGEST_TICK: Duration = Duration::from_secs(2);
/// The least time from the start of one round to the next. It is under a tick, so that a lone wait misses none.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// The pause is longer by this for each request of the round, which keeps a client under 1,000 of them a second.
const PAUSE_PER_REQUEST: Duration = Duration::from_millis(1);

/// Keeps one wait in its client's search for deadlocks. Dropping it withdraws the wait's notices, so drop it before
/// releasing anything that the wait holds.
pub(crate) struct WaitRegistration {
    detector: Arc<Detector>,
    wait: Arc<LongWait>,
    cycle_to_end: oneshot::Receiver<Ring>,
    /// Dropping this stops the wait's timer.
    _timer: oneshot::Sender<()>,
}

impl WaitRegistration {
    /// `held` lists what the call chain holds. It is called on any thread, and must not keep a lock alive.
    pub(crate) fn new(
        client: &Arc<Handle>,
        wanted: WantedResource,
        has_deadline: bool,
        held: impl Fn() -> Vec<HeldResource> + Send + Sync + 'static,
    ) -> Self {
        let (wait, cycle_to_end) = LongWait::new(client.clone(), wanted, has_deadline, Box::new(held));
        let detector = client.extension::<Detector>();
        lock(&detector.0).waits.insert(wait.number, wait.clone());

        let (timer, stop) = oneshot::channel();
        drop(task::spawn(detector.clone().tick_until(stop, client.engine.clone())));
        Self { detector, wait, cycle_to_end, _timer: timer }
    }

    /// Completes with the cycle if this call has to fail so that the others can go on. The search does not depend on its
    /// being polled.
    pub(crate) async fn cycle_to_end(&mut self) -> Ring {
        // The wait keeps the sender until this registration is dropped, so no error can come.
        let Ok(cycle) = (&mut self.cycle_to_end).await else { return pending().await };
        cycle
    }
}

impl Drop for WaitRegistration {
    fn drop(&mut self) {
        // Otherwise the end of the wait would wake the caller for nothing.
        self.cycle_to_end.close();
        self.detector.remove(&self.wait);
        self.wait.end();
    }
}

/// One client's long waits. No waker is called and no engine is entered under its mutex.
#[derive(Default)]
struct Detector(Mutex<DetectorState>);

#[derive(Default)]
struct DetectorState {
    waits: BTreeMap<u64, Arc<LongWait>>,
    is_round_running: bool,
    next_round: Moment,
    memory: RoundMemory,
}

impl DetectorState {
    /// Frees the memory. In-process, the next wait may also follow the clock of another runtime.
    fn reset_if_idle(&mut self) {
        if self.waits.is_empty() && !self.is_round_running {
            *self = Self::default();
        }
    }
}

impl Detector {
    /// The caller has a reference of its own, so the wait is not dropped under the mutex.
    fn remove(&self, wait: &LongWait) {
        let mut state = lock(&self.0);
        state.waits.remove(&wait.number);
        state.reset_if_idle();
    }

    /// One wait's timer. Each wait has its own, because in-process a timer runs on its caller's runtime.
    async fn tick_until(self: Arc<Self>, mut stop: oneshot::Receiver<()>, engine: Arc<Engine>) {
        loop {
            self.start_round_if_due(&engine);
            let (start, tick) = (engine.clock.now(), self.tick_length());
            let is_stopped = engine.clock.within(tick, &mut stop).await.is_some();
            // An alarm rings early if there is no timer anywhere. Another alarm would only do the same.
            if is_stopped || engine.clock.now() < start + tick / 2 {
                return;
            }
        }
    }

    fn tick_length(&self) -> Duration {
        let factor = 1 + lock(&self.0).waits.len() / WAITS_PER_TICK;
        TICK.saturating_mul(u32::try_from(factor).unwrap_or(u32::MAX)).min(LONGEST_TICK)
    }

    fn start_round_if_due(self: &Arc<Self>, engine: &Arc<Engine>) {
        let start = engine.clock.now();
        let mut state = lock(&self.0);
        if state.is_round_running || start < state.next_round {
            return;
        }
        state.is_round_running = true;
        let waits = state.waits.values().cloned().collect();
        let mut memory = std::mem::take(&mut state.memory);
        drop(state);

        let (detector, engine) = (self.clone(), engine.clone());
        // As a task of its own, a round depends on no caller's task or runtime.
        drop(task::spawn(async move {
            let requests = Round::new(&engine, waits, &mut memory, start).run().await;
            let mut state = lock(&detector.0);
            state.is_round_running = false;
            state.next_round = start + LEAST_PAUSE + PAUSE_PER_REQUEST * requests;
            state.memory = memory;
            state.reset_if_idle();
        }));
    }
}
