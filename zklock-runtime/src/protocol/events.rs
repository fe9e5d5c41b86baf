//! Passing the backend's events, and the changes in sessions, on to those that they concern.

use std::collections::BTreeSet;

use super::context::Purpose;
use super::session::{Disconnect, SessionChange};
use super::{Note, Protocol, Refusal, unreachable};
use crate::error::LockError;
use crate::messages::{Event, Response, SessionId};

impl Protocol {
    pub(crate) fn handle(&mut self, id: SessionId, event: Event) {
        let now = self.now;
        let Some(session) = self.sessions.get(id) else { return };
        match event {
            Event::Closed => {
                self.sessions.on_closed(id);
                self.directories.on_disconnect(id);
                let (queues, queries, mut cx) = self.parts();
                queues.change_all(|queue| queue.on_session_closed(id, &mut cx));
                queries.on_disconnect(id, &mut cx);
            }
            // The event is from a connection that has been given up.
            _ if !session.is_listening() => {}
            Event::Up { timeout, started } => session.on_up(timeout, started, now),
            Event::Down(reason) => self.on_disconnect(id, Disconnect::Broken(reason)),
            Event::Expired => {
                self.on_disconnect(id, Disconnect::Broken("the session expired".into()));
                self.end_session(id);
            }
            Event::Refused(error) => self.on_login_refused(id, error),
            Event::Response(response) => {
                for (purpose, response) in session.on_response(response, now) {
                    self.on_response(id, purpose, response);
                }
            }
            Event::Fired { watch, deleted } => {
                let purpose = session.forget_watch(watch);
                let (queues, queries, mut cx) = self.parts();
                match purpose {
                    Some(Purpose::Queue(queue, step)) => {
                        if let Some(queue) = queues.change(queue) {
                            queue.on_fired(id, step, deleted, &mut cx);
                        }
                    }
                    Some(Purpose::Query(query)) => queries.on_fired(query, &mut cx),
                    _ => {}
                }
            }
        }
        self.report_changes();
    }

    fn on_response(&mut self, session: SessionId, purpose: Purpose, response: Response) {
        let (queues, queries, mut cx) = self.parts();
        match purpose {
            Purpose::Queue(queue, step) => {
                if let Some(queue) = queues.change(queue) {
                    queue.on_response(session, step, response, &mut cx);
                }
            }
            Purpose::Sweep(sweep) => cx.directories.on_response(session, sweep, response),
            Purpose::Query(query) => queries.on_response(query, response, &mut cx),
            Purpose::Ephemeral(node, step) => {
                let (ephemerals, mut cx) = self.ephemerals();
                ephemerals.on_response(node, step, response, &mut cx);
            }
        }
    }

    pub(super) fn on_disconnect(&mut self, id: SessionId, cause: Disconnect) {
        let (queues, queries, mut cx) = self.parts();
        let Some(session) = cx.sessions.get(id) else { return };
        let was_ready = session.is_ready();
        let suspects = session.on_down(cause, cx.now);
        let reason = session.connection.trouble(cx.now).unwrap_or_default().to_owned();
        let hang_up = session.connection.has_hung_up_for_too_long(cx.now).then(|| unreachable(&reason));
        cx.effects.log(Note::NoConnection { session: id, reason });
        if !was_ready {
            return;
        }
        queues.change_all(|queue| queue.on_disconnect(id, &mut cx));
        queries.on_disconnect(id, &mut cx);
        cx.directories.on_disconnect(id);

        let (mut suspect_queues, mut suspect_nodes) = (BTreeSet::new(), Vec::new());
        for purpose in suspects {
            match purpose {
                Purpose::Queue(queue, _) => drop(suspect_queues.insert(queue)),
                Purpose::Ephemeral(node, _) => suspect_nodes.push(node),
                Purpose::Query(_) | Purpose::Sweep(_) => {}
            }
        }
        let (ephemerals, mut cx) = self.ephemerals();
        ephemerals.on_disconnect(id, &mut cx);

        let Some(error) = hang_up else { return };
        for suspect in suspect_nodes {
            ephemerals.leave_to_session(suspect, error.clone(), &mut cx);
        }
        let (queues, _, mut cx) = self.parts();
        for suspect in suspect_queues {
            if let Some(queue) = queues.change(suspect) {
                queue.on_repeated_hang_ups(id, &error, &mut cx);
            }
        }
    }

    fn end_session(&mut self, id: SessionId) {
        let (queues, _, mut cx) = self.parts();
        queues.change_all(|queue| queue.on_session_ended(id, &mut cx));
        if let Some(session) = cx.sessions.get(id) {
            session.end();
        }
        self.give_up_ephemerals(id);
    }

    /// Waiters are told at once. Dialling goes on only for holders, and only while their lease lasts: each attempt
    /// would keep the session alive, with nodes in it that we cannot delete.
    fn on_login_refused(&mut self, id: SessionId, error: LockError) {
        self.on_disconnect(id, Disconnect::Broken(error.to_string()));
        let (queues, queries, mut cx) = self.parts();
        queries.fail_all(&error, &mut cx);
        let refusal = Refusal::Failed(error);
        queues.change_all(|queue| queue.refuse(|_, session| session.is_none_or(|own| own == id), &refusal, &mut cx));
        if let Some(session) = cx.sessions.get(id)
            && !session.has_lease_to_save(cx.now)
        {
            session.connection.rest();
            self.end_session(id);
        }
    }

    /// Lets each session note what has run out, and tells the queues.
    pub(super) fn check_sessions(&mut self) {
        let is_leaving = self.is_shutting_down() && self.open_claims == 0;
        for (_, session) in self.sessions.iter_mut() {
            session.check_time(self.now, is_leaving);
        }
        self.report_changes();
    }

    fn report_changes(&mut self) {
        while let Some((id, change)) = self.sessions.find(|session| session.take_change()) {
            if matches!(change, SessionChange::Retired | SessionChange::LeftToExpire) {
                self.give_up_ephemerals(id);
            }
            let (queues, _, mut cx) = self.parts();
            queues.change_all(|queue| match change {
                SessionChange::Ready => queue.on_session_ready(id, &mut cx),
                // Its waiters are granted as it advances.
                SessionChange::LeaseRegained => {}
                SessionChange::LeaseLapsed => queue.on_lease_lapsed(id, &mut cx),
                SessionChange::Retired => queue.on_session_retired(id, &mut cx),
                SessionChange::LeftToExpire => queue.forget_releases(id, &mut cx),
            });
        }
    }
}
