//! The nodes of one queue. They are indexed by state, so that an event costs the same however many are held.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::QueuedClaim;
use super::node::{CreateStrategy, Creation, Deletion, NodeState, OwnNode};
use crate::messages::SessionId;
use crate::names::Kind;
use crate::protocol::context::Context;
use crate::protocol::session::Reservation;
use crate::protocol::{ClaimId, Effect, NodeId, Note};
use crate::time::Moment;

#[derive(Default)]
pub(super) struct Nodes {
    dir: Arc<str>,
    /// The nodes, oldest first, which is also the order of their ids.
    all: VecDeque<OwnNode>,
    last_id: NodeId,
    index: NodeIndex,
    /// The held and released nodes that may have a watch or a delete to send.
    pending: BTreeSet<NodeId>,
    /// The nodes whose watch or delete has to wait until a moment.
    deferred: BTreeSet<(Moment, NodeId)>,
}

#[derive(Default, Debug, PartialEq, Eq)]
struct NodeIndex {
    by_claim: BTreeMap<ClaimId, NodeId>,
    /// The nodes that are being created or are waiting, oldest first.
    ungranted: Vec<NodeId>,
    holders: usize,
    /// How many of the holders are readers.
    readers: usize,
    /// How many of the releasing nodes were never granted.
    abandoned: usize,
}

impl NodeIndex {
    fn add(&mut self, node: &OwnNode) {
        if let Some(caller) = node.state.caller() {
            self.by_claim.insert(caller.id, node.id);
        }
        if let (Some(_), Err(position)) = (node.state.waiter(), self.ungranted.binary_search(&node.id)) {
            self.ungranted.insert(position, node.id);
        }
        self.count(node, |count| *count += 1);
    }

    fn remove(&mut self, node: &OwnNode) {
        if let Some(caller) = node.state.caller() {
            self.by_claim.remove(&caller.id);
        }
        if let Ok(position) = self.ungranted.binary_search(&node.id) {
            self.ungranted.remove(position);
        }
        self.count(node, |count| *count -= 1);
    }

    /// Applies `change` to each count that includes this node.
    fn count(&mut self, node: &OwnNode, change: impl Fn(&mut usize)) {
        match &node.state {
            NodeState::Held(caller, _) => {
                change(&mut self.holders);
                if caller.terms.kind == Kind::Read {
                    change(&mut self.readers);
                }
            }
            NodeState::Releasing(..) if node.reservation.as_ref().is_some_and(Reservation::is_abandoned) => {
                change(&mut self.abandoned)
            }
            NodeState::Creating(..) | NodeState::Waiting(..) | NodeState::Lost(..) | NodeState::Releasing(..) => {}
        }
    }
}

impl Nodes {
    pub(super) fn new(dir: Arc<str>) -> Self {
        Self { dir, all: VecDeque::with_capacity(1), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &OwnNode> {
        self.all.iter()
    }

    pub(super) fn ids_on(&self, session: SessionId) -> Vec<NodeId> {
        self.iter().filter(|node| node.session == session).map(|node| node.id).collect()
    }

    fn position(&self, id: NodeId) -> Option<usize> {
        self.all.binary_search_by_key(&id, |node| node.id).ok()
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&OwnNode> {
        self.all.get(self.position(id)?)
    }

    /// For changes within a state. [`Self::transition`] moves a node to another.
    pub(super) fn get_mut(&mut self, id: NodeId) -> Option<&mut OwnNode> {
        let position = self.position(id)?;
        self.all.get_mut(position)
    }

    pub(super) fn of_claim(&self, claim: ClaimId) -> Option<&OwnNode> {
        self.get(*self.index.by_claim.get(&claim)?)
    }

    /// The nodes that are being created or are waiting, oldest first.
    pub(super) fn ungranted(&self) -> &[NodeId] {
        &self.index.ungranted
    }

    /// The newest node whose caller waits or holds.
    pub(super) fn last_in_use(&self) -> Option<&OwnNode> {
        let is_in_use = |node: &&OwnNode| !matches!(node.state, NodeState::Lost(..) | NodeState::Releasing(..));
        if self.index.by_claim.is_empty() { None } else { self.iter().rev().find(is_in_use) }
    }

    /// How many nodes have a caller.
    pub(super) fn claimed(&self) -> usize {
        self.index.by_claim.len()
    }

    pub(super) fn holders(&self) -> usize {
        self.index.holders
    }

    pub(super) fn readers(&self) -> usize {
        self.index.readers
    }

    /// How many of the holders count against a newcomer of this kind.
    pub(super) fn holders_against(&self, kind: Kind) -> usize {
        self.index.holders - if kind == Kind::Read { self.index.readers } else { 0 }
    }

    /// How many nodes are being released without ever having been granted.
    pub(super) fn abandoned(&self) -> usize {
        self.index.abandoned
    }

    pub(super) fn add_pending(&mut self, id: NodeId) {
        self.pending.insert(id);
    }

    pub(super) fn remove_pending(&mut self, id: NodeId) {
        self.pending.remove(&id);
    }

    pub(super) fn defer(&mut self, id: NodeId, until: Moment) {
        self.pending.remove(&id);
        self.deferred.insert((until, id));
    }

    /// When the first deferred watch or delete is due.
    pub(super) fn next_deferred_at(&self) -> Moment {
        self.deferred.first().map_or(Moment::NEVER, |(due, _)| *due)
    }

    pub(super) fn resume_deferred(&mut self, now: Moment) {
        while self.next_deferred_at() <= now
            && let Some((_, id)) = self.deferred.pop_first()
        {
            self.pending.insert(id);
        }
    }

    /// The first node after `id` that may have a request to send.
    pub(super) fn pending_after(&self, id: NodeId) -> Option<NodeId> {
        self.pending.range(id + 1..).next().copied()
    }

    pub(super) fn add(&mut self, caller: QueuedClaim, session: SessionId, reservation: Reservation) {
        self.last_id += 1;
        let node = OwnNode {
            id: self.last_id,
            session,
            prefix: caller.terms.node_prefix(),
            reservation: Some(reservation),
            state: NodeState::Creating(caller, Creation::Unsent(CreateStrategy::Optimistic)),
        };
        self.index.add(&node);
        self.all.push_back(node);
    }

    /// Moves a node to the state that `next` makes of its present one.
    pub(super) fn transition(&mut self, id: NodeId, cx: &mut Context<'_>, next: impl FnOnce(NodeState) -> NodeState) {
        let Some(node) = self.position(id).and_then(|position| self.all.get_mut(position)) else { return };
        self.index.remove(node);
        let earlier = std::mem::replace(&mut node.state, NodeState::Releasing(None, Deletion::AwaitingCreate));
        let (from, was_ungranted) = (earlier.name(), earlier.waiter().is_some());
        node.state = next(earlier);
        debug_assert!(node.state.may_follow(from), "a node went from {from} to {}", node.state.name());
        if was_ungranted
            && let (NodeState::Releasing(..), Some(reservation)) = (&node.state, &mut node.reservation)
            && let Some(session) = cx.sessions.get(node.session)
        {
            session.capacity.abandon(reservation);
        }
        self.index.add(node);
        if matches!(node.state, NodeState::Held(..) | NodeState::Releasing(..)) {
            self.pending.insert(id);
        }
        let to = node.state.name();
        if from != to {
            cx.effects.trace(|| Note::NodeTransition { dir: self.dir.clone(), node: id, from, to });
        }
    }

    /// Gives a node's capacity back, so that its session can be closed although the node is still there.
    pub(super) fn free_capacity(&mut self, id: NodeId, cx: &mut Context<'_>) {
        let Some(node) = self.position(id).and_then(|position| self.all.get_mut(position)) else { return };
        self.index.remove(node);
        if let (Some(reservation), Some(session)) = (node.reservation.take(), cx.sessions.get(node.session)) {
            session.capacity.free(reservation);
        }
        self.index.add(node);
    }

    /// Forgets a node that is not on the server, or that the end of its session will remove.
    pub(super) fn forget(&mut self, id: NodeId, cx: &mut Context<'_>) {
        let Some(node) = self.position(id).and_then(|position| self.all.remove(position)) else { return };
        debug_assert!(
            matches!(node.state, NodeState::Releasing(..) | NodeState::Creating(_, Creation::Unsent(_))),
            "a {} node was forgotten",
            node.state.name()
        );
        self.index.remove(&node);
        self.pending.remove(&id);
        if let (Some(reservation), Some(session)) = (node.reservation, cx.sessions.get(node.session)) {
            session.capacity.free(reservation);
        }
        if let NodeState::Releasing(Some(claim), _) = node.state {
            cx.effects.push(Effect::Cleared(claim));
        }
        cx.effects.trace(|| Note::NodeTransition {
            dir: self.dir.clone(),
            node: id,
            from: node.state.name(),
            to: "gone",
        });
    }

    /// Whether the index says what the nodes say. Large queues are not checked, to keep debug builds linear.
    pub(super) fn is_consistent(&self) -> bool {
        if self.all.len() > 32 {
            return true;
        }
        let mut index = NodeIndex::default();
        self.iter().for_each(|node| index.add(node));
        index == self.index
    }
}
