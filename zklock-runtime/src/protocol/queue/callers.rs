//! Callers joining a queue, getting a node, and leaving it or passing it on in a batch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::node::{NodeState, OwnNode};
use super::{Queue, QueuedClaim};
use crate::config::Settings;
use crate::error::{ErrorKind, LockError};
use crate::names::{Kind, identity_with_function};
use crate::protocol::context::Context;
use crate::protocol::session::Room;
use crate::protocol::{ClaimId, Effect, Ending, NodeId, Refusal};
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
        self.identities.0.insert(claim, identity);
    }

    /// Gives nodes to the first callers of the backlog, up to the limit on waiting nodes.
    pub(super) fn assign_nodes(&mut self, cx: &mut Context<'_>) {
        while self.rollover.is_none()
            && let Some(caller) = self.backlog.first()
            && !self.joins_batch(caller)
            && self.may_add_node(caller.terms.kind)
        {
            self.backlog.remove(caller.id);
            let reserved = if self.nodes.claimed() >= MAX_NODES {
                Err("this process has 4,096 nodes on the path already; admit fewer callers at once")
            } else {
                (cx.sessions.reserve(Room::Locks, &self.dir, cx.now)).ok_or(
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

    fn may_add_node(&self, kind: Kind) -> bool {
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
        let waiter = self.backlog.get(claim).or_else(|| self.nodes.of_claim(claim)?.state.waiter());
        if let Some(waiter) = waiter.filter(|_| ending != Ending::Withdrawn) {
            self.give_ups.record(waiter, cx.now);
        }
        self.leave(claim, ending, cx);
        self.identities.0.remove(&claim);
    }

    fn leave(&mut self, claim: ClaimId, ending: Ending, cx: &mut Context<'_>) {
        let Some(id) = self.nodes.of_claim(claim).map(|node| node.id) else {
            self.backlog.remove(claim);
            cx.effects.push(Effect::Cleared(claim));
            return;
        };
        let Some(next) = self.next_in_batch(id, cx.now).filter(|_| ending != Ending::CutShort) else {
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
}

/// The identities that single callers show in their nodes, in place of the client's. Most callers have no entry.
#[derive(Default)]
pub(super) struct Identities(BTreeMap<ClaimId, Arc<str>>);

impl Identities {
    /// What a caller's node shows, unless that is just the client's identity.
    pub(super) fn get(&self, caller: QueuedClaim, settings: &Settings) -> Option<Arc<str>> {
        self.0.get(&caller.id).cloned().or_else(|| {
            let function = caller.terms.function.filter(|_| settings.identity_is_default)?;
            Some(identity_with_function(&settings.identity, function, caller.terms.batched).into())
        })
    }

    /// Whether one node can stand for both callers. They may come from different functions.
    pub(super) fn are_alike(&self, first: QueuedClaim, second: QueuedClaim) -> bool {
        self.0.get(&first.id) == self.0.get(&second.id)
    }

    /// What one of our nodes shows. If the node or its caller is unknown, that is the client's identity.
    pub(super) fn shown_by(&self, node: Option<&OwnNode>, settings: &Settings) -> String {
        let own = node.and_then(|node| self.get(node.state.caller()?, settings));
        own.as_deref().unwrap_or(&settings.identity).into()
    }
}
