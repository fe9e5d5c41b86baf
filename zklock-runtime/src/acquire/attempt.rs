//! Taking a call's paths, one after the other in byte order.
//!
//! A path that the call chain holds is re-entered, once no sibling is in the way. For any other path the attempt gives
//! the engine a claim, and waits for its grant. A semaphore takes two claims, as in Curator: callers line up at its
//! *gate*, which is a mutex, and only the first of them waits for a permit.

use std::future::{poll_fn, ready};
use std::mem::take;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use smallvec::{SmallVec, smallvec};

use super::deadlock_watch::Blocked;
use super::errors::{Awaited, Explainer};
use super::lookahead::Lookahead;
use super::options::LockOptions;
use super::{BoxedWait, deadline};
use crate::chain::{Call, Chain, Guard, HeldPath, Hold, KeptLocks, PathHold, PerPath};
use crate::engine::telemetry::CallRecord;
use crate::engine::{Handle, Ticket};
use crate::error::LockError;
use crate::names::{GATE, Kind, LEASES};
use crate::protocol::{Patience, Terms};
use crate::recipes::deadlock::WantedResource;
use crate::signal::{self, Flag};
use crate::time::{Moment, Wait};

// Positions among the claims of one path.
const FIRST_CLAIM: usize = 0;
const CLAIM_AFTER_GATE: usize = 1;

/// Dropping an attempt gives up all that it has got.
pub(super) struct Attempt {
    client: Arc<Handle>,
    options: LockOptions,
    wait: Wait,
    /// The distinct paths, in the order in which they are taken.
    order: PerPath<Arc<str>>,
    /// The paths of `order` that have been taken so far, and what keeps each of them.
    taken: PerPath<HeldPath>,
    holds: PerPath<PathHold>,
    /// How many of `holds` have been told to watch their nodes at once.
    watched_holds: usize,
    lookahead: Lookahead,
    /// Whether somebody was in the way at a step that is over.
    was_contended: bool,
    /// All the attempt's claims share this flag.
    loss_flag: Arc<Flag>,
    /// Set at the deadline, if there is one.
    is_overdue: Option<Arc<Flag>>,
    /// The chain whose paths the attempt re-enters.
    outer: Chain,
    /// The innermost call whose body makes the attempt. It differs from `outer` only inside a `keep_locks`.
    caller: Option<Arc<Call>>,
    /// The `keep_locks` for which the attempt takes its paths, if any.
    kept: Option<Arc<KeptLocks>>,
}

impl Attempt {
    /// The attempt is boxed, because each `async fn` that it is handed to would store a copy while the call waits.
    pub(super) fn new(client: Arc<Handle>, options: LockOptions, outer: Chain) -> Box<Self> {
        let (wait, order) = (options.wait(&client), options.sorted_paths());
        let caller = outer.as_ref().map(|outer| outer.call.clone());
        let (taken, holds, watched_holds, lookahead, was_contended, loss_flag, is_overdue, kept) = Default::default();
        Box::new(Self {
            client,
            options,
            wait,
            order,
            taken,
            holds,
            watched_holds,
            lookahead,
            was_contended,
            loss_flag,
            is_overdue,
            outer,
            caller,
            kept,
        })
    }

    /// Takes the paths for `kept`. They outlast the bodies inside it, so they belong to the chain around it.
    pub(super) fn on_behalf_of(mut self: Box<Self>, kept: &Arc<KeptLocks>) -> Box<Self> {
        (self.outer, self.loss_flag, self.kept) = (kept.outer.clone(), kept.loss_flag.clone(), Some(kept.clone()));
        self
    }

    /// Takes the paths by the deadline, and records the call for telemetry. An error passes through `amend`.
    ///
    /// Each kind of wait has a box of its own, so that one without a deadline takes no room for it.
    pub(super) fn run(
        mut self: Box<Self>,
        deadline: Option<Moment>,
        amend: impl FnOnce(LockError) -> LockError + Send + Sync + 'static,
    ) -> BoxedWait<Guard> {
        let checked = self.check();
        let is_reentry = checked.is_ok() && self.order.iter().all(|path| self.held_by_chain(path).is_some());
        let (engine, call) = (&self.client.engine, &self.options.call);
        let mut record = (!is_reentry).then(|| Box::new(CallRecord::begin(engine, call.template, call.first_path())));
        let conclude = move |outcome: Result<Arc<Hold>, LockError>| {
            if let (Some(record), Err(error)) = (&mut record, &outcome) {
                record.end(Some(error));
            }
            outcome.map(|hold| Guard::new(hold, record)).map_err(amend)
        };

        match (checked, deadline) {
            (Err(error), _) => Box::pin(ready(conclude(Err(error)))),
            (Ok(()), None) => Box::pin(self.take_unless_stopped().map(conclude)),
            (Ok(()), Some(deadline)) => {
                let (engine, is_overdue) = (engine.clone(), self.is_overdue.insert(Arc::default()).clone());
                let wait = Box::pin(self.take_unless_stopped());
                Box::pin(deadline::enforce(engine, deadline, is_overdue, wait).map(conclude))
            }
        }
    }

    /// Refuses bad options, and a re-entry that could never succeed, before any path is waited for.
    fn check(&self) -> Result<(), LockError> {
        self.options.validate()?;
        self.order
            .iter()
            .filter_map(|path| self.held_by_chain(path))
            .try_for_each(|held| self.options.check_reentry(held))
    }

    /// Gives up if a body around the attempt has to stop. A blocking body cannot be dropped, and would keep its locks.
    async fn take_unless_stopped(mut self: Box<Self>) -> Result<Arc<Hold>, LockError> {
        let mut stopped = self.caller.clone().map(|caller| {
            Box::pin(async move { Err(signal::until(caller.chain_listeners(), || caller.reason_to_stop()).await) })
        });
        let stopped = poll_fn(move |cx| stopped.as_mut().map_or(Poll::Pending, |stopped| stopped.poll_unpin(cx)));
        select(pin!(self.take_all_paths()), stopped).await.factor_first().0?;
        let Self { client, options, taken, holds, outer, .. } = *self;
        Ok(Hold::new(client, options.call, taken, holds, outer))
    }

    /// Returns once every path is held at the same moment.
    async fn take_all_paths(&mut self) -> Result<(), LockError> {
        let outer = self.outer.as_ref().map(|outer| outer.call.clone());
        loop {
            while self.taken.len() < self.order.len() {
                let (held, hold) = match outer.as_ref().and_then(|outer| outer.find(&self.client, self.next_path())) {
                    Some(held) => Box::pin(self.reenter(held)).await?,
                    None => self.take_node().await?,
                };
                self.taken.push(held);
                self.holds.push(hold);
            }
            let now = self.client.engine.clock.now();
            match self.taken.iter().find_map(|held| Some((held, held.loss(now)?))) {
                None => return Ok(()),
                Some((lost, error)) if lost.is_reentry => return Err(error),
                // No body has relied on the lost node yet, so the call can queue again, from the first path on.
                Some(_) => (self.taken, self.holds, self.watched_holds) = Default::default(),
            }
        }
    }

    /// Waits for this call's turn among its siblings, and then for the lock delay of a sibling that was cut short.
    async fn reenter(&mut self, held: &HeldPath) -> Result<(HeldPath, PathHold), LockError> {
        let (kind, clock) = (self.options.kind, &self.client.engine.clock);
        let turn = match held.siblings().try_take_turn(kind) {
            Some(turn) => turn,
            None => {
                if let Some(error) = held.loss(clock.now()) {
                    return Err(error);
                } else if self.is_try() {
                    return Err(self.explainer().sibling_has_it());
                }
                self.was_contended = true;
                let (arrival, turn) = held.siblings().line_up(kind);
                let wanted = WantedResource::turn(held.claim.clone(), held.siblings().id(), arrival, kind);
                self.wait_for(pin!(turn), Some(wanted), Explainer::sibling_has_it).await?
            }
        };
        if let Some(delay) = turn.usable_from().map(|end| end.since(clock.now())).filter(|delay| !delay.is_zero()) {
            if self.is_try() {
                return Err(self.explainer().sibling_was_cut_short());
            }
            self.was_contended = true;
            self.wait_for(pin!(clock.sleep(delay)), None, Explainer::sibling_was_cut_short).await?;
        }
        Ok((held.reentered_as(kind), PathHold::Reentry(turn)))
    }

    /// Queues for a node on the next path, and waits for its grant.
    async fn take_node(&mut self) -> Result<(HeldPath, PathHold), LockError> {
        let (token, ticket) = if self.claims_of_a_path().len() == 1 {
            let ticket = self.queue(FIRST_CLAIM);
            (self.wait_for_grant(&ticket, Awaited::Lock).await?, ticket)
        } else {
            Box::pin(self.take_permit_behind_gate()).await?
        };
        let path = self.order[self.taken.len()].clone();
        Ok((HeldPath::new(path, self.options.kind, token, ticket.claim.clone()), PathHold::Node(ticket)))
    }

    /// Holds a semaphore's gate while it waits for a permit.
    async fn take_permit_behind_gate(&mut self) -> Result<(i64, Ticket), LockError> {
        loop {
            let gate = self.queue(FIRST_CLAIM);
            self.wait_for_grant(&gate, Awaited::Gate).await?;
            let permit = self.queue(CLAIM_AFTER_GATE);
            let gate_is_lost = gate.claim.signal.until(|| gate.claim.is_void());
            let token = match select(pin!(gate_is_lost), pin!(self.wait_for_grant(&permit, Awaited::Lock))).await {
                Either::Left(_) => None,
                Either::Right((token, _)) => Some(token?),
            };
            match token {
                Some(token) => return Ok((token, permit)),
                // Without the gate, our waiting permit and a Curator client's could each count the other for ever.
                None => self.lookahead.give_up(),
            }
        }
    }

    /// Gives the token of the granted node.
    async fn wait_for_grant(&mut self, ticket: &Ticket, awaited: Awaited) -> Result<i64, LockError> {
        let (claim, kind) = (&ticket.claim, self.options.kind);
        let overdue = |explainer: &Explainer<'_>| explainer.claim_failed(ticket, awaited);
        let wanted = || WantedResource::node(ticket, kind);
        // A `keep_locks` may get its first lock from another call while this one waits.
        let has_outer_locks = self.caller.is_some() || self.kept.is_some();

        // A list is told when it has somebody in its way. Until then it only waits for the server's response.
        let has_news = || claim.outcome().is_some() || claim.must_wait();
        self.wait_for(pin!(claim.signal.until(has_news)), has_outer_locks.then(wanted), overdue).await?;
        if claim.must_wait() {
            self.lookahead.give_up();
            self.watch_taken_nodes();
            let holds_something = has_outer_locks || !self.taken.is_empty();
            let is_decided = || claim.outcome().is_some();
            self.wait_for(pin!(claim.signal.until(is_decided)), holds_something.then(wanted), overdue).await?;
        }
        self.lookahead.on_grant();
        match claim.outcome() {
            Some(Ok(grant)) => {
                self.was_contended |= grant.contended;
                Ok(grant.token)
            }
            _ => Err(overdue(&self.explainer())),
        }
    }

    /// A list that waits has to hear of a deleted node before its last grant. Otherwise its body would start without it.
    fn watch_taken_nodes(&mut self) {
        for hold in &self.holds[self.watched_holds..] {
            if let PathHold::Node(ticket) = hold {
                ticket.watch_at_once();
            }
        }
        self.watched_holds = self.holds.len();
    }

    /// Awaits `event`, unless the deadline passes or this call is chosen to end a deadlock.
    ///
    /// `wanted` is given if the wait could be part of a deadlock. `overdue` makes the error for the deadline.
    fn wait_for<'a, T>(
        &'a self,
        mut event: Pin<&'a mut impl Future<Output = T>>,
        wanted: Option<WantedResource>,
        overdue: impl Fn(&Explainer<'a>) -> LockError,
    ) -> impl Future<Output = Result<T, LockError>> {
        // The deadline's alarm polls the attempt, so nothing has to listen to the flag.
        let in_time = poll_fn(move |cx| match &self.is_overdue {
            Some(is_overdue) if is_overdue.is_set() => Poll::Ready(Err(overdue(&self.explainer()))),
            _ => event.as_mut().poll(cx).map(Ok),
        });
        let Some(wanted) = wanted else { return Either::Left(in_time) };
        let Self { client, taken, outer, caller, kept, .. } = self;
        let (path, kind) = (self.next_path(), self.options.kind);
        let blocked = Blocked { client, outer, caller, kept, taken, path, kind, wait: self.wait };
        // It is boxed, so that it takes no room in the other waits.
        Either::Right(Box::pin(blocked.unless_chosen_as_victim(wanted, in_time)))
    }

    /// The directories below a path in which the call needs a node, in order, with the kind of each.
    fn claims_of_a_path(&self) -> SmallVec<[(&'static str, Kind); 2]> {
        match self.options.kind {
            // A try must not fail just because somebody is passing the gate. It counts every earlier permit, and
            // Curator counts all, so the limit holds without the gate, which only keeps waiters in order.
            kind @ Kind::Permit(_) if self.is_try() => smallvec![(LEASES, kind)],
            kind @ Kind::Permit(_) => smallvec![(GATE, Kind::Mutex), (LEASES, kind)],
            kind => smallvec![("", kind)],
        }
    }

    /// Makes the claim at this position among those of the next path, and the claims that follow it ahead of time.
    fn queue(&mut self, position: usize) -> Ticket {
        if let Some(ticket) = self.lookahead.take_next() {
            return ticket;
        }
        let claims = self.claims_of_a_path();
        let ticket = self.claim(self.next_path(), claims[position]);
        // Two tries on the same paths could each get some of them, and both fail. One by one, the first path decides.
        if !self.is_try() {
            let mut lookahead = take(&mut self.lookahead);
            let paths = self.order[self.taken.len()..].iter().take_while(|path| self.held_by_chain(path).is_none());
            let following = paths.flat_map(|path| claims.iter().map(move |claim| (path, *claim))).skip(position + 1);
            lookahead.claim_ahead(&ticket, following.map(|(path, claim)| self.claim(path, claim)));
            self.lookahead = lookahead;
        }
        ticket
    }

    fn claim(&self, path: &str, (suffix, kind): (&str, Kind)) -> Ticket {
        let patience = match self.wait {
            Wait::AtMost(Duration::ZERO) => Patience::Try,
            Wait::AtMost(_) => Patience::Limited,
            Wait::Forever => Patience::Unlimited,
        };
        let is_gate = suffix == GATE;
        let reports_wait = !self.is_try() && (self.order.len() > 1 || is_gate);
        let terms = Terms {
            kind,
            patience,
            batched: self.options.batched,
            nested: self.is_nested(),
            reports_wait,
            is_gate,
            function: self.options.function,
        };
        let dir = self.client.locate(path, suffix);
        self.client.engine.claim(dir, terms, self.options.own_identity(), self.loss_flag.clone())
    }

    fn held_by_chain(&self, path: &str) -> Option<&HeldPath> {
        self.outer.as_ref()?.call.find(&self.client, path)
    }

    /// Whether the caller holds other locks already.
    fn is_nested(&self) -> bool {
        self.caller.is_some() || self.kept.as_ref().is_some_and(|kept| kept.first_call().is_some())
    }

    fn is_try(&self) -> bool {
        self.wait == Wait::AtMost(Duration::ZERO)
    }

    fn next_path(&self) -> &str {
        self.order.get(self.taken.len()).map_or("", |path| path)
    }

    fn explainer(&self) -> Explainer<'_> {
        Explainer {
            path: self.next_path(),
            kind: self.options.kind,
            wait: self.wait,
            was_contended: self.was_contended,
        }
    }
}
