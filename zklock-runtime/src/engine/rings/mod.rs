//! Finding deadlocks: rings of calls, each of which holds what the one before it waits for.
//!
//! A call that holds locks and has waited for a second registers a [`Wait`]. While a client has any, it runs a
//! [`round`] a few times a second:
//!
//! 1. It follows the published notices, from what each wait wants to what the holders of that want, and so on.
//! 2. For each lock that a wait holds and somebody else wants, it publishes a [notice](crate::names::Notice). A notice
//!    is a claim like any other, so its queue sees to lost replies, to outages and to its removal.
//!
//! # Confirming a ring
//!
//! A notice outlives its wait until its delete arrives, which takes long if its process is cut off. So a ring of notices
//! proves nothing by itself. Each wait that finds itself in one *acknowledges* it, with a second notice which states the
//! zxid of the ring's newest notice. Every wait had begun by that zxid, and one that acknowledges it was still going on
//! afterwards. Once all have done so, there was a moment at which all of them waited together.
//!
//! The wait with the newest notice is the one that fails. It needs everybody's acknowledgement, so the others have seen
//! its notice, and none of them takes itself for the newest.
//!
//! | File | Holds |
//! |---|---|
//! | [`wait`] | One wait, its timer and its notices |
//! | [`round`] | What a client does for all its waits |
//! | [`item`] | What a client could publish, and its room for that |
//! | [`search`] | Reading notices |
//! | [`graph`] | Who is in whose way, by those notices; no I/O |
//! | [`components`] | The parts of that graph in which rings lie |
//! | [`ring`] | A ring as users see it |

mod components;
mod graph;
mod item;
mod ring;
mod round;
mod search;
mod wait;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::ring::{Ring, RingWait};
use self::round::Round;
use self::search::Known;
pub(crate) use self::search::rings_through;
use self::wait::Wait;
pub(crate) use self::wait::{Holding, Registration, Wanted};
use super::{Engine, errand};
use crate::signal::lock;
use crate::time::Moment;

/// The time between two ticks of a wait's timer. A tick starts a round, if one is due.
const TICK: Duration = Duration::from_millis(250);
/// The tick grows by its own length for every so many waits, since any one of them is enough to start a round.
const WAITS_PER_TICK: usize = 64;
const LONGEST_TICK: Duration = Duration::from_secs(2);
/// The least time from the start of one round to the next. It is under a tick, so that a lone wait misses none.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// The pause is longer by this for each read of the round, which keeps a client under 1,000 reads a second.
const PAUSE_PER_READ: Duration = Duration::from_millis(1);

/// One client's long waits. No waker is called and no engine is entered under its mutex.
#[derive(Default)]
pub(super) struct Detector(Mutex<State>);

#[derive(Default)]
struct State {
    waits: BTreeMap<u64, Arc<Wait>>,
    last_number: u64,
    /// `NEVER` while a round is running.
    next_round: Moment,
    /// The notices that the last round met.
    known: Known,
}

impl Detector {
    fn add(&self, make: impl FnOnce(u64) -> Wait) -> Arc<Wait> {
        let mut state = lock(&self.0);
        state.last_number += 1;
        let number = state.last_number;
        let wait = Arc::new(make(number));
        state.waits.insert(number, wait.clone());
        wait
    }

    /// The caller has a reference of its own, so the wait is not dropped under the mutex.
    fn remove(&self, wait: &Wait) {
        let mut state = lock(&self.0);
        state.waits.remove(&wait.number);
        if state.waits.is_empty() {
            state.known.clear();
            // In-process, the next wait may follow the clock of another runtime.
            if state.next_round != Moment::NEVER {
                state.next_round = Moment::default();
            }
        }
    }

    fn tick_length(&self) -> Duration {
        let factor = 1 + lock(&self.0).waits.len() / WAITS_PER_TICK;
        TICK.saturating_mul(u32::try_from(factor).unwrap_or(u32::MAX)).min(LONGEST_TICK)
    }
}

/// Starts a round, unless one is running or has only just run.
fn start_round_if_due(engine: &Arc<Engine>) {
    let start = engine.clock.now();
    let mut state = lock(&engine.detector.0);
    if start < state.next_round {
        return;
    }
    state.next_round = Moment::NEVER;
    let (waits, known) = (state.waits.values().cloned().collect(), std::mem::take(&mut state.known));
    drop(state);

    let engine = engine.clone();
    // As an errand, a round depends on no caller's task or runtime.
    drop(errand::start(async move {
        let mut round = Round::new(&engine, waits, known, start);
        // A round that gets no answer has changed nothing, and the next one starts afresh.
        let _ = round.run().await;
        let (known, reads) = round.finish();
        let mut state = lock(&engine.detector.0);
        (state.known, state.next_round) = match state.waits.is_empty() {
            true => Default::default(),
            false => (known, start + LEAST_PAUSE + PAUSE_PER_READ * reads),
        };
    }));
}
