//! Callers joining a queue, getting a node, and leaving it: by their own release, by a refusal, or by a loss.

use std::sync::Arc;
use std::time::Duration;

use super::node::{Creation, Deletion, NodeState, OwnWatch};
use super::{Queue, QueuedClaim};
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::protocol::context::Context;
use crate::protocol::session::Batching;
use crate::protocol::{ClaimId, Effect, Ending, Loss, NodeId, Refusal};
use crate::time::Moment;

/// The most nodes that wait on one path. They hide the round trips of a busy key, and other processes still get their
/// turn soon.
pub(crate) const MAX_WAITING_NODES: usize = 16;
/// So many more nodes may be on their way while a shared lock is admitting everybody.
const MAX_JOINING_NODES: usize = 496;
/// The most nodes on one path. Only shared holders come near it. Curator cannot list more than about 17,000 contenders.
const MAX_NODES: usize = 4096;
/// How long the callers of one process may pass a batched node among themselves.
const BATCH_SLICE: Duration = Duration::from_millis(10);

impl Queue {
    pub(in crate::protocol) fn push(&mut self, caller: QueuedClaim) {
        self.newest_claim = self.newest_claim.max(caller.id);
        if caller.terms.reports_wait {
            self.to_notify.insert(caller);
        }
        self.backlog.push(caller);
    }

    pub(in crate::protocol) fn set_identity(&mut self, claim: ClaimId, identity: Arc<str>) {
        self.identities.insert(claim, identity);
    }

    /// Gives nodes to the first callers of the backlog, as far as there is room.
    pub(super) fn assign_nodes(&mut self, cx: &mut Context<'_>) {
        while self.rollover.is_none()
            && let Some(caller) = self.backlog.first()
            && !self.joins_batch(caller)
            && self.has_room_for(caller.terms.kind)
        {
            self.backlog.remove(caller.id);
            let reserved = if self.nodes.claimed() >= MAX_NODES {
                Err("this process has 4,096 nodes on the path already; admit fewer callers at once")
            } else {
                (cx.sessions.reserve(&self.dir, cx.now)).ok_or(
                    "this client's sessions have no room for another lock; raise `max_sessions`, or hold fewer at once",
                )
            };
            match reserved {
                Ok((session, reservation)) => self.nodes.add(caller, session, reservation),
                Err(why) => {
                    let error = LockError::new(ErrorKind::Overloaded, why);
                    cx.effects.push(Effect::Refused(caller.id, Refusal::Failed(error)));
                }
            }
        }
    }

    /// Whether the caller waits for the node of the batched caller before it.
    fn joins_batch(&self, caller: QueuedClaim) -> bool {
        let last = || self.nodes.last_in_use()?.state.caller();
        caller.terms.batched && last().is_some_and(|last| last.terms.batched && self.identities.are_alike(last, caller))
    }

    fn has_room_for(&self, kind: Kind) -> bool {
        let (ungranted, holders) = (self.nodes.ungranted().len(), self.nodes.holders());
        if ungranted < MAX_WAITING_NODES {
            return true;
        }
        let likely_admitted = match kind {
            Kind::Read if self.nodes.readers() > 0 => MAX_JOINING_NODES,
            Kind::Permit(permits) if holders > 0 => (permits as usize).saturating_sub(holders).min(MAX_JOINING_NODES),
            _ => 0,
        };
        ungranted < MAX_WAITING_NODES + likely_admitted
            && !self.views.iter().any(|view| view.contenders.would_block(kind))
    }

    /// Notes that a semaphore's caller leaves this gate without a permit. It has waited for one while it held the gate.
    pub(in crate::protocol) fn on_gate_given_up(&mut self, claim: ClaimId, now: Moment) {
        if let Some(NodeState::Held(caller, _)) = self.nodes.of_claim(claim).map(|node| &node.state)
            && caller.terms.is_gate
        {
            self.give_ups.record(*caller, now);
        }
    }

    /// Whether a claim that was submitted after this one holds the lock.
    pub(in crate::protocol) fn has_holder_after(&self, claim: ClaimId) -> bool {
        self.nodes.iter().rev().any(|node| matches!(node.state, NodeState::Held(caller, _) if caller.id > claim))
    }

    /// The caller is done, whether it held the lock or not.
    pub(in crate::protocol) fn release(&mut self, claim: ClaimId, ending: Ending, cx: &mut Context<'_>) {
        self.to_notify.remove(claim);
        if let Some(waiter) = self.backlog.get(claim).or_else(|| self.nodes.of_claim(claim)?.state.waiter()) {
            self.give_ups.record(waiter, cx.now);
        }
        self.leave(claim, ending, cx);
        self.identities.remove(claim);
    }

    fn leave(&mut self, claim: ClaimId, ending: Ending, cx: &mut Context<'_>) {
        let Some(id) = self.nodes.of_claim(claim).map(|node| node.id) else {
            self.backlog.remove(claim);
            cx.effects.push(Effect::Cleared(claim));
            return;
        };
        let Some(next) = self.next_in_batch(id, cx.now).filter(|_| ending == Ending::Clean) else {
            self.start_release(id, Some(claim), cx);
            return;
        };
        self.backlog.remove(next.id);
        self.nodes.transition(id, cx, |state| match state {
            NodeState::Creating(_, creation) => NodeState::Creating(next, creation),
            NodeState::Waiting(_, placement) | NodeState::Held(_, placement) => NodeState::Waiting(next, placement),
            other => other,
        });
        cx.effects.push(Effect::Cleared(claim));
    }

    /// The caller that takes this node over, if its batch goes on.
    fn next_in_batch(&self, id: NodeId, now: Moment) -> Option<QueuedClaim> {
        let next = self.backlog.first().filter(|next| next.terms.batched)?;
        let state = &self.nodes.last_in_use().filter(|last| last.id == id)?.state;
        let is_over = state.placement().is_some_and(|placement| {
            placement.first_granted.is_some_and(|first| placement.revocation.is_some() || now >= first + BATCH_SLICE)
        });
        let last = state.caller()?;
        (last.terms.batched && self.identities.are_alike(last, next) && !is_over).then_some(next)
    }

    /// Parts a node from its caller, and sees to its deletion. `to_tell` is the claim that hears when that is done.
    fn start_release(&mut self, id: NodeId, to_tell: Option<ClaimId>, cx: &mut Context<'_>) {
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
                Deletion::Unsent(placement.contender.clone(), Batching::Batchable)
            }
            // The node is probably gone, and a delete that fails would roll its neighbours back.
            NodeState::Lost(_, contender) => Deletion::Unsent(contender.clone(), Batching::Alone),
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
    fn stop_using(&mut self, id: NodeId, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(id) else { return };
        let (Some(placement), Some(session)) = (node.state.placement(), cx.sessions.get(node.session)) else { return };
        session.stop_using((self.id, id));
        if let OwnWatch::Asked(watch) | OwnWatch::On(watch) = placement.watch {
            session.forget_watch(watch);
        }
    }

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
}
