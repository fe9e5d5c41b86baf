//! The engine: one client's queues, over its sessions.
//!
//! It is a state machine with no I/O and no clock. Callers submit and release claims, a store's events come in, and
//! commands go out, so the same code runs on ZooKeeper, in-process and in the simulation. Each event only records a
//! fact; [`Engine::settle`] then takes whatever steps the facts allow.

mod ahead;
mod claim;
mod contender;
mod dirs;
mod line;
mod lobby;
mod node;
mod queries;
mod rollover;
#[cfg(test)]
mod tests;
mod world;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::claim::{Claim, ClaimId, Loss, Patience, Refusal};
pub(crate) use self::contender::{Contender, Kind, Marker, REVOKE};
use self::dirs::Dirs;
use self::line::Line;
use self::queries::Queries;
pub(crate) use self::queries::Responder;
pub(crate) use self::world::Deferred;
use self::world::{Purpose, World};
use crate::clock::Moment;
use crate::error::{ErrorKind, LockError};
use crate::session::{ConnectionState, Pool, Session, Timing, Tuning, trim};
use crate::store::{Command, Event, Request, SessionId};

/// How often waiters are checked against `connect_timeout` during an outage.
const OUTAGE_SCAN: Duration = Duration::from_millis(50);

pub(crate) struct Settings {
    pub(crate) identity: String,
    /// Chroot and namespace, or empty.
    pub(crate) root: String,
    /// How long an unused directory is kept for the next call.
    pub(crate) linger: Duration,
    /// How long a body on a free lock runs before its node is watched. One that ends sooner saves the request, and
    /// could not have had its answer anyway.
    pub(crate) watch_delay: Duration,
    pub(crate) tuning: Tuning,
    pub(crate) seed: u64,
}

pub(crate) struct Engine {
    world: World,
    lines: BTreeMap<Arc<str>, Line>,
    /// The lines that have new facts.
    changed: BTreeSet<Arc<str>>,
    queries: Queries,
    last_claim: ClaimId,
    /// The newest claim at each recent scan of an outage, which tells how long any claim has sat through it.
    scans: VecDeque<(Moment, ClaimId)>,
    /// The error that every new call gets.
    barred: Option<LockError>,
}

pub(crate) fn unreachable(why: &str) -> LockError {
    let message = format!("ZooKeeper is unavailable ({why}); check the ensemble and the client's `connect`");
    LockError::new(ErrorKind::Unavailable, message)
}

impl Engine {
    pub(crate) fn new(settings: Settings) -> Self {
        let world = World {
            now: Moment::default(),
            identity: settings.identity,
            sessions: Pool::new(settings.tuning, settings.seed),
            dirs: Dirs::new(settings.root, settings.linger),
            watch_delay: settings.watch_delay,
            reminders: VecDeque::new(),
            deferred: Deferred::default(),
            next_warning: Moment::default(),
        };
        let (lines, changed, queries, scans) = Default::default();
        Self { world, lines, changed, queries, last_claim: 0, scans, barred: None }
    }

    /// Comes before anything else, so that a late renewal cannot hide that the lease had lapsed.
    pub(crate) fn set_time(&mut self, now: Moment) {
        self.world.now = now;
        for id in self.sessions_where(|session| session.take_lapse(now)) {
            self.each_line(|line, world| line.on_lease_lapsed(id, world));
        }
    }

    pub(crate) fn submit(&mut self, claim: &Arc<Claim>) -> ClaimId {
        self.last_claim += 1;
        if let Some(error) = &self.barred {
            self.world.decide(claim, Err(Refusal::Failed(error.clone())));
        } else {
            let line = self.lines.entry(claim.dir.clone()).or_insert_with(|| {
                self.world.dirs.enter(&claim.dir);
                Line::new(claim.dir.clone())
            });
            line.push(self.last_claim, claim.clone());
            self.changed.insert(claim.dir.clone());
        }
        self.last_claim
    }

    pub(crate) fn release(&mut self, id: ClaimId, claim: &Claim) {
        if self.on_line(&claim.dir, |line, world| line.release(id, world)) != Some(true) {
            self.world.clear(claim);
        }
    }

    /// Why a claim has not been granted so far.
    pub(crate) fn explain(&mut self, id: ClaimId, claim: &Claim) -> Refusal {
        self.lines.get(&claim.dir).map_or(Refusal::Busy(None), |line| line.explain(id, &mut self.world))
    }

    /// Sends one request on any session, again if the link breaks, until it is answered or cancelled.
    pub(crate) fn query(&mut self, request: Request, responder: Responder) -> Result<u64, LockError> {
        match &self.barred {
            Some(error) => Err(error.clone()),
            None => Ok(self.queries.add(request, responder)),
        }
    }

    /// Gives the reason why it may be unanswered.
    pub(crate) fn cancel_query(&mut self, id: u64) -> LockError {
        self.queries.cancel(id);
        let down = self.world.sessions.iter().find(|(_, session)| !session.is_ready());
        unreachable(down.map_or("no answer within `connect_timeout`", |(_, session)| &session.trouble))
    }

    pub(crate) fn timing(&mut self) -> Option<Timing> {
        self.world.sessions.iter().find_map(|(_, session)| session.timing())
    }

    /// Fails all waiters and, until called with `None`, all new calls. A shutdown is for good.
    pub(crate) fn bar(&mut self, error: Option<LockError>) {
        if self.is_shutting_down() {
            return;
        }
        self.barred = error.clone();
        let Some(error) = error else { return };
        self.queries.fail(&error, &mut self.world);
        let refusal = Refusal::Failed(error);
        self.each_line(|line, world| line.refuse(|_, _, _| true, &refusal, world));
        if self.is_shutting_down() {
            self.world.dirs.linger = Duration::ZERO;
        }
    }

    fn is_shutting_down(&self) -> bool {
        self.barred.as_ref().is_some_and(|error| error.kind() == ErrorKind::Shutdown)
    }

    /// Shut down, with every session closed.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_shutting_down() && self.world.sessions.is_empty()
    }

    /// Whether it remembers no lock and no directory.
    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.world.dirs.is_empty()
    }

    pub(crate) fn has_pending_release(&self) -> bool {
        self.lines.values().any(Line::has_pending_release)
    }

    /// `Connected` stands for a reconnection too.
    pub(crate) fn state(&self) -> Option<ConnectionState> {
        match self.barred.as_ref().map(LockError::kind) {
            Some(ErrorKind::Unavailable) => Some(ConnectionState::Suspended),
            _ => self.world.sessions.state(self.world.now),
        }
    }

    pub(crate) fn handle(&mut self, id: SessionId, event: Event) {
        let now = self.world.now;
        let concerns = |session: &&mut Session<_>| session.is_listening() || matches!(event, Event::Closed);
        let Some(session) = self.world.sessions.get(id).filter(concerns) else { return };
        match event {
            Event::Up { timeout } => session.on_up(timeout, now),
            Event::Down(trouble) => self.on_down(id, trouble),
            Event::Expired => {
                self.on_down(id, "the session expired".into());
                self.end_session(id);
            }
            Event::Refused(error) => self.on_refused(id, error),
            Event::Answer(answer) => match session.on_answer(answer, now) {
                Some((Purpose::Node(dir, node, step), answer)) => {
                    self.on_line(&dir, |line, world| line.on_answer(node, step, answer, world));
                }
                Some((Purpose::Rollover(dir, step), answer)) => {
                    self.on_line(&dir, |line, world| line.on_rollover_answer(id, step, answer, world));
                }
                Some((Purpose::Sweep(sweep), answer)) => self.world.dirs.on_answer(sweep, answer),
                Some((Purpose::Query(query), answer)) => self.queries.on_answer(query, answer, &mut self.world),
                None => {}
            },
            Event::Fired { watch, deleted } => {
                match session.forget(watch) {
                    Some(Purpose::Node(dir, node, step)) => {
                        self.on_line(&dir, |line, world| line.on_fired(node, step, deleted, world))
                    }
                    Some(Purpose::Rollover(dir, _)) => self.on_line(&dir, |line, _| line.restart_rollover(id)),
                    _ => None,
                };
            }
            Event::Closed => {
                self.world.sessions.on_closed(id);
                self.each_line(|line, _| line.forget_releases(id));
            }
        }
    }

    fn on_down(&mut self, id: SessionId, trouble: String) {
        let Some(session) = self.world.sessions.get(id) else { return };
        let was_ready = session.is_ready();
        session.on_down(trouble.clone(), self.world.now);
        self.world.later(move || tracing::debug!(session = id, reason = trouble, "no connection to ZooKeeper"));
        if was_ready {
            self.each_line(|line, _| line.on_link_down(id));
            self.queries.on_link_down(id);
            self.world.dirs.sweep_again();
        }
    }

    fn end_session(&mut self, id: SessionId) {
        self.each_line(|line, world| line.on_session_ended(id, world));
        self.world.sessions.get(id).into_iter().for_each(|session| session.end());
    }

    /// Waiters are told at once. Dialling goes on only for holders, and only while their lease lasts: each attempt
    /// would keep the session alive, with nodes in it that we cannot delete.
    fn on_refused(&mut self, id: SessionId, error: LockError) {
        self.on_down(id, error.to_string());
        self.queries.fail(&error, &mut self.world);
        let refusal = Refusal::Failed(error);
        self.each_line(|line, world| line.refuse(|_, _, session| session.is_none_or(|own| own == id), &refusal, world));
        let now = self.world.now;
        if let Some(session) = self.world.sessions.get(id).filter(|session| !session.has_lease_to_save(now)) {
            session.rest();
            self.end_session(id);
        }
    }

    fn sessions_where(&mut self, mut test: impl FnMut(&mut Session<Purpose>) -> bool) -> Vec<SessionId> {
        self.world.sessions.iter().filter_map(|(id, session)| test(session).then_some(id)).collect()
    }

    fn on_line<T>(&mut self, dir: &Arc<str>, act: impl FnOnce(&mut Line, &mut World) -> T) -> Option<T> {
        let line = self.lines.get_mut(dir)?;
        self.changed.insert(dir.clone());
        Some(act(line, &mut self.world))
    }

    fn each_line(&mut self, mut act: impl FnMut(&mut Line, &mut World)) {
        for (dir, line) in &mut self.lines {
            act(line, &mut self.world);
            self.changed.insert(dir.clone());
        }
    }

    /// Takes every step that the facts so far allow, and gives the wake-ups that follow.
    pub(crate) fn settle(&mut self) -> Deferred {
        self.advance();
        std::mem::take(&mut self.world.deferred)
    }

    fn advance(&mut self) {
        for id in self.sessions_where(|session| session.take_retirement()) {
            self.each_line(|line, world| line.on_session_retired(id, world));
        }
        if !self.sessions_where(|session| session.take_unblocked()).is_empty() {
            self.each_line(|_, _| {});
        }
        while let Some(dir) = self.changed.pop_first() {
            let Some(line) = self.lines.get_mut(&dir) else { continue };
            line.advance(&mut self.world);
            if line.is_empty() {
                self.lines.remove(&dir);
                self.world.dirs.leave(&dir, self.world.now);
            }
        }
        self.queries.advance(&mut self.world);
    }

    /// Runs the timers and gives what the store is to do. The store's events must all have been handled before.
    pub(crate) fn take_commands(&mut self) -> Vec<(SessionId, Command)> {
        let now = self.world.now;
        for id in self.sessions_where(|session| session.take_silence(now)) {
            self.on_down(id, "the server fell silent".into());
        }
        if self.next_scan() <= now {
            self.scan_outages();
        }
        let due = self.world.reminders.partition_point(|(at, _)| *at <= now);
        self.changed.extend(self.world.reminders.drain(..due).map(|(_, dir)| dir));
        trim(&mut self.world.reminders);
        self.advance();
        if let Some((_, session)) = self.world.sessions.any_ready() {
            self.world.dirs.sweep(session, now);
        }
        let winding_down = self.is_shutting_down();
        self.world.sessions.take_commands(now, winding_down)
    }

    /// When [`Self::take_commands`] is due even if no event comes.
    pub(crate) fn next_turn(&mut self) -> Moment {
        let reminder = self.world.reminders.front().map_or(Moment::NEVER, |(at, _)| *at);
        let sweep =
            if self.world.sessions.any_ready().is_some() { self.world.dirs.next_sweep() } else { Moment::NEVER };
        self.world
            .sessions
            .next_turn(self.world.now, self.is_shutting_down())
            .min(sweep)
            .min(reminder)
            .min(self.next_scan())
    }

    fn next_scan(&mut self) -> Moment {
        if self.lines.is_empty() || self.world.sessions.iter().all(|(_, session)| session.outage().is_none()) {
            self.scans.clear();
            return Moment::NEVER;
        }
        self.scans.back().map_or(self.world.now, |(last, _)| *last + OUTAGE_SCAN)
    }

    /// Fails the callers with no deadline that have been without a server for `connect_timeout`.
    fn scan_outages(&mut self) {
        let (now, limit) = (self.world.now, self.world.sessions.tuning.connect_timeout);
        self.scans.push_back((now, self.last_claim));
        let overdue = self.scans.partition_point(|(at, _)| *at + limit <= now);
        let newest = self.scans.drain(..overdue).next_back();
        if let Some((_, newest)) = newest {
            let down = self.world.sessions.iter().filter(|(_, s)| s.outage().is_some_and(|since| since + limit <= now));
            for (id, error) in down.map(|(id, session)| (id, unreachable(&session.trouble))).collect::<Vec<_>>() {
                let chosen = |claim_id, claim: &Claim, session: Option<SessionId>| {
                    claim.patience == Patience::Unlimited && claim_id <= newest && session.is_none_or(|own| own == id)
                };
                let refusal = Refusal::Failed(error);
                self.each_line(|line, world| line.refuse(chosen, &refusal, world));
            }
        }
        let winding_down = self.is_shutting_down();
        for id in self.sessions_where(|session| session.is_hopeless(now, winding_down)) {
            self.each_line(|line, _| line.forget_releases(id));
        }
    }
}
