//! One connection's requests: those about to be sent, those in flight, and the watches that they have set.
//!
//! Replies come in the order of their requests, so each is matched with the oldest request in flight. All of this is
//! forgotten when the connection ends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::combine::{Operation, combine};
use super::window::Window;
use crate::messages::{Answer, Command, Fault, Reply, Request, WatchId};
use crate::time::Moment;

/// With so many operations under way, their number matters more than one round trip.
const LOADED: usize = 8;
/// Callers move in waves, so a moment with nothing in flight does not end a load.
const LOAD_MEMORY: Duration = Duration::from_millis(50);
/// With so many in flight, a new operation waits briefly for others to share its request.
const CROWDED: usize = 16;
const GATHERING_TIME: Duration = Duration::from_millis(1);
/// So many are company enough.
const GATHERED: usize = 32;

/// Who has sent a request.
pub(super) enum Sender<P> {
    RenewalSync,
    /// With the purpose of the node that it checks, if it checks one.
    RenewalWrite(Option<P>),
    /// One purpose for each operation, with the watch that the operation sets.
    Callers(Vec<(P, Option<WatchId>)>),
}

pub(super) struct InFlight<P> {
    pub(super) sender: Sender<P>,
    pub(super) sent: Moment,
    /// For a write, the end of the lease that its success earns.
    pub(super) earns: Option<Moment>,
    bytes: usize,
}

pub(super) struct Pipeline<P> {
    unsent: Vec<Operation<P>>,
    /// When the oldest of them was queued.
    unsent_since: Moment,
    unwanted_watches: Vec<WatchId>,
    in_flight: VecDeque<InFlight<P>>,
    operations_in_flight: usize,
    /// Until when the load of the latest flush counts.
    loaded_until: Moment,
    /// The last answer, or the last moment at which nothing was in flight.
    last_heard: Moment,
    watches: BTreeMap<WatchId, P>,
    pub(super) window: Window,
}

impl<P> Default for Pipeline<P> {
    fn default() -> Self {
        Self {
            unsent: Vec::new(),
            unsent_since: Moment::default(),
            unwanted_watches: Vec::new(),
            in_flight: VecDeque::new(),
            operations_in_flight: 0,
            loaded_until: Moment::default(),
            last_heard: Moment::default(),
            watches: BTreeMap::new(),
            window: Window::default(),
        }
    }
}

impl<P: Clone> Pipeline<P> {
    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.unwanted_watches.is_empty() && self.in_flight.is_empty()
    }

    pub(super) fn is_loaded(&self, now: Moment) -> bool {
        now < self.loaded_until || self.operations_in_flight + self.unsent.len() >= LOADED
    }

    /// The server's last sign of life, if it owes an answer.
    pub(super) fn waiting_since(&self) -> Option<Moment> {
        (!self.in_flight.is_empty()).then_some(self.last_heard)
    }

    /// The purposes of the callers' operations that are in flight.
    pub(super) fn into_unanswered(self) -> Vec<P> {
        let of_callers = self.in_flight.into_iter().filter_map(|request| match request.sender {
            Sender::Callers(purposes) => Some(purposes),
            Sender::RenewalSync | Sender::RenewalWrite(_) => None,
        });
        of_callers.flatten().map(|(purpose, _)| purpose).collect()
    }

    pub(super) fn push(&mut self, operation: Operation<P>, now: Moment) {
        if self.unsent.is_empty() {
            self.unsent_since = now;
        }
        if let Some(watch) = operation.request.watch() {
            self.watches.insert(watch, operation.purpose.clone());
        }
        self.window.take(operation.bytes);
        self.unsent.push(operation);
    }

    pub(super) fn forget_watch(&mut self, watch: WatchId) -> Option<P> {
        self.watches.remove(&watch)
    }

    pub(super) fn remove_watch(&mut self, watch: WatchId) {
        if self.forget_watch(watch).is_some() {
            self.unwanted_watches.push(watch);
        }
    }

    /// When the unsent operations go out. They wait for company only if many queues keep the server busy anyway.
    pub(super) fn flush_at(&self, many_queues: bool) -> Moment {
        if self.unsent.is_empty() {
            return if self.unwanted_watches.is_empty() { Moment::NEVER } else { Moment::default() };
        }
        let gathers = many_queues && self.operations_in_flight >= CROWDED && self.unsent.len() < GATHERED;
        if gathers { self.unsent_since + GATHERING_TIME } else { self.unsent_since }
    }

    /// Records a renewal's request, which is sent at once and outside the window.
    pub(super) fn start_renewal(&mut self, sender: Sender<P>, earns: Option<Moment>, now: Moment) {
        self.start(InFlight { sender, sent: now, earns, bytes: 0 });
    }

    /// Sends all unsent operations. `offer` is the lease that a write earns.
    pub(super) fn flush(&mut self, offer: Option<Moment>, now: Moment, emit: &mut impl FnMut(Command)) {
        combine(std::mem::take(&mut self.unsent), |group| {
            let bytes = group.iter().map(|operation| operation.bytes).sum();
            let is_write = group[0].request.is_write();
            let (purposes, mut requests): (Vec<_>, Vec<_>) = group
                .into_iter()
                .map(|operation| ((operation.purpose, operation.request.watch()), operation.request))
                .unzip();
            self.operations_in_flight += purposes.len();
            let earns = offer.filter(|_| is_write);
            self.start(InFlight { sender: Sender::Callers(purposes), sent: now, earns, bytes });
            emit(Command::Send(match (requests.len(), is_write) {
                (1, _) => requests.remove(0),
                (_, true) => Request::WriteAll(requests),
                (_, false) => Request::ReadAll(requests),
            }));
        });
        if self.operations_in_flight >= LOADED {
            self.loaded_until = now + LOAD_MEMORY;
        }
        // These go last, since the request that sets one of them may have gone out only just now.
        for watch in std::mem::take(&mut self.unwanted_watches) {
            emit(Command::Unwatch(watch));
        }
    }

    fn start(&mut self, request: InFlight<P>) {
        if self.in_flight.is_empty() {
            self.last_heard = request.sent;
        }
        self.in_flight.push_back(request);
    }

    /// Takes the request that the next answer belongs to.
    pub(super) fn finish_oldest(&mut self, now: Moment, queueing_limit: Duration) -> Option<InFlight<P>> {
        let request = self.in_flight.pop_front()?;
        super::trim(&mut self.in_flight);
        self.last_heard = now;
        self.window.give_back(request.bytes, request.sent, now, queueing_limit);
        if let Sender::Callers(purposes) = &request.sender {
            self.operations_in_flight -= purposes.len();
        }
        Some(request)
    }

    /// Gives each operation of a request its own answer.
    pub(super) fn distribute(&mut self, purposes: Vec<(P, Option<WatchId>)>, answer: Answer) -> Vec<(P, Answer)> {
        let answers = match answer {
            Ok(Reply::Each(answers)) => answers,
            Ok(reply) => vec![Ok(reply)],
            Err(fault) => purposes.iter().map(|_| Err::<Reply, Fault>(fault.clone())).collect(),
        };
        debug_assert_eq!(answers.len(), purposes.len(), "a backend answers each operation of a multi");
        let mut answered = Vec::with_capacity(purposes.len());
        for ((purpose, watch), answer) in purposes.into_iter().zip(answers) {
            // A request that fails sets no watch.
            if let (Some(watch), Err(_)) = (watch, &answer) {
                self.forget_watch(watch);
            }
            answered.push((purpose, answer));
        }
        answered
    }
}
