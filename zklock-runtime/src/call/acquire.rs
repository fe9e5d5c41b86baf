//! Taking a call's paths, one after the other in byte order.
//!
//! A path that the call chain holds is re-entered, once no sibling is in the way. For any other path the call gives the
//! engine a claim, and waits for its grant. A semaphore takes two claims, as in Curator: callers line up at its *gate*,
//! which is a mutex, and only the first of them waits for a permit.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use super::ahead::ClaimsAhead;
use super::context::Context;
use super::count_step;
use super::errors::gave_up;
use super::frame::{Frame, Frames, HeldPath, until_reason_to_stop};
use super::guard::{Guard, Hold, PathHold};
use super::options::{Options, Purpose};
use super::siblings::Siblings;
use crate::engine::telemetry::CallRecord;
use crate::engine::{Handle, Ticket, deadline};
use crate::error::{ErrorKind, LockError};
use crate::names::{GATE, Kind, LEASES};
use crate::protocol::{Patience, Terms};
use crate::signal::{Boxed, Flag, contained, race};
use crate::time::{Moment, Wait};

/// How deep calls may nest.
const MAX_DEPTH: usize = 1000;

/// Waits for the locks that `options` names. The call joins the chain in which this future is first polled.
pub(crate) fn acquire(options: Options) -> Boxed<'static, Result<Guard, LockError>> {
    Box::pin(contained(async move {
        let context = Context::current();
        let guard = match context.open_owner() {
            Some(owner) => owner.acquire(options, context).await?,
            None => acquire_directly(options, context, Vec::new()).await?,
        };
        if let Some(work) = Context::current().work {
            work.note_grant(guard.frame());
        }
        Ok(guard)
    }))
}

/// A hold, and the position of one path among its frame's paths.
type HeldBy = (Arc<Hold>, usize);

/// Takes the paths of `options` without asking an owner. It re-enters those that the chain holds, or an owner has `lent`.
pub(crate) async fn acquire_directly(
    options: Options,
    context: Context,
    lent: Vec<HeldBy>,
) -> Result<Guard, LockError> {
    let client = options.client()?;
    let engine = client.engine.clone();
    let began = options.began.unwrap_or_else(|| engine.clock.now());
    let deadline = options.time_limit(&client).map(|limit| began + limit);
    let attempt = Box::new(Attempt::new(client, options, context, lent, began));

    let checked = attempt.check();
    let is_reentry = checked.is_ok() && attempt.wanted.iter().all(|wanted| wanted.held_by.is_some());
    let Options { template, hooks, .. } = attempt.options;
    let mut record = (!is_reentry).then(|| CallRecord::begin(&engine, template, attempt.options.first_path()));

    let is_overdue = attempt.is_overdue.clone();
    let granted = match (checked, deadline) {
        (Err(error), _) => Err(error),
        (Ok(()), None) => attempt.run().await,
        (Ok(()), Some(deadline)) => deadline::enforce(engine, deadline, is_overdue, attempt.run()).await,
    };
    if let Some(record) = &mut record {
        match &granted {
            Ok(guard) => record.granted(&guard.frame().paths[0].path, guard.frame().paths[0].token()),
            Err(error) => record.end(error),
        }
    }
    let mut guard = granted?;
    guard.record = record;
    (hooks.on_grant)(guard.frame());
    Ok(guard)
}

/// What a call is waiting behind.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle<'a> {
    /// The queue of its lock, or the server.
    Queue(&'a Ticket),
    /// The same at a semaphore's gate.
    Gate(&'a Ticket),
    /// Other re-entries of `held`. Those with a lower `arrival` are ahead.
    Sibling { held: &'a HeldPath, siblings: &'a Siblings, arrival: u64 },
    /// The lock delay of a sibling that was cut short.
    SiblingsDelay,
}

/// A call that has to wait.
#[derive(Clone, Copy)]
pub(crate) struct Waiting<'a> {
    pub(crate) client: &'a Arc<Handle>,
    pub(crate) options: &'a Options,
    pub(crate) context: &'a Context,
    pub(crate) began: Moment,
    /// The paths of its list that the call has taken, and the one that it is waiting for.
    pub(crate) taken: &'a [HeldPath],
    pub(crate) path: &'a Arc<str>,
    pub(crate) obstacle: Obstacle<'a>,
}

/// One of a call's paths.
struct Wanted {
    path: Arc<str>,
    /// The innermost call that holds it already.
    held_by: Option<HeldBy>,
}

/// A call that is taking its paths. Dropping it gives up all that it has got, in the order of these fields.
struct Attempt {
    ahead: ClaimsAhead,
    /// How many claims to make ahead. After a wait it starts again from none, and grows by one with each grant, so a list
    /// of busy paths wastes at most two claims for each path.
    most_ahead: usize,
    /// The first of the `wanted` paths, which have been taken, and what keeps each of them.
    taken: Vec<HeldPath>,
    holds: Vec<PathHold>,
    /// How many of `holds` have been told to watch their nodes at once.
    watched_holds: usize,
    /// Whether somebody was in the way at a step that is over.
    was_contended: bool,

    wanted: Vec<Wanted>,
    /// The chain around the call lasts for as long as the call waits.
    outer_holds: Vec<Arc<Hold>>,
    client: Arc<Handle>,
    options: Options,
    context: Context,
    began: Moment,
    is_overdue: Arc<AtomicBool>,
    loss_flag: Arc<Flag>,
}

impl Attempt {
    fn new(client: Arc<Handle>, options: Options, context: Context, lent: Vec<HeldBy>, began: Moment) -> Self {
        let outer_holds = Hold::of(&context.frames);
        let mut wanted: Vec<_> =
            options.sorted_paths().into_iter().map(|path| Wanted { path, held_by: None }).collect();
        for (hold, position) in &lent {
            note_path(hold, *position, &mut wanted);
        }
        for hold in outer_holds.iter().filter(|hold| hold.frame.client.is(&client)) {
            note_paths_of(hold, &mut wanted);
        }
        let loss_flag = match &options.purpose {
            Purpose::Owner { loss_flag, .. } => loss_flag.clone(),
            Purpose::Body | Purpose::Guard => Arc::default(),
        };
        Self {
            ahead: ClaimsAhead::default(),
            most_ahead: usize::MAX,
            taken: Vec::new(),
            holds: Vec::new(),
            watched_holds: 0,
            was_contended: false,
            wanted,
            outer_holds,
            client,
            options,
            context,
            began,
            is_overdue: Arc::default(),
            loss_flag,
        }
    }

    /// Refuses bad options, and a re-entry that could never succeed, before any path is waited for.
    fn check(&self) -> Result<(), LockError> {
        self.options.validate()?;
        if self.context.frames.len() >= MAX_DEPTH {
            let problem = "lock calls nest more than 1,000 deep; take the paths as one list, or end the recursion";
            return Err(LockError::new(ErrorKind::Overloaded, problem).at(self.options.first_path()));
        }
        let mut reentered = self.wanted.iter().filter_map(|wanted| wanted.held_by.as_ref());
        reentered.try_for_each(|(hold, position)| self.options.check_reentry(&hold.frame.paths[*position]))
    }

    fn run(mut self: Box<Self>) -> Boxed<'static, Result<Guard, LockError>> {
        Box::pin(async move {
            // The call gives up if a body around it has to stop. A blocking body cannot be dropped, and would keep its locks.
            let stopped = until_reason_to_stop(&self.context.frames);
            race(pin!(self.take_all_paths()), pin!(stopped.map(Err))).await?;

            let Self { client, options, context, taken, holds, outer_holds: _until_the_guard_has_them, .. } = *self;
            let outer = match &options.purpose {
                Purpose::Guard if taken.iter().all(|held| !held.is_reentry()) => Frames::default(),
                Purpose::Body | Purpose::Guard => context.frames,
                Purpose::Owner { outer, .. } => outer.clone(),
            };
            let frame = |hold| Arc::new(Frame::new(client, options, taken, outer, hold));
            let hold = Arc::new_cyclic(|hold| Hold { frame: frame(hold.clone()), paths: holds });
            Ok(Guard::of_call(&hold, context.owner))
        })
    }

    /// Returns once every path is held at the same moment.
    async fn take_all_paths(&mut self) -> Result<(), LockError> {
        loop {
            while let Some(next) = self.wanted.get(self.taken.len()) {
                let (held, hold) = match next.held_by.clone() {
                    Some((hold, position)) => self.reenter(hold, position).await?,
                    None => self.take_node().await?,
                };
                self.taken.push(held);
                self.holds.push(hold);
            }
            let now = self.client.engine.clock.now();
            match self.taken.iter().find_map(|held| Some((held, held.loss(now)?))) {
                None => return Ok(()),
                Some((lost, error)) if lost.is_reentry() => return Err(error),
                // No body has relied on the lost node yet, so the call can queue again, from the first path on.
                Some(_) => (self.taken, self.holds, self.watched_holds) = Default::default(),
            }
        }
    }

    /// Waits for this call's turn among its siblings, and then for the lock delay of a sibling that was cut short.
    async fn reenter(&mut self, hold: Arc<Hold>, position: usize) -> Result<(HeldPath, PathHold), LockError> {
        let (held, kind, clock) = (&hold.frame.paths[position], self.options.kind, &self.client.engine.clock);
        let siblings = held.reentries.get_or_init(Siblings::new).clone();
        let turn = match siblings.try_take_turn(kind) {
            Some(turn) => turn,
            None => {
                held.loss(clock.now()).map_or(Ok(()), Err)?;
                self.was_contended = true;
                let (arrival, turn) = siblings.line_up(kind);
                self.wait_for(turn, Obstacle::Sibling { held, siblings: &siblings, arrival }).await?
            }
        };
        let delay = turn.usable_from().since(clock.now());
        if !delay.is_zero() {
            self.was_contended = true;
            self.wait_for(clock.sleep(delay), Obstacle::SiblingsDelay).await?;
        }
        let (path, claim, node_kind) = (held.path.clone(), held.claim.clone(), held.node_kind);
        let held = HeldPath { path, kind, claim, node_kind, turn_among: Some(siblings), reentries: OnceLock::new() };
        Ok((held, PathHold::Reentry(turn, hold)))
    }

    /// Queues for a node on the next path, and waits for its grant.
    async fn take_node(&mut self) -> Result<(HeldPath, PathHold), LockError> {
        let ticket = loop {
            let (has_begun_work, has_gate) = (self.context.has_begun_work(), self.directories().len() > 1);
            let first = self.next_claim(0);
            let granted = match has_gate {
                true => self.wait_for_permit(first).await,
                false => self.wait_for_grant(&first, Obstacle::Queue(&first)).await.map(|()| Some(first)),
            };
            match granted {
                Ok(Some(ticket)) => break ticket,
                Ok(None) => {}
                // Another branch of the caller's work has begun meanwhile, so the shutdown has to let this one through.
                Err(error)
                    if error.kind() == ErrorKind::Shutdown && !has_begun_work && self.context.has_begun_work() => {}
                Err(error) => return Err(error),
            }
            self.ahead = ClaimsAhead::default();
        };
        let (path, kind, claim) = (self.next_path().clone(), self.options.kind, ticket.claim.clone());
        let held = HeldPath { path, kind, claim, node_kind: kind, turn_among: None, reentries: OnceLock::new() };
        Ok((held, PathHold::Node(ticket)))
    }

    /// Holds a semaphore's gate while it waits for a permit.
    ///
    /// Gives `None` if the gate is lost. Our waiting permit and a Curator client's could then each count the other for ever.
    async fn wait_for_permit(&mut self, gate: Ticket) -> Result<Option<Ticket>, LockError> {
        self.wait_for_grant(&gate, Obstacle::Gate(&gate)).await?;
        let permit = self.next_claim(1);
        let gate_is_lost = gate.claim.until(|claim| claim.has_lost_node());
        match select(pin!(gate_is_lost), pin!(self.wait_for_grant(&permit, Obstacle::Queue(&permit)))).await {
            Either::Left(_) => return Ok(None),
            Either::Right((granted, _)) => granted?,
        }
        Ok(Some(permit))
    }

    async fn wait_for_grant(&mut self, ticket: &Ticket, obstacle: Obstacle<'_>) -> Result<(), LockError> {
        let claim = &ticket.claim;
        // A call that makes claims ahead is told when it has somebody in its way. Until then it waits for the server.
        self.wait_for(claim.until(|claim| claim.outcome().is_some() || claim.must_wait()), obstacle).await?;
        if claim.must_wait() {
            (self.ahead, self.most_ahead) = (ClaimsAhead::default(), 0);
            self.watch_taken_nodes();
            self.wait_for(claim.until(|claim| claim.outcome().is_some()), obstacle).await?;
        }
        let grant = claim.grant().ok_or_else(|| self.gave_up(obstacle))?;
        self.most_ahead = self.most_ahead.saturating_add(1);
        self.was_contended |= grant.contended;
        Ok(())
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

    /// Awaits `event`, unless the deadline passes or a recipe ends the call.
    async fn wait_for<T>(&self, event: impl Future<Output = T>, obstacle: Obstacle<'_>) -> Result<T, LockError> {
        // The protocol refuses a try that has somebody in its way, but it knows nothing of siblings.
        let must_not_wait = self.wait() == Wait::TRY && !matches!(obstacle, Obstacle::Queue(_));
        let mut event = pin!(event);
        // The attempt is polled at its deadline, so nothing has to listen to the flag.
        let in_time = poll_fn(|cx| match must_not_wait || self.is_overdue.load(Ordering::Acquire) {
            true => Poll::Ready(Err(self.gave_up(obstacle))),
            false => event.as_mut().poll(cx).map(Ok),
        });
        let Self { client, options, context, taken, began, .. } = self;
        let wait = Waiting { client, options, context, began: *began, taken, path: self.next_path(), obstacle };
        race(pin!(in_time), pin!(async { Err((options.hooks.on_wait)(wait).await) })).await
    }

    /// The directories below a path in which the call needs a node, in order, with the kind of each.
    fn directories(&self) -> Vec<(&'static str, Kind)> {
        match self.options.kind {
            // A try must not fail just because somebody is passing the gate. It counts every earlier permit, and
            // Curator counts all, so the limit holds without the gate, which only keeps waiters in order.
            kind @ Kind::Permit(_) if self.wait() == Wait::TRY => vec![(LEASES, kind)],
            kind @ Kind::Permit(_) => vec![(GATE, Kind::Mutex), (LEASES, kind)],
            kind => vec![("", kind)],
        }
    }

    /// The claim in one of the next path's [directories](Self::directories). It is made now, with those that follow it,
    /// unless it was made ahead.
    fn next_claim(&mut self, directory_index: usize) -> Ticket {
        if let Some(ticket) = self.ahead.take_next() {
            return ticket;
        }
        let directories = self.directories();
        let ticket = self.claim(self.next_path(), directories[directory_index]);
        // Two tries on the same paths could each get some of them, and both fail. One by one, the first path decides.
        let most_ahead = if self.wait() == Wait::TRY { 0 } else { self.most_ahead };
        let paths = self.wanted[self.taken.len()..].iter().take_while(|wanted| wanted.held_by.is_none());
        let following = paths.flat_map(|wanted| directories.iter().map(|directory| (&wanted.path, *directory)));
        let following = following.skip(directory_index + 1).take(most_ahead);
        self.ahead = ClaimsAhead::new(&ticket, following.map(|(path, directory)| self.claim(path, directory)));
        ticket
    }

    fn claim(&self, path: &str, (suffix, kind): (&str, Kind)) -> Ticket {
        let patience = match self.wait() {
            Wait::TRY => Patience::Try,
            Wait::AtMost(_) => Patience::Limited,
            Wait::Forever => Patience::Unlimited,
        };
        let is_gate = suffix == GATE;
        let terms = Terms {
            kind,
            patience,
            batched: self.options.batched,
            has_begun_work: self.context.has_begun_work(),
            reports_wait: patience != Patience::Try && (self.wanted.len() > 1 || is_gate),
            is_gate,
            function: self.options.function,
        };
        let dir = self.client.locate(path, suffix);
        self.client.engine.claim(dir, terms, self.options.identity.clone(), self.loss_flag.clone())
    }

    fn wait(&self) -> Wait {
        self.options.wait(&self.client)
    }

    fn next_path(&self) -> &Arc<str> {
        &self.wanted[self.taken.len()].path
    }

    fn gave_up(&self, obstacle: Obstacle<'_>) -> LockError {
        gave_up(obstacle, self.options.kind, self.wait(), self.was_contended).at(self.next_path())
    }
}

/// Notes which of the `wanted` paths `hold` has, unless a call further in has them too. It walks the shorter of the lists.
fn note_paths_of(hold: &Arc<Hold>, wanted: &mut [Wanted]) {
    if hold.frame.paths.len() < wanted.len() {
        return (0..hold.frame.paths.len()).for_each(|position| note_path(hold, position, wanted));
    }
    for wanted in wanted.iter_mut().filter(|wanted| wanted.held_by.is_none()) {
        wanted.held_by = hold.frame.position(&wanted.path).map(|position| (hold.clone(), position));
    }
}

fn note_path(hold: &Arc<Hold>, position: usize, wanted: &mut [Wanted]) {
    count_step();
    if let Ok(index) = wanted.binary_search_by(|wanted| wanted.path.cmp(&hold.frame.paths[position].path)) {
        wanted[index].held_by.get_or_insert((hold.clone(), position));
    }
}
