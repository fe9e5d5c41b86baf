//! Name lookups over TLS, where the client crate looks the name up too.

use zklock_tests::{Proxy, Server, assert_survives_a_reconnect, eventually, reconnect, unique_path};

use crate::resolver::{Name, SLOW, hang_up_beside, unavailable};
use crate::setup::Deployment;
use crate::tls::{self, AUTHORITY, SERVER_ONLY};

#[tokio::test]
async fn a_holder_over_tls_survives_a_reset_while_lookups_are_slow() {
    let name = Name::new();
    let (server, _files) = tls::start(SERVER_ONLY, &name.0).await;
    let proxy = Proxy::start(&server.secure_address());
    let deployment = tls::trusting(&name.with_port_of(&proxy.address()), &AUTHORITY);
    let client = deployment.client();
    let guard = client.lock(unique_path("lookups")).acquire().await.unwrap();
    name.delay(SLOW);
    reconnect(&client, &proxy).await;
    assert!(guard.is_held());
}

/// The manual's remedy for a name with several addresses, of which the client crate tries only one over TLS.
#[tokio::test]
async fn over_tls_a_name_for_each_server_gets_past_one_that_hangs_up_or_hangs_its_lookup() {
    let [working, hanging_up, hanging] = [(); 3].map(|()| Name::new());
    let (server, _files) = tls::start(SERVER_ONLY, &working.0).await;
    let proxy = Proxy::start(&server.secure_address());
    hang_up_beside(&proxy.address());
    hanging_up.resolve_to(&[c"127.0.0.2"]);
    hanging.hang();
    let hosts = [&working, &hanging_up, &hanging].map(|name| name.with_port_of(&proxy.address()));
    let deployment = tls::trusting(&hosts.join(","), &AUTHORITY);
    assert_survives_a_reconnect(&deployment.client(), &proxy, &unique_path("lookups")).await;
    // The name was never given to the client crate, whose lookup would have held the dial up.
    assert!(hanging.running_lookups() <= 2);
}

#[tokio::test]
async fn over_tls_a_name_whose_first_address_hangs_up_gives_an_error_with_that_remedy() {
    let (name, proxy) = (Name::new(), Server::shared().await.proxy());
    hang_up_beside(&proxy.address());
    proxy.refuse();
    name.resolve_to(&[c"127.0.0.2", c"127.0.0.1"]);
    let deployment = tls::trusting(&name.with_port_of(&proxy.address()), &AUTHORITY);
    let message = unavailable(&deployment.client()).await;
    assert!(message.contains("give each server's own name"), "{message}");
}

/// Each attempt would leave a thread in the client crate's own lookup.
#[tokio::test]
async fn over_tls_a_name_whose_lookup_hangs_is_no_longer_dialled() {
    let (name, proxy) = (Name::new(), Server::shared().await.proxy());
    name.hang();
    let keys = "session_timeout = \"4s\"\ntls = { ca_file = \"ca.pem\" }";
    let deployment = Deployment::with_keys(keys, &name.with_port_of(&proxy.address()));
    deployment.write("ca.pem", &AUTHORITY.certificate());
    let client = deployment.client();
    let is_skipped = || async { unavailable(&client).await.contains("the lookup of the name has had no answer") };
    eventually("the name to be skipped", is_skipped).await;
    let threads = name.running_lookups();
    for _ in 0..2 {
        unavailable(&client).await;
    }
    // Our own lookup is started again at doubling intervals.
    assert!(name.running_lookups() <= threads + 1);
}
