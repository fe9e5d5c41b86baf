//! A loopback TCP proxy that injects faults.
//!
//! It runs on plain threads: they ignore a blocked runtime, and sleep far more precisely than tokio's timer.

mod link;
mod quorum_tap;
mod tap;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::link::Link;
use crate::Port;
use crate::wait::{eventually, retry};
use crate::wire::{Session, opcode};

/// What a proxy carries.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Traffic {
    Client,
    Quorum,
    Election,
    /// Another protocol than ZooKeeper's.
    Other,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Fault {
    #[default]
    None,
    Silent,
    RepliesSilent,
    RefusingNew,
    Refusing,
}

/// Which half of a contender's create is lost, once `spared` others have passed.
struct Trap {
    half: Direction,
    spared: usize,
}

/// One direction of all the connections through a proxy.
#[derive(Default)]
struct Lane {
    bytes: u64,
    /// Under a limit on bandwidth, when the bytes that were admitted so far will have passed.
    busy_until: Option<Instant>,
}

#[derive(Default)]
struct State {
    fault: Fault,
    delay: Duration,
    bits_per_second: Option<u32>,
    trap: Option<Trap>,
    /// The opcode of the requests that end their connection.
    fatal_opcode: Option<i32>,
    /// How many more requests of each opcode are throttled.
    to_throttle: BTreeMap<i32, u64>,
    silence_before_ping_reply: bool,
    ping_replies: u64,
    /// Indexed by [`Direction`].
    lanes: [Lane; 2],
    stopped: bool,
    links: Vec<Weak<Link>>,
    accepted: usize,
    requests: BTreeMap<i32, u64>,
    sessions: Vec<Session>,
}

struct Shared {
    upstream: SocketAddr,
    traffic: Traffic,
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }
}

/// A link to a server that a test can slow down, silence and cut. Dropping it resets its connections.
///
/// It passes any bytes, TLS too; the methods about requests and sessions need ZooKeeper's plain protocol.
pub struct Proxy {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
    port: Port,
}

impl Proxy {
    /// Starts a proxy to `upstream`, a loopback address such as `127.0.0.1:2181`.
    pub fn start(upstream: &str) -> Self {
        Self::carrying(Traffic::Client, loopback(upstream))
    }

    /// Starts a proxy to a server that is not ZooKeeper. It does not look into what it carries.
    pub fn start_opaque(upstream: &str) -> Self {
        Self::carrying(Traffic::Other, loopback(upstream))
    }

    pub(crate) fn carrying(traffic: Traffic, upstream: SocketAddr) -> Self {
        let shared = Arc::new(Shared { upstream, traffic, state: Mutex::default(), changed: Condvar::new() });
        let port = Port::reserve();
        let (listener, accepting) = (port.listen(), shared.clone());
        let acceptor = std::thread::spawn(move || link::accept(&listener, &accepting));
        Self { shared, acceptor: Some(acceptor), port }
    }

    /// `127.0.0.1:<port>`: a connect string.
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// Delays bytes by `each_way` in each direction, without limiting how many are in flight.
    pub fn delay(&self, each_way: Duration) {
        self.shared.state().delay = each_way;
    }

    /// Lets at most `bits_per_second` through in each direction, over all connections. The rest waits in order.
    pub fn limit_bandwidth(&self, bits_per_second: u32) {
        self.shared.state().bits_per_second = Some(bits_per_second);
    }

    /// Resets the connection in place of every request with this [`opcode`], until [`heal`](Self::heal).
    pub fn hang_up_on(&self, opcode: i32) {
        self.shared.state().fatal_opcode = Some(opcode);
    }

    /// Answers the next `count` requests with this [`opcode`] as an overloaded server does: "throttled", in their turn
    /// and without applying them. A [`heal`](Self::heal) ends it early.
    pub fn throttle(&self, opcode: i32, count: u64) {
        self.shared.state().to_throttle.insert(opcode, count);
    }

    /// Pulls the cable: bytes and closes are held back, and new connections hang, until [`heal`](Self::heal).
    pub fn silence(&self) {
        self.shared.change(|state| state.fault = Fault::Silent);
    }

    /// Lets requests through and holds their replies back, until [`heal`](Self::heal).
    pub fn silence_replies(&self) {
        self.shared.change(|state| state.fault = Fault::RepliesSilent);
    }

    /// Resets every connection, losing the bytes that are held back. New connections are not affected.
    pub fn reset(&self) {
        let links = std::mem::take(&mut self.shared.state().links);
        links.iter().filter_map(Weak::upgrade).for_each(|link| link.reset());
    }

    /// Resets every connection, and each new one as soon as it is accepted, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.shared.change(|state| state.fault = Fault::Refusing);
        self.reset();
    }

    /// Resets each new connection as soon as it is accepted, until [`heal`](Self::heal). The open ones carry on.
    pub fn refuse_new(&self) {
        self.shared.change(|state| state.fault = Fault::RefusingNew);
    }

    /// Ends a silence, a refusal, hanging up and throttling, and delivers what was held back. A [`delay`](Self::delay)
    /// and a limit on bandwidth stay.
    pub fn heal(&self) {
        self.shared.change(|state| {
            (state.fault, state.fatal_opcode, state.silence_before_ping_reply) = (Fault::None, None, false);
            state.to_throttle.clear();
        });
    }

    /// Once: when the server has created an ephemeral sequential node, alone or in a multi, resets the connection in
    /// place of the reply. Creates that fail pass untouched.
    pub fn lose_next_create_reply(&self) {
        self.lose_create_reply_after(0);
    }

    /// As [`lose_next_create_reply`](Self::lose_next_create_reply), once `spared` such replies have passed.
    pub fn lose_create_reply_after(&self, spared: usize) {
        self.shared.state().trap = Some(Trap { half: Direction::Replies, spared });
    }

    /// Once: resets the connection in place of a request to create an ephemeral sequential node, alone or in a multi.
    pub fn lose_next_create_request(&self) {
        self.shared.state().trap = Some(Trap { half: Direction::Requests, spared: 0 });
    }

    /// Waits until the request or reply that was to be lost has been lost.
    pub async fn wait_for_lost_create(&self) {
        eventually("a create passes the proxy", || async { self.shared.state().trap.is_none() }).await;
    }

    /// How many connections are open.
    pub fn live_connections(&self) -> usize {
        self.shared.state().links.iter().filter(|link| link.strong_count() > 0).count()
    }

    /// How many connections were ever made, refused ones included.
    pub fn accepted_connections(&self) -> usize {
        self.shared.state().accepted
    }

    /// How many requests with this [`opcode`] clients have sent.
    pub fn requests(&self, opcode: i32) -> u64 {
        self.shared.state().requests.get(&opcode).copied().unwrap_or(0)
    }

    /// How many requests clients have sent, by [`opcode`].
    pub fn request_counts(&self) -> BTreeMap<i32, u64> {
        self.shared.state().requests.clone()
    }

    /// How many requests clients have sent, apart from pings.
    pub fn total_requests(&self) -> u64 {
        self.request_counts().iter().filter(|(code, _)| **code != opcode::PING).map(|(_, count)| count).sum()
    }

    /// How many bytes clients have sent.
    pub fn request_bytes(&self) -> u64 {
        self.shared.state().lanes[Direction::Requests as usize].bytes
    }

    /// How many bytes the server has sent.
    pub fn reply_bytes(&self) -> u64 {
        self.shared.state().lanes[Direction::Replies as usize].bytes
    }

    /// The ids of all sessions that were ever granted through this proxy, oldest first.
    pub fn sessions(&self) -> Vec<i64> {
        self.shared.state().sessions.iter().map(|session| session.id).collect()
    }

    /// Ends all of [`sessions`](Self::sessions) on the server now, whatever the state of the link.
    pub async fn expire_sessions(&self) {
        self.expire_sessions_on(self.shared.upstream).await;
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.number()
    }

    /// How many ping replies followers and observers have sent over this link.
    pub(crate) fn ping_replies(&self) -> u64 {
        self.shared.state().ping_replies
    }

    /// Goes [silent](Self::silence) when the next ping reply arrives, and holds that reply back too.
    pub(crate) fn silence_before_ping_reply(&self) {
        self.shared.state().silence_before_ping_reply = true;
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.shared.state().fault == Fault::Silent
    }

    pub(crate) fn carries_session(&self) -> bool {
        self.links().iter().any(|link| link.carries_session())
    }

    /// During a silence, only the side that dialled notices.
    pub(crate) fn reset_client_ends(&self) {
        self.links().iter().for_each(|link| link.reset_client_end());
    }

    /// During a silence, only the side that was dialled notices.
    pub(crate) fn reset_server_ends(&self) {
        self.links().iter().for_each(|link| link.reset_server_end());
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.shared.state().links.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) async fn expire_sessions_on(&self, server: SocketAddr) {
        let sessions = self.shared.state().sessions.clone();
        for session in sessions {
            let outcome = retry(|| session.expire(server)).await;
            outcome.unwrap_or_else(|error| panic!("cannot expire session {:#x} on {server}: {error}", session.id));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        self.refuse();
        // Only a connection wakes a thread that is blocked in `accept`.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.port.address()), self.acceptor.take()) {
            let _ = acceptor.join();
        }
    }
}

fn loopback(text: &str) -> SocketAddr {
    let address = text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback());
    address.unwrap_or_else(|| panic!("{text:?} is not a loopback address"))
}
