//! Giving a node up, and deleting it however long that takes.

use std::time::Duration;

use super::node::{Creation, Deletion, NodeState, OwnWatch};
use super::{Queue, QueueStep, QueuedClaim, SendOutcome, operation};
use crate::error::LockError;
use crate::messages::{Fault, Request, Response};
use crate::names::path;
use crate::protocol::context::Context;
use crate::protocol::session::{Grouping, Operation, Work};
use crate::protocol::{ClaimId, Effect, NodeId, Note, Refusal};

/// How long to wait before asking again for a delete that was refused.
const REFUSED_DELETE_PAUSE: Duration = Duration::from_secs(1);

impl Queue {
    /// Gives a waiter's node up, and puts its caller back into the backlog, in the place that it had.
    pub(super) fn requeue(&mut self, id: NodeId, cx: &mut Context<'_>) {
        if let Some(caller) = self.nodes.get(id).and_then(|node| node.state.waiter()) {
            self.start_release(id, None, cx);
            self.backlog.push(caller);
        }
    }

    /// Gives a waiter's node up, and puts its caller behind all who have come so far.
    pub(super) fn step_back(&mut self, id: NodeId, caller: QueuedClaim, cx: &mut Context<'_>) {
        self.start_release(id, None, cx);
        #[cfg(test)]
        cx.effects.step_backs.push(self.dir.clone());
        self.backlog.push(QueuedClaim { place: self.newest_claim + 1, ..caller });
    }

    /// Gives a waiter's node up, and refuses its caller.
    pub(super) fn refuse_node(&mut self, id: NodeId, refusal: Refusal, cx: &mut Context<'_>) {
        if let Some(caller) = self.nodes.get(id).and_then(|node| node.state.waiter()) {
            self.start_release(id, None, cx);
            cx.effects.push(Effect::Refused(caller.id, refusal));
        }
    }

    /// Parts a node from its caller, and sees to its deletion. `to_tell` is the claim that hears when that is done.
    pub(super) fn start_release(&mut self, id: NodeId, to_tell: Option<ClaimId>, cx: &mut Context<'_>) {
        self.stop_using(id, cx);
        let Some(node) = self.nodes.get(id) else { return };
        let deletion = match &node.state {
            NodeState::Creating(_, Creation::Unsent(_)) => {
                self.nodes.forget(id, cx);
                if let Some(claim) = to_tell {
                    cx.effects.push(Effect::Cleared(claim));
                }
                return;
            }
            NodeState::Creating(_, Creation::Sent(_)) => Deletion::AwaitingCreate,
            NodeState::Creating(_, Creation::ReplyLost) => Deletion::AwaitingListing,
            NodeState::Waiting(_, placement) | NodeState::Held(_, placement) => {
                Deletion::Unsent(placement.contender.clone(), Grouping::Combinable)
            }
            // The node is probably gone, and a delete that fails would roll its neighbours back.
            NodeState::Lost(_, contender) => Deletion::Unsent(contender.clone(), Grouping::Alone),
            NodeState::Releasing(..) => return,
        };
        if let Deletion::Unsent(contender, _) = &deletion {
            for view in self.views.iter_mut() {
                view.contenders.remove_own(contender);
            }
        }
        self.nodes.transition(id, cx, |_| NodeState::Releasing(to_tell, deletion));
    }

    /// The watch on the node itself is left to its deletion, which saves a request.
    pub(super) fn stop_using(&mut self, id: NodeId, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(id) else { return };
        let (Some(placement), Some(session)) = (node.state.placement(), cx.sessions.get(node.session)) else { return };
        session.stop_using((self.id, id));
        if let OwnWatch::Asked(watch) | OwnWatch::On(watch) = placement.watch {
            session.forget_watch(watch);
        }
    }

    pub(super) fn delete(&mut self, id: NodeId, cx: &mut Context<'_>) -> SendOutcome {
        let Some(node) = self.nodes.get_mut(id) else { return SendOutcome::Done };
        if cx.sessions.get(node.session).is_none_or(|session| session.is_left_to_expire()) {
            self.nodes.forget(id, cx);
            return SendOutcome::Done;
        }
        let (NodeState::Releasing(_, deletion), Some(session)) = (&mut node.state, cx.sessions.ready(node.session))
        else {
            return SendOutcome::Done;
        };
        let (contender, grouping) = match deletion {
            Deletion::Unsent(contender, Grouping::Combinable) => {
                (contender, cx.directories.forecast.grouping(&self.dir, cx.now))
            }
            Deletion::Unsent(contender, Grouping::Alone) => (contender, Grouping::Alone),
            Deletion::Refused(_, retry) if cx.now < *retry => return SendOutcome::NotBefore(*retry),
            Deletion::Refused(contender, _) => (contender, Grouping::Alone),
            Deletion::AwaitingCreate | Deletion::AwaitingListing | Deletion::Sent(_) => return SendOutcome::Done,
        };
        if !session.admits(Work::FollowUp, self.id, cx.now) {
            return SendOutcome::Parked;
        }
        let request = Request::Delete(path::join(&self.dir, &contender.name));
        session.send(Operation { grouping, ..operation(self.id, request, QueueStep::Delete(id)) }, cx.now);
        *deletion = Deletion::Sent(contender.clone());
        SendOutcome::Done
    }

    pub(super) fn on_delete_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let NodeState::Releasing(_, deletion) = &mut node.state else { return };
        let Deletion::Sent(contender) = deletion else { return };
        match response {
            Err(Fault::Throttled | Fault::RolledBack) => {
                *deletion = Deletion::Unsent(contender.clone(), Grouping::Alone);
                self.nodes.add_pending(id);
            }
            Err(Fault::Refused(error)) => {
                *deletion = Deletion::Refused(contender.clone(), cx.now + REFUSED_DELETE_PAUSE);
                self.nodes.add_pending(id);
                cx.directories.forecast.on_refused(&self.dir, cx.now);
                self.on_undeletable(id, error, cx);
            }
            _ => self.nodes.forget(id, cx),
        }
    }

    /// Only the end of its session will remove this released node, so that session is retired.
    pub(super) fn on_undeletable(&mut self, id: NodeId, error: LockError, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(id) else { return };
        if node.reservation.is_some() {
            if let Some(session) = cx.sessions.get(node.session) {
                session.retire();
            }
            self.nodes.free_capacity(id, cx);
            cx.effects.log(Note::UndeletableNode { dir: self.dir.clone(), error });
        } else if self.nodes.ungranted().iter().any(|waiter| self.waits_for_another_client(*waiter)) {
            // Other holders keep the session open. A waiter might be nested in one of them, and would wait for ever.
            self.refuse(|_, _| true, &Refusal::Failed(error), cx);
        }
    }

    fn waits_for_another_client(&self, id: NodeId) -> bool {
        let Some(node) = self.nodes.get(id) else { return false };
        let (NodeState::Waiting(caller, placement), Some(view)) = (&node.state, self.views.get(node.session)) else {
            return false;
        };
        let obstacles = view.contenders.obstacles(id, &placement.contender, caller.terms.kind);
        placement.blocked && obstacles.is_some_and(|obstacles| obstacles.foreign().next().is_some())
    }
}
