//! Opening and resuming a session, when the server is late or answers with another session.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use zklock_runtime::{ConnectionState, ErrorKind};
use zklock_tests::{ClientBuilder, Server, assert_fails, eventually, opcode, unique_path, wait_for_state, within};

/// Where the session id stands in a client's handshake: after the version, the last zxid and the timeout.
const SESSION_ID: Range<usize> = 16..24;

/// Starts a relay to `upstream` that zeroes the session id in each handshake, and gives its address.
///
/// The server then opens a new session and reports no error, as ClickHouse Keeper does.
async fn relay_that_forgets_sessions(upstream: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let upstream = upstream.clone();
            tokio::spawn(async move {
                let mut handshake = vec![0; client.read_u32().await? as usize];
                client.read_exact(&mut handshake).await?;
                handshake[SESSION_ID].fill(0);
                let mut server = TcpStream::connect(upstream).await?;
                server.write_u32(handshake.len() as u32).await?;
                server.write_all(&handshake).await?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    address
}

#[tokio::test]
async fn a_holder_whose_server_answers_with_another_session_has_lost_its_lock() {
    let (server, path) = (Server::shared().await, unique_path("session"));
    let proxy = server.proxy();
    let relay = relay_that_forgets_sessions(proxy.address()).await;
    let client = ClientBuilder::new(&relay).patient().set("session_timeout", "8s").build();
    let guard = within("the lock", client.lock(&path).acquire()).await.unwrap();
    let mut states = client.states();
    within("the present state", states.next()).await;

    proxy.reset();
    wait_for_state(&mut states, ConnectionState::Reconnected).await;
    assert!(proxy.sessions().len() > 1, "the relay did not force a new session");
    assert!(!guard.is_held(), "the lease was renewed on a session that does not own the node");
    let old_token = guard.token();
    drop(guard);

    // The old session's node goes when the server expires that session.
    let again = within("the lock again", client.lock(&path).acquire()).await.unwrap();
    assert!(again.token() > old_token);
    assert_eq!(server.observer().await.children(&path).await.len(), 1);
}

#[tokio::test]
async fn all_the_steps_of_a_check_share_one_connect_timeout() {
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
    let proxy = Server::shared().await.proxy();
    let client = ClientBuilder::new(&proxy.address()).set("connect_timeout", "6s").build();
    // The first step is turned away for most of the time, and the second for good.
    proxy.throttle(opcode::SYNC, u64::MAX);
    proxy.throttle(opcode::MULTI_READ, u64::MAX);
    let started = Instant::now();
    tokio::join!(assert_fails(ErrorKind::Unavailable, client.check()), async {
        eventually("two thirds of the time", || async { started.elapsed() > CONNECT_TIMEOUT * 2 / 3 }).await;
        proxy.throttle(opcode::SYNC, 0);
    });
    assert!(started.elapsed() < CONNECT_TIMEOUT * 3 / 2, "{:?}", started.elapsed());
}
