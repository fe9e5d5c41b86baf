//! At the default settings of clients and servers, an outage that ends within the lease disturbs nobody.

use std::time::Duration;

use tokio::time::sleep;
use zklock_runtime::Client;
use zklock_tests::{ClientBuilder, ClientLinks, Ensemble, Observer, default_client};

use crate::caller::assert_served_in_order;
use crate::kinds::{Together, for_every_kind};

/// Longer than the default lease: whoever still holds by then has renewed it since the fault.
const BEYOND_A_LEASE: Duration = Duration::from_secs(11);

/// The clients of a holder and three waiters on every kind of lock. The second waiter shares the holder's client.
struct Queues {
    /// The links of the holders' client.
    links: ClientLinks,
    clients: [Client; 2],
    observer: Observer,
    server: usize,
}

impl Queues {
    async fn with_holders_on(ensemble: &Ensemble, server: usize, client: fn(&str) -> Client) -> Self {
        let links = ensemble.client_links();
        links.allow_only(server);
        let clients = [client(&links.address()), client(&ensemble.address())];
        Self { links, clients, observer: ensemble.observer().await, server }
    }

    /// Forms the queues, brings `fault` about once, and asserts that nobody has lost a lock or a place.
    async fn assert_undisturbed_by(&self, fault: impl AsyncFn()) {
        let Self { links, clients: [own, other], observer, server } = self;
        let together = Together::new();
        for_every_kind(async |resource| {
            let mut callers = vec![resource.holder(&resource.lock(own), observer).await];
            for lock in [resource.rival(other), resource.rival(own), resource.lock(other)] {
                callers.push(resource.waiter(&lock, observer).await);
            }
            let nodes = resource.queue(observer).await;

            let step = async || {
                links.heal();
                assert_eq!(links.connected_server().await, *server);
                fault().await;
            };
            together.once(step).await;
            callers[0].assert_keeps_lock_for(BEYOND_A_LEASE).await;
            assert_eq!(resource.queue(observer).await, nodes);
            assert_served_in_order(callers).await;
            resource.assert_no_node_left(observer).await;
        })
        .await;
    }
}

async fn queues_on_a_follower() -> (Ensemble, usize, Queues) {
    let ensemble = Ensemble::start().await;
    let [follower, _] = ensemble.followers().await;
    let queues = Queues::with_holders_on(&ensemble, follower, default_client).await;
    (ensemble, follower, queues)
}

#[tokio::test]
async fn short_blips_disturb_nobody() {
    let (_ensemble, _, queues) = queues_on_a_follower().await;
    let fault = async || {
        queues.links.silence();
        sleep(Duration::from_secs(1)).await;
        queues.links.heal();
        queues.links.reset();
    };
    queues.assert_undisturbed_by(fault).await;
}

#[tokio::test]
async fn five_seconds_without_any_server_disturb_nobody() {
    let (_ensemble, _, queues) = queues_on_a_follower().await;
    let fault = async || {
        queues.links.refuse();
        sleep(Duration::from_secs(5)).await;
        queues.links.heal();
    };
    queues.assert_undisturbed_by(fault).await;
}

#[tokio::test]
async fn a_leader_election_disturbs_nobody() {
    let (ensemble, _, queues) = queues_on_a_follower().await;
    let fault = async || {
        let leader = ensemble.leader().await;
        ensemble.server(leader).kill();
        ensemble.leader_without(leader).await;
    };
    queues.assert_undisturbed_by(fault).await;
}

#[tokio::test]
async fn a_rolling_restart_disturbs_nobody() {
    let (ensemble, _, queues) = queues_on_a_follower().await;
    let fault = async || {
        let ([first, second], leader) = (ensemble.followers().await, ensemble.leader().await);
        for server in [first, second, leader] {
            ensemble.server(server).restart().await;
            ensemble.wait_until_all_serve().await;
        }
    };
    queues.assert_undisturbed_by(fault).await;
}

#[tokio::test]
async fn the_death_of_the_holders_server_disturbs_nobody() {
    let (ensemble, own, queues) = queues_on_a_follower().await;
    queues.assert_undisturbed_by(async || ensemble.server(own).kill()).await;
}

#[tokio::test]
async fn the_death_of_the_holders_server_disturbs_nobody_when_it_leads() {
    let ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let queues = Queues::with_holders_on(&ensemble, leader, default_client).await;
    queues.assert_undisturbed_by(async || ensemble.server(leader).kill()).await;
}

/// The followers wait out `syncLimit` before they elect another, which takes as long as the default lease.
#[tokio::test]
async fn a_freeze_of_the_leader_disturbs_nobody_with_a_longer_session_timeout() {
    let ensemble = Ensemble::start().await;
    let leader = ensemble.leader().await;
    let queues = Queues::with_holders_on(&ensemble, leader, |at| {
        ClientBuilder::new(at).set("session_timeout", "40s").set("connect_timeout", "40s").build()
    })
    .await;
    let fault = async || {
        ensemble.server(leader).freeze();
        ensemble.leader_without(leader).await;
    };
    queues.assert_undisturbed_by(fault).await;
}

#[tokio::test]
async fn a_freeze_of_the_holders_server_disturbs_nobody() {
    let (ensemble, own, queues) = queues_on_a_follower().await;
    queues.assert_undisturbed_by(async || ensemble.server(own).freeze()).await;
}

#[tokio::test]
async fn a_holder_leaves_a_server_that_its_peers_no_longer_hear() {
    let (ensemble, own, queues) = queues_on_a_follower().await;
    queues.assert_undisturbed_by(async || ensemble.isolate_by_silence(own)).await;
}
