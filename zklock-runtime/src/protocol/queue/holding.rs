//! The watch on a node of ours, and what it reports: that the node is gone, or that its holder is asked to let go.
//!
//! Such a request, Curator's or ours, replaces the data of the holder's node with `__REVOKE__`. The holder writes its
//! identity back, so that waiters and operators can still name it. Each write raises the node's version, which is how
//! others still see that a request was made. The holder goes on watching its node, so it answers a later request likewise.

use std::time::Duration;

use super::contenders::Contenders;
use super::node::{NodeState, OwnWatch, Revocation, Warning};
use super::{Queue, QueueStep, SendOutcome, operation};
use crate::messages::{Fault, Reply, Request, Response};
use crate::names::{REVOKE, path};
use crate::protocol::context::Context;
use crate::protocol::session::Work;
use crate::protocol::{ClaimId, Effect, Loss, NodeId, Note, Refusal};
use crate::time::Moment;

/// A holder that keeps its lock this long after the first request logs a warning.
const WARN_AFTER: Duration = Duration::from_secs(1);

impl Queue {
    /// Sets the watch that reports the deletion or revocation of a node that waits or is held.
    pub(super) fn watch_own(&mut self, id: NodeId, cx: &mut Context<'_>) -> SendOutcome {
        let Some(node) = self.nodes.get_mut(id) else { return SendOutcome::Done };
        let (Some(placement), Some(session)) = (node.state.placement_mut(), cx.sessions.ready(node.session)) else {
            return SendOutcome::Done;
        };
        match placement.watch {
            OwnWatch::Asked(_) | OwnWatch::On(_) => return SendOutcome::Done,
            OwnWatch::Deferred(until) if cx.now < until => return SendOutcome::NotBefore(until),
            OwnWatch::Deferred(_) | OwnWatch::Off => {}
        }
        if !session.admits(Work::FollowUp, self.id, cx.now) {
            return SendOutcome::Parked;
        }
        let watch = session.new_watch();
        placement.watch = OwnWatch::Asked(watch);
        let request = Request::Read(path::join(&self.dir, &placement.contender.name), Some(watch));
        session.send(operation(self.id, request, QueueStep::WatchOwn(id)), cx.now);
        SendOutcome::Done
    }

    pub(in crate::protocol) fn watch_at_once(&mut self, claim: ClaimId) {
        let Some(id) = self.nodes.of_claim(claim).map(|node| node.id) else { return };
        if let Some(NodeState::Held(_, placement)) = self.nodes.get_mut(id).map(|node| &mut node.state)
            && let OwnWatch::Deferred(until) = &mut placement.watch
        {
            *until = Moment::default();
            self.nodes.add_pending(id);
        }
    }

    pub(super) fn on_own_node_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let holder = if let NodeState::Held(caller, _) = node.state { Some(caller.id) } else { None };
        let Some(placement) = node.state.placement_mut() else { return };
        match (response, holder) {
            (Ok(Reply::Node(node)), _) => {
                if let OwnWatch::Asked(watch) = placement.watch {
                    placement.watch = OwnWatch::On(watch);
                }
                placement.token = Some(node.zxid);
                if node.data == REVOKE {
                    self.on_identity_overwritten(id);
                    if let Some(holder) = holder {
                        cx.effects.push(Effect::Revoked(holder));
                    }
                }
            }
            (Err(Fault::NoNode), _) => self.on_own_node_gone(id, cx),
            (Err(Fault::Refused(_)), Some(_)) => self.lose(id, Loss::Unwatchable, cx),
            (Err(Fault::Refused(error)), None) => self.refuse_node(id, Refusal::Failed(error), cx),
            _ => self.watch_own_again(id),
        }
    }

    pub(super) fn watch_own_again(&mut self, id: NodeId) {
        if let Some(placement) = self.nodes.get_mut(id).and_then(|node| node.state.placement_mut()) {
            placement.watch = OwnWatch::Off;
            placement.just_seen = false;
            self.nodes.add_pending(id);
        }
    }

    /// Somebody has deleted a node of ours. The directory may have gone with it, so nothing known of it holds.
    pub(super) fn on_own_node_gone(&mut self, id: NodeId, cx: &mut Context<'_>) {
        self.lose(id, Loss::NodeDeleted, cx);
        for view in self.views.iter_mut() {
            view.contenders = Contenders::default();
        }
    }

    /// The node can no longer be relied on. A holder has lost its lock, and a waiter queues again.
    pub(super) fn lose(&mut self, id: NodeId, loss: Loss, cx: &mut Context<'_>) {
        let Some(NodeState::Held(caller, placement)) = self.nodes.get(id).map(|node| &node.state) else {
            self.requeue(id, cx);
            return;
        };
        let (caller, contender) = (*caller, placement.contender.clone());
        cx.effects.push(Effect::Lost(caller.id, loss));
        self.stop_using(id, cx);
        for view in self.views.iter_mut() {
            view.contenders.disown(&contender);
        }
        self.nodes.transition(id, cx, |_| NodeState::Lost(caller, contender));
    }

    /// Records that the node's data is a request to let go.
    pub(super) fn on_identity_overwritten(&mut self, id: NodeId) {
        if let Some(placement) = self.nodes.get_mut(id).and_then(|node| node.state.placement_mut()) {
            placement.revocation.get_or_insert_with(Revocation::default).must_restore_identity = true;
            self.nodes.add_pending(id);
        }
    }

    /// Writes a holder's identity back, and warns once if the holder stays.
    pub(super) fn follow_revocation(&mut self, id: NodeId, cx: &mut Context<'_>) -> SendOutcome {
        let Some(node) = self.nodes.get_mut(id) else { return SendOutcome::Done };
        let NodeState::Held(caller, placement) = &mut node.state else { return SendOutcome::Done };
        let Some(revocation) = &mut placement.revocation else { return SendOutcome::Done };
        // After a reconnect the node is read again, so a write that is skipped or lost here is made up for.
        if revocation.must_restore_identity
            && let Some(session) = cx.sessions.ready(node.session)
        {
            if !session.admits(Work::FollowUp, self.id, cx.now) {
                return SendOutcome::Parked;
            }
            revocation.must_restore_identity = false;
            let identity =
                self.identities.get(*caller, cx.settings).unwrap_or_else(|| cx.settings.identity.as_str().into());
            let request = Request::Write(path::join(&self.dir, &placement.contender.name), identity.into());
            session.send(operation(self.id, request, QueueStep::RestoreIdentity(id)), cx.now);
        }
        match revocation.warning {
            Warning::NotScheduled => {
                revocation.warning = Warning::Due(cx.now + WARN_AFTER);
                SendOutcome::NotBefore(cx.now + WARN_AFTER)
            }
            Warning::Due(due) if cx.now < due => SendOutcome::NotBefore(due),
            Warning::Due(_) => {
                revocation.warning = Warning::Logged;
                cx.effects.log(Note::RevocationIgnored { dir: self.dir.clone() });
                SendOutcome::Done
            }
            Warning::Logged => SendOutcome::Done,
        }
    }
}
