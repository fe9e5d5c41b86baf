//! A call that reaches no server ends on time, and says so.

use std::time::{Duration, Instant};

use zklock_runtime::{ErrorKind, Lock};
use zklock_tests::{ClientBuilder, Server, default_client, eventually, patient_client, within};

use crate::caller::cycle;
use crate::kinds::{Together, for_every_kind};

const LIMIT: Duration = Duration::from_secs(2);

/// Every other limit of the client has to be far above [`LIMIT`], so that the loose upper bound tells them apart.
async fn assert_unavailable_after_the_limit(lock: Lock) {
    let start = Instant::now();
    let error = within("the call to fail", lock.run(async { unreachable!("no server") })).await.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Unavailable, false), "{error}");
    assert!((LIMIT.mul_f64(0.95)..LIMIT * 4).contains(&start.elapsed()), "it failed after {:?}", start.elapsed());
}

#[tokio::test]
async fn a_timeout_gives_unavailable_when_the_server_is_stopped() {
    let (server, together) = (Server::start().await, Together::new());
    for_every_kind(async |resource| {
        let clients = [patient_client(&server.address()), patient_client(&server.address())];
        clients[0].check().await.unwrap();

        together.once(async || server.kill()).await;
        let [connected, new] = clients.each_ref().map(|client| resource.lock(client).timeout(LIMIT));
        tokio::join!(assert_unavailable_after_the_limit(connected), assert_unavailable_after_the_limit(new));
        together.once(async || server.restart().await).await;
        for client in &clients {
            cycle(&resource.lock(client)).await;
        }
        resource.assert_no_node_left(&server.observer().await).await;
    })
    .await;
}

#[tokio::test]
async fn a_timeout_gives_unavailable_when_the_server_is_silent() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let clients = [patient_client(&link.address()), patient_client(&link.address())];
        clients[0].check().await.unwrap();

        link.silence();
        let [connected, new] = clients.each_ref().map(|client| resource.lock(client).timeout(LIMIT));
        tokio::join!(assert_unavailable_after_the_limit(connected), assert_unavailable_after_the_limit(new));
        // This delivers the create that was held back.
        link.heal();
        for client in &clients {
            cycle(&resource.lock(client)).await;
        }
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_try_and_a_call_without_a_limit_give_unavailable_after_the_connect_timeout() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        link.refuse();
        let client = ClientBuilder::new(&link.address()).duration("connect_timeout", LIMIT).build();
        let (forever, once) = (resource.lock(&client), resource.part("try").lock(&client).timeout(Duration::ZERO));
        tokio::join!(assert_unavailable_after_the_limit(forever), assert_unavailable_after_the_limit(once));

        link.heal();
        eventually("the client to connect", || async { client.check().await.is_ok() }).await;
        cycle(&resource.lock(&client)).await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_try_is_granted_as_a_clients_first_call_over_a_slow_link() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        link.delay(Duration::from_millis(50));
        let client = default_client(&link.address());
        cycle(&resource.lock(&client).timeout(Duration::ZERO)).await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}
