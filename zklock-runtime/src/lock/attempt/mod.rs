//! Taking a call's paths, in order.
//!
//! A path that the call chain holds is re-entered, once no sibling is in the way. For any other path the attempt gives
//! the engine a claim, and waits for its outcome. A semaphore takes two claims, as in Curator: callers line up at its
//! *gate*, which is a mutex, and only the first of them waits for a permit. While nobody is in the way, the claims
//! are made ahead of their turn: see [`Lookahead`].

mod errors;

use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::{SmallVec, smallvec};

use super::call::Keeper;
use super::chain::{self, Chain, Entry, Hold};
use super::deadlock::{Blocked, DeadlockWatch, Place};
use super::held_path::{HeldPath, SiblingWait};
use super::lookahead::Lookahead;
use super::{Lock, PerPath};
use crate::engine::telemetry::CallRecord;
use crate::engine::{Engine, Handle, Ticket};
use crate::error::{ErrorKind, LockError};
use crate::names::{GATE, Kind, LEASES};
use crate::protocol::{Grant, Patience, Refusal, Terms};
use crate::signal::{self, Listener};
use crate::time::Wait;

/// Dropping it gives up all that it has got.
pub(super) struct Attempt {
    /// It comes first, so that its notices are withdrawn before anything that they speak of is released.
    deadlock: DeadlockWatch,
    client: Arc<Handle>,
    lock: Lock,
    wait: Wait,
    keeper: Keeper,
    /// The distinct paths in byte order. Everybody takes them so, which rules out a deadlock between lists.
    order: PerPath<Arc<str>>,
    /// The paths of `order` that have been taken so far.
    taken: PerPath<HeldPath>,
    lookahead: Lookahead,
    step: Option<Step>,
    /// What keeps each of `taken`.
    holds: PerPath<Hold>,
    outer: Chain,
    /// They tell of a loss or an overrun in `outer`.
    outer_listeners: Vec<Listener>,
    /// Somebody was in the way at a step that is over.
    was_contended: bool,
}

/// What the attempt is waiting for at its next path.
enum Step {
    Siblings(SiblingWait),
    Gate(Queued),
    /// `gate` is the gate that a semaphore's caller holds meanwhile.
    Node {
        node: Queued,
        gate: Option<Queued>,
    },
}

/// A claim that the engine has been given.
struct Queued {
    ticket: Ticket,
    listener: Listener,
}

impl Attempt {
    pub(super) fn new(client: Arc<Handle>, lock: Lock, keeper: Keeper, outer: Chain) -> Self {
        let mut order = lock.paths.clone();
        order.sort_unstable();
        order.dedup();
        let wait = lock.wait.unwrap_or(client.default_wait);
        Self {
            deadlock: DeadlockWatch::default(),
            client,
            lock,
            wait,
            keeper,
            order,
            taken: PerPath::new(),
            lookahead: Lookahead::default(),
            step: None,
            holds: PerPath::new(),
            outer,
            outer_listeners: Vec::new(),
            was_contended: false,
        }
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.client.engine
    }

    pub(super) fn begin_record(&self) -> CallRecord {
        CallRecord::begin(self.engine(), self.lock.template, self.lock.first_path())
    }

    /// Whether the chain holds every path already.
    pub(super) fn is_reentry(&self) -> bool {
        self.order.iter().all(|path| self.held_by_chain(path).is_some())
    }

    /// How long the attempt may take. A try does not wait for a holder, but it does for the server.
    pub(super) fn limit(&self) -> Option<Duration> {
        match self.wait {
            Wait::AtMost(Duration::ZERO) => Some(self.engine().connect_timeout),
            Wait::AtMost(limit) => Some(limit),
            Wait::Forever => None,
        }
    }

    fn is_try(&self) -> bool {
        self.wait == Wait::AtMost(Duration::ZERO)
    }

    fn held_by_chain(&self, path: &Arc<str>) -> Option<&HeldPath> {
        chain::find(&self.outer, &self.client, path)
    }

    /// Refuses bad options, and a re-entry that could never succeed, before any path is waited for.
    pub(super) fn validate(&self) -> Result<(), LockError> {
        self.lock.validate().map_err(|error| chain::note_enclosing(error, &self.outer))?;
        for held in self.order.iter().filter_map(|path| self.held_by_chain(path)) {
            let problem = match (held.kind, self.lock.kind) {
                _ if !self.lock.reentrant => "this call chain holds it already, and the call is not reentrant",
                (Kind::Read, Kind::Write) => "a read lock cannot be upgraded; take the write lock first",
                (Kind::Write, Kind::Read) => continue,
                (held, wanted) if held.marker() == wanted.marker() => continue,
                _ => "this call chain holds it as another kind of lock; use one kind for each path",
            };
            let error = LockError::new(ErrorKind::WouldDeadlock, problem).at(&held.path);
            return Err(chain::note_enclosing(error, &self.outer));
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<Entry>, LockError>> {
        let outcome = match self.poll_paths(cx) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => match self.poll_outer_stop(cx) {
                Poll::Ready(error) => Err(error),
                Poll::Pending => Err(ready!(self.poll_deadlock(cx))),
            },
        };
        match outcome {
            Ok(()) => Poll::Ready(Ok(self.enter())),
            Err(error) => Poll::Ready(Err(chain::note_enclosing(error, &self.outer))),
        }
    }

    /// Ready if a body around the attempt has to stop. A blocking one cannot be dropped, and would keep its locks.
    fn poll_outer_stop(&mut self, cx: &mut Context<'_>) -> Poll<LockError> {
        let Some(outer) = &self.outer else { return Poll::Pending };
        if self.outer_listeners.is_empty() {
            self.outer_listeners = outer.view.chain_listeners();
        }
        signal::arm_all(&mut self.outer_listeners, cx);
        outer.view.reason_to_stop().map_or(Poll::Pending, Poll::Ready)
    }

    /// Ready if the attempt has to fail, so that a ring of waits ends.
    fn poll_deadlock(&mut self, cx: &mut Context<'_>) -> Poll<LockError> {
        let place = match &self.step {
            Some(Step::Node { node, .. }) => Place::Queue(&node.ticket),
            Some(Step::Siblings(siblings)) => Place::Siblings { arrival: siblings.arrival() },
            _ => return Poll::Pending,
        };
        let Self { client, outer, taken, .. } = self;
        let Some(path) = self.order.get(taken.len()) else { return Poll::Pending };
        self.deadlock.poll(&Blocked { client, outer, taken, path, kind: self.lock.kind, wait: self.wait, place }, cx)
    }

    /// Ready once every path is held at the same moment.
    fn poll_paths(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LockError>> {
        loop {
            while let Some(path) = self.order.get(self.taken.len()).cloned() {
                let (taken, hold) = match self.held_by_chain(&path).map(|held| held.reentered_as(self.lock.kind)) {
                    Some(reentered) => (reentered, ready!(self.poll_reentry(&path, cx))?),
                    None => {
                        let (token, ticket) = ready!(self.poll_node(cx))?;
                        (HeldPath::new(path, self.lock.kind, token, ticket.claim.clone()), Hold::Node(ticket))
                    }
                };
                self.taken.push(taken);
                self.holds.push(hold);
            }
            let now = self.engine().clock.now();
            match self.taken.iter().find_map(|taken| Some((taken, taken.loss(now)?))) {
                None => return Poll::Ready(Ok(())),
                Some((lost, error)) if lost.is_reentry => return Poll::Ready(Err(error)),
                // No body has relied on the lost node yet, so the caller can queue again, from the first path on.
                Some(_) => (self.taken, self.holds) = Default::default(),
            }
        }
    }

    fn enter(&mut self) -> Arc<Entry> {
        let joins_chain = self.keeper == Keeper::Body || self.taken.iter().any(|taken| taken.is_reentry);
        let outer = if joins_chain { self.outer.take() } else { None };
        let (taken, holds) = (take(&mut self.taken), take(&mut self.holds));
        Entry::new(self.client.clone(), &mut self.lock, self.keeper, taken, holds, outer)
    }

    fn poll_reentry(&mut self, path: &Arc<str>, cx: &mut Context<'_>) -> Poll<Result<Hold, LockError>> {
        loop {
            if let Some(Step::Siblings(siblings)) = &mut self.step {
                let shares = ready!(siblings.poll(cx));
                self.step = None;
                return Poll::Ready(Ok(Hold::Reentry(shares)));
            }
            let Some(held) = self.held_by_chain(path) else { return Poll::Ready(Err(self.overdue())) };
            if let Some(shares) = held.try_reenter(self.lock.kind) {
                return Poll::Ready(Ok(Hold::Reentry(shares)));
            } else if let Some(error) = held.loss(self.engine().clock.now()) {
                return Poll::Ready(Err(error));
            } else if self.is_try() {
                return Poll::Ready(Err(self.overdue()));
            }
            self.step = Some(Step::Siblings(held.wait_for_siblings(self.lock.kind)));
            self.was_contended = true;
        }
    }

    /// Gives the token of the granted node, and the ticket that keeps it.
    fn poll_node(&mut self, cx: &mut Context<'_>) -> Poll<Result<(i64, Ticket), LockError>> {
        loop {
            let mut step = self.step.take();
            // A caller that has lost the gate starts again. Without the gate, our waiting permit and a Curator
            // client's could each count the other for ever.
            if let Some(Step::Node { gate: Some(gate), .. }) = &mut step {
                gate.listener.arm(cx);
                if gate.ticket.claim.is_void() {
                    self.lookahead.give_up();
                    step = None;
                }
            }
            let outcome = match &mut step {
                Some(Step::Gate(queued) | Step::Node { node: queued, .. }) => {
                    let outcome = queued.poll(cx).map_ok(|grant| {
                        self.was_contended |= grant.contended;
                        grant.token
                    });
                    if queued.ticket.claim.must_wait() {
                        self.lookahead.give_up();
                    }
                    if outcome.is_ready() {
                        self.lookahead.on_grant();
                    }
                    outcome
                }
                _ => {
                    self.step = Some(self.first_step());
                    continue;
                }
            };
            match (outcome, step) {
                (Poll::Ready(Err(refusal)), _) => return Poll::Ready(Err(self.explain(refusal))),
                (Poll::Ready(Ok(token)), Some(Step::Node { node, .. })) => {
                    return Poll::Ready(Ok((token, node.ticket)));
                }
                (Poll::Ready(Ok(_)), Some(Step::Gate(gate))) => {
                    self.step = Some(Step::Node { node: self.queue(1), gate: Some(gate) });
                }
                (_, step) => {
                    self.step = step;
                    return Poll::Pending;
                }
            }
        }
    }

    /// The directories below a path in which the call needs a node, in order, with the kind of each.
    fn nodes_of_a_path(&self) -> SmallVec<[(&'static str, Kind); 2]> {
        match self.lock.kind {
            // A try must not fail just because somebody is passing the gate. It counts every earlier permit, and
            // Curator counts all, so the limit holds without the gate, which only keeps waiters in order.
            kind @ Kind::Permit(_) if self.is_try() => smallvec![(LEASES, kind)],
            kind @ Kind::Permit(_) => smallvec![(GATE, Kind::Mutex), (LEASES, kind)],
            kind => smallvec![("", kind)],
        }
    }

    fn first_step(&mut self) -> Step {
        let has_gate = self.nodes_of_a_path().len() > 1;
        let queued = self.queue(0);
        if has_gate { Step::Gate(queued) } else { Step::Node { node: queued, gate: None } }
    }

    /// Queues for the node at this position among those of the next path, and ahead for the nodes that follow it.
    fn queue(&mut self, position: usize) -> Queued {
        let mut lookahead = take(&mut self.lookahead);
        let ticket = lookahead.take_next().unwrap_or_else(|| {
            let nodes = self.nodes_of_a_path();
            let paths = self.order[self.taken.len()..].iter().take_while(|path| self.held_by_chain(path).is_none());
            let following = paths.flat_map(|path| nodes.iter().map(move |node| (path, *node))).skip(position + 1);
            let ticket = self.claim(self.next_path(), nodes[position]);
            // Two tries on the same paths could each get some of them, and both fail. One by one, the first path decides.
            if !self.is_try() {
                lookahead.start_row(&ticket, following.map(|(path, node)| self.claim(path, node)));
            }
            ticket
        });
        self.lookahead = lookahead;
        Queued { listener: ticket.claim.signal.listener(), ticket }
    }

    fn claim(&self, path: &str, (suffix, kind): (&str, Kind)) -> Ticket {
        let patience = match self.wait {
            Wait::AtMost(Duration::ZERO) => Patience::Try,
            Wait::AtMost(_) => Patience::Limited,
            Wait::Forever => Patience::Unlimited,
        };
        let reports_wait = !self.is_try() && (self.order.len() > 1 || suffix == GATE);
        let terms = Terms { kind, patience, batched: self.lock.batched, nested: self.outer.is_some(), reports_wait };
        self.engine().claim(self.client.locate(path, suffix), terms, self.lock.own_identity())
    }

    fn next_path(&self) -> &str {
        self.order.get(self.taken.len()).map_or("", |path| path)
    }
}

impl Queued {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<&Grant, Refusal>> {
        if self.ticket.claim.outcome().is_none() {
            self.listener.arm(cx);
        }
        match self.ticket.claim.outcome() {
            Some(outcome) => Poll::Ready(outcome.as_ref().map_err(Refusal::clone)),
            None => Poll::Pending,
        }
    }
}
