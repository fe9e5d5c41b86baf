//! At the default settings of clients and servers, an outage that ends within the lease disturbs nobody.

use std::time::Duration;

use tokio::time::sleep;
use zklock_runtime::Client;
use zklock_tests::{ClientLinks, Ensemble, Observer, unique_path};

use crate::caller::{Caller, assert_served_in_order};
use crate::clients::{client_with, default_client};
use crate::leftovers::assert_no_node_left;

/// Longer than the default lease: whoever still holds by then has renewed it since the fault.
const BEYOND_A_LEASE: Duration = Duration::from_secs(11);

/// A holder and three waiters, of which the second shares the holder's client.
struct Queue {
    /// The links of the holder's client.
    links: ClientLinks,
    callers: Vec<Caller>,
    _clients: [Client; 2],
    observer: Observer,
    path: String,
    nodes: Vec<String>,
}

impl Queue {
    async fn with_holder_on(ensemble: &Ensemble, server: usize, client: fn(&str) -> Client) -> Self {
        let (links, observer, path) = (ensemble.client_links(), ensemble.observer().await, unique_path("up"));
        links.allow_only(server);
        let clients = [client(&links.address()), client(&ensemble.address())];
        let (mut callers, mut nodes) = (Vec::new(), Vec::new());
        for client in clients.iter().cycle().take(4) {
            callers.push(Caller::start(&client.lock(&path)));
            nodes = observer.wait_for_children(&path, callers.len()).await;
        }
        callers[0].lock().await;
        links.heal();
        assert_eq!(links.connected_server().await, server);
        Self { links, callers, _clients: clients, observer, path, nodes }
    }

    async fn assert_undisturbed(mut self) {
        self.callers[0].assert_keeps_lock_for(BEYOND_A_LEASE).await;
        assert_eq!(self.observer.children(&self.path).await, self.nodes);
        assert_served_in_order(self.callers).await;
        assert_no_node_left(&self.observer, &self.path).await;
    }
}

async fn queue_on_a_follower() -> (Ensemble, usize, Queue) {
    let ensemble = Ensemble::start().await;
    let [follower, _] = ensemble.followers().await;
    let queue = Queue::with_holder_on(&ensemble, follower, default_client).await;
    (ensemble, follower, queue)
}

#[tokio::test]
async fn short_blips_disturb_nobody() {
    let (_ensemble, _, queue) = queue_on_a_follower().await;
    queue.links.silence();
    sleep(Duration::from_secs(1)).await;
    queue.links.heal();
    queue.links.reset();
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn five_seconds_without_any_server_disturb_nobody() {
    let (_ensemble, _, queue) = queue_on_a_follower().await;
    queue.links.refuse();
    sleep(Duration::from_secs(5)).await;
    queue.links.heal();
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn a_leader_election_disturbs_nobody() {
    let (ensemble, _, queue) = queue_on_a_follower().await;
    let leader = ensemble.leader().await;
    ensemble.server(leader).kill();
    ensemble.leader_without(leader).await;
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn a_rolling_restart_disturbs_nobody() {
    let (ensemble, _, queue) = queue_on_a_follower().await;
    let ([first, second], leader) = (ensemble.followers().await, ensemble.leader().await);
    for server in [first, second, leader] {
        ensemble.server(server).restart().await;
        ensemble.wait_until_all_serve().await;
    }
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn the_death_of_the_holders_server_disturbs_nobody() {
    let (ensemble, own, queue) = queue_on_a_follower().await;
    ensemble.server(own).kill();
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn the_death_of_the_holders_server_disturbs_nobody_when_it_leads() {
    let ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let queue = Queue::with_holder_on(&ensemble, leader, default_client).await;
    ensemble.server(leader).kill();
    queue.assert_undisturbed().await;
}

/// The followers wait out `syncLimit` before they elect another, which takes as long as the default lease.
#[tokio::test]
async fn a_freeze_of_the_leader_disturbs_nobody_with_a_longer_session_timeout() {
    let ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let queue = Queue::with_holder_on(&ensemble, leader, |at| client_with(at, "session_timeout = \"40s\"")).await;
    ensemble.server(leader).freeze();
    ensemble.leader_without(leader).await;
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn a_freeze_of_the_holders_server_disturbs_nobody() {
    let (ensemble, own, queue) = queue_on_a_follower().await;
    ensemble.server(own).freeze();
    queue.assert_undisturbed().await;
}

#[tokio::test]
async fn a_holder_leaves_a_server_that_its_peers_no_longer_hear() {
    let (ensemble, own, queue) = queue_on_a_follower().await;
    ensemble.isolate_by_silence(own);
    queue.assert_undisturbed().await;
}
