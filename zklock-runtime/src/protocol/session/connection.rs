//! A session's connection: when to dial, how long to wait for a server, and what to call the state.
//!
//! ```text
//! Idle --> Backoff --> Dialing --> CatchingUp --> Ready
//!   ^        |  ^         |            |            |
//!   +--------+  +---------+------------+------------+   the dial fails, or the connection breaks
//! ```
//!
//! Any phase leads to `Closing` once the session is no longer needed.

use std::time::Duration;

use super::lease::Timing;
use crate::config::Tuning;
use crate::messages::Command;
use crate::time::Moment;

/// If so many connections in a row break right after a request, that request is taken to be the cause.
const HANG_UPS_IN_A_ROW: u32 = 3;

/// How a client stands with ZooKeeper. To learn whether a lock is still held, ask [`HeldLock`](crate::HeldLock).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionState {
    /// Connected for the first time.
    Connected,
    /// The connection broke. Holders keep their locks until the lease runs out.
    Suspended,
    /// The session expired, or the outage has outlasted the lease. The client keeps trying.
    Lost,
    /// Connected again, with the same session or a new one.
    Reconnected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionPhase {
    /// The session is not connected, and does not dial until somebody has a use for it.
    Idle,
    /// The next dial starts at this moment.
    Backoff(Moment),
    Dialing,
    /// The session is connected to a server that may still be behind on our own earlier requests.
    CatchingUp,
    /// The session has been ready for requests since this moment.
    Ready(Moment),
    Closing,
}

impl ConnectionPhase {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Backoff(_) => "backoff",
            Self::Dialing => "dialing",
            Self::CatchingUp => "catching up",
            Self::Ready(_) => "ready",
            Self::Closing => "closing",
        }
    }
}

/// What the ensemble knows of this session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Registration {
    /// No server has granted the session yet.
    New,
    /// The session has been granted, but has never been ready.
    Starting,
    /// The session has been ready. The next dial resumes it.
    Live,
    /// The session has ended, and the next dial starts another.
    Ended,
    /// Another session has been granted in place of one that ended, but is not ready yet.
    Replacing,
}

/// Why a connection ended, or a dial failed.
pub(crate) enum Disconnect {
    /// The backend reported this reason.
    Broken(String),
    /// The server left a request unanswered for too long.
    Silent,
    /// Large responses were about to hold the renewal up until the lease ran out.
    Congested,
    /// This process was paused, or could not reach its server, for a long part of the session timeout.
    Stale,
}

/// A run of connections that each broke soon after a request was sent.
#[derive(Clone, Copy)]
struct HangUps {
    since: Moment,
    count: u32,
}

pub(crate) struct Connection {
    tuning: Tuning,
    phase: ConnectionPhase,
    registration: Registration,
    /// `None` until negotiated, and on a backend whose sessions never expire.
    timing: Option<Timing>,
    failed_dials: u32,
    /// How many servers have been given up as silent since the last prompt renewal. They may all just be slow.
    silences: u32,
    hang_ups: Option<HangUps>,
    jitter: fastrand::Rng,
    /// Why the last connection or dial ended.
    trouble: String,
    /// When the current outage began: at the last sign of life, or at the first dial.
    outage: Option<Moment>,
}

impl Connection {
    pub(super) fn new(tuning: Tuning, jitter: fastrand::Rng) -> Self {
        Self {
            tuning,
            phase: ConnectionPhase::Idle,
            registration: Registration::New,
            timing: None,
            failed_dials: 0,
            silences: 0,
            hang_ups: None,
            jitter,
            trouble: "no answer yet".into(),
            outage: None,
        }
    }

    pub(super) fn phase(&self) -> ConnectionPhase {
        self.phase
    }

    pub(super) fn is_ready(&self) -> bool {
        matches!(self.phase, ConnectionPhase::Ready(_))
    }

    pub(super) fn timing(&self) -> Option<Timing> {
        self.timing
    }

    /// When the current outage began.
    pub(crate) fn outage(&self) -> Option<Moment> {
        self.outage
    }

    /// Why requests are not getting through, if they are not.
    pub(crate) fn trouble(&self, now: Moment) -> Option<&str> {
        let keeps_breaking = self.is_young(now) && self.hang_ups.is_some_and(|run| run.count > 1);
        (!self.is_ready() || keeps_breaking).then_some(&self.trouble)
    }

    /// Whether the server has been hanging up on our requests for all of `connect_timeout`.
    pub(crate) fn has_hung_up_for_too_long(&self, now: Moment) -> bool {
        self.hang_ups
            .is_some_and(|run| run.count >= HANG_UPS_IN_A_ROW && now >= run.since + self.tuning.connect_timeout)
    }

    fn is_resumable(&self) -> bool {
        !matches!(self.registration, Registration::New | Registration::Ended)
    }

    fn has_ever_been_ready(&self) -> bool {
        !matches!(self.registration, Registration::New | Registration::Starting)
    }

    /// Whether the connection is ready, but too new to have shown that it lasts.
    fn is_young(&self, now: Moment) -> bool {
        matches!((self.phase, self.timing), (ConnectionPhase::Ready(since), Some(timing)) if now < since + timing.silence_limit())
    }

    /// Dials, unless that is under way.
    pub(super) fn open(&mut self, now: Moment) {
        if self.phase == ConnectionPhase::Idle {
            self.phase = ConnectionPhase::Backoff(now);
            self.outage = Some(now);
        }
    }

    /// Gives the dial, if its time has come. A dial is `urgent` while a lease depends on it.
    pub(super) fn start_dial(&mut self, now: Moment, urgent: bool) -> Option<Command> {
        if !matches!(self.phase, ConnectionPhase::Backoff(until) if until <= now) {
            return None;
        }
        self.phase = ConnectionPhase::Dialing;
        // Before the first response, a dead host must not use up the first call's time.
        let Tuning { session_timeout, connect_timeout, .. } = self.tuning;
        let timing = self.timing.unwrap_or(Timing(session_timeout.min(connect_timeout * 3)));
        // An urgent dial looks for any server that answers soon. Others wait ever longer, for a slow network.
        let doublings = if urgent { 0 } else { self.failed_dials.saturating_sub(1).min(2) };
        Some(Command::Dial { resume: self.is_resumable(), limit: timing.silence_limit() * (1 << doublings) })
    }

    pub(super) fn on_up(&mut self, timing: Option<Timing>) {
        debug_assert_eq!(self.phase, ConnectionPhase::Dialing);
        self.phase = ConnectionPhase::CatchingUp;
        // Servers may grant one session different timeouts, and a new leader goes back to the first of them.
        self.timing = match (self.timing, timing) {
            (Some(earlier), Some(granted)) if self.is_resumable() => Some(Timing(earlier.0.min(granted.0))),
            _ => timing,
        };
        self.registration = match self.registration {
            Registration::New | Registration::Starting => Registration::Starting,
            Registration::Live => Registration::Live,
            Registration::Ended | Registration::Replacing => Registration::Replacing,
        };
    }

    pub(super) fn become_ready(&mut self, now: Moment) {
        debug_assert_eq!(self.phase, ConnectionPhase::CatchingUp);
        self.phase = ConnectionPhase::Ready(now);
        self.registration = Registration::Live;
        self.outage = None;
        self.failed_dials = 0;
    }

    /// Schedules the next dial. `waiting_since` is set if requests were in flight, to the last sign of life.
    pub(super) fn on_down(&mut self, cause: Disconnect, waiting_since: Option<Moment>, urgent: bool, now: Moment) {
        if self.is_ready() {
            let is_hang_up = matches!(cause, Disconnect::Broken(_)) && waiting_since.is_some() && self.is_young(now);
            let run = self.hang_ups.unwrap_or(HangUps { since: now, count: 0 });
            self.hang_ups = is_hang_up.then_some(HangUps { count: run.count.saturating_add(1), ..run });
        }
        let hang_ups = self.hang_ups.map_or(0, |run| run.count);
        // The time for which this process was paused, or was receiving large responses, is not the servers' outage.
        let is_servers_fault = matches!(cause, Disconnect::Broken(_) | Disconnect::Silent);
        self.outage.get_or_insert(waiting_since.filter(|_| is_servers_fault).unwrap_or(now));
        self.trouble = match cause {
            Disconnect::Broken(_) if self.is_ready() && hang_ups > 1 => {
                "the server keeps hanging up on a request, as one before ZooKeeper 3.6 does; its log says why".into()
            }
            Disconnect::Broken(reason) => reason,
            Disconnect::Silent => {
                self.silences = self.silences.saturating_add(1);
                "the server fell silent".into()
            }
            Disconnect::Congested => "a large response took too long to arrive".into(),
            Disconnect::Stale => "this process was paused, or out of touch with its server".into(),
        };
        let backoff = self.backoff(self.failed_dials.saturating_add(hang_ups.saturating_sub(1)), urgent);
        self.failed_dials = self.failed_dials.saturating_add(1);
        self.phase = ConnectionPhase::Backoff(now + backoff);
    }

    /// The pause after this many earlier failures, with jitter.
    pub(super) fn backoff(&mut self, failures: u32, urgent: bool) -> Duration {
        let Tuning { first_backoff, longest_backoff, .. } = self.tuning;
        let mut backoff = first_backoff.saturating_mul(1 << failures.min(20)).min(longest_backoff);
        if let Some(timing) = self.timing.filter(|_| urgent) {
            backoff = backoff.min(timing.hurried_backoff());
        }
        backoff.mul_f64(0.5 + self.jitter.f64() / 2.0)
    }

    /// Makes the next dial start a new session.
    pub(super) fn end_session(&mut self) {
        self.registration = if self.has_ever_been_ready() { Registration::Ended } else { Registration::New };
    }

    /// Stops dialling until the next [`Self::open`].
    pub(crate) fn rest(&mut self) {
        self.phase = ConnectionPhase::Idle;
        self.failed_dials = 0;
    }

    pub(super) fn close(&mut self) {
        self.phase = ConnectionPhase::Closing;
        self.outage = None;
    }

    /// How long the server may keep silent. It grows with each silence, or a slow server would never be reached.
    pub(super) fn silence_limit(&self, urgent: bool) -> Option<Duration> {
        let doublings = self.silences.min(if urgent { 1 } else { 3 });
        Some(self.timing?.silence_limit() * (1 << doublings))
    }

    /// Whether the servers are known to be slow, so that a new connection would be no better than this one.
    pub(super) fn are_servers_slow(&self) -> bool {
        self.silences > 0
    }

    /// A whole renewal has been answered in this time.
    pub(super) fn on_renewed_in(&mut self, latency: Duration) {
        if self.timing.is_some_and(|timing| latency < timing.silence_limit()) {
            self.silences = 0;
        }
    }

    /// When the outage will have outlasted any lease.
    pub(super) fn lost_at(&self) -> Moment {
        self.outage.zip(self.timing).map_or(Moment::NEVER, |(since, timing)| since + timing.lease())
    }

    /// From when released nodes are best left to the server's timer, because nobody is going to dial for them.
    ///
    /// A client `is_leaving` once it has been shut down and its last caller is done.
    pub(super) fn left_to_expire_at(&self, is_leaving: bool) -> Moment {
        let Some(since) = self.outage else { return Moment::NEVER };
        match (self.phase == ConnectionPhase::Idle, is_leaving) {
            (true, true) => since,
            (false, false) => Moment::NEVER,
            _ => since + self.tuning.session_timeout,
        }
    }

    /// The state to report, or `None` before the first connection and while closing.
    pub(super) fn state(&self, now: Moment) -> Option<ConnectionState> {
        let has_ended = matches!(self.registration, Registration::Ended | Registration::Replacing);
        match self.phase {
            ConnectionPhase::Ready(_) => Some(ConnectionState::Connected),
            ConnectionPhase::Closing => None,
            _ if !self.has_ever_been_ready() => None,
            _ if has_ended || now >= self.lost_at() => Some(ConnectionState::Lost),
            ConnectionPhase::CatchingUp if self.failed_dials == 0 => None,
            _ => Some(ConnectionState::Suspended),
        }
    }
}
