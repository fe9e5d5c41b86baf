//! Requests that belong to no lock: listing participants, asking for a lock back, the readiness check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::QueryId;
use super::context::{Context, Purpose};
use super::effects::Effect;
use super::holder_queries::HolderQueries;
use super::session::{Company, Operation};
use super::watches::{Aspect, Watches};
use crate::error::LockError;
use crate::messages::{Answer, Fault, Request, SessionId};

/// Further queries wait, so that a walk of a large tree leaves most of the window to the locks.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Default)]
pub(super) struct Queries {
    open: BTreeMap<QueryId, Request>,
    unsent: BTreeSet<QueryId>,
    /// The sessions of those that have been sent and not answered, cancelled ones included.
    in_flight: BTreeMap<QueryId, SessionId>,
    /// These take their ids from the same series.
    pub(super) watches: Watches,
    last_id: QueryId,
    pub(super) of_holders: HolderQueries,
}

impl Queries {
    pub(super) fn add(&mut self, request: Request) -> QueryId {
        let id = self.new_id();
        self.open.insert(id, request);
        self.unsent.insert(id);
        id
    }

    pub(super) fn new_id(&mut self) -> QueryId {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn add_watch(&mut self, path: Arc<str>, aspect: Aspect) -> Result<QueryId, LockError> {
        let id = self.new_id();
        self.watches.add(id, path, aspect).map(|()| id)
    }

    pub(super) fn cancel(&mut self, id: QueryId) {
        self.of_holders.cancel(id);
        self.open.remove(&id);
        self.unsent.remove(&id);
    }

    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        self.of_holders.advance(cx);
        while !self.unsent.is_empty()
            && self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((session_id, session)) = cx.sessions.open_any(cx.now)
            && session.accepts_requests(cx.now)
            && let Some(id) = self.unsent.pop_first()
            && let Some(request) = self.open.get(&id)
        {
            // A write of an operator's may well be refused, and must not roll a lock's requests back.
            let company = if request.is_write() { Company::Alone } else { Company::Shared };
            session.send(Operation { company, ..Operation::new(request.clone(), Purpose::Query(id)) }, cx.now);
            self.in_flight.insert(id, session_id);
        }
        self.watches.advance(cx);
    }

    pub(super) fn on_answer(&mut self, id: QueryId, answer: Answer, cx: &mut Context<'_>) {
        self.in_flight.remove(&id);
        if matches!(answer, Err(Fault::Throttled)) && self.open.contains_key(&id) {
            self.unsent.insert(id);
        } else if self.open.remove(&id).is_some() {
            cx.effects.push(Effect::Answered(id, answer));
        }
    }

    /// Those that were in flight on this session are sent again.
    pub(super) fn on_disconnect(&mut self, session: SessionId) {
        self.of_holders.on_disconnect(session);
        self.in_flight.retain(|id, sent_on| {
            if *sent_on == session && self.open.contains_key(id) {
                self.unsent.insert(*id);
            }
            *sent_on != session
        });
    }

    pub(super) fn fail_all(&mut self, error: &LockError, cx: &mut Context<'_>) {
        self.watches.fail_all(error, cx);
        self.unsent.clear();
        for id in std::mem::take(&mut self.open).into_keys() {
            cx.effects.push(Effect::Answered(id, Err(Fault::Refused(error.clone()))));
        }
    }
}
