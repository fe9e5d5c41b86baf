//! One client's long waits, and when a round runs for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::round::{DetectionRound, RoundMemory};
use super::wait::NestedWait;
use crate::engine::{Engine, task};
use crate::signal::lock;
use crate::time::Moment;

/// The time between two ticks of a wait's timer. A tick starts a round, if one is due.
const TICK: Duration = Duration::from_millis(250);
/// The tick grows by its own length for every so many waits, since any one of them is enough to start a round.
const WAITS_PER_TICK: usize = 64;
const LONGEST_TICK: Duration = Duration::from_secs(2);
/// The least time from the start of one round to the next. It is under a tick, so that a lone wait misses none.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// The pause is longer by this for each read of the round, which keeps a client under 1,000 repeated reads a second.
const PAUSE_PER_READ: Duration = Duration::from_millis(1);

/// One client's long waits. No waker is called and no engine is entered under its mutex.
#[derive(Default)]
pub(super) struct Detector(Mutex<DetectorState>);

#[derive(Default)]
struct DetectorState {
    waits: BTreeMap<u64, Arc<NestedWait>>,
    last_number: u64,
    /// `NEVER` while a round is running.
    next_round: Moment,
    memory: RoundMemory,
}

impl Detector {
    pub(super) fn add(&self, make: impl FnOnce(u64) -> NestedWait) -> Arc<NestedWait> {
        let mut state = lock(&self.0);
        state.last_number += 1;
        let number = state.last_number;
        let wait = Arc::new(make(number));
        state.waits.insert(number, wait.clone());
        wait
    }

    /// The caller has a reference of its own, so the wait is not dropped under the mutex.
    pub(super) fn remove(&self, wait: &NestedWait) {
        let mut state = lock(&self.0);
        state.waits.remove(&wait.number);
        if state.waits.is_empty() {
            let memory = std::mem::take(&mut state.memory);
            // In-process, the next wait may follow the clock of another runtime.
            if state.next_round != Moment::NEVER {
                state.next_round = Moment::default();
            }
            drop((state, memory));
        }
    }

    pub(super) fn tick_length(&self) -> Duration {
        let factor = 1 + lock(&self.0).waits.len() / WAITS_PER_TICK;
        TICK.saturating_mul(u32::try_from(factor).unwrap_or(u32::MAX)).min(LONGEST_TICK)
    }

    /// Starts a round, unless one is running or has only just run.
    pub(super) fn start_round_if_due(self: &Arc<Self>, engine: &Arc<Engine>) {
        let start = engine.clock.now();
        let mut state = lock(&self.0);
        if start < state.next_round {
            return;
        }
        state.next_round = Moment::NEVER;
        let (waits, memory) = (state.waits.values().cloned().collect(), std::mem::take(&mut state.memory));
        drop(state);

        let (detector, engine) = (self.clone(), engine.clone());
        // As a task of its own, a round depends on no caller's task or runtime.
        drop(task::spawn(async move {
            let mut round = DetectionRound::new(&engine, waits, memory, start);
            // A round that gets no response has changed nothing, and the next one starts afresh.
            let _ = round.run().await;
            let (memory, reads) = round.finish();
            let mut state = lock(&detector.0);
            if state.waits.is_empty() {
                state.next_round = Moment::default();
                drop((state, memory));
            } else {
                (state.memory, state.next_round) = (memory, start + LEAST_PAUSE + PAUSE_PER_READ * reads);
            }
        }));
    }
}
