//! One long wait of a call that holds locks: its timer, its notices, and what has been found out about it.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use super::graph::Resource;
use super::ring::Ring;
use crate::engine::clock::Alarm;
use crate::engine::{Claim, Engine, Handle, Ticket};
use crate::error::ErrorKind;
use crate::names::{Access, Kind, Notice};
use crate::protocol::{ClaimId, Patience, Refusal, Terms};
use crate::signal::{Listener, Signal, lock};
use crate::time::Moment;

/// A lock, or a turn among its re-entries, that stays held until the wait is over.
#[derive(Clone)]
pub(crate) struct Holding {
    pub(crate) claim: Arc<Claim>,
    pub(crate) kind: Kind,
    /// 0 for the lock itself.
    pub(crate) turn: u64,
    /// Whether the chain has taken it through another client than the one that waits.
    pub(crate) is_of_other_client: bool,
}

impl Holding {
    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }

    /// The name of its node, unless that is known to be gone.
    pub(super) fn node(&self) -> Option<&Arc<str>> {
        let grant = self.claim.outcome()?.as_ref().ok()?;
        (!self.claim.is_void()).then_some(&grant.node)
    }
}

/// What a call waits for.
pub(crate) struct Wanted {
    /// The call's own claim or, if it waits for a turn, the claim that it would re-enter.
    pub(super) claim: Arc<Claim>,
    pub(super) claim_id: Option<ClaimId>,
    /// 0 for the lock itself.
    pub(super) turn: u64,
    /// Of the calls that wait for one turn, those with a lower number are ahead.
    pub(super) arrival: u64,
    pub(super) kind: Kind,
}

impl Wanted {
    pub(crate) fn node(ticket: &Ticket, kind: Kind) -> Self {
        Self { claim: ticket.claim.clone(), claim_id: ticket.id, turn: 0, arrival: 0, kind }
    }

    pub(crate) fn turn(claim: Arc<Claim>, turn: u64, arrival: u64, kind: Kind) -> Self {
        Self { claim, claim_id: None, turn, arrival, kind }
    }

    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }
}

/// A writer that is queued ahead of a waiting reader.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Writer {
    /// The name of its node or, among re-entries, of its wait.
    pub(super) name: Arc<str>,
    pub(super) is_unlimited: bool,
}

/// The notices about one holding.
pub(super) struct Published {
    pub(super) holding: Holding,
    pub(super) at: Moment,
    /// The latest one.
    notice: Notice,
    first: Ticket,
    acknowledgement: Option<Ticket>,
}

impl Published {
    /// Whether it has to be published anew, if at all. One that an ACL forbids is kept, and so not tried again.
    fn has_lapsed(&self) -> bool {
        let has_lapsed = |ticket: &Ticket| match ticket.claim.outcome() {
            Some(Err(Refusal::Failed(error))) => error.kind() != ErrorKind::Denied,
            // A revocation overwrites the text.
            _ => ticket.claim.is_void() || ticket.claim.is_revoked(),
        };
        self.holding.node().is_none()
            || has_lapsed(&self.first)
            || self.acknowledgement.as_ref().is_some_and(has_lapsed)
    }
}

pub(super) struct Wait {
    /// Counts the waits of one client.
    pub(super) number: u64,
    pub(super) client: Arc<Handle>,
    pub(super) wanted: Wanted,
    pub(super) has_deadline: bool,
    /// It is a function because many waits may share one long chain.
    pub(super) holdings: Box<dyn Fn() -> Vec<Holding> + Send + Sync>,
    /// Raised when the call has to fail.
    signal: Signal,
    /// Tickets and alarms are made and dropped outside this mutex.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Its name in notices. A reader gets a new one when the writer ahead of it changes, since that is another wait.
    name: Arc<str>,
    writer: Option<Writer>,
    published: Vec<Published>,
    /// The confirmed ring in which the last round found it.
    ring: Option<Ring>,
    phase: Phase,
    timer: Option<Alarm>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Waiting,
    /// It has been chosen to end its ring, and its caller has not been polled since.
    Failing,
    Over,
}

fn new_name(number: u64) -> Arc<str> {
    format!("{number}@{}", uuid::Uuid::new_v4().simple()).into()
}

impl Wait {
    fn engine(&self) -> &Arc<Engine> {
        &self.client.engine
    }

    pub(super) fn name(&self) -> Arc<str> {
        lock(&self.state).name.clone()
    }

    /// A claim may have been decided long before its caller is polled.
    pub(super) fn is_waiting(&self) -> bool {
        let is_decided = self.wanted.turn == 0 && self.wanted.claim.outcome().is_some();
        !is_decided && lock(&self.state).phase == Phase::Waiting
    }

    pub(super) fn writer(&self) -> Option<Writer> {
        lock(&self.state).writer.clone()
    }

    pub(super) fn set_writer(&self, writer: Option<Writer>) {
        let mut state = lock(&self.state);
        if state.writer != writer {
            (state.writer, state.name, state.ring) = (writer, new_name(self.number), None);
            drop(state);
            self.withdraw(|_| true);
        }
    }

    /// The holdings that it has published, each with the moment at which it did.
    pub(super) fn published(&self) -> Vec<(Holding, Moment)> {
        self.withdraw(Published::has_lapsed);
        lock(&self.state).published.iter().map(|published| (published.holding.clone(), published.at)).collect()
    }

    pub(super) fn withdraw(&self, is_chosen: impl Fn(&Published) -> bool) {
        let withdrawn: Vec<_> = lock(&self.state).published.extract_if(.., |published| is_chosen(published)).collect();
        drop(withdrawn);
    }

    pub(super) fn publish(&self, holding: Holding, identity: String) {
        let wants = match (self.wanted.kind, self.writer()) {
            (Kind::Read, None) => Access::Read,
            (Kind::Read, Some(writer)) if writer.is_unlimited => Access::ReadBehindUnlimitedWriter,
            (Kind::Read, Some(_)) => Access::ReadBehindWriter,
            _ => Access::Exclusive,
        };
        let notice = Notice {
            wait: self.name(),
            seen: 0,
            has_deadline: self.has_deadline,
            holds_as_reader: holding.kind == Kind::Read,
            holds_turn: holding.turn,
            wants,
            wants_turn: self.wanted.turn,
            wants_dir: self.wanted.claim.dir.clone(),
            identity,
        };
        let Some(first) = self.post(&holding.claim.dir, &notice) else { return };
        let published = Published { holding, at: self.engine().clock.now(), notice, first, acknowledgement: None };
        let mut state = lock(&self.state);
        if state.phase != Phase::Over {
            state.published.push(published);
        }
    }

    /// Makes known that the wait is still going on, now that the notice with the zxid `seen` has been read.
    pub(super) fn acknowledge(&self, resource: &Resource, seen: i64) {
        let is_due =
            |published: &&mut Published| published.holding.resource() == *resource && published.notice.seen < seen;
        let notice = lock(&self.state).published.iter_mut().find(is_due).map(|published| published.notice.clone());
        let Some(notice) = notice.map(|notice| Notice { seen, ..notice }) else { return };
        let mut ticket = self.post(&resource.0, &notice);
        if let Some(published) = lock(&self.state).published.iter_mut().find(is_due) {
            published.notice = notice;
            std::mem::swap(&mut published.acknowledgement, &mut ticket);
        }
    }

    /// Gives `None` if the wait is over.
    fn post(&self, dir: &str, notice: &Notice) -> Option<Ticket> {
        let terms = Terms {
            kind: Kind::Notice,
            patience: Patience::Limited,
            batched: false,
            nested: true,
            reports_wait: false,
        };
        self.is_waiting().then(|| self.engine().claim(Notice::directory(dir), terms, Some(notice.to_string().into())))
    }

    pub(super) fn set_ring(&self, ring: Option<Ring>) {
        lock(&self.state).ring = ring;
    }

    pub(super) fn fail(&self, ring: Ring) {
        let mut state = lock(&self.state);
        if state.phase == Phase::Waiting {
            (state.phase, state.ring) = (Phase::Failing, Some(ring));
        }
        drop(state);
        self.signal.raise();
    }

    /// Each wait has a timer of its own, because in-process a timer lasts only as long as its caller's runtime.
    fn tick(self: &Arc<Self>) {
        let engine = self.engine();
        let length = engine.detector.tick_length();
        let tick = Tick { wait: Arc::downgrade(self), start: engine.clock.now(), length };
        let mut timer = Some(engine.clock.alarm(length, &Arc::new(tick).into()));
        let mut state = lock(&self.state);
        if state.phase != Phase::Over {
            std::mem::swap(&mut state.timer, &mut timer);
        }
        drop(state);
        super::start_round_if_due(engine);
    }
}

struct Tick {
    wait: Weak<Wait>,
    start: Moment,
    length: Duration,
}

impl Wake for Tick {
    fn wake(self: Arc<Self>) {
        // An alarm rings early when its runtime ends, or if there is none. Another one would only do the same.
        if let Some(wait) = self.wait.upgrade()
            && wait.engine().clock.now() >= self.start + self.length / 2
        {
            wait.tick();
        }
    }
}

/// Keeps a wait in its client's search for rings. Dropping it withdraws all that has been published for it.
pub(crate) struct Registration {
    wait: Arc<Wait>,
    listener: Listener,
}

impl Registration {
    pub(crate) fn new(
        client: &Arc<Handle>,
        wanted: Wanted,
        has_deadline: bool,
        holdings: Box<dyn Fn() -> Vec<Holding> + Send + Sync>,
    ) -> Self {
        let wait = client.engine.detector.add(|number| {
            let state = Mutex::new(State { name: new_name(number), ..State::default() });
            Wait { number, client: client.clone(), wanted, has_deadline, holdings, signal: Signal::default(), state }
        });
        let registration = Self { listener: wait.signal.listener(), wait };
        registration.wait.tick();
        registration
    }

    /// Ready if this is the wait that has to fail.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ring> {
        self.listener.arm(cx);
        let state = lock(&self.wait.state);
        state.ring.as_ref().filter(|_| state.phase == Phase::Failing).cloned().map_or(Poll::Pending, Poll::Ready)
    }

    /// The confirmed ring that it is in.
    pub(crate) fn ring(&self) -> Option<Ring> {
        lock(&self.wait.state).ring.clone()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.wait.engine().detector.remove(&self.wait);
        let over = State { phase: Phase::Over, ..State::default() };
        let leftovers = std::mem::replace(&mut *lock(&self.wait.state), over);
        drop(leftovers);
    }
}
