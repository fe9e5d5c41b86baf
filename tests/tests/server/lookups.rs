//! Name lookups that are slow, hang, fail or change their answer.

use std::time::Duration;

use zklock_runtime::Client;
use zklock_tests::{ClientBuilder, Server, assert_survives_a_reconnect, eventually, reconnect, unique_path, within};

use crate::resolver::{Name, SLOW, hang_up_beside, unavailable};

/// Its connect timeout is far beyond the tests' patience, so that an error that waits for it fails them.
fn with_session_timeout(connect: &str, timeout: &str) -> Client {
    ClientBuilder::new(connect).set("session_timeout", timeout).set("connect_timeout", "1h").build()
}

fn client(connect: &str) -> Client {
    with_session_timeout(connect, "40s")
}

/// A dial of this client gives a server 1.6 s at most.
fn hasty_client(connect: &str) -> Client {
    with_session_timeout(connect, "4s")
}

async fn assert_holder_survives_a_reset(break_lookups: impl FnOnce(&Name)) {
    let (name, proxy) = (Name::new(), Server::shared().await.proxy());
    let client = client(&name.with_port_of(&proxy.address()));
    let guard = client.lock(unique_path("lookups")).acquire().await.unwrap();
    break_lookups(&name);
    reconnect(&client, &proxy).await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn a_holder_reconnects_to_the_last_address_while_lookups_hang() {
    assert_holder_survives_a_reset(Name::hang).await;
}

#[tokio::test]
async fn a_holder_reconnects_to_the_last_address_while_lookups_fail() {
    assert_holder_survives_a_reset(|name| name.resolve_to(&[])).await;
}

#[tokio::test]
async fn a_holder_moves_to_a_server_that_it_has_never_used_while_lookups_hang() {
    let server = Server::shared().await;
    let (names, proxies) = ([Name::new(), Name::new()], [server.proxy(), server.proxy()]);
    let hosts = [0, 1].map(|index| names[index].with_port_of(&proxies[index].address()));
    let client = client(&hosts.join(","));
    let guard = client.lock(unique_path("lookups")).acquire().await.unwrap();
    names.iter().for_each(Name::hang);
    let used = proxies.iter().find(|proxy| !proxy.sessions().is_empty()).unwrap();
    used.refuse();
    eventually("the move", || async { proxies.iter().all(|proxy| !proxy.sessions().is_empty()) }).await;
    assert!(guard.is_held());
}

#[tokio::test]
async fn a_new_client_uses_an_answer_that_comes_too_late_for_any_one_dial() {
    let (name, server) = (Name::new(), Server::shared().await);
    name.delay(SLOW);
    let client = hasty_client(&name.with_port_of(&server.address()));
    within("the connection", client.check()).await.unwrap();
}

#[tokio::test]
async fn a_lookup_that_hangs_takes_one_thread_and_is_not_called_a_failure() {
    let (name, server) = (Name::new(), Server::shared().await);
    name.hang();
    let client = hasty_client(&name.with_port_of(&server.address()));
    let message = unavailable(&client).await;
    assert!(message.contains("the lookup of the name has had no answer for"), "{message}");
    // A second one starts after 10 s, which a loaded machine may reach. One for each dial would make four by now.
    assert!(name.running_lookups() <= 2, "{}", name.running_lookups());
}

#[tokio::test]
async fn a_name_that_hangs_does_not_keep_a_client_from_the_other_servers() {
    let (hanging, working, address) = (Name::new(), Name::new(), Server::shared().await.address());
    hanging.hang();
    working.delay(Duration::from_secs(1));
    let connect = format!("{},{}", hanging.with_port_of(&address), working.with_port_of(&address));
    within("the connection", client(&connect).check()).await.unwrap();
}

#[tokio::test]
async fn a_name_that_does_not_resolve_says_so_until_it_does() {
    let (name, server) = (Name::new(), Server::shared().await);
    name.resolve_to(&[]);
    let client = client(&name.with_port_of(&server.address()));
    let message = unavailable(&client).await;
    assert!(message.contains("the name does not resolve"), "{message}");
    name.resolve_to(&[c"127.0.0.1"]);
    within("the connection", client.check()).await.unwrap();
}

/// The address may have passed to another ensemble, which would grant the same locks a second time.
#[tokio::test]
async fn a_new_session_is_not_opened_at_an_address_that_the_name_no_longer_has() {
    let (name, proxy) = (Name::new(), Server::shared().await.proxy());
    let client = client(&name.with_port_of(&proxy.address()));
    let guard = client.lock(unique_path("lookups")).acquire().await.unwrap();
    name.resolve_to(&[]);
    proxy.expire_sessions().await;
    within("the loss", guard.lost()).await;
    unavailable(&client).await;
    assert_eq!(proxy.sessions().len(), 1);
}

#[tokio::test]
async fn a_client_gets_past_an_address_that_hangs_up_and_follows_a_name_that_moves() {
    let (name, proxy) = (Name::new(), Server::shared().await.proxy());
    hang_up_beside(&proxy.address());
    name.resolve_to(&[c"127.0.0.2"]);
    let client = client(&name.with_port_of(&proxy.address()));
    unavailable(&client).await;
    name.resolve_to(&[c"127.0.0.2", c"127.0.0.1"]);
    assert_survives_a_reconnect(&client, &proxy, &unique_path("lookups")).await;
}
