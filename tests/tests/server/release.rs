//! A release that the network has swallowed is made up for, and its caller does not wait.

use zklock_tests::{Proxy, Server, patient_client};

use crate::caller::Caller;
use crate::kinds::for_every_kind;

async fn the_value_comes_at_once_and_the_node_goes_later(cut: fn(&Proxy)) {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
        let body = async {
            resource.wait_for_queue(&observer, 1).await;
            cut(&link);
            42
        };
        assert_eq!(resource.lock(&client).run(body).await.unwrap(), 42);
        let waiter = Caller::start(&resource.rival(&rival));
        resource.wait_for_queue(&observer, 2).await;

        link.reset();
        link.heal();
        waiter.finish().await;
        // It was a delete that freed the lock, not an expiry.
        client.check().await.unwrap();
        assert_eq!(link.sessions().len(), 1);
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_link_that_is_reset_as_the_body_returns_delays_only_the_release() {
    the_value_comes_at_once_and_the_node_goes_later(Proxy::refuse).await;
}

#[tokio::test]
async fn a_link_that_goes_silent_as_the_body_returns_delays_only_the_release() {
    the_value_comes_at_once_and_the_node_goes_later(Proxy::silence).await;
}

#[tokio::test]
async fn a_waiter_that_leaves_during_an_outage_leaves_no_node() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
        let holder = resource.holder(&resource.rival(&rival), &observer).await;
        let waiter = resource.waiter(&resource.lock(&client), &observer).await;

        link.refuse();
        waiter.cancel().await;
        link.heal();
        resource.wait_for_queue(&observer, 1).await;
        client.check().await.unwrap();
        assert_eq!(link.sessions().len(), 1);
        holder.finish().await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}
