//! The server's inputs to a queue. A response or a fired watch goes to the step that has asked for it. A session that
//! connects, disconnects or ends concerns all its nodes.

use super::node::{Creation, Deletion, NodeState, OwnWatch};
use super::{Queue, QueueStep};
use crate::error::LockError;
use crate::messages::{Fault, Response, SessionId};
use crate::protocol::context::Context;
use crate::protocol::session::Grouping;
use crate::protocol::{Effect, Loss, Refusal};

impl Queue {
    pub(in crate::protocol) fn on_response(
        &mut self,
        session: SessionId,
        step: QueueStep,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        match step {
            QueueStep::MakeDir(node, dir) => self.on_directory_response(node, dir, response, cx),
            QueueStep::Create(node) => self.on_create_response(node, response, cx),
            QueueStep::CreateFirst(node) => self.on_first_create_response(session, node, response, cx),
            QueueStep::WatchOwn(node) | QueueStep::Check(node) => self.on_own_node_response(node, response, cx),
            QueueStep::Audit(node) => match (response, self.views.get_mut(session)) {
                (Ok(_), _) => {}
                (Err(Fault::Throttled), Some(view)) => view.must_list = true,
                (failure, _) => self.on_own_node_response(node, failure, cx),
            },
            QueueStep::RestoreIdentity(node) if matches!(response, Err(Fault::Throttled)) => {
                self.on_identity_overwritten(node)
            }
            // If an ACL forbids the write, the holder stays unnamed. If the node has gone, its watch says so.
            QueueStep::RestoreIdentity(_) => {}
            QueueStep::Delete(node) => self.on_delete_response(node, response, cx),
            QueueStep::List | QueueStep::WatchDirectory => self.on_listing_response(session, &step, response, cx),
            QueueStep::WatchPredecessor(_) | QueueStep::ReadHolder(_) => {
                self.on_predecessor_response(session, step, response, cx)
            }
            QueueStep::ListOtherLayout(ours) => self.on_other_layout_listing(session, ours, response, cx),
            QueueStep::WatchOtherLayout(ours, watch) => {
                if let Some(view) = self.views.get_mut(session) {
                    view.other_layout(ours).on_read(watch, response);
                }
            }
            QueueStep::WatchForRollover | QueueStep::DeleteForRollover => {
                self.on_rollover_response(session, response, cx)
            }
        }
    }

    /// A change of data, as by a revocation, fires a watch too. So a wake-up is not a grant.
    pub(in crate::protocol) fn on_fired(
        &mut self,
        id: SessionId,
        step: QueueStep,
        deleted: bool,
        cx: &mut Context<'_>,
    ) {
        let (view, Some(session)) = (self.views.get_mut(id), cx.sessions.get(id)) else { return };
        match (step, view) {
            (QueueStep::WatchOwn(node), _) if deleted => self.on_own_node_gone(node, cx),
            (QueueStep::WatchOwn(node), _) => self.watch_own_again(node),
            (QueueStep::WatchPredecessor(contender), Some(view)) => {
                view.forget_requests(&contender, session);
                if deleted {
                    view.contenders.remove_foreign(&contender);
                }
            }
            (QueueStep::WatchDirectory, Some(view)) => view.forget_directory_watch(session),
            (QueueStep::WatchOtherLayout(ours, _), Some(view)) => view.other_layout(ours).forget(session),
            (QueueStep::WatchForRollover, _) => self.restart_rollover(id, cx),
            _ => {}
        }
    }

    /// The connection's watches are void, and its unanswered requests may or may not have taken effect.
    pub(in crate::protocol) fn on_disconnect(&mut self, session: SessionId, cx: &mut Context<'_>) {
        self.views.remove(session);
        self.restart_rollover(session, cx);
        for id in self.nodes.ids_on(session) {
            match self.nodes.get_mut(id).map(|node| &mut node.state) {
                Some(NodeState::Creating(_, creation @ Creation::Sent(_))) => *creation = Creation::ReplyLost,
                Some(NodeState::Waiting(_, placement) | NodeState::Held(_, placement)) => {
                    placement.watch = OwnWatch::Off;
                    placement.just_seen = false;
                    placement.blocked = false;
                    placement.asked_for_holder = false;
                }
                Some(NodeState::Releasing(_, deletion)) => match deletion {
                    Deletion::AwaitingCreate => *deletion = Deletion::AwaitingListing,
                    // The node may be gone already, and a delete that fails would roll its neighbours back.
                    Deletion::Sent(contender) => *deletion = Deletion::Unsent(contender.clone(), Grouping::Alone),
                    Deletion::AwaitingListing | Deletion::Unsent(..) | Deletion::Refused(..) => {}
                },
                _ => {}
            }
        }
    }

    /// The nodes take up what they could not do without a connection.
    pub(in crate::protocol) fn on_session_ready(&mut self, session: SessionId, cx: &mut Context<'_>) {
        for id in self.nodes.ids_on(session) {
            let is_in_doubt = self.nodes.get(id).is_some_and(|node| node.state.is_in_doubt());
            self.views.open(session, cx.now).must_list |= is_in_doubt;
            self.nodes.add_pending(id);
        }
    }

    /// The nodes stay in the queue: the session may well be alive, and nothing is deleted under a living body.
    pub(in crate::protocol) fn on_lease_lapsed(&self, session: SessionId, cx: &mut Context<'_>) {
        for node in self.nodes.iter().filter(|node| node.session == session) {
            if let NodeState::Held(caller, _) = node.state {
                cx.effects.push(Effect::Lost(caller.id, Loss::LeaseLapsed));
            }
        }
    }

    /// The next session still deletes the nodes, in case the server that called this one expired was out of date.
    pub(in crate::protocol) fn on_session_ended(&mut self, session: SessionId, cx: &mut Context<'_>) {
        let is_sent = |state: &NodeState| !matches!(state, NodeState::Creating(_, Creation::Unsent(_)));
        let ids = self.nodes.ids_on(session);
        // Callers whose nodes are unsent queue again too if anybody does, or they would overtake the others.
        if ids.iter().any(|id| self.nodes.get(*id).is_some_and(|node| is_sent(&node.state))) {
            for id in ids {
                self.lose(id, Loss::SessionEnded, cx);
            }
        }
    }

    /// Waiters leave a retired session, as they may be waiting for the very node that only its end can remove.
    pub(in crate::protocol) fn on_session_retired(&mut self, session: SessionId, cx: &mut Context<'_>) {
        for id in self.nodes.ids_on(session) {
            self.requeue(id, cx);
        }
    }

    pub(in crate::protocol) fn on_session_closed(&mut self, session: SessionId, cx: &mut Context<'_>) {
        self.views.remove(session);
        self.restart_rollover(session, cx);
        self.forget_releases(session, cx);
    }

    /// Stops deleting a session's released nodes, which go when it ends.
    pub(in crate::protocol) fn forget_releases(&mut self, session: SessionId, cx: &mut Context<'_>) {
        for id in self.nodes.ids_on(session) {
            if matches!(self.nodes.get(id).map(|node| &node.state), Some(NodeState::Releasing(..))) {
                self.nodes.forget(id, cx);
            }
        }
    }

    /// The server has been hanging up for too long, and a request of this queue was in flight the last time.
    ///
    /// The waiters fail first. If it goes on without them, the released nodes are left to the end of the session.
    pub(in crate::protocol) fn on_repeated_hang_ups(
        &mut self,
        session: SessionId,
        error: &LockError,
        cx: &mut Context<'_>,
    ) {
        if !self.nodes.ungranted().is_empty() {
            self.refuse(|_, own| own.is_none_or(|own| own == session), &Refusal::Failed(error.clone()), cx);
            return;
        }
        for id in self.nodes.ids_on(session) {
            if matches!(self.nodes.get(id).map(|node| &node.state), Some(NodeState::Releasing(..))) {
                self.on_undeletable(id, error.clone(), cx);
                self.nodes.forget(id, cx);
            }
        }
    }
}
