//! The queries that a holder makes under its lock, such as those for a mark.
//!
//! They differ from other queries in two ways. They go out only on the session of the holder's node, so that a read
//! sees all that the write before it has seen, whichever servers the client's other sessions are on. And nothing that
//! turns new calls away stops them, so that a body that ends during a shutdown can still record its run.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Purpose};
use super::effects::Effect;
use super::session::{Company, Operation};
use super::{Protocol, QueryId};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Answer, Fault, Request, SessionId};

/// Further queries on the same session wait, which leaves most of its window to the locks.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Default)]
pub(super) struct HolderQueries {
    open: BTreeMap<QueryId, (SessionId, Request)>,
    sessions: BTreeMap<SessionId, Traffic>,
}

#[derive(Default)]
struct Traffic {
    unsent: BTreeSet<QueryId>,
    /// Cancelled ones included.
    in_flight: BTreeSet<QueryId>,
}

impl HolderQueries {
    fn add(&mut self, id: QueryId, session: SessionId, request: Request) {
        self.open.insert(id, (session, request));
        self.sessions.entry(session).or_default().unsent.insert(id);
    }

    pub(super) fn cancel(&mut self, id: QueryId) {
        if let Some(traffic) = self.open.remove(&id).and_then(|(session, _)| self.sessions.get_mut(&session)) {
            traffic.unsent.remove(&id);
        }
    }

    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        self.sessions.retain(|&session_id, traffic| {
            let Some(session) = cx.sessions.get(session_id) else {
                let error = LockError::new(ErrorKind::Lost, "lost, because its session ended");
                for &id in traffic.unsent.union(&traffic.in_flight) {
                    if self.open.remove(&id).is_some() {
                        cx.effects.push(Effect::Answered(id, Err(Fault::Refused(error.clone()))));
                    }
                }
                return false;
            };
            while traffic.in_flight.len() < MAX_IN_FLIGHT
                && session.accepts_requests(cx.now)
                && let Some(id) = traffic.unsent.pop_first()
                && let Some((_, request)) = self.open.get(&id)
            {
                let company = if request.is_write() { Company::Alone } else { Company::Shared };
                let operation = Operation::new(request.clone(), Purpose::HolderQuery(id));
                session.send(Operation { company, ..operation }, cx.now);
                traffic.in_flight.insert(id);
            }
            !(traffic.unsent.is_empty() && traffic.in_flight.is_empty())
        });
    }

    pub(super) fn on_answer(&mut self, session: SessionId, id: QueryId, answer: Answer, cx: &mut Context<'_>) {
        let Some(traffic) = self.sessions.get_mut(&session) else { return };
        traffic.in_flight.remove(&id);
        if matches!(answer, Err(Fault::Throttled)) && self.open.contains_key(&id) {
            traffic.unsent.insert(id);
        } else if self.open.remove(&id).is_some() {
            cx.effects.push(Effect::Answered(id, answer));
        }
    }

    /// Those that were in flight are sent again, once the session has caught up.
    pub(super) fn on_disconnect(&mut self, session: SessionId) {
        if let Some(Traffic { unsent, in_flight }) = self.sessions.get_mut(&session) {
            unsent.extend(std::mem::take(in_flight).into_iter().filter(|id| self.open.contains_key(id)));
        }
    }
}

impl Protocol {
    /// Sends one request on the session of a grant, and again if the connection breaks, until it is answered or
    /// cancelled. If that session has expired, the one that replaces it is used.
    pub(crate) fn query_as_holder(&mut self, session: SessionId, request: Request) -> QueryId {
        let id = self.queries.new_id();
        self.queries.of_holders.add(id, session, request);
        id
    }

    pub(crate) fn identity(&self) -> &str {
        &self.settings.identity
    }
}
