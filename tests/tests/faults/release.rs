//! A release that the network has swallowed is made up for, and its caller does not wait.

use zklock_tests::{Proxy, Server, unique_path};

use crate::caller::Caller;
use crate::clients::patient_client;
use crate::leftovers::assert_no_node_left;

async fn the_value_comes_at_once_and_the_node_goes_later(cut: fn(&Proxy)) {
    let server = Server::shared().await;
    let (link, observer, path) = (server.proxy(), server.observer().await, unique_path("release"));
    let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
    let body = async {
        cut(&link);
        42
    };
    assert_eq!(client.lock(&path).run(body).await.unwrap(), 42);
    let waiter = Caller::start(&rival.lock(&path));
    observer.wait_for_children(&path, 2).await;

    link.reset();
    link.heal();
    waiter.finish().await;
    // It was a delete that freed the lock, not an expiry.
    client.check().await.unwrap();
    assert_eq!(link.sessions().len(), 1);
    assert_no_node_left(&observer, &path).await;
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
    let (link, observer, path) = (server.proxy(), server.observer().await, unique_path("release"));
    let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
    let holder = Caller::holding(&rival.lock(&path)).await;
    let waiter = Caller::start(&client.lock(&path));
    observer.wait_for_children(&path, 2).await;

    link.refuse();
    waiter.cancel().await;
    link.heal();
    observer.wait_for_children(&path, 1).await;
    client.check().await.unwrap();
    assert_eq!(link.sessions().len(), 1);
    holder.finish().await;
    assert_no_node_left(&observer, &path).await;
}
