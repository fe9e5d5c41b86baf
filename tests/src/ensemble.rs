//! Three real servers, with a proxy on every link.

use std::time::Duration;

use crate::proxy::Traffic;
use crate::wait::{PATIENCE, eventually, retry};
use crate::{Mode, Observer, Port, Proxy, Server, ServerBuilder};

const SIZE: usize = 3;

/// Carries the connections that one server opens to one port of another.
struct PeerLink {
    ends: [usize; 2],
    proxy: Proxy,
}

/// An ensemble of three servers, numbered 0 to 2.
///
/// A server gives up on a silent peer after 5 ticks. Cutting links does not show at once in [`leader`](Self::leader):
/// until then a server keeps its old role.
pub struct Ensemble {
    servers: Vec<Server>,
    links: Vec<PeerLink>,
    _peer_ports: [[Port; 2]; SIZE],
}

impl Ensemble {
    /// The server that [`start_with_non_voter`](Self::start_with_non_voter) makes a ZooKeeper observer.
    pub const NON_VOTER: usize = SIZE - 1;

    /// Starts an ensemble with the default settings, and waits until all servers serve.
    pub async fn start() -> Self {
        Self::start_with(Server::builder()).await
    }

    /// Starts an ensemble of servers with these settings, and waits until all serve.
    pub async fn start_with(settings: ServerBuilder) -> Self {
        Self::launch(settings, None).await
    }

    /// Starts two voting servers and one that only observes, [`NON_VOTER`](Self::NON_VOTER), and waits until all serve.
    pub async fn start_with_non_voter(settings: ServerBuilder) -> Self {
        Self::launch(settings, Some(Self::NON_VOTER)).await
    }

    async fn launch(settings: ServerBuilder, non_voter: Option<usize>) -> Self {
        let peer_ports: [_; SIZE] = std::array::from_fn(|_| [Port::reserve(), Port::reserve()]);
        let (mut servers, mut links) = (Vec::new(), Vec::new());
        for from in 0..SIZE {
            // Elections back off for up to a minute by default, and a healed server would sit that out.
            let mut settings = settings.clone().property("zookeeper.fastleader.maxNotificationInterval", 1000);
            for (to, [quorum, election]) in peer_ports.iter().enumerate() {
                let mut route = |traffic, port: &Port| {
                    if to == from {
                        return port.number();
                    }
                    let proxy = Proxy::carrying(traffic, port.address());
                    let number = proxy.port();
                    links.push(PeerLink { ends: [from, to], proxy });
                    number
                };
                let (quorum, election) = (route(Traffic::Quorum, quorum), route(Traffic::Election, election));
                let role = if non_voter == Some(to) { "observer" } else { "participant" };
                settings = settings.config(format!("server.{}=127.0.0.1:{quorum}:{election}:{role}", to + 1));
            }
            if non_voter == Some(from) {
                settings = settings.config("peerType=observer");
            }
            servers.push(settings.prepare(Some(from + 1)));
        }
        servers.iter().for_each(Server::launch);
        let ensemble = Self { servers, links, _peer_ports: peer_ports };
        ensemble.wait_until_all_serve().await;
        ensemble
    }

    /// One server, to kill, freeze, thaw or ask. Its `restart` waits until it serves, which takes a quorum.
    pub fn server(&self, index: usize) -> &Server {
        &self.servers[index]
    }

    /// Kills these servers if they are running and starts them again, without waiting for them to serve.
    pub fn relaunch(&self, indexes: impl IntoIterator<Item = usize>) {
        indexes.into_iter().for_each(|index| self.servers[index].launch());
    }

    /// The connect string of all servers, without proxies.
    pub fn address(&self) -> String {
        self.servers.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    /// A new session for assertions, on any server. During a partition, take one from a server of the majority.
    pub async fn observer(&self) -> Observer {
        Observer::connect(&self.address()).await
    }

    /// New proxies to all servers, for one client.
    pub fn client_links(&self) -> ClientLinks {
        ClientLinks { proxies: self.servers.iter().map(Server::proxy).collect() }
    }

    /// Ends every session that was granted through `links` now.
    pub async fn expire_sessions(&self, links: &ClientLinks) {
        let leader = self.servers[self.leader().await].socket_address();
        for proxy in &links.proxies {
            proxy.expire_sessions_on(leader).await;
        }
    }

    /// Each server's role, or `None` where it does not serve.
    pub async fn modes(&self) -> [Option<Mode>; SIZE] {
        tokio::join!(self.servers[0].mode(), self.servers[1].mode(), self.servers[2].mode()).into()
    }

    /// Waits for a quorum, and gives its leader.
    pub async fn leader(&self) -> usize {
        self.leader_with_followers("a quorum", None, 1).await
    }

    /// Waits until the other two servers form a quorum of their own, and gives its leader.
    pub async fn leader_without(&self, index: usize) -> usize {
        self.leader_with_followers(&format!("a quorum without server {index}"), Some(index), 1).await
    }

    /// Waits until all servers serve, and gives the two that follow.
    pub async fn followers(&self) -> [usize; 2] {
        let leader = self.wait_until_all_serve().await;
        [(leader + 1) % SIZE, (leader + 2) % SIZE]
    }

    /// Waits until all servers serve, and gives the leader.
    pub async fn wait_until_all_serve(&self) -> usize {
        self.leader_with_followers("all servers to serve", None, 2).await
    }

    /// Pulls the cables between a server and its peers. Its clients still reach it.
    pub fn isolate_by_silence(&self, index: usize) {
        self.peer_links(index).for_each(Proxy::silence);
    }

    /// Resets and refuses the connections between a server and its peers. Its clients still reach it.
    pub fn isolate_by_reset(&self, index: usize) {
        self.peer_links(index).for_each(Proxy::refuse);
    }

    /// Cuts a server off so that its peers see a reset at once, while it hears nothing and carries on in its role.
    pub fn isolate_unnoticed(&self, index: usize) {
        self.isolate_by_silence(index);
        for link in &self.links {
            match link.ends {
                [from, _] if from == index => link.proxy.reset_server_ends(),
                [_, to] if to == index => link.proxy.reset_client_ends(),
                _ => {}
            }
        }
    }

    /// Waits until a ping reply has just passed between a server and a peer. The next is then half a tick away.
    ///
    /// A follower or an observer tells the leader which sessions are alive only in these replies.
    pub async fn wait_for_ping_reply(&self, index: usize) {
        let count = || self.peer_links(index).map(Proxy::ping_replies).sum::<u64>();
        let before = count();
        eventually("a ping reply", || async { count() > before }).await;
    }

    /// Silences the link that carries a server's next ping reply, just ahead of that reply, and waits for this.
    pub async fn silence_before_ping_reply(&self, index: usize) {
        self.peer_links(index).for_each(Proxy::silence_before_ping_reply);
        eventually("a ping reply", || async { self.peer_links(index).any(Proxy::is_silent) }).await;
    }

    /// Delays the traffic between all servers by `each_way`.
    pub fn delay_peer_links(&self, each_way: Duration) {
        self.links.iter().for_each(|link| link.proxy.delay(each_way));
    }

    /// The proxies between a server and its peers.
    pub fn peer_links(&self, index: usize) -> impl Iterator<Item = &Proxy> {
        assert!(index < SIZE, "there is no server {index}");
        self.links.iter().filter(move |link| link.ends.contains(&index)).map(|link| &link.proxy)
    }

    /// Ends every isolation. Delays stay.
    pub fn heal(&self) {
        self.links.iter().for_each(|link| link.proxy.heal());
    }

    async fn leader_with_followers(&self, what: &str, ignored: Option<usize>, followers: usize) -> usize {
        let leader = retry(|| async {
            let modes = self.modes().await;
            let with = |mode| (0..SIZE).filter(move |&index| modes[index] == Some(mode) && Some(index) != ignored);
            match with(Mode::Leader).collect::<Vec<_>>()[..] {
                [leader] if with(Mode::Follower).chain(with(Mode::Observer)).count() >= followers => Ok(leader),
                _ => Err(modes),
            }
        });
        leader.await.unwrap_or_else(|modes| {
            let logs: Vec<_> = self.servers.iter().map(Server::log_tail).collect();
            let logs = logs.join("\n--- the next server's log ---\n");
            panic!("waited {PATIENCE:?} in vain for {what}; the roles are {modes:?}\n{logs}")
        })
    }
}

/// One client's links to the servers of an [`Ensemble`]. Faults on them touch no other client.
pub struct ClientLinks {
    proxies: Vec<Proxy>,
}

impl ClientLinks {
    /// The connect string of all three proxies.
    pub fn address(&self) -> String {
        self.proxies.iter().map(Proxy::address).collect::<Vec<_>>().join(",")
    }

    /// The link to one server.
    pub fn to(&self, index: usize) -> &Proxy {
        &self.proxies[index]
    }

    /// The servers to which the client has a session's connection now.
    pub fn servers_in_use(&self) -> Vec<usize> {
        (0..SIZE).filter(|&index| self.proxies[index].carries_session()).collect()
    }

    /// Waits until the client has a session's connection to exactly one server, and gives that server.
    pub async fn connected_server(&self) -> usize {
        let server = retry(|| async {
            match self.servers_in_use()[..] {
                [server] => Ok(server),
                ref servers => Err(servers.to_vec()),
            }
        });
        server.await.unwrap_or_else(|servers| panic!("the client is connected to {servers:?}, not to one server"))
    }

    /// Refuses the links to the other servers until [`heal`](Self::heal), so that the client settles on this one.
    pub fn allow_only(&self, index: usize) {
        self.to(index).heal();
        (0..SIZE).filter(|&other| other != index).for_each(|other| self.to(other).refuse());
    }

    /// [`Proxy::delay`] on every link.
    pub fn delay(&self, each_way: Duration) {
        self.proxies.iter().for_each(|proxy| proxy.delay(each_way));
    }

    /// [`Proxy::silence`] on every link.
    pub fn silence(&self) {
        self.proxies.iter().for_each(Proxy::silence);
    }

    /// [`Proxy::reset`] on every link.
    pub fn reset(&self) {
        self.proxies.iter().for_each(Proxy::reset);
    }

    /// [`Proxy::refuse`] on every link.
    pub fn refuse(&self) {
        self.proxies.iter().for_each(Proxy::refuse);
    }

    /// [`Proxy::heal`] on every link.
    pub fn heal(&self) {
        self.proxies.iter().for_each(Proxy::heal);
    }
}
