//! Keeping one lock delay from causing the next.
//!
//! Under a timeout layer, every caller is dropped after the same time. When a lock delay ends, the oldest waiter is
//! then the one with the least time left. If it were granted, its body would be cut short too, and start another delay.
//!
//! So a queue remembers how long its last waiters had waited when they gave up. If a waiter has waited about as long
//! when its turn comes, it goes to the end of the queue, behind the callers of all processes. That happens to a waiter
//! only once, so nobody starves. Nodes are still served in order: the waiter gives its node up and gets a new one.

use std::collections::VecDeque;
use std::time::Duration;

use super::QueuedClaim;
use crate::names::Kind;
use crate::protocol::Patience;
use crate::time::Moment;

/// A queue remembers so many waiters that have given up, each for so long.
const MOST_REMEMBERED: usize = 8;
const REMEMBERED_FOR: Duration = Duration::from_secs(5);
/// It takes so many of them to show a timeout. A single one may have left for any reason.
const FEWEST_ALIKE: usize = 2;

struct GiveUp {
    at: Moment,
    waited: Duration,
    /// A call's own timeout says nothing about the calls that have none.
    patience: Patience,
}

/// The last waiters that have given up, by their own timeout or by being dropped. The oldest comes first.
#[derive(Default)]
pub(super) struct GiveUps(VecDeque<GiveUp>);

impl GiveUps {
    pub(super) fn record(&mut self, waiter: QueuedClaim, now: Moment) {
        if waiter.terms.patience == Patience::Try {
            return;
        }
        if self.0.len() == MOST_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(GiveUp { at: now, waited: now.since(waiter.since), patience: waiter.terms.patience });
    }

    /// Whether this waiter, whose turn has come, is to go to the end of the queue. A reader causes no lock delay.
    pub(super) fn must_step_back(&self, waiter: QueuedClaim, now: Moment) -> bool {
        let waited = now.since(waiter.since);
        let is_alike = |other: &&GiveUp| {
            now < other.at + REMEMBERED_FOR
                && other.patience == waiter.terms.patience
                && waited.abs_diff(other.waited) < other.waited / 4
        };
        waiter.terms.kind != Kind::Read
            && !waiter.has_stepped_back()
            && self.0.iter().filter(is_alike).count() >= FEWEST_ALIKE
    }
}
