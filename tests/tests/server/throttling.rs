//! An overloaded server throttles requests, which it has then certainly not applied. Each is sent again after a pause,
//! on the same connection: a new one would only add to the load.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tokio::sync::Barrier;
use zklock_runtime::ErrorKind;
use zklock_tests::{
    Observer, Proxy, Server, default_client, eventually, opcode, patient_client, short_session_client, unique_path,
    within,
};

use crate::caller::{Caller, assert_served_in_order, cycle};
use crate::kinds::{Resource, for_every_kind};
use crate::leftovers::assert_no_node_left;

/// Takes a lock that has no directory yet, and then waits for it behind a holder.
async fn take_free_and_contended(resource: &Resource, link: &Proxy, server: &Server, observer: &Observer) {
    let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
    cycle(&resource.lock(&client)).await;
    resource.assert_no_node_left(observer).await;
    let holder = resource.holder(&resource.rival(&rival), observer).await;
    let waiter = resource.waiter(&resource.lock(&client), observer).await;
    assert_served_in_order([holder, waiter]).await;
    resource.assert_no_node_left(observer).await;
}

#[tokio::test]
async fn every_type_of_request_is_sent_again_on_the_same_connection() {
    const TIMES: u64 = 3;
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let plain = server.proxy();
        take_free_and_contended(&resource.part("plain"), &plain, server, &observer).await;
        // A server throttles neither of these.
        let used =
            plain.request_counts().into_keys().filter(|code| ![opcode::PING, opcode::CLOSE_SESSION].contains(code));
        let throttled = async |code: i32| {
            let link = server.proxy();
            link.throttle(code, TIMES);
            take_free_and_contended(&resource.part(&code.to_string()), &link, server, &observer).await;
            assert_eq!(link.accepted_connections(), 1, "opcode {code} was throttled");
            (code, link.requests(code))
        };
        let sent = join_all(used.map(throttled)).await;
        assert!(sent.iter().any(|&(code, count)| code == opcode::CREATE2 && count > TIMES), "{sent:?}");
    })
    .await;
}

#[tokio::test]
async fn a_request_that_is_throttled_again_and_again_backs_off_and_its_call_ends_on_time() {
    let server = Server::shared().await;
    let (link, observer, path) = (server.proxy(), server.observer().await, unique_path("throttled"));
    let client = default_client(&link.address());
    let mut bystander = Caller::holding(&client.lock(format!("{path}/held"))).await;
    let (lock, before, start) = (client.lock(format!("{path}/new")), link.requests(opcode::CREATE2), Instant::now());

    link.throttle(opcode::CREATE2, u64::MAX);
    let error = within("the call to fail", lock.clone().timeout(Duration::from_secs(3)).acquire()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    // Five pauses reach the longest of 1 s, and jitter may halve each.
    let (creates, most) = (link.requests(opcode::CREATE2) - before, 8 + 2 * start.elapsed().as_secs());
    assert!((2..=most).contains(&creates), "{creates} creates in {:?}", start.elapsed());

    link.heal();
    cycle(&lock).await;
    assert!(bystander.lock().await.is_held());
    bystander.finish().await;
    assert_eq!(link.accepted_connections(), 1);
    assert_no_node_left(&observer, &path).await;
}

/// A throttled `sync` has not reached the leader, and a throttled write proves no quorum.
#[tokio::test]
async fn a_throttled_renewal_extends_no_lease() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    let lapses = async |code| {
        let (link, path) = (server.proxy(), unique_path("throttled"));
        let client = short_session_client(&link.address());
        let holder = Caller::holding(&client.lock(&path)).await;
        link.throttle(code, u64::MAX);
        holder.expect_lost().await;
        link.heal();
        cycle(&client.lock(&path)).await;
        assert_no_node_left(&observer, &path).await;
    };
    tokio::join!(lapses(opcode::SYNC), lapses(opcode::MULTI));
}

/// The server works on one request at a time, and throttles those that have waited for 20 ms. A write waits 30 ms for
/// its flush, so the rest of a burst is throttled however fast the machine is.
async fn server_that_really_throttles() -> Server {
    let settings = Server::builder()
        .property("zookeeper.flushDelay", 10_000)
        .property("zookeeper.maxWriteQueuePollTime", 30)
        .property("zookeeper.request_throttle_max_requests", 1)
        .property("zookeeper.request_throttle_stall_time", 2)
        .property("zookeeper.throttled_op_wait_time", 20);
    settings.start().await
}

async fn assert_has_throttled_and_keeps_no_node(server: &Server) {
    assert_ne!(server.stats().await.all["zk_throttled_ops"], "0", "the server never throttled");
    eventually("every node to go", || async { server.stats().await.ephemerals == 0 }).await;
}

#[tokio::test]
async fn a_burst_of_calls_is_served_by_a_server_that_really_throttles() {
    let server = server_that_really_throttles().await;
    let link = server.proxy();
    let client = patient_client(&link.address());
    let calls = (0..20).map(|id| client.lock(format!("/burst/of/{id}")).run(async {}));
    within("every call to be served", try_join_all(calls)).await.unwrap();
    assert_has_throttled_and_keeps_no_node(&server).await;
    assert_eq!(link.accepted_connections(), 1);
}

/// The notices need directories of their own.
#[tokio::test]
async fn a_deadlock_is_ended_on_a_server_that_really_throttles() {
    let (server, both_hold) = (server_that_really_throttles().await, Barrier::new(2));
    let nest = async |outer: &str, inner: &str| {
        let client = patient_client(&server.address());
        let body = async {
            both_hold.wait().await;
            client.lock(inner).run(async {}).await
        };
        client.lock(outer).run(body).await.unwrap().err().map(|error| error.kind())
    };
    let errors = within("the deadlock to end", join_all([nest("/of/a", "/of/b"), nest("/of/b", "/of/a")])).await;
    assert_eq!(errors.into_iter().flatten().collect::<Vec<_>>(), [ErrorKind::WouldDeadlock]);
    assert_has_throttled_and_keeps_no_node(&server).await;
}
