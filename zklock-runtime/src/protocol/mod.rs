//! The lock protocol of one client, as a state machine.
//!
//! It does no I/O, reads no clock and runs no application code, so the same code serves ZooKeeper, the in-process
//! store and the simulation. Its user calls it in this order, any number of times:
//!
//! 1. [`Protocol::set_time`].
//! 2. Any inputs: [`submit`](Protocol::submit) and [`release`](Protocol::release) for callers, and
//!    [`handle`](Protocol::handle) for the backend's events. An input only records a fact.
//! 3. If it is the one that serves the backend, [`Protocol::take_commands`].
//! 4. [`Protocol::poll_effects`], which takes every step that the facts allow, and gives the [`Effect`]s for the callers.
//!
//! There is a [`queue`] for each directory with a claim on it, and the queues send their requests on [`session`]s.

mod claim;
mod context;
mod directories;
mod effects;
mod ephemerals;
mod events;
mod queries;
mod queue;
mod queues;
mod session;
mod stopping;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use self::claim::{ClaimId, Ending, Grant, Holder, Loss, Patience, Refusal, Terms, unreachable};
use self::context::Context;
use self::directories::Directories;
use self::effects::Effects;
pub(crate) use self::effects::{Effect, Note};
pub(crate) use self::ephemerals::EphemeralStatus;
use self::ephemerals::Ephemerals;
use self::queries::Queries;
pub(crate) use self::queries::{Aspect, QueryClass};
pub(crate) use self::queue::MAX_WAITING_NODES;
use self::queue::QueuedClaim;
use self::queues::Queues;
pub use self::session::ConnectionState;
use self::session::Pool;
pub(crate) use self::session::Timing;
use self::stopping::Delays;
use crate::config::Settings;
use crate::error::{ErrorKind, LockError};
use crate::messages::{Command, SessionId};
use crate::names::{GATE, LEASES};
use crate::time::Moment;

/// Names a queue. A directory gets a new one each time that it comes into use.
type QueueId = u64;
/// Names a node within its queue, in the order of their creation.
pub(crate) type NodeId = u64;
pub(crate) type QueryId = u64;
pub(crate) type EphemeralId = u64;

/// With so many queues in use, their operations are worth gathering into multis.
const MANY_QUEUES: usize = 8;

pub(crate) struct Protocol {
    now: Moment,
    settings: Settings,
    sessions: Pool,
    queues: Queues,
    delays: Delays,
    directories: Directories,
    queries: Queries,
    ephemerals: Ephemerals,
    effects: Effects,
    last_claim: ClaimId,
    /// How many claims have been submitted and not released.
    open_claims: usize,
    /// The error that new calls get.
    error_for_new_calls: Option<LockError>,
    is_exiting: bool,
    /// Whether the claims of work that has begun still pass a shutdown after its last session has closed.
    may_reopen: bool,
}

impl Protocol {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            now: Moment::default(),
            sessions: Pool::new(settings.tuning, settings.seed),
            queues: Queues::default(),
            delays: Delays::default(),
            directories: Directories::new(settings.root.clone(), settings.linger),
            queries: Queries::default(),
            ephemerals: Ephemerals::default(),
            effects: Effects::default(),
            last_claim: 0,
            open_claims: 0,
            error_for_new_calls: None,
            is_exiting: false,
            may_reopen: false,
            settings,
        }
    }

    /// Lends the shared parts to the queues and the queries.
    fn parts(&mut self) -> (&mut Queues, &mut Queries, Context<'_>) {
        let Self { now, settings, sessions, queues, directories, queries, effects, .. } = self;
        (queues, queries, Context { now: *now, settings, sessions, directories, effects })
    }

    /// Whether the transitions of nodes and sessions are to be logged.
    pub(crate) fn set_tracing(&mut self, enabled: bool) {
        self.effects.traces = enabled;
    }

    /// Comes before any input, so that what arrives late cannot hide what has run out meanwhile.
    pub(crate) fn set_time(&mut self, now: Moment) {
        self.now = now;
        while let Some((id, cause)) = self.sessions.find(|session| session.staleness(now)) {
            self.on_disconnect(id, cause);
        }
        self.check_sessions();
    }

    pub(crate) fn now(&self) -> Moment {
        self.now
    }

    pub(crate) fn submit(&mut self, dir: &Arc<str>, terms: Terms) -> ClaimId {
        self.last_claim += 1;
        self.open_claims += 1;
        let caller = QueuedClaim::new(self.last_claim, terms, self.now);
        let passes_shutdown =
            terms.has_begun_work && self.is_shutting_down() && !self.is_finished() && !self.is_exiting;
        if let Some(error) = self.error_for_new_calls.as_ref().filter(|_| !passes_shutdown) {
            self.effects.push(Effect::Refused(caller.id, Refusal::Failed(error.clone())));
            return caller.id;
        }
        let (queues, _, mut cx) = self.parts();
        let id = queues.open(dir, &mut cx);
        if let Some(queue) = queues.change(id) {
            queue.push(caller);
        }
        caller.id
    }

    /// Makes a claim's node show this in place of the client's identity. It has to follow the submission at once.
    pub(crate) fn set_identity(&mut self, dir: &str, claim: ClaimId, identity: Arc<str>) {
        if let Some(queue) = self.queues.change_in(dir) {
            queue.set_identity(claim, identity);
        }
    }

    /// Watches a granted claim's node without the usual delay, because its caller has to wait for another path.
    pub(crate) fn watch_at_once(&mut self, dir: &str, claim: ClaimId) {
        if let Some(queue) = self.queues.change_in(dir) {
            queue.watch_at_once(claim);
        }
    }

    /// The caller is done with its claim, whether that was granted or not. [`Effect::Cleared`] follows.
    pub(crate) fn release(&mut self, dir: &str, claim: ClaimId, ending: Ending) {
        self.open_claims -= 1;
        if let Some(semaphore) = dir.strip_suffix(GATE).filter(|_| ending != Ending::Withdrawn)
            && !self.queues.get(&[semaphore, LEASES].concat()).is_some_and(|permits| permits.has_holder_after(claim))
            && let Some(gate) = self.queues.change_in(dir)
        {
            gate.on_gate_given_up(claim, self.now);
        }
        let (queues, _, mut cx) = self.parts();
        match queues.change_in(dir) {
            Some(queue) => queue.release(claim, ending, &mut cx),
            None => cx.effects.push(Effect::Cleared(claim)),
        }
    }

    /// Why a claim has not been granted so far.
    pub(crate) fn explain(&mut self, dir: &str, claim: ClaimId) -> Refusal {
        let (queues, _, mut cx) = self.parts();
        queues.get(dir).map_or(Refusal::Busy(Holder::Unknown), |queue| queue.explain(claim, &mut cx))
    }

    /// The contenders with a lower number than this are ahead of the claim. `None` while that is not known.
    pub(crate) fn place_in_queue(&self, dir: &str, claim: ClaimId) -> Option<i64> {
        self.queues.get(dir)?.place_of(claim)
    }

    /// Fails all waiters and, until it is called with `None`, all new calls.
    ///
    /// A `Shutdown` error is for good. It spares the claims that running bodies need.
    pub(crate) fn refuse_calls(&mut self, error: Option<LockError>) {
        if self.is_shutting_down() {
            return;
        }
        self.error_for_new_calls = error.clone();
        let Some(error) = error else { return };
        let shutting_down = self.is_shutting_down();
        let (queues, queries, mut cx) = self.parts();
        queries.fail_all(&error, &mut cx);
        let refusal = Refusal::Failed(error);
        queues.change_all(|queue| {
            queue.refuse(|caller, _| !(shutting_down && caller.terms.has_begun_work), &refusal, &mut cx)
        });
        if shutting_down {
            cx.directories.stop_lingering();
        }
    }

    /// Takes every step that the facts so far allow, and gives what follows for the callers.
    pub(crate) fn poll_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.advance();
        while let Some((session, (from, to))) = self.sessions.find(|session| session.take_transition()) {
            self.effects.trace(|| Note::SessionTransition { session, from, to });
        }
        self.effects.take()
    }

    fn advance(&mut self) {
        self.check_sessions();
        let shutdown = self.error_for_new_calls.clone().filter(|_| self.is_shutting_down() && self.queues.len() == 0);
        let (queues, queries, mut cx) = self.parts();
        if let Some(error) = shutdown {
            queries.fail_all(&error, &mut cx);
        }
        queries.advance(&mut cx);
        queues.advance(&mut cx);
        let now = cx.now;
        while let Some((_, queue)) = cx.sessions.find(|session| session.call_parked(now)) {
            queues.change(queue);
            queues.advance(&mut cx);
        }
        let (ephemerals, mut cx) = self.ephemerals();
        ephemerals.advance(&mut cx);
    }

    /// Runs the timers, and gives what the backend is to do. All its events must have been handled before.
    pub(crate) fn take_commands(&mut self) -> Vec<(SessionId, Command)> {
        let now = self.now;
        while let Some((id, cause)) = self.sessions.find(|session| session.silence(now)) {
            self.on_disconnect(id, cause);
        }
        self.end_delays(now);
        self.queues.run_timers(now);
        self.advance();
        if let Some((id, session)) = self.sessions.iter_mut().find(|(_, session)| session.accepts_requests(now)) {
            self.directories.sweep(id, session, now);
        }
        let (is_shutting_down, many_queues) = (self.is_shutting_down(), self.has_many_queues());
        self.sessions.take_commands(now, || is_shutting_down && !self.queues.await_a_rollover(), many_queues)
    }

    /// When [`Self::take_commands`] is due even if no event comes.
    pub(crate) fn next_turn(&self) -> Moment {
        let sweeper = self.sessions.iter().find(|(_, session)| session.accepts_requests(self.now));
        let sweep = sweeper.map_or(Moment::NEVER, |(_, session)| self.directories.next_sweep(session));
        let may_close = || self.is_shutting_down() && !self.queues.await_a_rollover();
        let sessions = self.sessions.next_turn(self.now, may_close, self.has_many_queues());
        sessions.min(sweep).min(self.delays.next_end()).min(self.queues.next_timer())
    }

    fn has_many_queues(&self) -> bool {
        self.queues.len() >= MANY_QUEUES
    }

    pub(crate) fn timing(&self) -> Option<Timing> {
        self.sessions.iter().find_map(|(_, session)| session.timing())
    }

    /// `Connected` stands for a reconnection too.
    pub(crate) fn state(&self) -> Option<ConnectionState> {
        match self.error_for_new_calls.as_ref().map(LockError::kind) {
            Some(ErrorKind::Unavailable) => Some(ConnectionState::Suspended),
            _ => self.sessions.state(self.now),
        }
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.error_for_new_calls.as_ref().is_some_and(|error| error.kind() == ErrorKind::Shutdown)
    }

    /// Whether it has been shut down, and every session is closed.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_shutting_down() && self.sessions.is_empty()
    }

    /// Whether it is closed for good.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_closed() && !self.may_reopen
    }

    /// A client that has finished stays so, since its driver has ended.
    pub(crate) fn set_may_reopen(&mut self, may_reopen: bool) {
        self.may_reopen = may_reopen && !self.is_finished();
    }

    /// Whether it remembers no lock and no directory.
    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.len() == 0 && self.directories.is_empty()
    }

    /// How many waiters in `dir` have let later callers go first.
    #[cfg(test)]
    pub(crate) fn step_backs(&self, dir: &str) -> usize {
        self.effects.step_backs.iter().filter(|other| ***other == *dir).count()
    }

    #[cfg(test)]
    pub(crate) fn lease_ends(&self) -> Vec<(SessionId, Moment)> {
        self.sessions.iter().map(|(id, session)| (id, session.lease_end())).collect()
    }
}
