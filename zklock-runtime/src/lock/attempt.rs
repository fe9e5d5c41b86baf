//! Taking a call's paths one after another: a turn for those that its chain holds, a node for the others.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::{AcquireError, OwnedSemaphorePermit};

use super::chain::{self, Chain, Entry, Hold, Slot};
use super::plan::{GATE, LEASES, PerPath, Plan, Wait};
use crate::client::Client;
use crate::error::{ErrorKind, LockError};
use crate::hub::Ticket;
use crate::queue::{Claim, Kind, Patience, Refusal};
use crate::signal::Listener;

type TurnFuture = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send + Sync>>;

struct Queued {
    ticket: Ticket,
    listener: Listener,
}

enum Step {
    Turn(TurnFuture),
    /// A semaphore's callers line up at its gate, and only the first of them waits for a permit.
    Gate(Queued),
    Node {
        node: Queued,
        gate: Option<Queued>,
    },
}

/// Dropping it gives up all that it has got.
pub(super) struct Attempt {
    client: Client,
    plan: Plan,
    wait: Wait,
    /// A guard may outlive the body that took it, so it joins the chain only if it re-enters.
    is_guard: bool,
    /// The distinct paths in byte order. Everybody takes them so, which rules out a deadlock between lists.
    order: PerPath<Arc<str>>,
    slots: PerPath<Slot>,
    step: Option<Step>,
    holds: PerPath<Hold>,
    outer: Chain,
}

impl Attempt {
    pub(super) fn new(client: Client, plan: Plan, is_guard: bool, outer: Chain) -> Self {
        let mut order = plan.paths.clone();
        order.sort_unstable();
        order.dedup();
        let wait = plan.wait.unwrap_or(client.0.default_wait);
        let (slots, holds) = Default::default();
        Self { client, plan, wait, is_guard, order, slots, step: None, holds, outer }
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// Whether the chain holds every path already.
    pub(super) fn is_reentry(&self) -> bool {
        self.order.iter().all(|path| self.held_by_chain(path).is_some())
    }

    /// How long the attempt may take. A try does not wait for a holder, but it does for the server.
    pub(super) fn limit(&self) -> Option<Duration> {
        match self.wait {
            Wait::AtMost(Duration::ZERO) => Some(self.client.0.hub.connect_timeout),
            Wait::AtMost(limit) => Some(limit),
            Wait::Forever => None,
        }
    }

    fn patience(&self) -> Patience {
        match self.wait {
            Wait::AtMost(Duration::ZERO) => Patience::Try,
            Wait::AtMost(_) => Patience::Limited,
            Wait::Forever => Patience::Unlimited,
        }
    }

    fn held_by_chain(&self, path: &str) -> Option<&Slot> {
        chain::find(&self.outer, &self.client, path)
    }

    /// Refuses a re-entry that could never succeed, before any other path is waited for.
    pub(super) fn validate(&self) -> Result<(), LockError> {
        self.plan.validate()?;
        for held in self.order.iter().filter_map(|path| self.held_by_chain(path)) {
            let problem = match (held.kind, self.plan.kind) {
                _ if !self.plan.reentrant => "this call chain holds it already, and the call is not reentrant",
                (Kind::Read, Kind::Write) => "a read lock cannot be upgraded; take the write lock first",
                (Kind::Write, Kind::Read) => continue,
                (held, wanted) if held.marker() == wanted.marker() => continue,
                _ => "this call chain holds it as another kind of lock; use one kind for each path",
            };
            return Err(LockError::new(ErrorKind::WouldDeadlock, problem).at(&held.path));
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<Entry>, LockError>> {
        loop {
            while let Some(path) = self.order.get(self.slots.len()).cloned() {
                let (token, claim, hold) = match self.held_by_chain(&path).map(|held| (held.token, held.claim.clone()))
                {
                    Some((token, claim)) => (token, claim, Hold::Turn(ready!(self.poll_turn(&path, cx))?)),
                    None => {
                        let (token, ticket) = ready!(self.poll_node(&path, cx))?;
                        (token, ticket.claim.clone(), Hold::Node(ticket))
                    }
                };
                self.slots.push(Slot::new(path, self.plan.kind, token, claim));
                self.holds.push(hold);
            }
            let now = self.client.0.hub.clock.now();
            let lost = self.slots.iter().zip(&self.holds).find_map(|(slot, hold)| Some((slot.loss(now)?, hold)));
            match lost {
                None => return Poll::Ready(Ok(self.enter())),
                Some((error, Hold::Turn(_))) => return Poll::Ready(Err(error)),
                // No body has relied on it yet, so the caller can queue again, from the first path on.
                Some((_, Hold::Node(_))) => (self.slots, self.holds) = Default::default(),
            }
        }
    }

    fn enter(&mut self) -> Arc<Entry> {
        use std::mem::take;
        let joins = !self.is_guard || self.holds.iter().any(|hold| matches!(hold, Hold::Turn(_)));
        let outer = if joins { self.outer.take() } else { None };
        Entry::new(self.client.clone(), take(&mut self.plan), take(&mut self.slots), take(&mut self.holds), outer)
    }

    fn poll_turn(&mut self, path: &str, cx: &mut Context<'_>) -> Poll<Result<OwnedSemaphorePermit, LockError>> {
        loop {
            if let Some(Step::Turn(turn)) = &mut self.step {
                let turn = ready!(turn.as_mut().poll(cx)).map_err(|_| self.overdue());
                self.step = None;
                return Poll::Ready(turn);
            }
            let Some(held) = self.held_by_chain(path) else { return Poll::Ready(Err(self.overdue())) };
            if let Some(turn) = held.try_turn(self.plan.kind) {
                return Poll::Ready(Ok(turn));
            } else if let Some(error) = held.loss(self.client.0.hub.clock.now()) {
                return Poll::Ready(Err(error));
            } else if self.patience() == Patience::Try {
                return Poll::Ready(Err(self.overdue()));
            }
            let (turns, count) = held.turns(self.plan.kind);
            self.step = Some(Step::Turn(Box::pin(turns.acquire_many_owned(count))));
        }
    }

    fn poll_node(&mut self, path: &str, cx: &mut Context<'_>) -> Poll<Result<(i64, Ticket), LockError>> {
        loop {
            let mut step = self.step.take();
            // Without the gate, our waiting permit and a Curator client's could each count the other for ever.
            if let Some(Step::Node { gate: Some(gate), .. }) = &mut step {
                gate.listener.arm(cx);
                if gate.ticket.claim.is_void() {
                    step = None;
                }
            }
            let outcome = match &mut step {
                Some(Step::Gate(queued) | Step::Node { node: queued, .. }) => queued.poll(cx),
                _ => {
                    self.step = Some(self.first_step(path));
                    continue;
                }
            };
            match (outcome, step) {
                (Poll::Ready(Err(refusal)), _) => return Poll::Ready(Err(self.explain(refusal))),
                (Poll::Ready(Ok(token)), Some(Step::Node { node, .. })) => {
                    return Poll::Ready(Ok((token, node.ticket)));
                }
                (Poll::Ready(Ok(_)), Some(Step::Gate(gate))) => {
                    self.step = Some(Step::Node { node: self.queue(path, LEASES, self.plan.kind), gate: Some(gate) });
                }
                (_, step) => {
                    self.step = step;
                    return Poll::Pending;
                }
            }
        }
    }

    fn first_step(&self, path: &str) -> Step {
        match self.plan.kind {
            // A try must not fail just because somebody is passing the gate. It counts every earlier permit, and
            // Curator counts all, so the limit holds without the gate, which only keeps waiters in order.
            kind @ Kind::Permit(_) if self.patience() == Patience::Try => {
                Step::Node { node: self.queue(path, LEASES, kind), gate: None }
            }
            Kind::Permit(_) => Step::Gate(self.queue(path, GATE, Kind::Mutex)),
            kind => Step::Node { node: self.queue(path, "", kind), gate: None },
        }
    }

    fn queue(&self, path: &str, suffix: &str, kind: Kind) -> Queued {
        let claim = Claim::new(self.client.locate(path, suffix), kind, self.patience(), self.plan.batched);
        Queued { listener: claim.signal.listener(), ticket: self.client.0.hub.claim(claim) }
    }

    /// The error for giving up now.
    pub(super) fn overdue(&self) -> LockError {
        match &self.step {
            Some(Step::Gate(queued) | Step::Node { node: queued, .. }) => {
                self.explain(match queued.ticket.claim.outcome() {
                    None => queued.ticket.explain(),
                    Some(Err(refusal)) => refusal.clone(),
                    Some(Ok(_)) => {
                        self.timeout("was granted, but the caller was not polled before its deadline".into())
                    }
                })
            }
            _ => self.explain(self.timeout("another re-entry in this call chain has it".into())),
        }
    }

    fn timeout(&self, what: String) -> Refusal {
        let remedy = match self.wait {
            Wait::AtMost(limit) if !limit.is_zero() => format!(" after {limit:?}; try again later, or raise `timeout`"),
            _ => "; try again later, or wait for it with a `timeout`".into(),
        };
        Refusal::Failed(LockError::new(ErrorKind::Timeout, what + &remedy))
    }

    fn explain(&self, refusal: Refusal) -> LockError {
        let busy = match (refusal, self.plan.kind) {
            (Refusal::Failed(error), _) => return error.at(self.order.get(self.slots.len()).map_or("", |path| path)),
            (_, Kind::Permit(permits)) => format!("no permit of {permits} is free"),
            (Refusal::Busy(Some(holder)), _) if !holder.is_empty() => format!("held by \"{holder}\""),
            _ => "held by somebody else".into(),
        };
        self.explain(self.timeout(busy))
    }
}

impl Queued {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<i64, Refusal>> {
        if self.ticket.claim.outcome().is_none() {
            self.listener.arm(cx);
        }
        match self.ticket.claim.outcome() {
            Some(outcome) => Poll::Ready(outcome.as_ref().map(|grant| grant.token).map_err(Refusal::clone)),
            None => Poll::Pending,
        }
    }
}
