//! A client's room for notices, and which notices get that room when it is short.

use std::sync::Arc;
use std::time::Duration;

use super::resources::{HeldResource, Resource};
use super::wait::NestedWait;
use crate::time::Moment;

/// The room for a client's notices. It is less than a session keeps for them, since withdrawn ones take time to go.
const ROOM_BYTES: usize = 96 * 1024;
/// The part of that room for resources which no nested call is known to wait for. Few of those are in a cycle.
const UNSOUGHT_ROOM_BYTES: usize = 32 * 1024;
/// When room is short, a notice that is in no cycle has to make way after this time.
const LEAST_STAY: Duration = Duration::from_secs(3);

/// One resource that one wait holds. It is what a notice is about.
#[derive(Clone)]
pub(super) struct HeldByWait {
    pub(super) wait: Arc<NestedWait>,
    pub(super) held: HeldResource,
}

impl HeldByWait {
    /// The room that a notice and its acknowledgement take.
    fn bytes(&self) -> usize {
        /// The directory's suffix, and the node's name.
        const NAME_BYTES: usize = 70;
        2 * (self.held.claim.dir.len() + NAME_BYTES)
    }

    pub(super) fn key(&self) -> (u64, Resource) {
        (self.wait.number, self.held.resource())
    }
}

/// A resource that has no notice yet.
pub(super) struct NoticeCandidate {
    pub(super) subject: HeldByWait,
    /// Whether a call that holds locks itself is known to wait for the resource, as one does in every cycle.
    pub(super) is_sought: bool,
    /// Whether this is the first round that looks at its wait.
    pub(super) is_new: bool,
}

/// A published notice that is in no cycle.
struct Evictable {
    subject: HeldByWait,
    is_sought: bool,
    published_at: Moment,
}

/// The room that a client's notices take, as one round shares it out.
#[derive(Default)]
pub(super) struct NoticeBudget {
    bytes: usize,
    unsought_bytes: usize,
    evictable: Vec<Evictable>,
}

impl NoticeBudget {
    /// Counts a notice that has been published already.
    pub(super) fn count(&mut self, subject: HeldByWait, published_at: Moment, is_sought: bool, is_in_cycle: bool) {
        self.take(&subject, is_sought);
        if !is_in_cycle {
            self.evictable.push(Evictable { subject, is_sought, published_at });
        }
    }

    /// Gives the candidates that there is room for, and withdraws the notices that have to make way for them.
    pub(super) fn admit(mut self, candidates: Vec<NoticeCandidate>, now: Moment) -> Vec<HeldByWait> {
        self.evictable.sort_by_key(|old| (old.is_sought, old.published_at));
        let admitted = candidates.into_iter().filter(|candidate| self.make_room(candidate, now));
        admitted.map(|candidate| candidate.subject).collect()
    }

    fn make_room(&mut self, candidate: &NoticeCandidate, now: Moment) -> bool {
        let may_evict = |old: &Evictable| {
            // A cycle is closed by its newest wait, so a new wait does not queue behind older ones for room.
            let is_overtaken = candidate.is_new && old.subject.wait.number < candidate.subject.wait.number;
            (candidate.is_sought || !old.is_sought) && (is_overtaken || old.published_at + LEAST_STAY <= now)
        };
        while !self.fits(&candidate.subject, candidate.is_sought) {
            let Some(place) = self.evictable.iter().position(may_evict) else { return false };
            let old = self.evictable.remove(place);
            old.subject.wait.withdraw(|published| published.held.resource() == old.subject.held.resource());
            self.bytes -= old.subject.bytes();
            self.unsought_bytes -= if old.is_sought { 0 } else { old.subject.bytes() };
        }
        self.take(&candidate.subject, candidate.is_sought);
        true
    }

    fn fits(&self, subject: &HeldByWait, is_sought: bool) -> bool {
        self.bytes + subject.bytes() <= ROOM_BYTES
            && (is_sought || self.unsought_bytes + subject.bytes() <= UNSOUGHT_ROOM_BYTES)
    }

    fn take(&mut self, subject: &HeldByWait, is_sought: bool) {
        self.bytes += subject.bytes();
        self.unsought_bytes += if is_sought { 0 } else { subject.bytes() };
    }
}
