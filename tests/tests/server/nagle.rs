//! Requests are sent at once on every connection, so that a reconnect costs no speed.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{getpeername, sockopt};
use zklock_runtime::ConnectionState::Reconnected;
use zklock_tests::{Server, patient_client, wait_for_state};

/// `TCP_NODELAY` of each of this process's sockets that is connected to `peer`.
#[expect(unsafe_code, reason = "the sockets belong to the client crate")]
fn nodelay_towards(peer: SocketAddr) -> Vec<bool> {
    let numbers = fs::read_dir("/dev/fd").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let options = numbers.filter_map(|number| {
        // SAFETY: it is only queried, which fails if it has been closed meanwhile.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        let connected_to = SocketAddr::try_from(getpeername(socket).ok()??).ok()?;
        sockopt::tcp_nodelay(socket).ok().filter(|_| connected_to == peer)
    });
    options.collect()
}

#[tokio::test]
async fn nagle_is_off_on_the_first_connection_and_after_a_reconnect() {
    let server = Server::shared().await;
    let link = server.proxy();
    let (client, peer) = (patient_client(&link.address()), link.address().parse().unwrap());
    client.check().await.unwrap();
    assert_eq!(nodelay_towards(peer), [true]);

    let mut states = client.states();
    link.reset();
    wait_for_state(&mut states, Reconnected).await;
    assert_eq!(nodelay_towards(peer), [true]);
}
