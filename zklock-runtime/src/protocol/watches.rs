//! Reads that belong to no lock, and that leave a watch on what they have read.
//!
//! ```text
//! Unsent --> Asked --> Set --> forgotten, with Effect::Outdated
//!    ^---------'   the request is throttled, or its connection breaks
//! ```
//!
//! A watch is used once. It ends when it fires, and also when its connection does, since what it has read may then
//! change unseen. Either way its owner hears that the answer is outdated, and reads again if it still cares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::QueryId;
use super::context::{Context, Purpose};
use super::effects::Effect;
use super::session::Operation;
use crate::error::{ErrorKind, LockError};
use crate::messages::{Answer, Fault, Request, SessionId, WatchId};

/// Further reads wait, so that watching a large tree leaves most of the window to the locks and the other queries.
const MAX_IN_FLIGHT: usize = 64;
/// Each watch takes memory here and on the server. The simulation has a bound that it can reach quickly.
pub(crate) const MAX_WATCHES: usize = if cfg!(test) { 1_000 } else { 100_000 };

/// What is read of a node, and watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Aspect {
    Children,
    Data,
    /// The only one that can be watched on a missing node.
    Existence,
}

struct Watch {
    path: Arc<str>,
    aspect: Aspect,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unsent,
    Asked(SessionId, WatchId),
    Set(SessionId, WatchId),
}

#[derive(Default)]
pub(super) struct Watches {
    open: BTreeMap<QueryId, Watch>,
    unsent: BTreeSet<QueryId>,
    /// The sessions of those that have been sent and not answered, cancelled ones included.
    in_flight: BTreeMap<QueryId, SessionId>,
}

impl Watches {
    pub(super) fn add(&mut self, id: QueryId, path: Arc<str>, aspect: Aspect) -> Result<(), LockError> {
        if self.open.len() >= MAX_WATCHES {
            let message = "this client watches 100,000 nodes already; watch fewer locks, or a smaller tree";
            return Err(LockError::new(ErrorKind::Overloaded, message));
        }
        self.open.insert(id, Watch { path, aspect, state: State::Unsent });
        self.unsent.insert(id);
        Ok(())
    }

    /// Forgets a watch, and removes it from the server.
    pub(super) fn cancel(&mut self, id: QueryId, cx: &mut Context<'_>) {
        self.unsent.remove(&id);
        if let Some(Watch { state: State::Asked(session, watch) | State::Set(session, watch), .. }) =
            self.open.remove(&id)
            && let Some(session) = cx.sessions.get(session)
        {
            session.remove_watch(watch);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        while !self.unsent.is_empty()
            && self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((session_id, session)) = cx.sessions.open_any(cx.now)
            && session.accepts_requests(cx.now)
            && let Some(id) = self.unsent.pop_first()
            && let Some(watch) = self.open.get_mut(&id)
        {
            let (path, watch_id) = (watch.path.clone(), session.new_watch());
            let request = match watch.aspect {
                Aspect::Children => Request::List(path, Some(watch_id)),
                Aspect::Data => Request::Read(path, Some(watch_id)),
                Aspect::Existence => Request::Exists(path, watch_id),
            };
            session.send(Operation::new(request, Purpose::Watch(id)), cx.now);
            watch.state = State::Asked(session_id, watch_id);
            self.in_flight.insert(id, session_id);
        }
    }

    pub(super) fn on_answer(&mut self, id: QueryId, answer: Answer, cx: &mut Context<'_>) {
        self.in_flight.remove(&id);
        let Some(watch) = self.open.get_mut(&id) else { return };
        let State::Asked(session, watch_id) = watch.state else { return };
        match answer {
            Ok(_) => watch.state = State::Set(session, watch_id),
            Err(Fault::Throttled) => {
                watch.state = State::Unsent;
                self.unsent.insert(id);
                return;
            }
            // A request that fails sets no watch.
            Err(_) => drop(self.open.remove(&id)),
        }
        cx.effects.push(Effect::Answered(id, answer));
    }

    pub(super) fn on_fired(&mut self, id: QueryId, cx: &mut Context<'_>) {
        if self.open.remove(&id).is_some() {
            cx.effects.push(Effect::Outdated(id));
        }
    }

    /// The connection has broken, or its session has been closed. Its watches are void.
    pub(super) fn on_disconnect(&mut self, lost: SessionId, cx: &mut Context<'_>) {
        self.in_flight.retain(|_, session| *session != lost);
        self.open.retain(|&id, watch| match watch.state {
            State::Asked(session, _) if session == lost => {
                watch.state = State::Unsent;
                self.unsent.insert(id);
                true
            }
            State::Set(session, _) if session == lost => {
                cx.effects.push(Effect::Outdated(id));
                false
            }
            _ => true,
        });
    }

    pub(super) fn fail_all(&mut self, error: &LockError, cx: &mut Context<'_>) {
        while let Some((&id, watch)) = self.open.first_key_value() {
            cx.effects.push(match watch.state {
                State::Unsent | State::Asked(..) => Effect::Answered(id, Err(Fault::Refused(error.clone()))),
                State::Set(..) => Effect::Outdated(id),
            });
            self.cancel(id, cx);
        }
    }
}
