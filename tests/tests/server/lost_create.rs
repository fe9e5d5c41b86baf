//! When the link breaks with a create in flight, its caller ends up with one node, or with none if it has left.

use std::time::Duration;

use futures_util::future::join_all;
use zklock_runtime::{Client, ErrorKind};
use zklock_tests::{Ensemble, Observer, Proxy, Server, eventually, opcode, patient_client, unique_path};

use crate::caller::{Caller, assert_served_in_order, cycle};
use crate::kinds::{Resource, for_every_kind};
use crate::leftovers::count_nodes;

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Request,
    Reply,
}

#[derive(Clone, Copy, PartialEq)]
enum Meanwhile {
    Waits,
    IsCancelled,
}

const CASES: [(Missing, Meanwhile); 4] = [
    (Missing::Request, Meanwhile::Waits),
    (Missing::Request, Meanwhile::IsCancelled),
    (Missing::Reply, Meanwhile::Waits),
    (Missing::Reply, Meanwhile::IsCancelled),
];

/// Queues a caller behind a holder, cuts `link` under its create, and lets `reconnect` end the outage.
///
/// Tells whether the node that the lost create made is the one with which the caller went on.
async fn lose_a_create(
    resource: &Resource,
    (missing, meanwhile): (Missing, Meanwhile),
    [client, rival]: [&Client; 2],
    link: &Proxy,
    observer: &Observer,
    reconnect: impl AsyncFnOnce(),
) -> bool {
    let holder = resource.holder(&resource.rival(rival), observer).await;
    client.check().await.unwrap();

    let creates = link.requests(opcode::CREATE2);
    if missing == Missing::Request {
        link.silence()
    } else {
        link.silence_replies()
    }
    let mut caller = Some(Caller::start(&resource.lock(client)));
    eventually("the create to be sent", || async { link.requests(opcode::CREATE2) > creates }).await;
    let before = resource.wait_for_queue(observer, if missing == Missing::Request { 1 } else { 2 }).await;
    link.refuse();
    if let Some(caller) = caller.take_if(|_| meanwhile == Meanwhile::IsCancelled) {
        caller.cancel().await;
    }

    reconnect().await;
    // Twice, since finding the node and acting on that take a round trip each.
    for _ in 0..2 {
        client.check().await.unwrap();
    }
    let after = resource.wait_for_queue(observer, 1 + usize::from(caller.is_some())).await;
    assert_served_in_order([holder].into_iter().chain(caller)).await;
    cycle(&resource.lock(client)).await;
    resource.assert_no_node_left(observer).await;
    before.get(1).is_some_and(|node| after.contains(node))
}

#[tokio::test]
async fn a_lost_create_is_settled_on_the_same_server() {
    let server = Server::shared().await;
    let (observer, rival) = (server.observer().await, patient_client(&server.address()));
    for_every_kind(async |resource| {
        for case in CASES {
            let link = server.proxy();
            let client = patient_client(&link.address());
            let adopted =
                lose_a_create(&resource, case, [&client, &rival], &link, &observer, async || link.heal()).await;
            assert_eq!(adopted, case == (Missing::Reply, Meanwhile::Waits));
            assert_eq!(link.sessions().len(), 1);
        }
    })
    .await;
}

#[tokio::test]
async fn a_lost_create_is_settled_on_another_server() {
    let ensemble = Ensemble::start().await;
    let (observer, rival) = (ensemble.observer().await, patient_client(&ensemble.address()));
    let [first, second] = ensemble.followers().await;
    for_every_kind(async |resource| {
        for case in CASES {
            let links = ensemble.client_links();
            links.allow_only(first);
            let client = patient_client(&links.address());
            let move_on = async || links.allow_only(second);
            let adopted = lose_a_create(&resource, case, [&client, &rival], links.to(first), &observer, move_on).await;
            assert_eq!(adopted, case == (Missing::Reply, Meanwhile::Waits));
            assert_eq!(links.to(first).sessions(), links.to(second).sessions());
        }
    })
    .await;
}

#[tokio::test]
async fn a_lost_create_is_settled_by_a_new_session_with_a_new_node() {
    let server = Server::shared().await;
    let (observer, rival) = (server.observer().await, patient_client(&server.address()));
    for_every_kind(async |resource| {
        for case in CASES {
            let link = server.proxy();
            let client = patient_client(&link.address());
            let expire = async || {
                link.expire_sessions().await;
                link.heal();
            };
            assert!(!lose_a_create(&resource, case, [&client, &rival], &link, &observer, expire).await);
            assert_eq!(link.sessions().len(), 2);
        }
    })
    .await;
}

/// A permit and a list create a second node once they have their first.
#[tokio::test]
async fn a_free_lock_whose_create_reply_is_lost_is_granted_with_that_nodes_token() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        for spared in 0..resource.creates_per_call() {
            let link = server.proxy();
            let client = patient_client(&link.address());
            client.check().await.unwrap();
            let creates_of_check = link.requests(opcode::CREATE2);
            link.lose_create_reply_after(spared);
            // The reset waits until every create has been applied. The server would drop one that was still queued.
            link.silence_replies();
            let reset = async {
                let are_created =
                    || async { count_nodes(&observer, &resource.root).await == resource.creates_per_call() };
                eventually("the nodes to be created", are_created).await;
                link.heal();
            };
            let lock = resource.lock(&client);
            let (mut holder, ()) = tokio::join!(resource.holder(&lock, &observer), reset);
            link.wait_for_lost_create().await;

            assert_eq!(link.requests(opcode::CREATE2) - creates_of_check, resource.creates_per_call() as u64);
            let created = observer.stat(&resource.queue(&observer).await[0]).await.unwrap().czxid;
            assert_eq!(i64::from(holder.lock().await.token()), created);
            holder.finish().await;
            resource.assert_no_node_left(&observer).await;
        }
    })
    .await;
}

/// The requests that can carry a listing. Listings that are ready together share a read-only multi.
fn listings_through(link: &Proxy) -> u64 {
    [opcode::GET_CHILDREN, opcode::GET_CHILDREN2, opcode::MULTI_READ].map(|code| link.requests(code)).iter().sum()
}

/// Under load, a stream of new keys gets directory and node in one multi, with no listing.
#[tokio::test]
async fn a_stream_of_new_keys_survives_lost_replies_and_wrong_guesses() {
    let (server, root) = (Server::shared().await, unique_path("stream"));
    let (observer, link) = (server.observer().await, server.proxy());
    let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
    let key = |n: usize| format!("{root}/{n}");
    let burst = |keys: std::ops::Range<usize>| join_all(keys.map(|n| client.lock(key(n)).try_acquire()));
    let mut held = burst(0..20).await;

    link.delay(Duration::from_millis(100));
    let (multis, listings) = (link.requests(opcode::MULTI), listings_through(&link));
    held.extend(burst(100..130).await);
    assert!(link.requests(opcode::MULTI) > multis);
    assert_eq!(listings_through(&link), listings, "a new key was listed");

    let busy = rival.lock(key(49)).acquire().await.unwrap();
    held.extend(burst(20..50).await);
    assert!(listings_through(&link) > listings, "the key that is in use was not listed");
    assert_eq!(held.pop().unwrap().unwrap_err().kind(), ErrorKind::Timeout);

    held.extend(burst(50..60).await);
    link.silence_replies();
    let multis = link.requests(opcode::MULTI);
    let (more, ()) = tokio::join!(burst(60..90), async {
        eventually("the multis to be sent", || async { link.requests(opcode::MULTI) > multis }).await;
        observer.wait_for_children(&key(89), 1).await;
        link.refuse();
        link.heal();
    });
    for guard in held.into_iter().chain(more).map(Result::unwrap) {
        let nodes = observer.wait_for_children(guard.path(), 1).await;
        let stat = observer.stat(&format!("{}/{}", guard.path(), nodes[0])).await.unwrap();
        assert_eq!(i64::from(guard.token()), stat.czxid);
    }
    drop(busy);
    eventually("every directory to go", || async { !observer.exists(&root).await }).await;
}
