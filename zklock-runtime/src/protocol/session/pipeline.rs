//! One connection's requests: those about to be sent, those in flight, and the watches that they have set.
//!
//! Replies come in the order of their requests, so each is matched with the oldest request in flight. All of this is
//! forgotten when the connection ends.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::combine::{Operation, combine};
use super::large_reads::{ReadSpeed, ReadTarget};
use super::window::Window;
use crate::messages::{Command, Fault, Reply, Request, Response, WatchId};
use crate::protocol::context::Purpose;
use crate::time::Moment;

/// With so many operations in flight, a new operation waits briefly for others to share its request.
const CROWDED: usize = 16;
const GATHERING_TIME: Duration = Duration::from_millis(1);
/// The operations go out at once when so many are queued.
const GATHERED: usize = 32;

/// On whose behalf a request was sent.
pub(super) enum Origin {
    RenewalSync,
    /// The write checks a node if the session has one, and then has that node's purpose.
    RenewalWrite(Option<Purpose>),
    Callers(Vec<SentOperation>),
}

/// What is kept of an operation while its request is in flight.
pub(super) struct SentOperation {
    purpose: Purpose,
    watch: Option<WatchId>,
    pub(super) target: Option<ReadTarget>,
    /// The bytes that were expected of it, without the allowance.
    pub(super) estimate: usize,
}

impl SentOperation {
    /// Parts an operation into what is kept and the request that goes out.
    fn split_off(operation: Operation) -> (Self, Request) {
        let Operation { request, purpose, bytes, speed, allowance, .. } = operation;
        let (watch, target) = (request.watch(), ReadTarget::of(&request));
        let request = match (&target, speed) {
            (Some(target), ReadSpeed::Refused(_)) => target.substitute(),
            _ => request,
        };
        (Self { purpose, watch, target, estimate: bytes - allowance }, request)
    }
}

pub(super) struct InFlight {
    pub(super) origin: Origin,
    pub(super) sent: Moment,
    /// For a write, the end of the lease that its success earns.
    pub(super) earns: Option<Moment>,
    pub(super) speed: ReadSpeed,
    bytes: usize,
}

impl InFlight {
    pub(super) fn operations(&self) -> &[SentOperation] {
        if let Origin::Callers(operations) = &self.origin { operations } else { &[] }
    }
}

/// The way of a read that [needs a fresh lease](ReadSpeed::needs_fresh_lease). It waits for the responses to all earlier
/// operations, and then for a renewal. Later operations wait until it is sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SlowRead {
    #[default]
    None,
    AwaitingRenewal,
    /// The renewal's `sync` is in flight.
    AwaitingSync,
    /// The read may follow the renewal's write.
    MayGo,
}

#[derive(Default)]
pub(super) struct Pipeline {
    unsent: Vec<Operation>,
    /// When the oldest unsent operation was queued.
    unsent_since: Moment,
    unwanted_watches: Vec<WatchId>,
    in_flight: VecDeque<InFlight>,
    operations_in_flight: usize,
    /// The last response, or the last moment at which nothing was in flight.
    last_heard: Moment,
    slow_read: SlowRead,
    /// Whether a large response has arrived since the response to a renewal's write.
    pub(super) carries_large_responses: bool,
    pub(super) watches: BTreeMap<WatchId, Purpose>,
    pub(super) window: Window,
}

impl Pipeline {
    pub(super) fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.unwanted_watches.is_empty() && self.in_flight.is_empty()
    }

    /// When the server last showed a sign of life, if it owes a response.
    pub(super) fn waiting_since(&self) -> Option<Moment> {
        (!self.in_flight.is_empty()).then_some(self.last_heard)
    }

    /// The request whose response comes next.
    pub(super) fn oldest(&self) -> Option<&InFlight> {
        self.in_flight.front()
    }

    pub(super) fn into_purposes_in_flight(self) -> Vec<Purpose> {
        self.in_flight.iter().flat_map(InFlight::operations).map(|operation| operation.purpose.clone()).collect()
    }

    /// How long the oldest request's response has been on its way, apart from the round trip and from earlier responses.
    pub(super) fn transfer_time(&self, now: Moment) -> Duration {
        let latency = self.oldest().map_or(Duration::ZERO, |request| now.since(request.sent));
        now.since(self.last_heard).min(latency.saturating_sub(self.window.round_trip()))
    }

    pub(super) fn push(&mut self, operation: Operation, now: Moment) {
        if self.unsent.is_empty() {
            self.unsent_since = now;
        }
        if let Some(watch) = operation.request.watch() {
            self.watches.insert(watch, operation.purpose.clone());
        }
        self.window.take(operation.bytes);
        self.unsent.push(operation);
    }

    pub(super) fn remove_watch(&mut self, watch: WatchId) {
        if self.watches.remove(&watch).is_some() {
            self.unwanted_watches.push(watch);
        }
    }

    /// When the unsent operations go out. They wait for more only if many queues keep the server busy anyway.
    pub(super) fn flush_at(&self, many_queues: bool) -> Moment {
        if self.is_slow_read_next() && self.slow_read != SlowRead::MayGo && !self.may_renew_for_slow_read() {
            return Moment::NEVER;
        }
        if self.unsent.is_empty() {
            return if self.unwanted_watches.is_empty() { Moment::NEVER } else { Moment::default() };
        }
        let gathers = many_queues && self.operations_in_flight >= CROWDED && self.unsent.len() < GATHERED;
        if gathers { self.unsent_since + GATHERING_TIME } else { self.unsent_since }
    }

    /// Records a renewal's request, which is sent at once and outside the window.
    pub(super) fn start_renewal(&mut self, origin: Origin, earns: Option<Moment>, now: Moment) {
        if matches!((&origin, self.slow_read), (Origin::RenewalSync, SlowRead::AwaitingRenewal)) {
            self.slow_read = SlowRead::AwaitingSync;
        }
        self.start(InFlight { origin, sent: now, earns, speed: ReadSpeed::Prompt, bytes: 0 });
    }

    /// Whether a slow read waits for a renewal to begin.
    pub(super) fn wants_renewal(&mut self) -> bool {
        if self.may_renew_for_slow_read() {
            self.slow_read = SlowRead::AwaitingRenewal;
        }
        self.slow_read == SlowRead::AwaitingRenewal
    }

    fn is_slow_read_next(&self) -> bool {
        self.unsent.first().is_some_and(|next| next.speed.needs_fresh_lease())
    }

    fn may_renew_for_slow_read(&self) -> bool {
        self.slow_read == SlowRead::None && self.is_slow_read_next() && self.operations_in_flight == 0
    }

    /// Takes the unsent operations up to the first slow read that has to wait.
    fn take_sendable(&mut self) -> Vec<Operation> {
        let mut slow_reads = (0..self.unsent.len()).filter(|&index| self.unsent[index].speed.needs_fresh_lease());
        if self.slow_read == SlowRead::MayGo && slow_reads.next().is_some() {
            self.slow_read = SlowRead::None;
        }
        let end = slow_reads.next().unwrap_or(self.unsent.len());
        let held_back = self.unsent.split_off(end);
        std::mem::replace(&mut self.unsent, held_back)
    }

    /// Sends the unsent operations. `offer` is the lease that a write earns.
    pub(super) fn flush(&mut self, offer: Option<Moment>, now: Moment, emit: &mut impl FnMut(Command)) {
        combine(self.take_sendable(), |group| {
            let bytes = group.iter().map(|operation| operation.bytes).sum();
            let (is_write, speed) = (group[0].request.is_write(), group[0].speed);
            let (operations, mut requests): (Vec<_>, Vec<_>) = group.into_iter().map(SentOperation::split_off).unzip();
            self.operations_in_flight += operations.len();
            let earns = offer.filter(|_| is_write);
            self.start(InFlight { origin: Origin::Callers(operations), sent: now, earns, speed, bytes });
            emit(Command::Send(match (requests.len(), is_write) {
                (1, _) => requests.remove(0),
                (_, true) => Request::WriteAll(requests),
                (_, false) => Request::ReadAll(requests),
            }));
        });
        // A watch can be removed only after the request that sets it has gone out.
        if self.unsent.is_empty() {
            std::mem::take(&mut self.unwanted_watches).into_iter().map(Command::Unwatch).for_each(emit);
        }
    }

    fn start(&mut self, request: InFlight) {
        if self.in_flight.is_empty() {
            self.last_heard = request.sent;
        }
        self.in_flight.push_back(request);
    }

    /// Takes the request that the next response belongs to.
    pub(super) fn finish_oldest(&mut self, now: Moment, queueing_limit: Duration) -> Option<InFlight> {
        let request = self.in_flight.pop_front()?;
        super::trim(&mut self.in_flight);
        self.last_heard = now;
        self.window.give_back(request.bytes, request.sent, now, queueing_limit);
        self.operations_in_flight -= request.operations().len();
        if request.operations().iter().any(|operation| operation.target.is_some()) {
            self.window.forget_guesses();
        }
        match (&request.origin, self.slow_read) {
            (Origin::RenewalSync, SlowRead::AwaitingSync) => self.slow_read = SlowRead::MayGo,
            (Origin::RenewalWrite(_), _) => self.carries_large_responses = false,
            _ => {}
        }
        Some(request)
    }

    /// Gives each operation of a request its own response.
    pub(super) fn distribute(&mut self, purposes: Vec<SentOperation>, response: Response) -> Vec<(Purpose, Response)> {
        let responses = match response {
            Ok(Reply::Each(responses)) => responses,
            Ok(reply) => vec![Ok(reply)],
            Err(fault) => purposes.iter().map(|_| Err::<Reply, Fault>(fault.clone())).collect(),
        };
        debug_assert_eq!(responses.len(), purposes.len(), "a backend answers each operation of a multi");
        let mut distributed = Vec::with_capacity(purposes.len());
        for (SentOperation { purpose, watch, .. }, response) in purposes.into_iter().zip(responses) {
            // A request that fails sets no watch.
            if let (Some(watch), Err(_)) = (watch, &response) {
                self.watches.remove(&watch);
            }
            distributed.push((purpose, response));
        }
        distributed
    }
}
