//! A client's sessions: one as a rule, more when their nodes need the room.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ConnectionState, Link, Session};
use crate::clock::Moment;
use crate::store::{Command, SessionId};

pub(crate) type NodeId = u64;

/// The server ends a session with one transaction that lists all its ephemeral paths. If that outgrows the 1 MiB
/// packet limit by enough, the whole ensemble goes down and cannot load its data (ZOOKEEPER-4306).
const ROOM_BYTES: usize = 768 * 1024;
/// What a node adds to its directory's path in that transaction: a slash, the longest name and a length.
const NAME_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) session_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    pub(crate) max_sessions: usize,
}

pub(crate) struct Pool<P> {
    pub(crate) tuning: Tuning,
    sessions: BTreeMap<SessionId, Session<P>>,
    last_id: u64,
    jitter: fastrand::Rng,
}

impl<P: Clone> Pool<P> {
    pub(crate) fn new(tuning: Tuning, seed: u64) -> Self {
        Self { tuning, sessions: BTreeMap::new(), last_id: 0, jitter: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn get(&mut self, id: SessionId) -> Option<&mut Session<P>> {
        self.sessions.get_mut(&id)
    }

    pub(crate) fn ready(&mut self, id: SessionId) -> Option<&mut Session<P>> {
        self.get(id).filter(|session| session.is_ready())
    }

    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (SessionId, &mut Session<P>)> {
        self.sessions.iter_mut().map(|(&id, session)| (id, session))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    /// A connected session, for requests that belong to no node.
    pub(crate) fn any_ready(&mut self) -> Option<(SessionId, &mut Session<P>)> {
        self.iter().find(|(_, session)| session.is_ready())
    }

    /// The session that takes `bytes` more of paths, dialled if need be. A connected one comes first.
    pub(crate) fn open(&mut self, bytes: usize, now: Moment) -> Option<(SessionId, &mut Session<P>)> {
        let usable = self.sessions.iter().filter(|(_, session)| !session.retired);
        let count = usable.clone().count();
        let roomy = usable.filter(|(_, session)| session.path_bytes + bytes <= ROOM_BYTES);
        let id = match roomy.min_by_key(|(_, session)| !session.is_ready()) {
            Some((&id, _)) => id,
            None if count < self.tuning.max_sessions => self.next_id(),
            None => return None,
        };
        let session = self.sessions.entry(id).or_insert_with(|| Session::new(self.tuning, self.jitter.fork()));
        session.open(now);
        Some((id, session))
    }

    /// Finds room for one node in `dir`, or none if all sessions are full.
    pub(crate) fn reserve(&mut self, dir: &str, now: Moment) -> Option<(SessionId, NodeId)> {
        let node = self.next_id();
        let (id, session) = self.open(dir.len() + NAME_BYTES, now)?;
        session.path_bytes += dir.len() + NAME_BYTES;
        Some((id, node))
    }

    pub(crate) fn free(&mut self, id: SessionId, dir: &str) {
        if let Some(session) = self.get(id) {
            session.path_bytes -= dir.len() + NAME_BYTES;
        }
    }

    pub(crate) fn on_closed(&mut self, id: SessionId) {
        self.sessions.remove(&id);
    }

    /// Closes the sessions that are no longer needed (if `winding_down`, the first too), and gives what is to be sent.
    pub(crate) fn take_commands(&mut self, now: Moment, winding_down: bool) -> Vec<(SessionId, Command)> {
        let mut commands = Vec::new();
        let mut has_spare = false;
        for (id, session) in self.iter().filter(|(_, session)| session.link != Link::Closing) {
            // An extra session stays until its next renewal, so that a load near the limit does not make it flap.
            let surplus = has_spare && (now >= session.next_sync || session.timing.is_none() || !session.is_ready());
            if session.is_unused() && (winding_down || session.retired || surplus) {
                (session.link, session.retired, session.outage) = (Link::Closing, true, None);
                commands.push((id, Command::Close));
            } else {
                has_spare |= !session.retired && session.is_ready();
                session.take_commands(now, &mut |command| commands.push((id, command)));
            }
        }
        commands
    }

    pub(crate) fn next_turn(&self, now: Moment, winding_down: bool) -> Moment {
        let open = self.sessions.values().filter(|session| session.link != Link::Closing);
        let due = open.map(|session| match session.is_unused() && (winding_down || session.retired) {
            true => now,
            false => session.next_turn(now),
        });
        due.min().unwrap_or(Moment::NEVER)
    }

    /// The worst state among the sessions that have ever been connected.
    pub(crate) fn state(&self, now: Moment) -> Option<ConnectionState> {
        let known = self.sessions.values().filter(|session| session.timing.is_some() || session.is_ready());
        let states = known.filter(|session| session.link != Link::Closing).filter_map(|session| match session.link {
            Link::Ready => Some((0, ConnectionState::Connected)),
            _ if session.expired || now >= session.lost_at() => Some((2, ConnectionState::Lost)),
            Link::CatchingUp if session.failed_dials == 0 => None,
            _ => Some((1, ConnectionState::Suspended)),
        });
        states.max_by_key(|(rank, _)| *rank).map(|(_, state)| state)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
