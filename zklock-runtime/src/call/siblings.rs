//! Mutual exclusion among *siblings*: the calls that re-enter one path directly inside the same call.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::coop::unconstrained;

use crate::names::Kind;
use crate::signal::lock;
use crate::time::Moment;

/// A reader takes one of these permits, and any other re-entry takes them all.
const ALL_PERMITS: u32 = 1 << 28;

/// A fair read-write lock at which siblings take turns.
pub(crate) struct Siblings {
    /// The number, never 0, by which other processes can be told of this lock.
    pub(crate) id: u64,
    permits: Semaphore,
    /// How many siblings have lined up so far.
    arrivals: Mutex<u64>,
    /// The end of the lock delay of the last sibling that was cut short.
    delay_end: AtomicU64,
}

/// One sibling's turn, which lasts until this is dropped.
pub(super) struct SiblingTurn {
    siblings: Arc<Siblings>,
    permits: u32,
}

impl Siblings {
    pub(super) fn new() -> Arc<Self> {
        let permits = Semaphore::new(ALL_PERMITS as usize);
        Arc::new(Self { id: fastrand::u64(1..), permits, arrivals: Mutex::new(0), delay_end: AtomicU64::new(0) })
    }

    /// Gives `None` if another sibling is in the way.
    pub(super) fn try_take_turn(self: &Arc<Self>, kind: Kind) -> Option<SiblingTurn> {
        let permits = permits_for(kind);
        self.permits.try_acquire_many(permits).ok()?.forget();
        Some(SiblingTurn { siblings: self.clone(), permits })
    }

    /// Joins the line at once. Gives the place in it, where a lower number is ahead, and the wait for the turn.
    pub(super) fn line_up(self: &Arc<Self>, kind: Kind) -> (u64, impl Future<Output = SiblingTurn> + use<>) {
        let (siblings, permits) = (self.clone(), permits_for(kind));
        // A task that has spent its budget would otherwise join the line later than its number says.
        let mut turn = Box::pin(unconstrained(async move {
            siblings.permits.acquire_many(permits).await.expect("nothing closes the semaphore").forget();
            SiblingTurn { siblings, permits }
        }));
        // Taking a number and joining the line are one step.
        let mut arrivals = lock(&self.arrivals);
        *arrivals += 1;
        let at_once = turn.as_mut().now_or_never();
        let wait = async move {
            match at_once {
                Some(turn) => turn,
                None => turn.await,
            }
        };
        (*arrivals, wait)
    }
}

impl SiblingTurn {
    /// The moment before which this turn must not be used, because an earlier sibling was cut short.
    pub(super) fn usable_from(&self) -> Moment {
        Moment(self.siblings.delay_end.load(Ordering::Acquire))
    }

    /// Makes the later siblings wait until `end`.
    pub(super) fn delay_successors(&self, end: Moment) {
        self.siblings.delay_end.fetch_max(end.0, Ordering::AcqRel);
    }
}

impl Drop for SiblingTurn {
    fn drop(&mut self) {
        self.siblings.permits.add_permits(self.permits as usize);
    }
}

fn permits_for(kind: Kind) -> u32 {
    if kind == Kind::Read { 1 } else { ALL_PERMITS }
}
