//! The server, and links to it that delay, break and fall silent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::SESSION_TIMEOUT;
use super::ledger::Tally;
use crate::clock::Moment;
use crate::queue::REVOKE;
use crate::store::tree::{Owner, Tree};
use crate::store::{Command, Event, Request, SessionId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outage {
    /// Nothing gets through.
    Silent,
    /// A deposed leader: it answers reads and `sync`, commits nothing, and keeps no session alive.
    NoQuorum,
    Refusing,
}

#[derive(Default)]
struct Link {
    session: Option<Owner>,
    is_up: bool,
    outbound: VecDeque<(Moment, Command)>,
    inbound: VecDeque<(Moment, Event)>,
}

pub(super) struct Network {
    pub(super) tree: Tree,
    /// The tokens of nodes that were removed by force. Nothing can stop their holders in time.
    pub(super) sabotaged: BTreeSet<i64>,
    /// The tokens of nodes that were given a number too near the counter's end.
    pub(super) unusable: BTreeSet<i64>,
    pub(super) tally: Tally,
    rng: Rng,
    links: BTreeMap<(usize, SessionId), Link>,
    expiries: BTreeMap<Owner, Moment>,
    outages: BTreeMap<usize, (Outage, Moment)>,
    last_owner: Owner,
}

/// The server's worst case: a session lasts only this long after its last request has reached the quorum.
fn expiry(now: Moment) -> Moment {
    now + SESSION_TIMEOUT.mul_f64(0.55)
}

/// Appends after a random delay, without overtaking.
fn post<T>(wire: &mut VecDeque<(Moment, T)>, message: T, now: Moment, rng: &mut Rng) {
    let delay = match rng.u8(..40) {
        0 => rng.u64(..30_000),
        1..20 => 0,
        _ => rng.u64(..2000),
    };
    let at = wire.back().map_or(now, |(last, _)| *last).max(now + Duration::from_micros(200 + delay));
    wire.push_back((at, message));
}

impl Network {
    pub(super) fn new(rng: Rng) -> Self {
        let (sabotaged, unusable, tally, links, expiries, outages) = Default::default();
        Self { tree: Tree::new(), sabotaged, unusable, tally, rng, links, expiries, outages, last_owner: 0 }
    }

    pub(super) fn send(&mut self, process: usize, session: SessionId, command: Command, now: Moment) {
        if let Command::Dial { .. } = command {
            self.hang_up((process, session));
        }
        let link = self.links.entry((process, session)).or_default();
        if link.is_up || !matches!(command, Command::Send(_) | Command::Unwatch(_)) {
            post(&mut link.outbound, command, now, &mut self.rng);
        }
    }

    /// Some of the requests in flight still take effect, and their replies are lost.
    fn hang_up(&mut self, key: (usize, SessionId)) {
        let Some(link) = self.links.get_mut(&key) else { return };
        let arriving = if self.outages.contains_key(&key.0) { 0 } else { self.rng.usize(..=link.outbound.len()) };
        let (outbound, closing): (Vec<_>, Vec<_>) =
            link.outbound.drain(..).partition(|(_, command)| !matches!(command, Command::Close));
        link.outbound.extend(closing);
        link.inbound.retain(|(_, event)| matches!(event, Event::Closed));
        link.is_up = false;
        let Some(owner) = link.session.filter(|owner| self.expiries.contains_key(owner)) else { return };
        for (_, command) in outbound.into_iter().take(arriving) {
            if let Command::Send(request) = command {
                drop(self.apply(owner, request));
            }
        }
        self.tree.unwatch_all(owner);
        self.tree.fired.retain(|(watcher, _)| *watcher != owner);
    }

    fn break_link(&mut self, key: (usize, SessionId), now: Moment) {
        self.hang_up(key);
        let link = self.links.entry(key).or_default();
        post(&mut link.inbound, Event::Down("reset".into()), now, &mut self.rng);
    }

    fn apply(&mut self, owner: Owner, request: Request) -> Event {
        let multi = match request {
            Request::CreateFirst { .. } => Some("first create"),
            Request::DeleteAll(_) => Some("batch removal"),
            _ => None,
        };
        let answer = self.tree.apply(owner, "simulated", request);
        if let Some(multi) = multi {
            *self.tally.entry(format!("{multi} {}", if answer.is_ok() { "done" } else { "failed" })).or_default() += 1;
        }
        if let Ok(crate::store::Reply::Created { sequence, zxid: Some(zxid) }) = answer
            && sequence >= i64::from(i32::MAX) - 100
        {
            self.unusable.insert(zxid);
        }
        Event::Answer(answer)
    }

    fn is_stalled(&self, process: usize, command: &Command) -> bool {
        let reads = matches!(command, Command::Send(Request::Sync | Request::List(..) | Request::Read(..)));
        match self.outages.get(&process) {
            _ if !matches!(command, Command::Send(_) | Command::Unwatch(_)) => false,
            Some((Outage::NoQuorum, _)) => !reads,
            outage => outage.is_some(),
        }
    }

    /// The server's side: expiries, and the requests that have arrived.
    pub(super) fn serve(&mut self, now: Moment) {
        self.outages.retain(|_, (_, until)| *until > now);
        while let Some((&owner, _)) = self.expiries.iter().find(|(_, at)| **at <= now) {
            self.end_session(owner, now);
        }
        self.notify(now);
        while let Some((&key, _)) = self.links.iter().find(|(key, link)| {
            link.outbound.front().is_some_and(|(at, command)| *at <= now && !self.is_stalled(key.0, command))
        }) {
            let (_, command) = self.links.get_mut(&key).unwrap().outbound.pop_front().unwrap();
            let event = self.execute(key, command, now);
            self.notify(now);
            let link = self.links.get_mut(&key).unwrap();
            event.into_iter().for_each(|event| post(&mut link.inbound, event, now, &mut self.rng));
        }
    }

    fn execute(&mut self, key: (usize, SessionId), command: Command, now: Moment) -> Option<Event> {
        let outage = self.outages.get(&key.0).map(|(outage, _)| *outage);
        let link = self.links.get_mut(&key)?;
        let alive = link.session.filter(|owner| self.expiries.contains_key(owner));
        if let Some(owner) =
            alive.filter(|_| outage.is_none() && !matches!(command, Command::Dial { resume: false, .. }))
        {
            self.expiries.insert(owner, expiry(now));
        }
        Some(match command {
            Command::Dial { resume, .. } => {
                if outage.is_some_and(|outage| outage != Outage::NoQuorum || !resume || alive.is_none()) {
                    return Some(Event::Down("refused".into()));
                } else if resume && alive.is_none() {
                    return Some(Event::Expired);
                } else if !resume {
                    self.last_owner += 1;
                    link.session = Some(self.last_owner);
                    self.expiries.insert(self.last_owner, expiry(now));
                }
                link.is_up = true;
                Event::Up { timeout: Some(SESSION_TIMEOUT) }
            }
            Command::Send(request) => self.apply(alive?, request),
            Command::Unwatch(watch) => {
                self.tree.unwatch(alive?, watch);
                return None;
            }
            Command::Close => {
                link.is_up = false;
                alive.into_iter().for_each(|owner| self.end_session(owner, now));
                Event::Closed
            }
        })
    }

    fn notify(&mut self, now: Moment) {
        for (owner, event) in self.tree.fired.drain(..) {
            if let Some(link) = self.links.values_mut().find(|link| link.session == Some(owner) && link.is_up) {
                post(&mut link.inbound, event, now, &mut self.rng);
            }
        }
    }

    fn end_session(&mut self, owner: Owner, now: Moment) {
        self.expiries.remove(&owner);
        self.tree.end_session(owner);
        if let Some((&key, _)) = self.links.iter().find(|(_, link)| link.session == Some(owner) && link.is_up) {
            self.break_link(key, now);
        }
    }

    fn is_deaf(&self, process: usize) -> bool {
        matches!(self.outages.get(&process), Some((Outage::Silent, _)))
    }

    /// The events that have reached a process.
    pub(super) fn arrivals(&mut self, process: usize, now: Moment) -> Vec<(SessionId, Event)> {
        let mut events = Vec::new();
        if !self.is_deaf(process) {
            for (&(_, session), link) in self.links.range_mut((process, 0)..(process + 1, 0)) {
                let arrived = link.inbound.iter().take_while(|(at, _)| *at <= now).count();
                events.extend(link.inbound.drain(..arrived).map(|(_, event)| (session, event)));
            }
        }
        // The ZooKeeper store reports the replies of one read before its notifications; the in-process one does not.
        if events.len() > 1 && self.rng.bool() {
            events.sort_by_key(|(_, event)| matches!(event, Event::Fired { .. }));
        }
        events
    }

    pub(super) fn next_event(&self) -> Moment {
        let messages = self.links.iter().flat_map(|(&(process, _), link)| {
            let outbound = link.outbound.front().filter(|(_, command)| !self.is_stalled(process, command));
            let inbound = link.inbound.front().filter(|_| !self.is_deaf(process));
            [outbound.map(|(at, _)| *at), inbound.map(|(at, _)| *at)]
        });
        let timers = self.expiries.values().copied().chain(self.outages.values().map(|(_, until)| *until));
        messages.flatten().chain(timers).min().unwrap_or(Moment::NEVER)
    }

    pub(super) fn reset(&mut self, process: usize, now: Moment) {
        let up = self.links.iter().filter(|(key, link)| key.0 == process && link.is_up);
        up.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.break_link(key, now));
    }

    pub(super) fn cut(&mut self, process: usize, outage: Outage, until: Moment) {
        self.outages.insert(process, (outage, until));
    }

    pub(super) fn close_session(&mut self, process: usize, now: Moment) {
        let Some(owner) = self.links.iter().find_map(|(key, link)| link.session.filter(|_| key.0 == process)) else {
            return;
        };
        let nodes = self.tree.ephemerals().into_iter().filter(|(_, node)| node.owner == owner);
        self.sabotaged.extend(nodes.map(|(_, node)| node.zxid));
        self.end_session(owner, now);
    }

    pub(super) fn delete_node(&mut self) {
        if let Some((path, node)) = self.rng.choice(self.tree.ephemerals()) {
            self.sabotaged.insert(node.zxid);
            self.tree.delete(&path).unwrap();
        }
    }

    pub(super) fn revoke_one(&mut self) {
        if let Some((path, _)) = self.rng.choice(self.tree.ephemerals()) {
            self.tree.apply(0, "", Request::Write(path, REVOKE)).unwrap();
        }
    }

    pub(super) fn delete_empty_dirs(&mut self) {
        for path in self.tree.contents().0.into_iter().rev().filter(|path| !path.contains("_c_")) {
            drop(self.tree.delete(&path));
        }
    }

    pub(super) fn exhaust_counter(&mut self) {
        if let Some((node, _)) = self.rng.choice(self.tree.ephemerals()) {
            self.tree.set_sequence(crate::path::parent(&node).unwrap(), i64::from(i32::MAX) - self.rng.i64(0..3));
        }
    }
}
