//! Requests that belong to no lock: listing participants, asking for a lock back, the readiness check.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use super::world::{Purpose, World};
use crate::error::LockError;
use crate::store::{Answer, Fault, Request, SessionId};

pub(crate) type Responder = oneshot::Sender<Answer>;

struct Query {
    request: Request,
    responder: Responder,
    sent_on: Option<SessionId>,
}

#[derive(Default)]
pub(super) struct Queries {
    open: BTreeMap<u64, Query>,
    unsent: BTreeSet<u64>,
    last_id: u64,
}

impl Queries {
    pub(super) fn add(&mut self, request: Request, responder: Responder) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id, Query { request, responder, sent_on: None });
        self.unsent.insert(self.last_id);
        self.last_id
    }

    pub(super) fn cancel(&mut self, id: u64) {
        self.open.remove(&id);
        self.unsent.remove(&id);
    }

    pub(super) fn advance(&mut self, world: &mut World) {
        while !self.unsent.is_empty()
            && let Some((on, session)) = world.sessions.open(0, world.now).filter(|(_, session)| session.is_ready())
            && let Some((id, query)) = self.unsent.pop_first().and_then(|id| Some((id, self.open.get_mut(&id)?)))
        {
            session.send(query.request.clone(), Purpose::Query(id));
            query.sent_on = Some(on);
        }
    }

    pub(super) fn on_answer(&mut self, id: u64, answer: Answer, world: &mut World) {
        if let Some(Query { responder, .. }) = self.open.remove(&id) {
            world.later(move || drop(responder.send(answer)));
        }
    }

    pub(super) fn on_link_down(&mut self, session: SessionId) {
        for (&id, query) in &mut self.open {
            self.unsent.extend(query.sent_on.take_if(|on| *on == session).map(|_| id));
        }
    }

    pub(super) fn fail(&mut self, error: &LockError, world: &mut World) {
        self.unsent.clear();
        while let Some((&id, _)) = self.open.first_key_value() {
            self.on_answer(id, Err(Fault::Refused(error.clone())), world);
        }
    }
}
