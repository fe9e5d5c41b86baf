//! Clients with sessions of their own.

use std::time::Duration;

use zklock_runtime::{Client, Config, ConnectionState, ConnectionStates};
use zklock_tests::within;

/// The shortest session timeout whose lease, of half that, outlasts the pauses of a loaded machine.
pub(crate) const SHORT_SESSION: Duration = Duration::from_secs(4);

/// `settings` are further lines of the client's table.
pub(crate) fn config_text(connect: &str, settings: &str) -> String {
    format!("[clients.default]\nconnect = \"{connect}\"\n{settings}")
}

pub(crate) fn client_with(connect: &str, settings: &str) -> Client {
    Client::new(&config_text(connect, settings).parse::<Config>().unwrap(), "default").unwrap()
}

pub(crate) fn default_client(connect: &str) -> Client {
    client_with(connect, "")
}

/// Its session and its calls outlast whatever outage a test makes.
pub(crate) fn patient_client(connect: &str) -> Client {
    client_with(connect, "session_timeout = \"40s\"\nconnect_timeout = \"60s\"")
}

pub(crate) fn short_session_client(connect: &str) -> Client {
    client_with(connect, &format!("session_timeout = \"{SHORT_SESSION:?}\"\nconnect_timeout = \"60s\""))
}

/// Skips the states before `wanted`.
pub(crate) async fn wait_for_state(states: &mut ConnectionStates, wanted: ConnectionState) {
    within(&format!("the state {wanted:?}"), async { while states.next().await.unwrap() != wanted {} }).await;
}
