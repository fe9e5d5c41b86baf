//! What all of a client's queues share.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use super::claim::{Claim, Grant, Loss, Refusal};
use super::dirs::{Dirs, Sweep};
use super::node::NodeStep;
use super::rollover::RolloverStep;
use super::{Contender, Marker};
use crate::clock::Moment;
use crate::session::{NodeId, Pool};
use crate::signal::Signal;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Why a request was sent.
#[derive(Clone)]
pub(super) enum Purpose {
    Node(Arc<str>, NodeId, NodeStep),
    Rollover(Arc<str>, RolloverStep),
    Sweep(Sweep),
    Query(u64),
}

/// What has to wait until the engine's mutex is free, since wakers and log subscribers may run any code.
#[derive(Default)]
pub(crate) struct Deferred {
    pub(crate) signals: Vec<Signal>,
    pub(crate) wakers: Vec<Waker>,
    pub(crate) chores: Vec<Box<dyn FnOnce() + Send>>,
}

impl Deferred {
    /// Holders hear first. A subscriber that panics must not end the thread that tells them.
    pub(crate) fn run(self) {
        self.signals.iter().for_each(Signal::raise);
        self.wakers.into_iter().for_each(Waker::wake);
        self.chores.into_iter().for_each(|chore| drop(catch_unwind(AssertUnwindSafe(chore))));
    }
}

pub(super) struct World {
    pub(super) now: Moment,
    pub(super) identity: String,
    pub(super) sessions: Pool<Purpose>,
    pub(super) dirs: Dirs,
    pub(super) watch_delay: Duration,
    /// When to look at a line again, because a holder's watch is due.
    pub(super) reminders: VecDeque<(Moment, Arc<str>)>,
    pub(super) deferred: Deferred,
    pub(super) next_warning: Moment,
}

impl World {
    pub(super) fn decide(&mut self, claim: &Claim, outcome: Result<Grant, Refusal>) {
        if claim.outcome.set(outcome).is_ok() {
            self.announce(claim);
        }
    }

    pub(super) fn lose(&mut self, claim: &Claim, loss: Loss) {
        let _ = claim.loss.set(loss);
        self.announce(claim);
    }

    pub(super) fn revoke(&mut self, claim: &Claim) {
        claim.revoked.store(true, Ordering::Release);
        self.announce(claim);
    }

    pub(super) fn clear(&mut self, claim: &Claim) {
        claim.cleared.store(true, Ordering::Release);
        self.announce(claim);
    }

    fn announce(&mut self, claim: &Claim) {
        self.deferred.signals.push(claim.signal.clone());
    }

    pub(super) fn later(&mut self, chore: impl FnOnce() + Send + 'static) {
        self.deferred.chores.push(Box::new(chore));
    }

    pub(super) fn warn_of_strangers(&mut self, dir: &str, own: Marker, listing: &[Contender]) {
        if self.now >= self.next_warning
            && let Some(stranger) = listing.iter().find(|other| !own.is_same_family(other.marker))
        {
            self.next_warning = self.now + WARNING_INTERVAL;
            let (dir, node) = (dir.to_owned(), stranger.name.to_string());
            self.later(move || {
                tracing::warn!(
                    dir,
                    node,
                    "another kind of lock uses this path; zklock waits for it, but it may not wait for zklock"
                );
            });
        }
    }
}
