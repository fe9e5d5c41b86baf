//! One session: dialling with backoff, keeping the lease, and matching replies to the purposes of their requests.
//!
//! No I/O happens here. Time is an argument, events come in, and commands go out.

mod lease;
mod pool;
mod states;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::lease::{Lease, Timing};
pub(crate) use self::pool::{NodeId, Pool, Tuning};
pub use self::states::{ConnectionState, ConnectionStates};
use crate::clock::Moment;
use crate::store::{Answer, Command, Fault, Request, WatchId};

/// Requests in flight at once. The rest wait here, where a renewal can overtake them.
const WINDOW: usize = 512;
const LOADED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Link {
    /// Not connected, and not trying until somebody has a use for it.
    Idle,
    Backoff(Moment),
    Dialing,
    /// Connected, to a server that may still be behind on our own earlier requests.
    CatchingUp,
    Ready,
    Closing,
}

enum Reason<P> {
    Sync,
    /// The write of a renewal, on the given node if there is one.
    Proof(Option<NodeId>),
    Caller(P),
}

struct InFlight<P> {
    reason: Reason<P>,
    /// For a sync, when it was sent. For a write, when the last sync that was answered before it was sent.
    stamp: Option<Moment>,
}

/// `P` is what the layer above wants back with each reply and each fired watch.
pub(crate) struct Session<P> {
    tuning: Tuning,
    link: Link,
    resumable: bool,
    /// `None` until negotiated, and on a store whose sessions never expire.
    timing: Option<Timing>,
    failed_dials: u32,
    /// Servers given up as silent since the last prompt renewal. Perhaps they are all just slow.
    silences: u32,
    jitter: fastrand::Rng,
    /// Why the link is down.
    pub(crate) trouble: String,
    /// When the current outage began: the last sign of life, or the first dial.
    outage: Option<Moment>,
    expired: bool,
    last_heard: Moment,

    lease: Arc<Lease>,
    lapse_reported: bool,
    synced: Option<Moment>,
    next_sync: Moment,
    renewing: bool,
    /// Our nodes that exist and are in use. A renewal checks one of them, as the one path that we surely may read.
    standing: BTreeMap<NodeId, Arc<str>>,
    /// Set when grants that had to wait have become possible.
    unblocked: bool,

    /// The room taken by our nodes, from before their creation until their deletion is confirmed.
    path_bytes: usize,
    /// Takes no more nodes, and is closed once it has none.
    retired: bool,
    just_retired: bool,

    outbox: VecDeque<(Command, Option<P>)>,
    in_flight: VecDeque<InFlight<P>>,
    watches: BTreeMap<WatchId, P>,
    last_watch: WatchId,
}

impl<P: Clone> Session<P> {
    fn new(tuning: Tuning, jitter: fastrand::Rng) -> Self {
        Self {
            tuning,
            link: Link::Idle,
            resumable: false,
            timing: None,
            failed_dials: 0,
            silences: 0,
            jitter,
            trouble: "no answer yet".into(),
            outage: None,
            expired: false,
            last_heard: Moment::default(),
            lease: Arc::default(),
            lapse_reported: true,
            synced: None,
            next_sync: Moment::NEVER,
            renewing: false,
            standing: BTreeMap::new(),
            unblocked: false,
            path_bytes: 0,
            retired: false,
            just_retired: false,
            outbox: VecDeque::new(),
            in_flight: VecDeque::new(),
            watches: BTreeMap::new(),
            last_watch: 0,
        }
    }

    /// Requests may be sent only while this holds. When it ends, they and all watches are forgotten.
    pub(crate) fn is_ready(&self) -> bool {
        self.link == Link::Ready
    }

    /// Whether so many requests are under way that their number matters more than one round trip.
    pub(crate) fn is_loaded(&self) -> bool {
        self.in_flight.len() + self.outbox.len() >= LOADED
    }

    pub(crate) fn outage(&self) -> Option<Moment> {
        self.outage
    }

    pub(crate) fn timing(&self) -> Option<Timing> {
        self.timing
    }

    fn is_unused(&self) -> bool {
        self.path_bytes == 0 && self.outbox.is_empty() && self.in_flight.is_empty()
    }

    /// The lease, if enough of it is left to start a body.
    pub(crate) fn lease_for_grant(&self, now: Moment) -> Option<&Arc<Lease>> {
        let least = self.timing.map_or(Duration::ZERO, Timing::margin);
        (self.is_ready() && now + least < self.lease.end()).then_some(&self.lease)
    }

    /// True once for each lapse of the lease.
    pub(crate) fn take_lapse(&mut self, now: Moment) -> bool {
        now >= self.lease.end() && !std::mem::replace(&mut self.lapse_reported, true)
    }

    pub(crate) fn take_unblocked(&mut self) -> bool {
        std::mem::take(&mut self.unblocked)
    }

    pub(crate) fn set_standing(&mut self, node: NodeId, path: Option<Arc<str>>) {
        match path {
            Some(path) => self.standing.insert(node, path),
            None => self.standing.remove(&node),
        };
    }

    pub(crate) fn retire(&mut self) {
        self.just_retired |= !std::mem::replace(&mut self.retired, true);
    }

    pub(crate) fn take_retirement(&mut self) -> bool {
        std::mem::take(&mut self.just_retired)
    }

    /// Whether its released nodes are best left to the server's timer, because nobody is going to dial for them.
    pub(crate) fn is_hopeless(&self, now: Moment, winding_down: bool) -> bool {
        let has_timed_out = self.outage.is_some_and(|since| now >= since + self.tuning.session_timeout);
        if self.link == Link::Idle { has_timed_out || winding_down } else { has_timed_out && winding_down }
    }

    pub(crate) fn send(&mut self, request: Request, purpose: P) {
        self.outbox.push_back((Command::Send(request), Some(purpose)));
    }

    /// Sends a request that sets a watch. `purpose` comes back with the reply, and again when the watch fires.
    pub(crate) fn watch(&mut self, request: impl FnOnce(Option<WatchId>) -> Request, purpose: P) -> WatchId {
        self.last_watch += 1;
        self.watches.insert(self.last_watch, purpose.clone());
        self.send(request(Some(self.last_watch)), purpose);
        self.last_watch
    }

    /// Stops listening to a watch that has fired, was never set, or is about to fire.
    pub(crate) fn forget(&mut self, watch: WatchId) -> Option<P> {
        self.watches.remove(&watch)
    }

    pub(crate) fn unwatch(&mut self, watch: WatchId) {
        if self.forget(watch).is_some() {
            self.outbox.push_back((Command::Unwatch(watch), None));
        }
    }

    /// Dials, unless that is under way.
    pub(crate) fn open(&mut self, now: Moment) {
        if self.link == Link::Idle {
            (self.link, self.outage) = (Link::Backoff(now), Some(now));
        }
    }

    pub(crate) fn on_up(&mut self, timeout: Option<Duration>, now: Moment) {
        if self.link != Link::Dialing {
            return;
        }
        (self.resumable, self.timing, self.last_heard) = (true, timeout.map(Timing), now);
        match self.timing {
            Some(timing) => {
                // This server may have negotiated a shorter timeout than the last.
                self.lease.set_end(self.lease.end().min(now + timing.lease()));
                (self.link, self.next_sync) = (Link::CatchingUp, now);
            }
            None => {
                self.lease.set_end(Moment::NEVER);
                self.become_ready();
            }
        }
    }

    /// Whether events from the store concern the present link or dial.
    pub(crate) fn is_listening(&self) -> bool {
        matches!(self.link, Link::Dialing | Link::CatchingUp | Link::Ready)
    }

    pub(crate) fn on_down(&mut self, trouble: String, now: Moment) {
        self.trouble = trouble;
        self.outage.get_or_insert(if self.in_flight.is_empty() { now } else { self.last_heard });
        self.outbox.clear();
        self.in_flight.clear();
        self.watches.clear();
        (self.synced, self.next_sync, self.renewing) = (None, Moment::NEVER, false);

        let Tuning { first_backoff, longest_backoff, .. } = self.tuning;
        let mut backoff = first_backoff.saturating_mul(1 << self.failed_dials.min(20)).min(longest_backoff);
        if let Some(timing) = self.timing.filter(|_| self.has_lease_to_save(now)) {
            backoff = backoff.min(timing.hurried_backoff());
        }
        self.failed_dials = self.failed_dials.saturating_add(1);
        self.link = Link::Backoff(now + backoff.mul_f64(0.5 + self.jitter.f64() / 2.0));
    }

    pub(crate) fn has_lease_to_save(&self, now: Moment) -> bool {
        !self.standing.is_empty() && now < self.lease.end()
    }

    /// The next dial starts a new session. Call this after [`Self::on_down`], once the holders have been told.
    pub(crate) fn end(&mut self) {
        self.expired = std::mem::take(&mut self.resumable) || self.expired;
        self.lease.set_end(Moment::default());
    }

    /// Stops dialling until the next [`Self::open`].
    pub(crate) fn rest(&mut self) {
        (self.link, self.failed_dials) = (Link::Idle, 0);
    }

    /// Takes the next reply. Gives it back with its purpose, unless it was the session's own.
    pub(crate) fn on_answer(&mut self, answer: Answer, now: Moment) -> Option<(P, Answer)> {
        let InFlight { reason, stamp } = self.in_flight.pop_front()?;
        self.last_heard = now;
        // While catching up, or with a write to be confirmed, a prompt sync says nothing about slow writes.
        let is_whole_renewal = match reason {
            Reason::Sync => self.is_ready() && self.path_bytes == 0,
            _ => stamp.is_some(),
        };
        if is_whole_renewal && stamp.zip(self.timing).is_some_and(|(sent, timing)| now < sent + timing.patience()) {
            self.silences = 0;
        }
        match reason {
            Reason::Sync => {
                (self.synced, self.renewing) = (stamp, false);
                // Deletes that were refused are asked for again at this pace.
                self.unblocked |= self.retired;
                if self.link == Link::CatchingUp && self.path_bytes == 0 {
                    self.become_ready();
                }
                None
            }
            Reason::Proof(node) => {
                self.renewing = false;
                match (answer, node) {
                    (Ok(_), _) => self.extend_lease(stamp, now),
                    (Err(Fault::NoNode | Fault::Refused(_)), Some(node)) => self.set_standing(node, None),
                    (Err(_), _) => {}
                }
                // Whatever its outcome, a write has ordered this server behind all that we sent on earlier links.
                if self.link == Link::CatchingUp {
                    self.become_ready();
                }
                None
            }
            Reason::Caller(purpose) => {
                if answer.is_ok() {
                    self.extend_lease(stamp, now);
                }
                Some((purpose, answer))
            }
        }
    }

    fn become_ready(&mut self) {
        (self.link, self.outage, self.failed_dials) = (Link::Ready, None, 0);
        (self.expired, self.unblocked) = (false, true);
    }

    fn extend_lease(&mut self, synced: Option<Moment>, now: Moment) {
        if let (Some(synced), Some(timing)) = (synced, self.timing) {
            // Only a node that stands can be waiting for the lease.
            self.unblocked |= self.lease_for_grant(now).is_none() && !self.standing.is_empty();
            self.lease.set_end(self.lease.end().max(synced + timing.lease()));
            self.lapse_reported = false;
        }
    }

    /// When the server will have kept silent for too long. A fixed limit would never get through to a slow one.
    fn silent_at(&self, now: Moment) -> Moment {
        let doublings = self.silences.min(if self.has_lease_to_save(now) { 1 } else { 3 });
        match self.timing {
            Some(timing) if !self.in_flight.is_empty() => self.last_heard + timing.patience() * (1 << doublings),
            _ => Moment::NEVER,
        }
    }

    /// Whether the link is to be given up now.
    pub(crate) fn take_silence(&mut self, now: Moment) -> bool {
        let is_silent = now >= self.silent_at(now);
        self.silences = self.silences.saturating_add(is_silent.into());
        is_silent
    }

    /// When the outage will have outlasted any lease.
    fn lost_at(&self) -> Moment {
        self.outage.zip(self.timing).map_or(Moment::NEVER, |(since, timing)| since + timing.lease())
    }

    /// When there is next something to do that no event announces.
    fn next_turn(&self, now: Moment) -> Moment {
        let work = match self.link {
            Link::Backoff(until) => until,
            _ if !self.outbox.is_empty() && self.in_flight.len() < WINDOW => now,
            Link::CatchingUp | Link::Ready if !self.renewing => self.next_sync,
            _ => Moment::NEVER,
        };
        let lapse = if self.lapse_reported { Moment::NEVER } else { self.lease.end() };
        let lost = Some(self.lost_at()).filter(|&lost| lost > now).unwrap_or(Moment::NEVER);
        work.min(lapse).min(lost).min(self.silent_at(now))
    }

    fn take_commands(&mut self, now: Moment, emit: &mut impl FnMut(Command)) {
        if matches!(self.link, Link::Backoff(until) if until <= now) {
            self.link = Link::Dialing;
            emit(Command::Dial { resume: self.resumable, patience: self.dial_patience(now) });
        }
        if self.in_flight.is_empty() {
            self.last_heard = now;
        }
        if let Some((request, reason, stamp)) = self.renewal_step(now) {
            self.renewing = true;
            self.in_flight.push_back(InFlight { reason, stamp });
            emit(Command::Send(request));
        }
        while self.in_flight.len() < WINDOW
            && let Some((command, purpose)) = self.outbox.pop_front()
        {
            let writes =
                matches!(command, Command::Send(Request::Create(_) | Request::CreateFirst { .. } | Request::Delete(_)));
            let stamp = self.synced.filter(|_| writes);
            self.in_flight.extend(purpose.map(|purpose| InFlight { reason: Reason::Caller(purpose), stamp }));
            emit(command);
        }
        trim(&mut self.outbox);
        trim(&mut self.in_flight);
    }

    /// An idle session only syncs: the next lock's create is the write that completes the renewal.
    fn renewal_step(&mut self, now: Moment) -> Option<(Request, Reason<P>, Option<Moment>)> {
        let timing = self.timing.filter(|_| !self.renewing && matches!(self.link, Link::CatchingUp | Link::Ready))?;
        if let Some(synced) = self.synced {
            let witness = self.standing.first_key_value();
            if self.link == Link::CatchingUp || (witness.is_some() && self.lease.end() < synced + timing.lease()) {
                let path = witness.map_or_else(|| "/".into(), |(_, path)| path.clone());
                // A sync that is too old to give any lease is not worth a write.
                if self.link == Link::CatchingUp || now < synced + timing.lease() {
                    return Some((Request::Check(path), Reason::Proof(witness.map(|(&node, _)| node)), self.synced));
                }
            }
        }
        (now >= self.next_sync).then(|| {
            self.next_sync = now + timing.renewal();
            (Request::Sync, Reason::Sync, Some(now))
        })
    }

    /// Short while a lease depends on finding a server that answers; then ever longer, for a network that is just slow.
    fn dial_patience(&self, now: Moment) -> Duration {
        let Tuning { session_timeout, connect_timeout, .. } = self.tuning;
        // Before the first answer, a dead host must not use up the first call's time.
        let timing = self.timing.unwrap_or(Timing(session_timeout.min(connect_timeout * 3)));
        let doublings = if self.has_lease_to_save(now) { 0 } else { self.failed_dials.saturating_sub(1).min(2) };
        timing.patience() * (1 << doublings)
    }
}

/// Gives back the memory of a burst, once it is over.
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.is_empty() {
        queue.shrink_to(64);
    }
}
