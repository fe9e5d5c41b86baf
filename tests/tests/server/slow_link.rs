//! A session timeout that is too short for the link.

use std::time::Duration;

use zklock_runtime::ConnectionState::Reconnected;
use zklock_tests::{ClientBuilder, Server, unique_path, wait_for_state, within};

const SETTINGS: &str = "session_timeout = \"500ms\"\nconnect_timeout = \"60s\"";

#[tokio::test]
async fn a_tiny_session_timeout_connects_over_a_slow_link_with_the_servers_minimum() {
    let server = Server::start().await;
    for each_way in [100, 200].map(Duration::from_millis) {
        let link = server.proxy();
        link.delay(each_way);
        let client = ClientBuilder::new(&link.address()).toml(SETTINGS).build();
        let health = within("the connection", client.check()).await.unwrap();
        assert_eq!(health.session_timeout, Some(Duration::from_secs(4)));

        let mut states = client.states();
        link.reset();
        wait_for_state(&mut states, Reconnected).await;
        link.delay(Duration::ZERO);
        within("the lock", client.lock(unique_path("slow")).run(async {})).await.unwrap();
    }
}
