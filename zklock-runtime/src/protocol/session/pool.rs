//! A client's sessions: one as a rule, more when their nodes do not fit into one.

use super::connection::ConnectionPhase;
use super::{ConnectionState, Reservation, Room, Session};
use crate::config::Tuning;
use crate::messages::{Command, SessionId};
use crate::time::Moment;

pub(crate) struct Pool {
    tuning: Tuning,
    /// In the order of their ids. Every step of the protocol walks them, which is quicker here than in a map.
    sessions: Vec<(SessionId, Session)>,
    last_id: SessionId,
    jitter: fastrand::Rng,
}

impl Pool {
    pub(crate) fn new(tuning: Tuning, seed: u64) -> Self {
        Self { tuning, sessions: Vec::new(), last_id: 0, jitter: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn get(&mut self, id: SessionId) -> Option<&mut Session> {
        let position = self.sessions.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&mut self.sessions[position].1)
    }

    pub(crate) fn ready(&mut self, id: SessionId) -> Option<&mut Session> {
        self.get(id).filter(|session| session.is_ready())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.sessions.iter().map(|(id, session)| (*id, session))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (SessionId, &mut Session)> {
        self.sessions.iter_mut().map(|(id, session)| (*id, session))
    }

    /// The first thing that `look` finds in any session.
    pub(crate) fn find<T>(&mut self, mut look: impl FnMut(&mut Session) -> Option<T>) -> Option<(SessionId, T)> {
        self.iter_mut().find_map(|(id, session)| Some((id, look(session)?)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    /// Gives a session for requests that belong to no node, and dials it if need be.
    pub(crate) fn open_any(&mut self, now: Moment) -> Option<(SessionId, &mut Session)> {
        self.open(|_| true, now)
    }

    /// Reserves capacity for one node in `dir`, or none if that room is full in all sessions.
    pub(crate) fn reserve(&mut self, room: Room, dir: &str, now: Moment) -> Option<(SessionId, Reservation)> {
        let (id, session) = self.open(|session| session.capacity.fits(room, dir), now)?;
        Some((id, session.capacity.reserve(room, dir)))
    }

    /// Gives a session that `suits`, and dials it if need be. A connected session is preferred.
    fn open(&mut self, suits: impl Fn(&Session) -> bool, now: Moment) -> Option<(SessionId, &mut Session)> {
        let in_use = || self.iter().filter(|(_, session)| !session.is_retired);
        let id = match in_use().filter(|(_, session)| suits(session)).min_by_key(|(_, session)| !session.is_ready()) {
            Some((id, _)) => id,
            None if in_use().count() < self.tuning.max_sessions => {
                self.last_id += 1;
                self.sessions.push((self.last_id, Session::new(self.tuning, self.jitter.fork())));
                self.last_id
            }
            None => return None,
        };
        let session = self.get(id)?;
        session.connection.open(now);
        Some((id, session))
    }

    pub(crate) fn on_closed(&mut self, id: SessionId) {
        self.sessions.retain(|(other, _)| *other != id);
    }

    /// Closes the sessions that are no longer needed, and gives what the others have to send.
    ///
    /// `may_close` tells whether the client can do without an unused session. It is asked only if there is one.
    pub(crate) fn take_commands(
        &mut self,
        now: Moment,
        may_close: impl Fn() -> bool,
        many_queues: bool,
    ) -> Vec<(SessionId, Command)> {
        let mut commands = Vec::new();
        let mut has_another = false;
        for (id, session) in self.iter_mut().filter(|(_, session)| !session.is_closing()) {
            // An extra session stays until its next renewal, so that a load near the limit does not make it flap.
            let is_between_renewals = session.renewal.as_ref().is_some_and(|renewal| !renewal.is_sync_due(now));
            let is_surplus = has_another && !(session.is_ready() && is_between_renewals);
            if session.is_done(&may_close) || (is_surplus && session.is_unused()) {
                session.close();
                commands.push((id, Command::Close));
            } else {
                has_another |= !session.is_retired && session.is_ready();
                session.take_commands(now, many_queues, &mut |command| commands.push((id, command)));
            }
        }
        commands
    }

    pub(crate) fn next_turn(&self, now: Moment, may_close: impl Fn() -> bool, many_queues: bool) -> Moment {
        let open = self.iter().filter(|(_, session)| !session.is_closing());
        let due = open.map(|(_, session)| match session.is_done(&may_close) {
            true => now,
            false => session.next_turn(now, many_queues),
        });
        due.min().unwrap_or(Moment::NEVER)
    }

    /// The worst state among the sessions that have ever been connected.
    pub(crate) fn state(&self, now: Moment) -> Option<ConnectionState> {
        let states = self.iter().filter_map(|(_, session)| session.connection.state(now));
        states.max_by_key(|state| match state {
            ConnectionState::Connected | ConnectionState::Reconnected => 0,
            ConnectionState::Suspended => 1,
            ConnectionState::Lost => 2,
        })
    }
}

impl Session {
    fn is_closing(&self) -> bool {
        self.connection.phase() == ConnectionPhase::Closing
    }

    fn is_unused(&self) -> bool {
        self.capacity.is_empty() && self.pipeline.is_empty()
    }

    /// Whether the session is unused, and will not be used again.
    fn is_done(&self, may_close: impl Fn() -> bool) -> bool {
        self.is_unused() && (self.is_retired || may_close())
    }

    fn close(&mut self) {
        debug_assert!(self.nodes_in_use.is_empty(), "a session was closed under a holder or a waiter");
        self.connection.close();
        self.renewal = None;
        self.is_retired = true;
    }
}
