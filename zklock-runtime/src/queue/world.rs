//! What all of a client's queues share.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::claim::{Claim, Grant, Loss, Refusal};
use super::dirs::{Dirs, SweepStep};
use super::node::NodeStep;
use super::rollover::RolloverStep;
use super::{Contender, Marker};
use crate::clock::Moment;
use crate::session::{NodeId, Pool};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Why a request was sent.
#[derive(Clone)]
pub(super) enum Purpose {
    Node(Arc<str>, NodeId, NodeStep),
    Rollover(Arc<str>, RolloverStep),
    Sweep(Arc<str>, u64, SweepStep),
    Query(u64),
}

/// A wake-up that has to wait until the engine's mutex is free, since a waker may run any code.
pub(crate) type Deferred = Box<dyn FnOnce() + Send>;

pub(super) struct World {
    pub(super) now: Moment,
    pub(super) identity: String,
    pub(super) sessions: Pool<Purpose>,
    pub(super) dirs: Dirs,
    pub(super) deferred: Vec<Deferred>,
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
        let signal = claim.signal.clone();
        self.deferred.push(Box::new(move || signal.raise()));
    }

    pub(super) fn warn_of_strangers(&mut self, dir: &str, own: Marker, listing: &[Contender]) {
        if self.now >= self.next_warning
            && let Some(stranger) = listing.iter().find(|other| !own.is_same_family(other.marker))
        {
            self.next_warning = self.now + WARNING_INTERVAL;
            tracing::warn!(
                dir,
                node = &*stranger.name,
                "another kind of lock uses this path; zklock waits for it, but it may not wait for zklock"
            );
        }
    }
}
