//! One directory's queue in this process: our nodes, and the callers that wait for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ahead::Obstacle;
use super::claim::{Claim, ClaimId, Loss, Patience, Refusal};
use super::lobby::Lobby;
use super::node::{Finding, Node, NodeStep, Position, Stage};
use super::rollover::{Rollover, RolloverStep};
use super::world::World;
use super::{Contender, Kind};
use crate::error::{ErrorKind, LockError};
use crate::session::NodeId;
use crate::store::{Answer, SessionId};

/// Enough to hide the round trips of a busy key, and few enough for other processes to get their turn soon.
const MAX_WAITING_NODES: usize = 16;
/// Only shared holders come near this. Curator cannot list more than about 17,000 contenders.
const MAX_NODES: usize = 4096;

pub(super) struct Line {
    dir: Arc<str>,
    /// Oldest first.
    nodes: Vec<Node>,
    lobby: Lobby,
    /// Callers up to this one have had somebody in their way.
    contended: ClaimId,
    rollover: Option<Rollover>,
}

impl Line {
    pub(super) fn new(dir: Arc<str>) -> Self {
        Self { dir, nodes: Vec::new(), lobby: Lobby::default(), contended: 0, rollover: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.lobby.first().is_none()
    }

    pub(super) fn has_pending_release(&self) -> bool {
        self.nodes.iter().any(|node| node.caller.is_none())
    }

    pub(super) fn push(&mut self, id: ClaimId, claim: Arc<Claim>) {
        self.lobby.push(id, claim);
    }

    /// The caller is done, whether it held the lock or not. Gives whether a node of its is still to be deleted.
    pub(super) fn release(&mut self, id: ClaimId, world: &mut World) -> bool {
        let Some(index) = self.nodes.iter().position(|node| node.caller.as_ref().is_some_and(|(own, _)| *own == id))
        else {
            self.lobby.take(id);
            return false;
        };
        let next = self.lobby.first().filter(|(_, next)| next.batched).map(|(next, _)| next);
        if let Some(next) = next
            && self.nodes[index].can_be_passed_on(world.now)
            && !self.nodes[index + 1..].iter().any(Node::is_live)
        {
            self.nodes[index].caller = self.lobby.take(next).map(|claim| (next, claim));
            return false;
        }
        self.nodes[index].released_by = self.abandon(index, world).map(|(_, claim)| claim);
        true
    }

    /// Parts a node from its caller. Its body is over, so our later nodes need not wait for the server to delete it.
    fn abandon(&mut self, index: usize, world: &mut World) -> Option<(ClaimId, Arc<Claim>)> {
        let node = &mut self.nodes[index];
        node.stand_down(&self.dir, world);
        let (id, caller) = (node.id, node.caller.take());
        self.nodes.iter_mut().for_each(|other| other.ahead.on_local_released(id));
        caller
    }

    /// The node can no longer be relied on. A waiter queues again, or is refused; a holder has lost the lock.
    fn condemn(&mut self, index: usize, loss: Loss, refusal: Option<Refusal>, world: &mut World) {
        let node = &mut self.nodes[index];
        if node.is_granted() {
            node.die(loss, &self.dir, world);
            let id = node.id;
            self.nodes.iter_mut().for_each(|other| other.ahead.on_local_dead(id));
        } else if let Some((id, claim)) = self.abandon(index, world) {
            match refusal {
                Some(refusal) => world.decide(&claim, Err(refusal)),
                None => self.push(id, claim),
            }
        }
    }

    /// Takes every step that has become possible.
    pub(super) fn advance(&mut self, world: &mut World) {
        loop {
            self.assign_nodes(world);
            if !self.advance_nodes(world) {
                break;
            }
        }
        for mut node in self.nodes.extract_if(.., |node| matches!(node.stage, Stage::Gone)) {
            node.free_room(&self.dir, world);
            node.released_by.inspect(|claim| world.clear(claim));
        }
        if self.is_busy_for(Kind::Mutex) {
            self.contended = self.lobby.newest;
            self.refuse_tries(world);
        }
        if self.is_empty() {
            self.rollover.take().into_iter().for_each(|rollover| rollover.end(world));
        } else if let Some(rollover) = &mut self.rollover {
            rollover.advance(&self.dir, world);
        }
    }

    fn assign_nodes(&mut self, world: &mut World) {
        let mut waiting_nodes = self.nodes.iter().filter(|node| node.is_waiting()).count();
        while let Some((id, claim)) = self.lobby.first() {
            let last = self.nodes.iter().rfind(|node| node.is_live()).and_then(Node::claim);
            let joins_batch = claim.batched && last.is_some_and(|last| last.batched);
            if joins_batch || waiting_nodes >= MAX_WAITING_NODES || self.rollover.is_some() {
                return;
            }
            let Some(claim) = self.lobby.take(id) else { return };
            let has_room = self.nodes.len() < MAX_NODES;
            match has_room.then(|| world.sessions.reserve(&self.dir, world.now)).flatten() {
                Some((session, node)) => {
                    self.nodes.push(Node::new(node, session, (id, claim)));
                    waiting_nodes += 1;
                }
                None => world.decide(&claim, Err(Refusal::Failed(overloaded(has_room)))),
            }
        }
    }

    /// Gives whether another round could get further.
    fn advance_nodes(&mut self, world: &mut World) -> bool {
        let mut position = Position::first(&self.nodes, self.rollover.is_none());
        let mut again = false;
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            let was_waiting = node.is_waiting();
            let refusal = node.advance(&self.dir, &position, world);
            again |= refusal.is_some() || (was_waiting && !node.is_waiting() && self.lobby.first().is_some());
            match refusal {
                None => position.pass(node),
                Some(_) => self.condemn(index, Loss::NodeDeleted, refusal, world),
            }
        }
        again
    }

    /// Whether a newcomer of this kind is known to have somebody in its way.
    fn is_busy_for(&self, kind: Kind) -> bool {
        let holders =
            self.nodes.iter().filter(|node| !node.dead && node.is_granted() && kind.minds(node.kind.marker()));
        let occupied = self.rollover.as_ref().is_some_and(|rollover| rollover.occupied);
        occupied || !kind.admits(holders.count()) || self.nodes.iter().any(Node::is_blocked)
    }

    fn refuse_tries(&mut self, world: &mut World) {
        for id in self.lobby.tries(|kind| self.is_busy_for(kind)) {
            let refusal = self.explain(id, world);
            self.lobby.take(id).inspect(|claim| world.decide(claim, Err(refusal)));
        }
        // While the counter is being reset, callers with a node are not sent anywhere either.
        if self.rollover.as_ref().is_some_and(|rollover| rollover.occupied) {
            self.refuse(|_, claim, _| claim.patience == Patience::Try, &Refusal::Busy(None), world);
        }
    }

    /// Refuses the waiting callers that `chosen` picks, given the session on which each depends.
    pub(super) fn refuse(
        &mut self,
        chosen: impl Fn(ClaimId, &Claim, Option<SessionId>) -> bool,
        refusal: &Refusal,
        world: &mut World,
    ) {
        let session = self.session_of_line();
        let ids: Vec<_> =
            self.lobby.iter().filter(|(id, claim)| chosen(*id, claim, session)).map(|(id, _)| id).collect();
        for id in ids {
            self.lobby.take(id).inspect(|claim| world.decide(claim, Err(refusal.clone())));
        }
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            if node.is_waiting()
                && node.caller.as_ref().is_some_and(|(id, claim)| chosen(*id, claim, Some(node.session)))
            {
                self.condemn(index, Loss::NodeDeleted, Some(refusal.clone()), world);
            }
        }
    }

    fn session_of_line(&self) -> Option<SessionId> {
        self.nodes.iter().rfind(|node| node.is_live()).map(|node| node.session)
    }

    /// Why this caller has not been granted the lock so far.
    pub(super) fn explain(&self, id: ClaimId, world: &mut World) -> Refusal {
        let own = self.nodes.iter().find(|node| node.caller.as_ref().is_some_and(|(own, _)| *own == id));
        let session = own.map(|node| node.session).or(self.session_of_line());
        if let Some(session) = session.and_then(|id| world.sessions.get(id)).filter(|session| !session.is_ready()) {
            return Refusal::Failed(super::unreachable(&session.trouble));
        } else if id > self.contended {
            return Refusal::Failed(super::unreachable("no answer before the deadline"));
        }
        let first = self.nodes.iter().find(|node| node.is_live());
        Refusal::Busy(first.and_then(|first| match first.is_granted() {
            true => Some(world.identity.clone()),
            false => first.ahead.holder(&world.identity).map(str::to_owned),
        }))
    }

    pub(super) fn on_answer(&mut self, node: NodeId, step: NodeStep, answer: Answer, world: &mut World) {
        let Some(index) = self.index_of(node) else { return };
        let finding = self.nodes[index].on_answer(&self.dir, step, answer, world);
        self.apply(index, finding, world);
    }

    pub(super) fn on_fired(&mut self, node: NodeId, step: NodeStep, deleted: bool, world: &mut World) {
        let Some(index) = self.index_of(node) else { return };
        let finding = self.nodes[index].on_fired(step, deleted);
        self.apply(index, finding, world);
    }

    fn index_of(&self, node: NodeId) -> Option<usize> {
        self.nodes.binary_search_by_key(&node, |node| node.id).ok()
    }

    fn apply(&mut self, index: usize, finding: Option<Finding>, world: &mut World) {
        match finding {
            Some(Finding::Listing(children)) => self.on_listing(self.nodes[index].session, &children, world),
            Some(Finding::ObstacleGone(name)) => {
                self.nodes.iter_mut().for_each(|node| node.ahead.on_gone(&name, node.kind))
            }
            Some(Finding::OwnNodeGone) => self.condemn(index, Loss::NodeDeleted, None, world),
            Some(Finding::Refused(error)) => {
                self.condemn(index, Loss::Unwatchable, Some(Refusal::Failed(error)), world)
            }
            // A waiter might be nested in one of those holders, and would then wait for ever.
            Some(Finding::Jammed(error))
                if self.nodes.iter().any(|node| node.is_blocked() && node.ahead.is_behind_stranger()) =>
            {
                self.refuse(|_, _, _| true, &Refusal::Failed(error), world);
            }
            Some(Finding::CounterExhausted) => {
                self.rollover.get_or_insert_default();
                self.condemn(index, Loss::NodeDeleted, None, world);
            }
            Some(Finding::Jammed(_)) | None => {}
        }
    }

    /// Replies on one session are in order, so a listing speaks for every node of that session that we know the name of.
    fn on_listing(&mut self, session: SessionId, children: &[String], world: &mut World) {
        let listing = Contender::in_order(children);
        let ours: BTreeMap<_, _> = self.nodes.iter().map(|node| (&*node.prefix, node)).collect();
        let obstacle = |contender: &Contender| {
            let local = ours.get(contender.name.trim_end_matches(|c: char| c.is_ascii_digit()));
            // A node that this client has released is in nobody's way.
            local.is_none_or(|node| node.caller.is_some()).then(|| Obstacle {
                contender: contender.clone(),
                local: local.filter(|node| !node.dead).map(|node| node.id),
            })
        };
        let (mut views, mut missing) = (Vec::new(), Vec::new());
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.session == session && node.is_live())
        {
            let Stage::Placed(own) = &node.stage else { continue };
            let peers = &listing[listing.partition_point(|other| other.sequence < own.sequence)..];
            if !peers.iter().take_while(|other| other.sequence == own.sequence).any(|other| other == own) {
                missing.push(index);
            } else if node.is_waiting() {
                world.warn_of_strangers(&self.dir, own.marker, &listing);
                views.push((index, node.kind.obstacles(own, &listing).filter_map(obstacle).collect()));
            }
        }
        views.into_iter().for_each(|(index, obstacles)| self.nodes[index].on_listing(obstacles));
        missing.into_iter().for_each(|index| self.condemn(index, Loss::NodeDeleted, None, world));
    }

    pub(super) fn on_rollover_answer(
        &mut self,
        session: SessionId,
        step: RolloverStep,
        answer: Answer,
        world: &mut World,
    ) {
        let Some(rollover) = self.rollover.as_mut().filter(|rollover| rollover.session == Some(session)) else {
            return;
        };
        if let Some(outcome) = rollover.on_answer(&self.dir, step, answer, world) {
            self.rollover.take().into_iter().for_each(|rollover| rollover.end(world));
            if let Err(error) = outcome {
                self.refuse(|_, _, _| true, &Refusal::Failed(error), world);
            }
        }
    }

    /// The rollover's watch on this session has fired, or is void.
    pub(super) fn restart_rollover(&mut self, session: SessionId) {
        if let Some(rollover) = self.rollover.as_mut().filter(|rollover| rollover.session == Some(session)) {
            *rollover = Rollover::default();
        }
    }

    pub(super) fn on_link_down(&mut self, session: SessionId) {
        self.restart_rollover(session);
        self.nodes.iter_mut().filter(|node| node.session == session).for_each(Node::on_link_down);
    }

    /// The nodes stay in line: the session may well be alive, and nothing is deleted under a living body.
    pub(super) fn on_lease_lapsed(&self, session: SessionId, world: &mut World) {
        self.nodes.iter().filter(|node| node.session == session).for_each(|node| node.lose(Loss::LeaseLapsed, world));
    }

    /// The next session still deletes the nodes, in case the server that called this one expired was out of date.
    pub(super) fn on_session_ended(&mut self, session: SessionId, world: &mut World) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            if node.session == session && !matches!(node.stage, Stage::Unsent { .. }) {
                self.condemn(index, Loss::SessionEnded, None, world);
            }
        }
    }

    /// Waiters leave a retired session, as they may be waiting for the very node that only its end can remove.
    pub(super) fn on_session_retired(&mut self, session: SessionId, world: &mut World) {
        for index in 0..self.nodes.len() {
            if self.nodes[index].session == session && self.nodes[index].is_waiting() {
                self.condemn(index, Loss::SessionEnded, None, world);
            }
        }
    }

    /// Stops deleting a session's released nodes, which go with it.
    pub(super) fn forget_releases(&mut self, session: SessionId) {
        self.restart_rollover(session);
        let released = self.nodes.iter_mut().filter(|node| node.session == session && node.caller.is_none());
        released.for_each(|node| node.stage = Stage::Gone);
    }
}

fn overloaded(sessions_are_full: bool) -> LockError {
    let message = match sessions_are_full {
        true => "this client's sessions have no room for another lock; raise `max_sessions`, or hold fewer at once",
        false => "this process has 4,096 nodes on the path already; admit fewer callers at once",
    };
    LockError::new(ErrorKind::Overloaded, message)
}
