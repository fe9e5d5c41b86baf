//! One ZooKeeper session, and those that replace it when it expires.
//!
//! A [`Session`] joins five parts, each with one job:
//!
//! | Part | Job |
//! |---|---|
//! | [`connection`] | Dials with backoff, and decides when a server has kept silent for too long |
//! | [`renewal`] | Earns the [`lease`] |
//! | [`pipeline`] | Sends requests within a [`window`], [`combine`]d where possible, and matches their replies |
//! | [`large_reads`] | Learns which responses are large, so that they neither pass for silence nor starve the renewal |
//! | [`capacity`] | Counts the nodes, of which a session may have only so many |
//!
//! After each dial the session sends a `sync` and, if it has nodes, a write. Only then is it ready for the queues'
//! requests: the new server is then known to have seen all that we sent on earlier connections.

mod capacity;
mod combine;
mod connection;
mod large_reads;
mod lease;
mod parking;
mod pipeline;
mod pool;
mod renewal;
mod responses;
mod timers;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::capacity::Capacity;
pub(crate) use self::capacity::{Reservation, Room};
pub(crate) use self::combine::{Grouping, Operation};
pub use self::connection::ConnectionState;
pub(crate) use self::connection::Disconnect;
use self::connection::{Connection, ConnectionPhase};
use self::large_reads::{LargeReads, ReadSpeed, ReadTarget};
pub(crate) use self::lease::{Lease, Timing};
use self::parking::Parking;
pub(crate) use self::parking::Work;
use self::pipeline::Pipeline;
pub(crate) use self::pool::Pool;
use self::renewal::Renewal;
use super::context::Purpose;
use super::{NodeId, QueueId};
use crate::config::Tuning;
use crate::messages::WatchId;
use crate::time::Moment;

/// A change in a session that concerns all its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionChange {
    Ready,
    /// There is enough lease for a grant again.
    LeaseRegained,
    LeaseLapsed,
    Retired,
    /// The session's released nodes are now left to the server's timer.
    LeftToExpire,
}

/// The pause that a server has asked for by throttling a request.
#[derive(Default)]
struct Throttle {
    until: Moment,
    in_a_row: u32,
}

pub(crate) struct Session {
    pub(crate) connection: Connection,
    /// The session has a renewal while it is connected to a backend whose sessions expire.
    renewal: Option<Renewal>,
    pipeline: Pipeline,
    large_reads: LargeReads,
    parking: Parking,
    throttle: Throttle,
    pub(crate) capacity: Capacity,
    /// The session takes no more nodes, and is closed once it has none.
    is_retired: bool,
    /// The client has been shut down, and its last caller is done.
    is_leaving: bool,
    lease: Arc<Lease>,
    /// Our nodes that exist and are in use. A renewal checks one of them, since we surely may read it.
    nodes_in_use: BTreeMap<(QueueId, NodeId), Arc<str>>,
    last_watch: WatchId,
    /// The changes that the queues have not been told of yet.
    changes: VecDeque<SessionChange>,
    reported: Reported,
}

/// What a session has already reported, so that it reports each thing once.
struct Reported {
    lapse: bool,
    left_to_expire: bool,
    phase: &'static str,
}

impl Session {
    fn new(tuning: Tuning, jitter: fastrand::Rng) -> Self {
        Self {
            connection: Connection::new(tuning, jitter),
            renewal: None,
            pipeline: Pipeline::default(),
            large_reads: LargeReads::default(),
            parking: Parking::default(),
            throttle: Throttle::default(),
            capacity: Capacity::default(),
            is_retired: false,
            is_leaving: false,
            lease: Arc::default(),
            nodes_in_use: BTreeMap::new(),
            last_watch: 0,
            changes: VecDeque::new(),
            reported: Reported { lapse: true, left_to_expire: false, phase: ConnectionPhase::Idle.name() },
        }
    }

    /// Requests may be sent only while the session is ready. When that ends, it forgets all requests and watches.
    pub(crate) fn is_ready(&self) -> bool {
        self.connection.is_ready()
    }

    /// Whether the backend's events concern the present connection or dial.
    pub(crate) fn is_listening(&self) -> bool {
        matches!(
            self.connection.phase(),
            ConnectionPhase::Dialing | ConnectionPhase::CatchingUp | ConnectionPhase::Ready(_)
        )
    }

    pub(crate) fn window_size(&self) -> usize {
        self.pipeline.window.size()
    }

    /// Whether the session's released nodes are left to the server's timer, because nobody is going to dial for them.
    pub(crate) fn is_left_to_expire(&self) -> bool {
        self.reported.left_to_expire
    }

    /// `None` until negotiated, and on a backend whose sessions never expire.
    pub(crate) fn timing(&self) -> Option<Timing> {
        self.connection.timing()
    }

    /// The lease, if enough of it is left to start a body.
    pub(crate) fn lease_for_grant(&self, now: Moment) -> Option<&Arc<Lease>> {
        let least = self.timing().map_or(Duration::ZERO, Timing::margin);
        (self.is_ready() && now + least < self.lease.end()).then_some(&self.lease)
    }

    #[cfg(test)]
    pub(crate) fn lease_end(&self) -> Moment {
        self.lease.end()
    }

    pub(crate) fn has_lease_to_save(&self, now: Moment) -> bool {
        !self.nodes_in_use.is_empty() && now < self.lease.end()
    }

    /// A renewal may check the node at `path`. If that check fails, its response goes to the node's queue.
    pub(crate) fn start_using(&mut self, node: (QueueId, NodeId), path: Arc<str>) {
        self.nodes_in_use.insert(node, path);
    }

    pub(crate) fn stop_using(&mut self, node: (QueueId, NodeId)) {
        self.nodes_in_use.remove(&node);
    }

    pub(crate) fn retire(&mut self) {
        if !self.is_retired {
            self.is_retired = true;
            self.changes.push_back(SessionChange::Retired);
        }
    }

    pub(crate) fn take_change(&mut self) -> Option<SessionChange> {
        self.changes.pop_front()
    }

    /// The names of the last phase that was taken and of the present one, if they differ.
    pub(crate) fn take_transition(&mut self) -> Option<(&'static str, &'static str)> {
        let to = self.connection.phase().name();
        let from = std::mem::replace(&mut self.reported.phase, to);
        (from != to).then_some((from, to))
    }

    /// Whether the server is ready and has not asked for a pause.
    pub(crate) fn accepts_requests(&self, now: Moment) -> bool {
        self.is_ready() && now >= self.throttle.until
    }

    fn may_send(&self, work: Work, now: Moment) -> bool {
        let window = &self.pipeline.window;
        self.accepts_requests(now)
            && match work {
                Work::FollowUp => window.is_open(),
                Work::Create => window.is_open_for_creates() && !self.capacity.has_too_many_abandoned(),
            }
    }

    /// Whether `queue` may send now. If not, it is parked until [`Self::call_parked`] names it.
    pub(crate) fn admits(&mut self, work: Work, queue: QueueId, now: Moment) -> bool {
        let admitted = self.may_send(work, now) && self.parking.is_next(work, queue, |work| self.may_send(work, now));
        if !admitted && self.is_ready() {
            self.parking.park(work, queue);
        }
        admitted
    }

    /// The next parked queue that may send. Call it until it gives `None`.
    pub(crate) fn call_parked(&mut self, now: Moment) -> Option<QueueId> {
        let (follow_up, create) = (self.may_send(Work::FollowUp, now), self.may_send(Work::Create, now));
        self.parking.call_next(|work| if work == Work::FollowUp { follow_up } else { create })
    }

    pub(crate) fn send(&mut self, mut operation: Operation, now: Moment) {
        debug_assert!(self.is_ready(), "a request was made on a session that is not ready");
        // The in-process store has no link that a response could fill.
        if let (Some(target), Some(_)) = (ReadTarget::of(&operation.request), self.timing()) {
            operation.speed = self.large_reads.speed(&target, now);
            if operation.speed != ReadSpeed::Prompt {
                operation.grouping = Grouping::Alone;
            }
            if operation.speed.needs_fresh_lease() {
                // Slow reads go one at a time anyway, and other requests may use the rest of the window meanwhile.
                operation.bytes = self.window_size() / 2;
            } else {
                operation.allowance = self.large_reads.allowance(&target);
                operation.bytes += operation.allowance;
                if self.large_reads.is_guessing() {
                    self.pipeline.window.note_guess(operation.allowance);
                }
            }
        }
        self.pipeline.push(operation, now);
    }

    /// Names a watch, for a request that is about to be sent.
    pub(crate) fn new_watch(&mut self) -> WatchId {
        self.last_watch += 1;
        self.last_watch
    }

    /// Stops listening to a watch that has fired or is about to. Gives its purpose, if it was still wanted.
    pub(crate) fn forget_watch(&mut self, watch: WatchId) -> Option<Purpose> {
        self.pipeline.watches.remove(&watch)
    }

    /// Stops listening to a watch, and removes it from the server.
    pub(crate) fn remove_watch(&mut self, watch: WatchId) {
        self.pipeline.remove_watch(watch);
    }

    /// The dial has succeeded, with a handshake that began at `started`.
    pub(crate) fn on_up(&mut self, timeout: Option<Duration>, started: Moment, now: Moment) {
        if self.connection.phase() != ConnectionPhase::Dialing {
            return;
        }
        self.connection.on_up(timeout.map(Timing));
        let Some(timing) = self.timing() else {
            self.lease.set_end(Moment::NEVER);
            self.become_ready(now);
            return;
        };
        // This server may have granted a shorter timeout than the last one did.
        let before_expiry = started + (timing.0 - timing.margin());
        self.lease.set_end(self.lease.end().min(before_expiry).min(now + timing.lease()));
        self.renewal = Some(Renewal::new(timing, started, now));
        if now > started + timing.lease() {
            self.on_down(Disconnect::Stale, now);
        }
    }

    fn become_ready(&mut self, now: Moment) {
        self.connection.become_ready(now);
        self.reported.left_to_expire = false;
        self.changes.push_back(SessionChange::Ready);
    }

    /// Forgets the connection, and schedules the next dial. Gives the purposes of the operations that were in flight.
    pub(crate) fn on_down(&mut self, cause: Disconnect, now: Moment) -> Vec<Purpose> {
        let pipeline = std::mem::take(&mut self.pipeline);
        if let (Disconnect::Silent | Disconnect::Congested, Some(oldest), Some(timing)) =
            (&cause, pipeline.oldest(), self.timing())
        {
            for target in oldest.operations().iter().filter_map(|operation| operation.target.as_ref()) {
                self.large_reads.on_given_up(target, now, now + timing.0);
            }
        }
        self.connection.on_down(cause, pipeline.waiting_since(), self.has_lease_to_save(now), now);
        self.renewal = None;
        self.parking = Parking::default();
        self.throttle = Throttle::default();
        pipeline.into_purposes_in_flight()
    }

    /// Makes the next dial start a new session. Call it after [`Self::on_down`], once the holders have been told.
    pub(crate) fn end(&mut self) {
        self.connection.end_session();
        self.lease.set_end(Moment::default());
    }
}

/// Gives back the memory of a burst, once it is over.
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() {
        queue.shrink_to(64);
    }
}
